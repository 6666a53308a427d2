"""`mpiamp solve`."""

from __future__ import annotations

import argparse
import math
import sys
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from mpiamp import interrupts
from mpiamp.cli.cohort import add_cohort_arguments, add_tests, for_cohort, label, open_cohort
from mpiamp.cli.display import ProgressDisplay, print_json, say, summary
from mpiamp.cli.options import add_settings, settings_from
from mpiamp.cli.sources import add_sources, only_target, table_options
from mpiamp.errors import INTERRUPTED, NOT_CONVERGED, InputError
from mpiamp.machine import budget, memory
from mpiamp.methods import METHODS
from mpiamp.parallel import notices
from mpiamp.settings import ROW_OPTIONS, Settings

if TYPE_CHECKING:
    from mpiamp.io.sources.cohort import Cohort
    from mpiamp.io.sources.problem_source import ProblemSource
    from mpiamp.parallel.world import World
    from mpiamp.result import Result, Split

_EXIT_CODES = {"converged": 0, "interrupted": INTERRUPTED}
_WORKING_VECTORS = 12
"""The fewest vectors of either length that a solve holds at once."""
_MOST_RANKS = 100_000
_SUPERVISED_INTERVAL = 1.0
"""Seconds between checkpoints under --ranks: the most work that a death can cost, where writing is quick."""
_OWN_NAMES = ("a_source", "y_source")
"""Ranks may find the same input under different names."""
_JSON_FIELDS = (
    *("status", "method", "iterations", "residual_norm", "estimated_nmse", "noise_variance", "intercept"),
    *("shape", "split", "ranks", "threads", "isa", "solve_seconds", "per_rank", "details", "notes"),
    "uncertain",
    *("covariate_effects", "covariate_names", "credible_sets"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="result file: .h5, .npy, .mat, .csv, .score, .png or .tif"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    parser.add_argument("--split", choices=("rows", "columns"), help="how ranks share A (default: chosen)")
    parser.add_argument("--ranks", type=int, metavar="P", help="start P ranks, and go on if some die")
    parser.add_argument(
        "--memory", metavar="SIZE", help="per rank, such as 700M or 30G; a larger block stays in its file"
    )
    parser.add_argument(
        "--patience", type=float, metavar="SECONDS", help="a rank that is silent for so long is dead"
    )
    add_cohort_arguments(parser)
    add_settings(parser)


def run(arguments: argparse.Namespace, world: World) -> int:
    if (orders := notices.orders) is not None:
        if orders.in_place and world.size > 1:
            from mpiamp.parallel.recovery import survive

            return survive(world, partial(_solve, arguments, world))
        notices.tell("joined", world.size)
    elif arguments.ranks is not None or arguments.patience is not None:
        from mpiamp.cli.supervisor import supervise

        if world.size > 1:
            world.refuse(
                "--ranks and --patience start the ranks themselves: run the command without mpirun or srun"
            )
        if (
            not 1 <= (arguments.ranks or 0) <= _MOST_RANKS
            or not 0 < (arguments.patience or 1) < math.inf
            or arguments.patience == 0
        ):
            world.refuse(
                f"--ranks must be from 1 to {_MOST_RANKS:,}, and --patience needs it and must be positive"
            )
        settings_from(arguments)
        budget.in_bytes(arguments.memory)
        return supervise(arguments, partial(_deliver_salvage, arguments))
    return _solve(arguments, world, list(range(world.size)))


def _solve(arguments: argparse.Namespace, world: World, first_numbers: list[int]) -> int:
    """`first_numbers` are those that the ranks had before any died."""
    from mpiamp.io.pictures import check_picture
    from mpiamp.io.rank_names import is_per_rank
    from mpiamp.io.results import check_output
    from mpiamp.io.sources.problem_source import open_problem

    if arguments.private is None:
        arguments.private = is_per_rank(arguments.a_source)
    names = {name: _kind_of_name(getattr(arguments, name)) for name in _OWN_NAMES}
    world.require_same(vars(arguments) | names | {"words": None})
    with world.together():
        settings, most_bytes = settings_from(arguments), budget.in_bytes(arguments.memory)
    _require_gpu(0, settings, world)
    started = time.perf_counter()
    source: Cohort | ProblemSource
    if cohort := open_cohort(arguments, world):
        source = cohort
    else:
        with world.together():
            target = only_target(arguments)
            if (arguments.output or "").lower().endswith(".score"):
                raise InputError(
                    f"{arguments.output} would hold variants and alleles, which only a .bed or .pgen file has"
                )
        beside = {name: each for name in ROW_OPTIONS if (each := getattr(arguments, name)) is not None}
        options = table_options(arguments, world)
        source = open_problem(arguments.a_source, arguments.y_source, target, world, True, options, beside)
        source.read_beside(beside)
    if arguments.output:
        check_output(arguments.output, source.paths, world, source.shape[1])
        with world.together():
            check_picture(arguments.output, settings.x_shape, source.y)
    if notices.orders and source.y is not None:
        settings = _supervised(settings, arguments, first_numbers, math.prod(source.y.shape[1:]))
    if arguments.checkpoint:
        from mpiamp.checkpoint.file import check_path

        check_path(str(settings.checkpoint), world, settings.private, source.paths, arguments.output)
    with world.together():
        split = _choose_split(source, settings, arguments.split, world.size)
    in_file, limit = _require_memory(source, split, settings, most_bytes, bool(cohort), world)
    for note in source.notes:
        say(world, note)
    if world.any(in_file):
        say(world, "A does not fit in memory, and stays in its file.")
    with memory.limited(limit):
        A, y, truth = source.load(split, in_file)
    if cohort:
        with world.together():
            y, settings, losses = for_cohort(cohort, y, split, settings)
    else:
        settings, losses = replace(settings, **{name: getattr(source, name) for name in ROW_OPTIONS}), None
    settings = _with_arrays(settings, A.shape, split, world)
    load_seconds = time.perf_counter() - started
    notices.tell("loaded")

    with memory.limited(limit):
        result = solve_aloud(A, y, truth, world, split, settings, losses)
    result.covariate_names = source.covariate_names
    if source.classes:
        result.details["classes"] = {name: list(each) for name, each in source.classes.items()}
    if cohort:
        label(result, cohort)
        if arguments.association:
            with memory.limited(limit):
                add_tests(arguments.association, result, cohort, A, split, world)
    result.settings |= {
        "a_source": arguments.a_source,
        "y_source": arguments.y_source,
        "target": arguments.target and ",".join(arguments.target),
        **{name: getattr(arguments, name) for name in ("drop", "header", "encoding", "keep", "extract")},
    }
    lost = notices.orders.lost + notices.orders.ranks - world.size if notices.orders else 0
    if lost:
        result.notes.append(f"The solve went on after the loss of {lost} of its ranks.")
    _deliver(
        arguments, result, world, source.column_names, {"load_seconds": load_seconds, "lost_ranks": lost}
    )
    return exit_code(result)


def _supervised(
    settings: Settings, arguments: argparse.Namespace, first_numbers: list[int], sides: int
) -> Settings:
    """With the checkpoint that a death will need, and with each delay on the rank that it was meant for."""
    assert notices.orders is not None
    delay = {now: settings.delay[first] for now, first in enumerate(first_numbers) if first in settings.delay}
    one_solve = sides == 1 and not isinstance(settings.penalty, list)
    return replace(
        settings,
        delay=delay if max(settings.delay, default=0) < arguments.ranks else settings.delay,
        checkpoint=settings.checkpoint or (notices.orders.checkpoint if one_solve else None),
        checkpoint_interval=_SUPERVISED_INTERVAL
        if arguments.checkpoint_interval is None
        else settings.checkpoint_interval,
    )


def _deliver(
    arguments: argparse.Namespace,
    result: Result,
    world: World,
    names: list[str] | None,
    facts: dict[str, Any],
) -> None:
    from mpiamp.io.results import write_result

    if arguments.output:
        for note in write_result(arguments.output, result, world, names):
            say(world, note)
        say(world, f"Wrote {arguments.output}")
    elif not arguments.json:
        say(world, "Add -o result.h5 to keep x.")
    if arguments.json or notices.orders:
        print_json(world, _record(result, world, facts))


def _deliver_salvage(arguments: argparse.Namespace, results: list[Result], lost: int) -> None:
    """From this one process, as if from the ranks."""
    from mpiamp.parallel.thread_world import on_threads

    print(*results[0].notes, sep="\n", file=sys.stderr)
    facts = {"load_seconds": 0.0, "lost_ranks": lost}
    on_threads(len(results), lambda world: _deliver(arguments, results[world.rank], world, None, facts))


def solve_aloud(
    A: Any,
    y: Any,
    truth: Any,
    world: World,
    split: Split,
    settings: Settings,
    losses: list[str | None] | None = None,
) -> Result:
    """Solve with a progress display and a summary. Collective."""
    from mpiamp.api import solve_block

    # Until now there was nothing to keep. From here on a signal ends the iterations, and the rest still runs.
    interrupts.defer()
    progress = ProgressDisplay()
    try:
        result = solve_block(
            A, y, world, split, settings, truth, progress if world.rank == 0 else None, losses
        )
    finally:
        progress.close()
    likely = result.x != 0 if result.support_probability is None else result.support_probability > 0.5
    counts = world.share(int(likely.sum()))
    say(world, summary(result, sum(counts) if result.split == "columns" else counts[0]))
    return result


def _with_arrays(settings: Settings, shape: tuple[int, int], split: Split, world: World) -> Settings:
    """With this rank's entries in place of the sources of the options that are like x or y. Collective."""
    from mpiamp.io import read
    from mpiamp.io.rank_names import for_rank, is_per_rank

    shapes = world.share(shape)
    with world.together():
        for name, axis in (("penalty_weights", 1), ("start", 1), ("background", 0)):
            if isinstance(source := getattr(settings, name), str):
                divided = axis == (split == "columns")
                total = sum(each[axis] for each in shapes) if divided else shape[axis]
                first = sum(each[axis] for each in shapes[: world.rank]) * divided
                values = read(for_rank(source, world.rank))
                values = values.ravel() if 1 in values.shape or values.size == total else values
                whole = not is_per_rank(source) and len(values) == total
                settings = replace(
                    settings, **{name: values[first : first + shape[axis]] if whole else values}
                )
    return settings


def _kind_of_name(name: str | None) -> str | None:
    from mpiamp.io.rank_names import is_per_rank

    return name and ("in shards" if is_per_rank(name) else "given")


def exit_code(result: Result) -> int:
    return _EXIT_CODES.get(result.status, NOT_CONVERGED)


def _choose_split(
    source: Cohort | ProblemSource, settings: Settings, asked: Split | None, ranks: int
) -> Split:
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
    # By columns the exact sampler's ranks would take turns.
    return "rows" if ranks > 1 and settings.method == "gibbs" else source.natural_split


def _require_memory(
    source: Cohort | ProblemSource,
    split: Split,
    settings: Settings,
    most_bytes: float | None,
    is_cohort: bool,
    world: World,
) -> budget.Allowance:
    from mpiamp.parallel.room import require_room

    assert source.y is not None
    rows, columns = source.shape
    block = source.own_bytes if source.forced_split else source.nbytes // world.size
    entry = 16 if "c" in (source.dtype.kind, source.y.dtype.kind) else 8
    sides = entry * math.prod(source.y.shape[1:])
    divided, whole = (rows, columns) if split == "rows" else (columns, rows)
    divided, whole = sides * divided // world.size, sides * whole
    vectors = budget.VECTORS * (divided + whole)
    if is_cohort or settings.method.startswith("gibbs") or settings.loss == "logistic":
        vectors += budget.SAMPLER_BYTES * columns // (1 if split == "rows" else world.size)
    with world.together():
        can_stream, neighbours = source.can_stream and settings.device != "cuda", world.placement.neighbours
        allowance = budget.allow(
            most_bytes, memory.rss(), block, source.dtype, vectors, can_stream, len(neighbours)
        )
    what, held = f"A ({rows:,} x {columns:,}, {source.dtype})", 0 if allowance.in_file else block
    require_room(what, held, _WORKING_VECTORS * divided, _WORKING_VECTORS * whole, can_stream, world)
    _require_gpu(block, settings, world)
    return allowance


def _require_gpu(block_bytes: int, settings: Settings, world: World) -> None:
    if settings.device == "cuda":
        from mpiamp.parallel.gpus import claim_gpu

        claim_gpu(block_bytes, world)


def _record(result: Result, world: World, facts: dict[str, Any]) -> dict[str, Any]:
    peaks, loads = zip(*world.share((memory.peak_rss(), facts["load_seconds"])), strict=True)
    record = {name: getattr(result, name) for name in _JSON_FIELDS}
    if result.nmse is not None:
        record["nmse"] = result.nmse
    return record | facts | {"peak_rss_bytes": max(peaks), "load_seconds": max(loads)}
