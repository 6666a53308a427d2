"""solve(): check the input, run the method, and check its answer."""

from __future__ import annotations

import math
import os
import signal
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Never

import numpy as np

from mpiamp import interrupts, labels
from mpiamp.arrays import Array
from mpiamp.errors import ConvergenceWarning, InputError, MpiampError
from mpiamp.machine import kernels
from mpiamp.machine.threads import kernel_threads
from mpiamp.methods import METHODS
from mpiamp.parallel.launcher import abort
from mpiamp.parallel.world import World
from mpiamp.problem import prior, pylops_mpi
from mpiamp.problem.adjust import adjust
from mpiamp.problem.inputs import as_block, as_measurements
from mpiamp.problem.lasso_options import check_lasso, for_side
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.presentation import Presentation
from mpiamp.problem.problem import Problem
from mpiamp.problem.standardise import Wishes, standardise
from mpiamp.problem.watch import Watch
from mpiamp.report import combine, explanation, report
from mpiamp.result import Observer, Result, Split
from mpiamp.robust import Refitter, check_huber, suspect
from mpiamp.settings import DATA_OPTIONS, DEFAULT_TOL, Function, Settings
from mpiamp.solvers import driver
from mpiamp.solvers.joint import solve_jointly
from mpiamp.solvers.monitor import Monitor


def solve(
    A: Any,
    y: Any,
    *,
    comm: Any = None,
    split: Split | None = None,
    true_x: Any = None,
    callback: Observer | None = None,
    method: str | None = "auto",
    loss: str | None = None,
    intercept: bool | None = False,
    private: bool | None = False,
    weights: Any = None,
    covariates: Any = None,
    denoiser: str | Function | None = "mixture",
    sparsity: int | None = None,
    rate: float | None = None,
    variance: float | None = None,
    noise_variance: float | None = None,
    nonnegative: bool | None = False,
    groups: Any = None,
    penalty: float | Sequence[float] | None = None,
    sigma: float | None = None,
    penalty_weights: Any = None,
    start: Any = None,
    huber_threshold: float | None = None,
    joint: bool | None = False,
    scale_columns: bool | None = None,
    inner: int | Sequence[int] | None = 1,
    damping: float | None = None,
    finish: bool | None = True,
    compact: bool | None = True,
    message_bits: int | None = None,
    tally: str | None = "bayes",
    inference: str | None = "single-pass",
    blocks: str | None = "own",
    block_size: int | None = None,
    block_probabilities: Sequence[float] | None = None,
    step_size: float | None = None,
    tol: float | None = DEFAULT_TOL,
    atol: float | None = 0.0,
    max_iterations: int | None = None,
    time_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_interval: float | None = 60.0,
    delay: Mapping[int, float] | str | Sequence[Any] | None = None,
    threads: int | None = None,
    seed: int | None = 0,
    **misspelt: Never,
) -> Result:
    """Recover a sparse x from y = A x + noise. The arrays are never changed.

    No option is needed, and None asks for an option's default. One that the method cannot honour is refused.

    Parameters
    ----------
    A : array, SciPy sparse matrix or linear operator, of shape (m, N)
    y : array of shape (m,), or (m, K) for several right-hand sides
        Or of the shape `A.dimsd` that an operator declares. x then has the shape `A.dims`.
    comm : mpi4py communicator
        Makes the call collective. Each rank passes its own block of A, and the same options.
    split : "rows" or "columns"
        By rows, a rank passes its rows of y too, and gets all of x. By columns, it passes all of y, and gets
        its own part of x.
    true_x : array shaped like the result's x
        Used only to report errors.
    callback : function
        Is given a `mpiamp.result.Progress` after each iteration.
    method : str
        "auto", "mp-amp", "c-mp-amp", "stoiht", "async-amp", "vamp", "descent", "adaptive", "lasso", "gibbs".
    loss : "squared", "huber" or "logistic"
        By default squared, but "auto" leaves out rows that it finds to be outliers.
        Under "logistic" y takes two values, and x is in log odds of the larger.
    intercept : bool
        Also fit an unpenalised constant.
    private : bool
        Only products with A or its adjoint, and scalars, leave a rank.
    weights : array of shape (m,), or (m, K) to give each right-hand side its own
        Of the rows: 2 counts as that row twice, and 0 as its absence. Split like y.
    covariates : array of shape (m, k)
        Further columns that are fitted without a penalty. Split like y.
    denoiser : "mixture", "bernoulli-gaussian", "soft", or a function (f, tau2) -> (x, dx/df)
        The model of x.
    sparsity, rate : int, float
        The number of nonzeros, or their share. Learned by default, but "stoiht" needs `sparsity`.
    variance, noise_variance : float
        Of the nonzeros, taken as Gaussian, and of the noise in each entry of y. Learned by default.
    nonnegative : bool
        x has no negative entry.
    groups : array of one label per local entry of x
        Each group learns a prior of its own.
    penalty : float, or a sequence for a path
        Minimise ||y - A x||^2 / 2 + penalty * sum of w_j |x_j|. Selects "lasso".
    sigma : float
        Minimise the sum of w_j |x_j| subject to ||y - A x|| <= sigma. Selects "lasso".
    penalty_weights, start : arrays of one entry per local entry of x
        w, where 0 leaves a column unpenalised; and an x for "lasso" to start from.
    huber_threshold : float
        The residual beyond which the lasso's Huber loss is linear. By default 1.345 robust deviations.
    joint : bool
        The columns of y share one support.
    scale_columns : bool
        Whether priors and penalties apply to columns of norm 1, or in the units of the given A.
    inner : int, or a schedule whose last entry repeats
        Inner iterations of "c-mp-amp".
    damping : float in (0, 1]
        1 is none. By default it adapts.
    finish : bool
        Try least squares on the support, for an exact answer.
    compact : bool
        Let "auto" iterate on an 8-bit copy of A.
    message_bits : int from 2 to 16
        Compress the vectors that the ranks of AMP exchange to so many bits per entry.
    tally, inference : "bayes", "count" or "none"; "single-pass" or "iterated"
        What the ranks of "stoiht" share, and how the Bayesian tally is updated.
    blocks, block_size, block_probabilities : "own" or "all"; int; one weight per block
        Which rows a rank of "stoiht" draws from, how many at a time, and how often.
    step_size : float
        Of "stoiht". By default 1, and less if that blows up.
    tol, atol : float
        The relative change of x, or duality gap of "lasso", that counts as converged; and a residual norm
        that does too.
    max_iterations, time_limit : int, float in seconds
    checkpoint, checkpoint_interval : file name, float in seconds
        Keep the state there so often, and go on from it if it exists.
    delay : {rank: milliseconds}
        That rank sleeps in each iteration.
    threads : int
        Per rank. By default its share of the cores.
    seed : int
        Of the solver's random choices.

    Notes
    -----
    Bad input raises InputError, a ValueError, on every rank. Any other exception on one of several ranks
    aborts them all, since the others would wait for ever. A run that does not converge warns.

    Ctrl-C stops at the end of the iteration, and raises a KeyboardInterrupt whose `result` is the estimate
    so far. With a `checkpoint`, SIGTERM and SIGUSR1 make the call return with the status "interrupted".
    """
    options = {name: value for name, value in locals().items() if name in Settings.__dataclass_fields__}
    world = _world_of(A.base_comm if pylops_mpi.is_distributed(A) else comm)
    borrowed = interrupts.unclaimed(has_checkpoint=bool(checkpoint))
    with interrupts.catching(borrowed) as signals, _all_or_none(world):
        with world.together():
            y = labels.aligned(A, y, "y")
            options |= {name: labels.aligned(A, options[name], name) for name in ("weights", "covariates")}
            settings = Settings.from_options(options | misspelt)
        result = _solve_as_given(A, y, world, split, settings, true_x, callback)
        result.column_names, result.covariate_names = labels.of_columns(A), labels.of_columns(covariates)
    if signal.SIGINT in signals:
        raise interrupts.Interrupted(result)
    if not result.converged:
        warnings.warn(explanation(result), ConvergenceWarning, stacklevel=2)
    return result


def _solve_as_given(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Any,
    observer: Observer | None,
) -> Result:
    """As `solve_block`, for operators and their vectors in the forms that their users hold."""
    if pylops_mpi.is_distributed(A):
        if split or settings.private:
            world.refuse(
                "an operator of PyLops-MPI is already distributed, and takes neither split nor private"
            )
        operator = pylops_mpi.Served(A, y, world)
        y, truth = pylops_mpi.whole(y), pylops_mpi.whole(truth)
        settings = replace(
            settings, **{name: pylops_mpi.whole(getattr(settings, name)) for name in DATA_OPTIONS}
        )
        alone = partial(_solve_as_given, operator, y, World(), None, settings, truth, observer)
        return replace(operator.run(alone), ranks=world.size)
    with world.together():
        flat = Presentation(A, y, settings, truth)
    return flat.of(solve_block(flat.block, flat.y, world, split, flat.settings, flat.truth, observer))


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
    if any(world.share(len(getattr(settings.weights, "shape", None) or np.shape(settings.weights)) == 2)):
        return _solve_apart(A, y, world, split, settings, truth, observer, losses)
    return _solve_together(A, y, world, split, settings, truth, observer, Watch(world, settings.time_limit))


def _solve_apart(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Array | None,
    observer: Observer | None,
    losses: Sequence[str | None] | None,
) -> Result:
    """As `solve_block`, where each right-hand side has its own column of weights, and perhaps its own
    loss."""
    watch = Watch(world, settings.time_limit)
    with world.together():
        block = as_block(A)
        sides, weights = (
            np.column_stack([as_measurements(y, block.shape[0])]).T,
            np.asarray(settings.weights).T,
        )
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
    results = [
        _solve_together(block, side, world, split, own, own_truth, observer, watch)
        for side, own, own_truth in zip(sides, each, truths, strict=True)
    ]
    result = combine(results)
    result.details["bytes_sent"] = sum(one.details["bytes_sent"] for one in results)
    result.solve_seconds = max(world.share(time.perf_counter() - watch.started))
    return result


def _solve_together(
    A: Any,
    y: Any,
    world: World,
    split: Split | None,
    settings: Settings,
    truth: Array | None,
    observer: Observer | None,
    watch: Watch,
) -> Result:
    waited, sent = world.wait_seconds, world.bytes_sent
    with kernel_threads(settings.threads or world.placement.threads):
        problems = prepare_all(A, y, world, split, settings, watch, truth is not None)
        truths, keeper = _truths(truth, problems), None
        if settings.checkpoint:
            from mpiamp.checkpoint.keeper import Keeper

            keeper = Keeper(problems[0], settings)
            problems = [keeper.problem]
        if isinstance(settings.penalty, list):
            problems, truths = problems * len(settings.penalty), truths * len(settings.penalty)
        monitors = [
            Monitor(problem, for_side(settings, k), own, observer if problem is problems[0] else None, keeper)
            for k, (problem, own) in enumerate(zip(problems, truths, strict=True))
        ]
        outcomes = [keeper.finished] if keeper and keeper.finished else _run(settings.method, monitors)
        if keeper:
            keeper.end(outcomes[0])
        results = []
        for side, (result, misfit) in enumerate(report(monitors, outcomes, truths, waited)):
            if suspect(result, misfit.kurtosis, problems[side], settings):
                block = as_block(A)
                own = np.column_stack([as_measurements(y, block.shape[0])])[:, side]
                again = partial(
                    _solve_together,
                    block,
                    world=world,
                    split=split,
                    truth=truths[side],
                    observer=observer,
                    watch=watch,
                )
                result = Refitter(problems[side], settings, own, block.forward, again).improved(result)
            results.append(result)
    result = combine(results)
    seconds, counts = zip(
        *world.share((time.perf_counter() - watch.started, world.bytes_sent - sent)), strict=True
    )
    result.solve_seconds, result.details = max(seconds), result.details | {"bytes_sent": sum(counts)}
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
        # The lasso's steps gain nothing from the probes for an operator's column norms.
        unscaled = settings.scale_columns is False and settings.method != "lasso"
        if settings.method == "lasso" and not (settings.scale_columns or block.explicit):
            block = block.without_norms()
        measurements = as_measurements(y, block.shape[0])
        split = _checked_split(split, settings, world, block.natural_split)
        if max(settings.delay, default=0) >= world.size:
            raise InputError(f"cannot delay rank {max(settings.delay)}: the ranks are 0 to {world.size - 1}")
        if isinstance(settings.penalty, list) and measurements.ndim == 2:
            raise InputError("a path of penalties takes one right-hand side: solve the columns of y in turn")
        _require_one_side(settings, math.prod(measurements.shape[1:]))
    # With the copy the prior is learned along a slightly different path, which a tight tol would expose.
    method = METHODS[settings.method]
    compact = settings.compact and method.compact and settings.tol >= DEFAULT_TOL
    wishes = Wishes(settings.intercept, settings.private, compact, method.orthogonal)
    if settings.weights is None and settings.covariates is None and settings.loss != "logistic":
        frugal = bool(settings.message_bits) and not settings.intercept
        problems = standardise(block, measurements, world, split, wishes._replace(frugal=frugal), watch)
    else:
        problems = adjust(block, measurements, world, split, settings, wishes, watch)
    if unscaled or (settings.method == "lasso" and not (settings.scale_columns or problems[0].explicit)):
        problems = [problem.in_given_units() for problem in problems]
    prior.check(next((each for each in problems if each.x_unit), problems[0]), settings)
    check_lasso(problems, settings)
    check_huber(problems[0], settings)
    return problems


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


def _run(method: str, monitors: list[Monitor]) -> list[Outcome]:
    """Runs the method on each right-hand side that has something to explain."""
    if (
        monitors[0].settings.loss == "logistic"
    ):  # The intercept has the classes' shares to explain, if nothing else.
        return driver.solve("gibbs", monitors)
    live = [monitor for monitor in monitors if monitor.problem.x_unit]
    run = partial(driver.solve, method)
    if len(live) > 1 and live[0].settings.joint:
        run = partial(solve_jointly, solve=run)
    found = iter(run(live) if live else ())
    return [
        next(found) if each.problem.x_unit else Outcome("none", "converged", each.problem.zeros())
        for each in monitors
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
