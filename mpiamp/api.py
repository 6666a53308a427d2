"""solve(): check the input, run the method, and check its answer."""

from __future__ import annotations

import signal
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from mpiamp import interrupts
from mpiamp.arrays import Array
from mpiamp.errors import ConvergenceWarning, InputError, MpiampError
from mpiamp.machine import kernels
from mpiamp.machine.threads import kernel_threads
from mpiamp.parallel.launcher import abort
from mpiamp.parallel.world import World
from mpiamp.problem import prior
from mpiamp.problem.inputs import as_block, as_measurements
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.standardise import Wishes, standardise
from mpiamp.problem.watch import Stopped, Watch
from mpiamp.report import combine, explanation, report
from mpiamp.result import Result, Split
from mpiamp.settings import DEFAULT_TOL, SPLIT_OF_METHOD, Settings
from mpiamp.solvers import amp
from mpiamp.solvers.monitor import Monitor, Observer


def solve(
    A: Any,
    y: Any,
    *,
    comm: Any = None,
    split: Split | None = None,
    true_x: Any = None,
    callback: Observer | None = None,
    **options: Any,
) -> Result:
    """Recover a sparse x from y = A x + noise. The arrays are never changed.

    A is an array, a SciPy sparse matrix or a linear operator. y has shape (m,), or (m, K) for several
    right-hand sides. `options` are the fields of `mpiamp.settings.Settings`.

    With `comm`, an mpi4py communicator, the call is collective and each rank passes its own block. Under
    `split="rows"` it passes its rows of y too, and gets all of x. Under `split="columns"` it passes all of y,
    and gets its own part of x.

    `true_x`, shaped like the result's x, is used only to report errors. `callback` is given a `Progress`
    after each iteration.

    Bad input raises InputError, a ValueError, on every rank. Any other exception on one of several ranks
    aborts them all, since the others would wait for ever. A run that does not converge warns.

    Ctrl-C stops at the end of the iteration, and raises a KeyboardInterrupt whose `result` is the estimate
    so far. With a `checkpoint`, SIGTERM and SIGUSR1 make the call return with the status "interrupted".
    """
    world = _world_of(comm)
    borrowed = interrupts.unclaimed(has_checkpoint=bool(options.get("checkpoint")))
    with interrupts.catching(borrowed) as signals, _all_or_none(world):
        with world.together():
            settings = Settings.from_options(options)
        result = solve_block(A, y, world, split, settings, true_x, callback)
    if signal.SIGINT in signals:
        raise interrupts.Interrupted(result)
    if not result.converged:
        warnings.warn(explanation(result), ConvergenceWarning, stacklevel=2)
    return result


def solve_block(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Array | None = None,
    observer: Observer | None = None,
) -> Result:
    """As `solve`, for callers that have a World and Settings, and look at the status themselves."""
    waited, watch = world.wait_seconds, Watch(world, settings.time_limit)
    started = watch.started
    with kernel_threads(settings.threads or world.placement.threads):
        problems = prepare_all(A, y, world, split, settings, watch, truth is not None)
        with world.together():
            truths = _truths(truth, problems)
        monitors = [
            Monitor(problem, settings, own, observer if problem is problems[0] else None)
            for problem, own in zip(problems, truths, strict=True)
        ]
        problems, finished = [monitor.problem for monitor in monitors], monitors[0].finished
        try:
            outcomes = [finished] if finished else _run(problems, settings, monitors)
        except Stopped as stopped:
            outcomes = [Outcome(settings.method, stopped.status, problem.zeros()) for problem in problems]
        monitors[0].end(outcomes[0])
        parts = zip(problems, outcomes, monitors, truths, strict=True)
        result = combine([report(*each, settings, started, waited) for each in parts])
    result.solve_seconds = max(world.share(time.perf_counter() - started))
    return result


def prepare(A: Any, y: Any, world: World, split: Split | None, settings: Settings) -> Problem:
    """The standardised problem, for one right-hand side. Collective."""
    return prepare_all(A, y, world, split, settings, Watch(world, settings.time_limit))[0]


def prepare_all(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    watch: Watch,
    has_truth: bool = False,
) -> list[Problem]:
    """One standardised problem per right-hand side. Collective."""
    if world.size > 1:
        world.require_same(settings.as_record() | {"split": split, "true_x": "given" if has_truth else None})
    with world.together():
        kernels.native.set_isa(kernels.wanted_isa())
        block = as_block(A)
        measurements = as_measurements(y, block.shape[0])
        split = _checked_split(split, settings, world, block.natural_split)
        if max(settings.delay, default=0) >= world.size:
            raise InputError(f"cannot delay rank {max(settings.delay)}: the ranks are 0 to {world.size - 1}")
        if settings.checkpoint and measurements.ndim == 2:
            raise InputError("a checkpoint holds one right-hand side: solve the columns of y one at a time")
    # With the copy the prior is learned along a slightly different path, which a tight tol would expose.
    compact = settings.compact and settings.method == "auto" and settings.tol >= DEFAULT_TOL
    wishes = Wishes(settings.intercept, settings.private, compact, settings.method in ("auto", "vamp"))
    problems = standardise(block, measurements, world, split, wishes, watch)
    prior.check(next((each for each in problems if each.x_unit), problems[0]), settings)
    return problems


def _checked_split(split: Split | None, settings: Settings, world: World, stored: Split) -> Split:
    needed: Any = SPLIT_OF_METHOD.get(settings.method)
    if split not in ("rows", "columns", None):
        raise InputError(f"split must be 'rows' or 'columns', not {split!r}")
    if world.size == 1:
        return needed or split or stored
    if split is None:
        raise InputError("with several ranks, say what each one holds: split='rows' or split='columns'")
    if needed not in (None, split):
        raise InputError(f"{settings.method} needs A split by {needed}, but it is split by {split}")
    return split


def _truths(truth: Any, problems: list[Problem]) -> list[Array | None]:
    if truth is None:
        return [None] * len(problems)
    length = problems[0].block.shape[1]
    if np.size(truth) != length * len(problems):
        raise InputError(f"the true x has shape {np.shape(truth)}, but A has {length} columns here")
    return list(np.reshape(truth, (length, len(problems))).T)


def _run(problems: list[Problem], settings: Settings, monitors: list[Monitor]) -> list[Outcome]:
    """Runs the method on each problem that has something to explain."""
    method = settings.method
    live = [k for k, problem in enumerate(problems) if problem.x_unit]
    own_problems, own_monitors = [problems[k] for k in live], [monitors[k] for k in live]
    if method in ("mp-amp", "c-mp-amp"):
        found = amp.solve_many(own_problems, settings, own_monitors)
    else:
        solver = import_module(f"mpiamp.solvers.{method.replace('-', '_')}")
        if method == "auto" and len(live) > 1:
            found = solver.solve_many(own_problems, settings, own_monitors)
        else:
            found = [solver.solve(problems[k], settings, monitors[k]) for k in live]
    outcomes = dict(zip(live, found, strict=True))
    return [
        outcomes.get(k) or Outcome("none", "converged", problem.zeros()) for k, problem in enumerate(problems)
    ]


def _world_of(comm: Any) -> World:
    if comm is not None and not hasattr(comm, "Get_size"):
        raise InputError(f"comm must be an mpi4py communicator, not {type(comm).__name__}")
    if comm is None or comm.Get_size() == 1:
        return World()
    from mpiamp.parallel.mpi_world import MpiWorld

    return MpiWorld(comm)


@contextmanager
def _all_or_none(world: World) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if world.size > 1 and not (isinstance(error, MpiampError) and error.on_every_rank):
            abort(world, f"mpiamp: rank {world.rank} failed:\n{traceback.format_exc()}", 1)
        raise
