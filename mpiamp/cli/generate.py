"""`mpiamp generate`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING

from mpiamp.cli.display import say
from mpiamp.settings import MATRIX_KINDS

if TYPE_CHECKING:
    from mpiamp.arrays import Array
    from mpiamp.parallel.world import World
    from mpiamp.synthetic import Recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", required=True, help="problem file with A, y and x: .h5 or .npz")
    add("--rows", type=int, help="default: 0.3 times the columns")
    add("--cols", type=int, help="default: the signal's length, or 10,000")
    signal = parser.add_mutually_exclusive_group().add_argument
    signal("--sparsity", type=int, metavar="S", help="number of nonzeros (default: 2%% of the columns)")
    signal("--rate", type=float, metavar="R", help="probability that an entry is nonzero")
    signal("--signal", metavar="FILE", help="take x from FILE or FILE:NAME, flattened")
    add("--snr-db", type=float, metavar="DB", help="default: no noise")
    kinds = "; ".join(f"{kind}: {meaning}" for kind, meaning in MATRIX_KINDS.items())
    add("--matrix", choices=MATRIX_KINDS, default="gaussian", metavar="KIND", help=kinds)
    add("--condition", type=float, default=100.0, help="default: 100")
    add("--correlation", type=float, default=0.9, help="default: 0.9")
    add("--dtype", choices=("float64", "float32"), default="float64", help="precision of A")
    add("--seed", type=int, default=0)


def run(arguments: argparse.Namespace, world: World) -> int:
    import numpy as np

    from mpiamp.io.formats.opening import files_behind
    from mpiamp.io.problems import check_problem_output, write_problem
    from mpiamp.operators.dense import DenseBlock
    from mpiamp.parallel.partition import own_range

    with world.together():
        recipe = _recipe(arguments, world)
        inputs = files_behind(arguments.signal) if arguments.signal else []
    check_problem_output(arguments.output, inputs, world)
    products = [np.zeros(0, np.result_type(recipe.dtype, recipe.x))]

    def panels() -> Iterator[tuple[int, Array]]:
        for first, panel in recipe.panels(
            own_range(recipe.rows, world.rank, world.size), slice(0, recipe.columns)
        ):
            panel = np.ascontiguousarray(panel)
            products.append(DenseBlock(panel).forward(recipe.x))
            yield first, panel

    def vectors() -> tuple[Array, Array]:
        return recipe.noisy(world.concatenate(np.concatenate(products))), recipe.x

    described = {item.name: getattr(recipe, item.name) for item in fields(recipe) if item.name != "signal"}
    attributes = {name: value for name, value in described.items() if value is not None}
    write_problem(
        arguments.output, (recipe.rows, recipe.columns), recipe.dtype, panels(), vectors, world, attributes
    )
    size = f"{recipe.rows:,} x {recipe.columns:,} {recipe.matrix}"
    say(world, f"Wrote {arguments.output}: A is {size}, and x has {np.count_nonzero(recipe.x):,} nonzeros")
    return 0


def _recipe(arguments: argparse.Namespace, world: World) -> Recipe:
    from mpiamp.io.formats.tables.table import TableOptions
    from mpiamp.io.sources.one_array import read_array
    from mpiamp.machine import memory
    from mpiamp.synthetic import Recipe

    signal = None
    if arguments.signal:
        stored, notes = read_array(arguments.signal, None, TableOptions())
        for note in notes:
            say(world, note)
        signal = (stored.toarray() if hasattr(stored, "toarray") else stored).ravel()
    columns = arguments.cols if arguments.cols is not None else 10_000 if signal is None else signal.size
    rows = arguments.rows if arguments.rows is not None else max(1, round(0.3 * columns))
    sparsity = arguments.sparsity
    if sparsity is None and arguments.rate is None and signal is None:
        sparsity = max(1, columns // 50)
    memory.require(32 * (rows + columns), "making x and y")
    shape = {"condition": arguments.condition, "correlation": arguments.correlation}
    single = arguments.dtype == "float32"
    return Recipe(
        rows,
        columns,
        sparsity,
        arguments.rate,
        signal,
        arguments.snr_db,
        arguments.matrix,
        arguments.seed,
        single,
        **shape,
    )
