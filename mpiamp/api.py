"""A solve on a World and Settings: check the input, run the method, and check its answer."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.machine import kernels
from mpiamp.machine.threads import kernel_threads
from mpiamp.methods import METHODS
from mpiamp.operators.adjusted import Adjusted
from mpiamp.operators.block import Block
from mpiamp.parallel.world import World
from mpiamp.problem import batches, prior, resplit
from mpiamp.problem.adjust import adjust
from mpiamp.problem.foreign import on_wanted_device
from mpiamp.problem.inputs import as_background, as_block, as_measurements, as_weights
from mpiamp.problem.lasso_options import check_lasso, for_side
from mpiamp.problem.observations import Observations, observe
from mpiamp.problem.outcome import Answer, Assessment, Outcome
from mpiamp.problem.pictures import for_pictures
from mpiamp.problem.problem import Problem
from mpiamp.problem.standardise import Wishes, standardise
from mpiamp.problem.tails import without_tails
from mpiamp.problem.watch import Watch
from mpiamp.report import combine, report
from mpiamp.result import Observer, Result, Split
from mpiamp.robust import Refitter, check_huber, suspect
from mpiamp.settings import DATA_OPTIONS, DEFAULT_TOL, Settings
from mpiamp.solvers import auto, engines
from mpiamp.solvers.assessment.assess import assess
from mpiamp.solvers.heavy_tails import allow_for_heavy_tails
from mpiamp.solvers.heritability import with_heritability
from mpiamp.solvers.joint import solve_jointly
from mpiamp.solvers.monitor import Monitor

if TYPE_CHECKING:
    from mpiamp.checkpoint.keeper import Keeper


def solve_block(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Array | None = None,
    observer: Observer | None = None,
    losses: Sequence[str | None] | None = None,
) -> Result:
    """As `solve`, for callers that have a World and Settings, and look at the status themselves.

    Right-hand sides that each have their own weights may have their own `losses` too.
    """
    apart = len(getattr(settings.weights, "shape", None) or np.shape(settings.weights)) == 2
    _require_same(world, split, settings, truth is not None, apart)
    A = on_wanted_device(A, settings.device, world)
    watch, sent = Watch(world, settings.time_limit), world.bytes_sent
    with kernel_threads(settings.threads or world.placement.threads):
        if apart:
            results = _solve_apart(A, y, world, split, settings, truth, observer, watch, losses)
        elif world.size > 1 and split in ("rows", "columns") and _may_move(settings):
            results = _solve_moved(A, y, world, split, settings, truth, observer, watch)
        else:
            results = _solve(A, y, world, split, settings, truth, observer, watch)
    result = combine(results)
    own = np.array([time.perf_counter() - watch.started, world.bytes_sent - sent])
    seconds, counts = world.stack(own).T.tolist()
    result.solve_seconds, result.details = max(seconds), result.details | {"bytes_sent": int(sum(counts))}
    return result


def _may_move(settings: Settings) -> bool:
    """Whether the ranks may exchange entries of A. A named method is run on the split as it was given."""
    has_arrays = any(getattr(settings, name) is not None for name in DATA_OPTIONS)
    return settings.method in ("auto", "lasso") and not (
        settings.private or settings.message_bits or has_arrays
    )


def _solve_moved(
    A: Any,
    y: Any,
    world: World,
    split: Split,
    settings: Settings,
    truth: Array | None,
    observer: Observer | None,
    watch: Watch,
) -> list[Result]:
    """As `_solve`, but on another division of the work where that is quicker than the given one."""
    own_kinds = [len(getattr(y, "shape", ())) == 2, resplit.is_compressed(A)]
    has_sides, is_sparse = world.sum(np.array(own_kinds, float)) == world.size
    if has_sides and (batch := batches.dealt(A, y, truth, world, split, settings)):
        alone = World()
        with world.together():
            own = _solve(batch.A, batch.y, alone, None, settings, batch.truth, observer, watch.of(alone))
        return batch.of_all_ranks(own, world, split)
    if is_sparse and split == "rows" and (moved := resplit.wide_by_columns(A, y, truth, world)):
        A, y, truth = moved
        results = _solve(A, y, world, "columns", settings, truth, observer, watch)
        return [resplit.as_by_rows(each, world) for each in results]
    return _solve(A, y, world, split, settings, truth, observer, watch)


def _solve_apart(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Array | None,
    observer: Observer | None,
    watch: Watch,
    losses: Sequence[str | None] | None = None,
) -> list[Result]:
    """As `_solve`, where each right-hand side has its own column of weights, and perhaps its own loss."""
    with world.together():
        block = as_block(A)
        sides, weights = _sides(y, block), np.asarray(settings.weights).T
        if weights.shape != sides.shape:
            raise InputError(f"weights have shape {weights.T.shape}, but y has shape {np.shape(y)}")
        if truth is not None and np.size(truth) != len(sides) * block.shape[1]:
            raise InputError(
                f"the true x has shape {np.shape(truth)}, but A has {block.shape[1]} columns here"
            )
        _require_one_side(settings, len(sides))
        if len(sides) > 1 and (settings.joint or isinstance(settings.penalty, list)):
            raise InputError("joint and a path of penalties need the same rows, and weights, for all of y")
        each = [
            replace(for_side(settings, side), weights=own, loss=losses[side] if losses else settings.loss)
            for side, own in enumerate(weights)
        ]
    world.require_same({"the number of right-hand sides": len(sides)})
    truths = [None] * len(sides) if truth is None else np.reshape(truth, (-1, len(sides))).T
    return [
        result
        for side, own, own_truth in zip(sides, each, truths, strict=True)
        for result in _solve(block, side, world, split, own, own_truth, observer, watch)
    ]


def _solve(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Array | None,
    observer: Observer | None,
    watch: Watch,
) -> list[Result]:
    """For each right-hand side or penalty: observe the rows, standardise, answer, report, and refit without
    outliers."""
    waited = world.wait_seconds
    observed, split = _observe(A, y, world, split, settings)
    if observed.sides_differ and not settings.joint:
        weights = np.transpose([as_weights(settings.weights, np.shape(y)[0])] * np.shape(y)[1])
        return _solve_apart(A, y, world, split, replace(settings, weights=weights), truth, observer, watch)
    problems, settings = prepare_all(observed, world, split, watch), observed.settings
    truths, keeper = _truths(truth, problems), None
    if settings.checkpoint:
        from mpiamp.checkpoint.keeper import Keeper

        keeper = Keeper(problems[0], settings, observed.given.frame.shape[0] if observed.given else None)
        problems = [keeper.problem]
    if isinstance(settings.penalty, list):
        problems, truths = problems * len(settings.penalty), truths * len(settings.penalty)
    monitors = [
        Monitor(problem, for_side(settings, k), own, observer if problem is problems[0] else None, keeper)
        for k, (problem, own) in enumerate(zip(problems, truths, strict=True))
    ]
    answers = _answers(monitors) if keeper is None else [_kept_answer(monitors[0], keeper)]
    results = []
    for side, (result, misfit) in enumerate(report(monitors, answers, truths, waited)):
        # The prior for pictures has weighted the counts itself.
        counts = settings.loss == "poisson" and result.details.get("fit") != "picture"
        if counts or suspect(result, misfit.kurtosis, problems[side], settings):
            block, problem = observed.block, problems[side].on_observed_rows()
            own = _sides(observed.y, block)[side]
            again = partial(
                _solve, block, world=world, split=split, truth=truths[side], observer=observer, watch=watch
            )
            refitter = Refitter(problem, settings, own, block.forward, again)
            result = refitter.for_counts(result) if counts else refitter.improved(result)
        results.append(observed.restored(result))
    return results


def prepare(A: Any, y: Any, world: World, split: Split | None, settings: Settings) -> Problem:
    """The standardised problem, for one right-hand side. Collective."""
    _require_same(world, split, settings, False, False)
    observed, split = _observe(A, y, world, split, settings)
    return prepare_all(observed, world, split, Watch(world, settings.time_limit))[0]


def _observe(
    A: Any, y: Any, world: World, split: Split | None, settings: Settings
) -> tuple[Observations, Split]:
    """The checked input on its observed rows, and the split. Collective."""
    with world.together():
        kernels.native.set_isa(kernels.wanted_isa())
        block = as_block(A)
        # The lasso's steps gain nothing from the probes for an operator's column norms.
        if settings.method == "lasso" and not (settings.scale_columns or block.explicit):
            block = block.without_norms()
        measurements = as_measurements(y, block.shape[0])
        split = _checked_split(split, settings, world, block.natural_split)
        if max(settings.delay, default=0) >= world.size:
            raise InputError(f"cannot delay rank {max(settings.delay)}: the ranks are 0 to {world.size - 1}")
        if isinstance(settings.penalty, list) and measurements.ndim == 2:
            raise InputError("a path of penalties takes one right-hand side: solve the columns of y in turn")
        _require_one_side(settings, math.prod(measurements.shape[1:]))
        if settings.loss == "poisson":
            settings = replace(settings, background=as_background(settings.background, measurements, block))
            measurements = (measurements.T - settings.background).T
    return observe(block, measurements, world, split, settings), split


def prepare_all(observed: Observations, world: World, split: Split, watch: Watch) -> list[Problem]:
    """One standardised problem per right-hand side. Collective."""
    block, measurements, settings = observed.block, observed.y, observed.settings
    unscaled = settings.scale_columns is False and settings.method != "lasso"
    # With the copy the prior is learned along a slightly different path, which a tight tol would expose.
    method = METHODS[settings.method]
    compact = (
        settings.compact and method.compact and settings.tol >= DEFAULT_TOL and not settings.message_bits
    )
    wishes = Wishes(settings.intercept, settings.private, compact, method.orthogonal)
    plain = settings.weights is None and settings.covariates is None and not isinstance(block, Adjusted)
    if plain and settings.loss != "logistic":
        frugal = bool(settings.message_bits) and not settings.intercept
        problems = standardise(block, measurements, world, split, wishes._replace(frugal=frugal), watch)
    else:
        problems = adjust(block, measurements, world, split, settings, wishes, watch)
    if settings.method != "lasso":  # It does not scale its columns, so faint ones do it no harm.
        problems = without_tails(problems, block, settings.weights)
    if unscaled or (settings.method == "lasso" and not (settings.scale_columns or problems[0].explicit)):
        problems = [problem.in_given_units() for problem in problems]
    problems = for_pictures(problems, settings)
    prior.check(next((each for each in problems if each.x_unit), problems[0]), settings)
    check_lasso(problems, settings)
    check_huber(problems[0], settings)
    return problems


def _sides(y: Any, block: Block) -> Array:
    """The right-hand sides as a stack."""
    return np.column_stack([as_measurements(y, block.shape[0])]).T


def _require_same(
    world: World, split: Split | None, settings: Settings, has_truth: bool, apart: bool
) -> None:
    if world.size > 1:
        record = settings.as_record() | {"split": split, "true_x": "given" if has_truth else None}
        record["tol"] = settings.tol if settings.tol_is_given else None
        world.require_same(record | {"the shape of weights": "2-D" if apart else "1-D"})


def _require_one_side(settings: Settings, sides: int) -> None:
    if settings.checkpoint and sides > 1:
        raise InputError("a checkpoint holds one right-hand side: solve the columns of y one at a time")


def _checked_split(split: Split | None, settings: Settings, world: World, stored: Split) -> Split:
    needed = METHODS[settings.method].split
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
    with problems[0].world.together():
        if np.size(truth) != length * len(problems):
            raise InputError(f"the true x has shape {np.shape(truth)}, but A has {length} columns here")
    return list(np.reshape(truth, (length, len(problems))).T)


def _answers(monitors: list[Monitor]) -> list[Answer]:
    """For each right-hand side. Those that have nothing to explain get x = 0."""
    settings = monitors[0].settings
    # The intercept has the classes' shares to explain, if nothing else.
    live = [each for each in monitors if each.problem.x_unit or settings.loss == "logistic"]
    joint = settings.joint and len(live) > 1
    found = iter(solve_jointly(live, _assessed) if joint else _assessed(live) if live else [])
    details = {"duality_gap": 0.0} if settings.method == "lasso" else {}
    return [
        next(found)
        if each in live
        else Answer(
            Outcome("none", "converged", each.problem.zeros(), details=dict(details)),
            Assessment(None, False, []),
        )
        for each in monitors
    ]


def _assessed(monitors: list[Monitor]) -> list[Answer]:
    """Runs the method, allows for noise that is not Gaussian, and estimates the error."""
    problems, settings = [each.problem for each in monitors], monitors[0].settings
    if settings.method == "auto":
        outcomes = auto.solve(monitors)
    else:
        resumed = [[each.cut_short("diverged")] if each.resumed_method else [] for each in monitors]
        outcomes = engines.OF_METHOD[settings.method](monitors, resumed)
    outcomes = list(map(with_heritability, problems, map(allow_for_heavy_tails, problems, outcomes)))
    return list(map(Answer, outcomes, assess(problems, settings, outcomes)))


def _kept_answer(monitor: Monitor, keeper: Keeper) -> Answer:
    """The checkpoint's answer if its solve is over, and otherwise a new one, which it then holds."""
    if (outcome := keeper.finished) is None:
        (answer,) = _answers([monitor])
    else:
        answer = Answer(
            outcome, keeper.assessment or assess([monitor.problem], monitor.settings, [outcome])[0]
        )
    keeper.end(*answer)
    return answer
