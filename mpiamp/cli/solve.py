"""`mpiamp solve`."""

from __future__ import annotations

import argparse
import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mpiamp import interrupts
from mpiamp.cli.display import ProgressDisplay, print_json, say, summary
from mpiamp.cli.options import add_settings, settings_from
from mpiamp.cli.sources import add_sources, table_options
from mpiamp.errors import InputError
from mpiamp.methods import METHODS
from mpiamp.settings import Settings

if TYPE_CHECKING:
    from mpiamp.io.sources.problem_source import ProblemSource
    from mpiamp.parallel.world import World
    from mpiamp.result import Result, Split

_EXIT_CODES = {"converged": 0, "interrupted": 4}
_NOT_CONVERGED = 3
_WORKING_VECTORS = 12
"""The fewest vectors of either length that a solve holds at once."""
_OWN_NAMES = ("a_source", "y_source")
"""Ranks may find the same input under different names."""
_JSON_FIELDS = (
    *("status", "method", "iterations", "residual_norm", "estimated_nmse", "noise_variance", "intercept"),
    *("shape", "split", "ranks", "threads", "isa", "solve_seconds", "per_rank", "details", "notes"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="result file: .h5, .npy, .mat or .csv")
    parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    parser.add_argument("--split", choices=("rows", "columns"), help="how ranks share A (default: chosen)")
    add_settings(parser)


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.io.rank_names import is_per_rank
    from mpiamp.io.results import check_output, write_result
    from mpiamp.io.sources.problem_source import open_problem

    if arguments.private is None:
        arguments.private = is_per_rank(arguments.a_source)
    world.require_same(
        vars(arguments) | {name: _kind_of_name(getattr(arguments, name)) for name in _OWN_NAMES}
    )
    with world.together():
        settings = settings_from(arguments)
    started = time.perf_counter()
    tables = table_options(arguments, world)
    source = open_problem(arguments.a_source, arguments.y_source, arguments.target, world, options=tables)
    if arguments.output:
        check_output(arguments.output, source.paths, world, source.shape[1])
    if settings.checkpoint:
        from mpiamp.checkpoint.file import check_path

        check_path(arguments.checkpoint, world, settings.private, source.paths, arguments.output)
    with world.together():
        split = _choose_split(source, settings, arguments.split, world.size)
    _require_memory(source, split, world)
    for note in source.notes:
        say(world, note)
    A, y, truth = source.load(split)
    settings = _with_column_arrays(settings, A.shape[1], split, world)
    load_seconds = time.perf_counter() - started

    result = solve_aloud(A, y, truth, world, split, settings)
    result.settings |= {
        "a_source": arguments.a_source,
        "y_source": arguments.y_source,
        **{name: getattr(arguments, name) for name in ("target", "drop", "header", "encoding")},
    }
    if arguments.output:
        for note in write_result(arguments.output, result, world, source.column_names):
            say(world, note)
        say(world, f"Wrote {arguments.output}")
    elif not arguments.json:
        say(world, "Add -o result.h5 to keep x.")
    if arguments.json:
        print_json(world, _record(result, world, load_seconds))
    return exit_code(result)


def solve_aloud(A: Any, y: Any, truth: Any, world: World, split: Split, settings: Settings) -> Result:
    """Solve with a progress display and a summary. Collective."""
    from mpiamp.api import solve_block

    # Until now there was nothing to keep. From here on a signal ends the iterations, and the rest still runs.
    interrupts.defer()
    progress = ProgressDisplay()
    try:
        result = solve_block(A, y, world, split, settings, truth, progress if world.rank == 0 else None)
    finally:
        progress.close()
    likely = result.x != 0 if result.support_probability is None else result.support_probability > 0.5
    counts = world.share(int(likely.sum()))
    say(world, summary(result, sum(counts) if result.split == "columns" else counts[0]))
    return result


def _with_column_arrays(settings: Settings, width: int, split: Split, world: World) -> Settings:
    """With this rank's entries in place of the sources of the options that are like x. Collective."""
    from mpiamp.io import read
    from mpiamp.io.rank_names import for_rank, is_per_rank

    widths = world.share(width) if split == "columns" else [width]
    first = sum(widths[: world.rank]) if split == "columns" else 0
    with world.together():
        for name in ("penalty_weights", "start"):
            if source := getattr(settings, name):
                values = read(for_rank(source, world.rank))
                values = values.ravel() if 1 in values.shape else values
                whole = not is_per_rank(source) and len(values) == sum(widths)
                settings = replace(settings, **{name: values[first : first + width] if whole else values})
    return settings


def _kind_of_name(name: str | None) -> str | None:
    from mpiamp.io.rank_names import is_per_rank

    return name and ("in shards" if is_per_rank(name) else "given")


def exit_code(result: Result) -> int:
    return _EXIT_CODES.get(result.status, _NOT_CONVERGED)


def _choose_split(source: ProblemSource, settings: Settings, asked: Split | None, ranks: int) -> Split:
    demands = {
        "the shards": source.forced_split,
        settings.method: METHODS[settings.method].split,
        "--split": asked,
    }
    wanted: dict[str, Any] = {who: split for who, split in demands.items() if split}
    if len(set(wanted.values())) > 1:
        raise InputError(
            "the splits conflict: " + ", ".join(f"{split} for {who}" for who, split in wanted.items())
        )
    if wanted:
        return next(iter(wanted.values()))
    # Each iteration sends N numbers under a row split and m under a column split. That matters only once
    # blocks are thin; until then the split that loads fastest is best.
    rows, columns = source.shape
    if ranks > 1 and min(rows, columns) < 100 * ranks:
        return "columns" if columns > rows else "rows"
    return source.natural_split


def _require_memory(source: ProblemSource, split: Split, world: World) -> None:
    from mpiamp.parallel.room import require_room

    assert source.y is not None
    rows, columns = source.shape
    block = source.selection.A.nbytes(source.dtype) if source.forced_split else source.nbytes // world.size
    entry = 16 if "c" in (source.dtype.kind, source.y.dtype.kind) else 8
    vectors = _WORKING_VECTORS * entry * math.prod(source.y.shape[1:])
    divided, whole = (rows, columns) if split == "rows" else (columns, rows)
    what = f"A ({rows:,} x {columns:,}, {source.dtype})"
    require_room(what, block, vectors * divided // world.size, vectors * whole, world)


def _record(result: Result, world: World, load_seconds: float) -> dict[str, Any]:
    from mpiamp.machine.memory import peak_rss

    peaks, loads = zip(*world.share((peak_rss(), load_seconds)), strict=True)
    record = {name: getattr(result, name) for name in _JSON_FIELDS}
    if result.nmse is not None:
        record["nmse"] = result.nmse
    return record | {"peak_rss_bytes": max(peaks), "load_seconds": max(loads)}
