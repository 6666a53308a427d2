"""`mpiamp generate`."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from mpiamp.arrays import Array
from mpiamp.cli.display import say
from mpiamp.io.formats.opening import files_behind
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.output import check_output
from mpiamp.io.problems import Tile, write_problem
from mpiamp.io.sources.one_array import read_array
from mpiamp.machine import memory
from mpiamp.operators.dense import DenseBlock
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.synthetic import Recipe


def run(arguments: Namespace, world: World) -> int:
    with world.together():
        recipe = _recipe(arguments, world)
        inputs = files_behind(arguments.signal) if arguments.signal else []
    check_output(arguments.output, "problem file", inputs, world)
    products = [np.zeros(0, np.result_type(recipe.dtype, recipe.x))]
    own_rows = own_range(recipe.rows, world.rank, world.size)

    def tiles() -> Iterator[Tile]:
        for first, panel in recipe.panels(own_rows, slice(0, recipe.columns)):
            panel = np.ascontiguousarray(panel)
            products.append(DenseBlock(panel).forward(recipe.x))
            yield first, 0, panel

    def vectors() -> dict[str, Array]:
        return {"y": recipe.noisy(world.concatenate(np.concatenate(products))), "x": recipe.x}

    described = {item.name: getattr(recipe, item.name) for item in fields(recipe) if item.name != "signal"}
    given = {name: value for name, value in described.items() if value is not None}
    write_problem(
        arguments.output, (recipe.rows, recipe.columns), recipe.dtype, tiles(), vectors, world, given
    )
    size = f"{recipe.rows:,} x {recipe.columns:,} {recipe.matrix}"
    say(world, f"Wrote {arguments.output}: A is {size}, and x has {np.count_nonzero(recipe.x):,} nonzeros")
    return 0


def _recipe(arguments: Namespace, world: World) -> Recipe:
    signal = None
    if arguments.signal:
        array, _, notes = read_array(arguments.signal, None, TableOptions())
        say(world, *notes)
        signal = (array.toarray() if hasattr(array, "toarray") else array).ravel()
    columns = arguments.cols if arguments.cols is not None else 10_000 if signal is None else signal.size
    rows = arguments.rows if arguments.rows is not None else max(1, round(0.3 * columns))
    sparsity = arguments.sparsity
    if sparsity is None and arguments.rate is None and signal is None:
        sparsity = max(1, columns // 50)
    memory.require(32 * (rows + columns), "making x and y")
    passed_on = ("rate", "snr_db", "matrix", "seed", "condition", "correlation")
    rest = {name: getattr(arguments, name) for name in passed_on}
    return Recipe(rows, columns, sparsity, signal=signal, single=arguments.dtype == "float32", **rest)
