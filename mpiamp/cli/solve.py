"""`mpiamp solve`."""

from __future__ import annotations

import math
import time
from argparse import Namespace
from contextlib import closing
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpiamp import interrupts
from mpiamp.cli.display import ProgressDisplay, print_json, say, summary
from mpiamp.cli.sources import open_source
from mpiamp.errors import INTERRUPTED, NOT_CONVERGED, InputError
from mpiamp.io import read
from mpiamp.io.output import check_output
from mpiamp.io.pictures import check_picture
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.io.results import write_result
from mpiamp.io.sources.problem_source import ProblemSource
from mpiamp.machine import budget, memory
from mpiamp.methods import METHODS
from mpiamp.parallel import notices
from mpiamp.parallel.room import require_room
from mpiamp.parallel.world import World
from mpiamp.result import Result, Split
from mpiamp.settings import DATA_OPTIONS, Settings

if TYPE_CHECKING:
    from mpiamp.io.sources.cohort import Cohort

    Source = Cohort | ProblemSource

_EXIT_CODES = {"converged": 0, "interrupted": INTERRUPTED}
_WORKING_VECTORS = 12
"""The fewest vectors of either length that a solve holds at once."""
_SUPERVISED_INTERVAL = 1.0
"""Seconds between checkpoints under --ranks: the most work that a death can cost, where writing is quick."""
_LIKE_X = ("penalty_weights", "start")
"""The other options that hold arrays are like y."""
_RECORDED = ("a_source", "y_source", "drop", "header", "encoding", "keep", "extract")
"""The arguments that a result keeps beside its settings."""
_JSON_FIELDS = (
    *("status", "method", "iterations", "residual_norm", "estimated_nmse", "noise_variance", "intercept"),
    *("shape", "split", "ranks", "threads", "isa", "solve_seconds", "per_rank", "details", "notes"),
    *("uncertain", "covariate_effects", "covariate_names", "credible_sets"),
)


def run(arguments: Namespace, world: World) -> int:
    if (orders := notices.orders) is not None:
        if orders.in_place and world.size > 1:
            from mpiamp.parallel.recovery import survive

            return survive(world, partial(_solve, arguments, world))
        notices.tell("joined", world.size)
    elif arguments.ranks or arguments.patience:
        from mpiamp.cli.supervisor import supervise

        if world.size > 1:
            world.refuse("--ranks and --patience start the ranks themselves: run without mpirun or srun")
        if not arguments.ranks or arguments.patience == math.inf:
            world.refuse("--ranks is missing, and --patience needs it and a finite number of seconds")
        _checked_options(arguments)
        return supervise(arguments, partial(_deliver_salvage, arguments))
    return _solve(arguments, world, list(range(world.size)))


def _checked_options(arguments: Namespace) -> tuple[Settings, float | None]:
    """The settings, and the bytes that a rank may hold."""
    options = {option.name: getattr(arguments, option.name, None) for option in fields(Settings)}
    return Settings.from_options(options), budget.in_bytes(arguments.memory)


def _solve(arguments: Namespace, world: World, first_numbers: list[int]) -> int:
    """`first_numbers` are those that the ranks had before any died."""
    if arguments.private is None:
        arguments.private = is_per_rank(arguments.a_source)
    # Ranks may find the same input under different names.
    sources = {"a_source": arguments.a_source, "y_source": arguments.y_source}
    kinds = {role: name and ("in shards" if is_per_rank(name) else "given") for role, name in sources.items()}
    world.require_same(vars(arguments) | kinds | {"words": None})
    with world.together():
        settings, most_bytes = _checked_options(arguments)
    _require_gpu(0, settings, world)

    started = time.perf_counter()
    source = open_source(arguments, world)
    assert source.y is not None
    if arguments.output:
        check_output(arguments.output, "result", source.paths, world)
    if arguments.checkpoint:
        from mpiamp.checkpoint.file import check_path

        check_path(arguments.checkpoint, world, settings.private, source.paths, arguments.output)
    if notices.orders:
        settings = _supervised(settings, arguments, first_numbers, math.prod(source.y.shape[1:]))
    with world.together():
        check_picture(arguments.output or "", settings.x_shape, source.y)
        split = _choose_split(source, settings, arguments.split, world.size)
        settings = _with_arrays(source.completed(settings), source.shape, world.rank)
    in_file, limit = _require_memory(source, split, settings, most_bytes, world)
    say(world, *source.notes, *["A does not fit in memory, and stays in its file."] * world.any(in_file))

    with memory.limited(limit):
        A, y, truth = source.load(split, in_file)
        settings = _with_own_parts(settings, A.shape, split, world)
        load_seconds = time.perf_counter() - started
        notices.tell("loaded")
        result = solve_aloud(A, y, truth, world, split, settings, source.losses)
        source.label(result)
        if arguments.association and not isinstance(source, ProblemSource):
            _add_tests(arguments.association, result, source, A, split, world)

    result.settings |= {name: getattr(arguments, name) for name in _RECORDED}
    result.settings["target"] = arguments.target and ",".join(arguments.target)
    lost = notices.orders.lost + notices.orders.ranks - world.size if notices.orders else 0
    if lost:
        result.notes.append(f"The solve went on after the loss of {lost} of its ranks.")
    _deliver(arguments, result, world, lost, source.column_names, load_seconds)
    return exit_code(result)


def solve_aloud(
    A: Any, y: Any, truth: Any, world: World, split: Split, settings: Settings, losses: Any = None
) -> Result:
    """`solve_block` with a progress display and a summary. Collective."""
    from mpiamp.api import solve_block

    # Until now there was nothing to keep. From here on a signal ends the iterations, and the rest still runs.
    interrupts.defer()
    with closing(ProgressDisplay()) as progress:
        result = solve_block(A, y, world, split, settings, truth, None if world.rank else progress, losses)
    likely = result.x != 0 if result.support_probability is None else result.support_probability > 0.5
    counts = world.share(int(likely.sum()))
    say(world, summary(result, sum(counts) if result.split == "columns" else counts[0]))
    return result


def exit_code(result: Result) -> int:
    return _EXIT_CODES.get(result.status, NOT_CONVERGED)


def _supervised(settings: Settings, arguments: Namespace, first_numbers: list[int], sides: int) -> Settings:
    """With the checkpoint that a death will need, and with each delay on the rank that it was meant for."""
    assert notices.orders is not None
    delay = {now: settings.delay[first] for now, first in enumerate(first_numbers) if first in settings.delay}
    one_solve, interval = sides == 1 and not isinstance(settings.penalty, list), arguments.checkpoint_interval
    return replace(
        settings,
        delay=delay if max(settings.delay, default=0) < arguments.ranks else settings.delay,
        checkpoint=settings.checkpoint or (notices.orders.checkpoint if one_solve else None),
        checkpoint_interval=_SUPERVISED_INTERVAL if interval is None else interval,
    )


def _with_arrays(settings: Settings, shape: tuple[int, int], rank: int) -> Settings:
    """With what each of the remaining sources holds in its place."""
    arrays = {}
    for name in DATA_OPTIONS:
        if isinstance(source := getattr(settings, name), str):
            values = read(for_rank(source, rank))
            is_vector = 1 in values.shape or values.size == shape[name in _LIKE_X]
            arrays[name] = values.ravel() if is_vector else values
    return replace(settings, **arrays)


def _with_own_parts(settings: Settings, shape: tuple[int, int], split: Split, world: World) -> Settings:
    """With this rank's entries of the arrays that the split divides, and that are whole. Collective."""
    by_columns = split == "columns"
    lengths = world.share(shape[by_columns])
    own = slice(sum(lengths[: world.rank]), sum(lengths[: world.rank + 1]))
    divided = {name: getattr(settings, name) for name in DATA_OPTIONS if (name in _LIKE_X) == by_columns}
    whole = {name: each for name, each in divided.items() if np.shape(each)[:1] == (sum(lengths),)}
    return replace(settings, **{name: each[own] for name, each in whole.items()})


def _choose_split(source: Source, settings: Settings, asked: Split | None, ranks: int) -> Split:
    method = settings.method
    demands = {"the shards": source.forced_split, method: METHODS[method].split, "--split": asked}
    wanted: dict[str, Any] = {who: split for who, split in demands.items() if split}
    if len(set(wanted.values())) > 1:
        conflict = ", ".join(f"{split} for {who}" for who, split in wanted.items())
        raise InputError(f"the splits conflict: {conflict}")
    if wanted:
        return next(iter(wanted.values()))
    # Each iteration sends N numbers under a row split and m under a column split. That matters only once
    # blocks are thin; until then the split that loads fastest is best.
    rows, columns = source.shape
    if ranks > 1 and min(rows, columns) < 100 * ranks:
        return "columns" if columns > rows else "rows"
    # By columns the exact sampler's ranks would take turns.
    return "rows" if ranks > 1 and method == "gibbs" else source.natural_split


def _require_memory(
    source: Source, split: Split, settings: Settings, most_bytes: float | None, world: World
) -> budget.Allowance:
    assert source.y is not None
    rows, columns = source.shape
    block = source.nbytes // (1 if source.forced_split else world.size)
    entry = 16 if "c" in (source.dtype.kind, source.y.dtype.kind) else 8
    sides = entry * math.prod(source.y.shape[1:])
    divided, whole = (rows, columns) if split == "rows" else (columns, rows)
    divided, whole = sides * divided // world.size, sides * whole
    vectors = budget.VECTORS * (divided + whole)
    is_cohort = not isinstance(source, ProblemSource)
    if is_cohort or settings.method.startswith("gibbs") or settings.loss == "logistic":
        vectors += budget.SAMPLER_BYTES * columns // (1 if split == "rows" else world.size)
    with world.together():
        can_stream, on_node = source.can_stream and settings.device != "cuda", len(world.placement.neighbours)
        allowance = budget.allow(most_bytes, memory.rss(), block, source.dtype, vectors, can_stream, on_node)
    what, held = f"A ({rows:,} x {columns:,}, {source.dtype})", 0 if allowance.in_file else block
    require_room(what, held, _WORKING_VECTORS * divided, _WORKING_VECTORS * whole, can_stream, world)
    _require_gpu(block, settings, world)
    return allowance


def _require_gpu(block_bytes: int, settings: Settings, world: World) -> None:
    if settings.device == "cuda":
        from mpiamp.parallel.gpus import claim_gpu

        claim_gpu(block_bytes, world)


def _add_tests(path: str, result: Result, cohort: Cohort, block: Any, split: Split, world: World) -> None:
    """Adds the association tests to a result that has its labels, and writes their table. Collective."""
    from mpiamp.association.traits import associate
    from mpiamp.io.variant_tables import write_association

    if result.status in ("interrupted", "diverged"):
        return say(world, f"{path} is not written, since the tests need a finished fit.")
    result.association, notes = associate(cohort, block, split, result, world)
    result.notes += notes
    with world.together():
        if world.rank == 0:
            write_association(path, result)
    say(world, *notes, f"Wrote {path}")


def _deliver(
    arguments: Namespace, result: Result, world: World, lost: int, names: Any = None, load_seconds: float = 0
) -> None:
    """Writes the result file and the JSON object. `names` are those of all columns of A."""
    if arguments.output:
        say(world, *write_result(arguments.output, result, world, names), f"Wrote {arguments.output}")
    elif not arguments.json:
        say(world, "Add -o result.h5 to keep x.")
    if arguments.json or notices.orders:
        peak, seconds = map(max, zip(*world.share((memory.peak_rss(), load_seconds)), strict=True))
        record = {name: getattr(result, name) for name in _JSON_FIELDS}
        record |= {} if result.nmse is None else {"nmse": result.nmse}
        print_json(world, record | {"load_seconds": seconds, "lost_ranks": lost, "peak_rss_bytes": peak})


def _deliver_salvage(arguments: Namespace, results: list[Result], lost: int) -> None:
    """From this one process, as if from the ranks."""
    from mpiamp.parallel.thread_world import on_threads

    say(World(), *results[0].notes)
    on_threads(len(results), lambda world: _deliver(arguments, results[world.rank], world, lost))
