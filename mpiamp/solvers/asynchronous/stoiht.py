"""`--method stoiht` on real ranks: the start, and the check against all rows that ends it."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.standardised import Standardised
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import Stopped
from mpiamp.result import Status
from mpiamp.solvers import finish
from mpiamp.solvers.asynchronous import stoiht_worker
from mpiamp.solvers.asynchronous.blocks import Layout
from mpiamp.solvers.asynchronous.stoiht_worker import StoihtWorker
from mpiamp.solvers.asynchronous.tally import largest
from mpiamp.solvers.asynchronous.worker import Rows, one_by_one, run_until_check
from mpiamp.solvers.monitor import Monitor

_LIMIT_PER_BLOCK = 100
"""The paper allows 1,500 iterations for 15 blocks."""
_LEAST_LIMIT = 1500
"""Fewer blocks do not converge sooner in proportion, so they keep the paper's limit."""
_STEP_SIZES = (1.0, 0.3, 0.1)
"""Unless the user has chosen one: the paper's, then shorter ones if correlated columns make it blow up."""
_MARGIN = 0.5
"""A rank's estimate of the residual scatters, so it aims at this fraction of what the check demands."""
_PURSUIT_ROUNDS = 20
"""Hard thresholding pursuit needs under ten, unless it cycles."""
_NEARLY = 0.6
"""A residual is at the noise floor if no fit that the check can find is below this fraction of it."""


@one_by_one
def solve(monitor: Monitor) -> Outcome:
    """Bayesian asynchronous StoIHT, under a row split. Collective at the start and at the end only."""
    problem, settings, world = monitor.problem, monitor.settings, monitor.problem.world
    with world.together():
        layout = Layout.plan(problem.shape, problem.rows.lengths, settings, problem.private)
    state = monitor.begin("stoiht", math.inf)
    start = problem.zeros() if state is None else state.like_x["x"]
    fields, sums = stoiht_worker.slot(layout, settings, start.dtype)
    with _blocks(problem, layout) as (blocks, chances):
        for step_size in _STEP_SIZES if settings.step_size is None else (settings.step_size,):
            board = world.open_board(fields, None, sums)
            attempt = replace(settings, step_size=step_size)
            worker = StoihtWorker(board, layout, blocks, chances, attempt, start)
            outcome = _Checker(monitor, layout, worker).run()
            board.close()
            if outcome is not None:
                break
    if outcome is None:
        monitor.notes.append("The steps were too long for this matrix: lower --step-size.")
        outcome = Outcome("stoiht", "diverged", problem.zeros())
    facts = {"reliability": float(worker.reliabilities()[world.rank])}
    details = {
        "blocks": layout.block_count,
        "block_size": int(np.diff(layout.edges).max()),
        "step_size": step_size,
        "torn_reads": sum(world.each(board.torn_reads)),
    }
    if outcome.status in ("diverged", "max-iterations") and layout.thin:
        monitor.notes.append(
            "Each rank owns fewer rows than x has nonzeros, which stoiht copes with badly: use --method "
            "async-amp, or fewer ranks."
        )
    return replace(outcome, details=details, rank_facts=facts)


@contextmanager
def _blocks(problem: Problem, layout: Layout) -> Iterator[tuple[list[Rows], Array]]:
    """The blocks that this rank draws from, and their probabilities. Collective."""
    world, block = problem.world, problem.block
    if layout.owned or world.size == 1:
        yield layout.blocks_of(world.rank, block, problem.y, problem.rows.own.start, problem.compact)
        return
    if world.any(not block.dense):
        world.refuse("--blocks all needs a dense A, to share within each node: use --blocks own")
    if len(set(world.each(block.dtype.num))) > 1:
        world.refuse("--blocks all needs all ranks' rows of A to be of one type")
    y = problem.rows.gather(problem.y)
    with ExitStack() as windows:

        def join(own: Array) -> Array:
            return windows.enter_context(world.whole_on_each_node(own))

        whole = Standardised(DenseBlock(join(block.given_entries())), block.scale, block.shift)
        compact = problem.compact and block.joined_copy(problem.compact, join)
        yield layout.blocks_of(world.rank, whole, y, 0, compact)


class _Checker:
    """Lets the ranks run, and judges what they bring. Every method is collective."""

    def __init__(self, monitor: Monitor, layout: Layout, worker: StoihtWorker) -> None:
        self._problem, self._settings = problem, settings = monitor.problem, monitor.settings
        self._layout, self._monitor, self._worker = layout, monitor, worker
        y_norm = math.sqrt(problem.shape[0])
        self._rounding = problem.precision * y_norm
        self._goal = settings.atol / problem.y_unit or settings.tol * y_norm

    def run(self) -> Outcome | None:
        """None if the iterates blew up."""
        problem, settings, worker = self._problem, self._settings, self._worker
        usual = max(_LEAST_LIMIT, _LIMIT_PER_BLOCK * self._layout.block_count)
        limit = math.inf if settings.max_iterations else usual / min(worker.step_size, 1)
        # Least squares does the rest, long before the iterations would get there.
        early = settings.tol * math.sqrt(problem.shape[0]) if settings.finish else 0.0
        worker.goal = max(_MARGIN * self._goal, early)
        while True:
            stop = run_until_check(worker, self._monitor, limit)
            if stop == "diverged":
                return None
            x, support, stalled = self._best_offer()
            residual = problem.residual(x)
            met = residual <= self._goal
            if met and (stop or not settings.finish):
                return Outcome("stoiht", "converged", x, residual=residual)
            if stop:
                return Outcome("stoiht", stop, x, residual=residual)
            try:
                if settings.finish:
                    return self._finish(x, support)
                if stalled and (outcome := self._at_rest(x, support, residual)) is not None:
                    return outcome
            except Stopped as stopped:
                return Outcome("stoiht", stopped.status, x, residual=residual)
            if stalled:
                worker.patience *= 2
                if settings.step_size is None:
                    # One block's step is stable up to about M / 2.
                    worker.least_boost = max(min(3 * worker.least_boost, self._layout.block_count / 4), 1.0)
            else:
                worker.goal *= _MARGIN
            worker.watch_afresh()

    def _best_offer(self) -> tuple[Array, Array, bool]:
        """The s-sparse x and agreed support of the rank that is furthest on, and whether it had stalled."""
        worker, world = self._worker, self._problem.world
        own = not worker.ready, worker.residual, worker.stalled
        claims = list(zip(*(world.each(float(claim)) for claim in own), strict=True))
        best = min(range(world.size), key=lambda rank: claims[rank][:2])
        x, support = self._problem.zeros(), np.zeros(self._layout.sparsity, np.int64)
        kept, values = support, x[support]
        if world.rank == best:
            kept, support = largest(worker.x, self._layout.sparsity), worker.agreed_support()
            values = worker.x[kept]
        kept, support = world.sum(np.array([kept, support]))
        x[kept] = world.sum(values)
        return x, support, bool(claims[best][2])

    def _finish(self, x: Array, support: Array) -> Outcome:
        """Least squares on the agreed support, mended with the columns that its residual points to."""
        free = self._pursue(x, support)
        if free.exact and finish.may_be_exact(self._settings):
            if (count := np.count_nonzero(free.x)) > self._layout.sparsity:
                self._monitor.notes.append(
                    f"It takes {count} nonzeros to explain y, more than the sparsity given."
                )
            return free.outcome("stoiht", {})
        fit = self._best_fit(free.x)
        return self._noisy_outcome(fit.x, fit.residual, free.residual)

    def _at_rest(self, x: Array, support: Array, residual: float) -> Outcome | None:
        """The outcome of a stall without the finish, or None if further iterations could do much better."""
        if residual <= self._rounding:
            return Outcome("stoiht", "converged", x, residual=residual)
        free = self._pursue(x, support)
        if self._best_fit(free.x).residual < _NEARLY * residual:
            return None
        return self._noisy_outcome(x, residual, free.residual)

    def _pursue(self, x: Array, support: Array) -> finish.Fit:
        """The best fit near x, with as many columns as help."""
        # A spare column that comes out as zero is the quickest proof that an exact fit is no accident.
        spare = self._layout.sparsity + 1 < min(self._problem.shape)
        index = np.union1d(support, largest(x, self._layout.sparsity + spare))
        return finish.pursue(self._problem, index, x)

    def _best_fit(self, x: Array) -> finish.Fit:
        """Hard thresholding pursuit from x: s columns that no gradient step on all rows would change."""
        problem = self._problem
        best, support, proxy = finish.Fit(x, math.inf), np.empty(0, np.int64), x
        for _ in range(_PURSUIT_ROUNDS):
            support, before = problem.columns.first(largest(proxy, self._layout.sparsity)), support
            if np.array_equal(support, before):
                break
            fit = finish.least_squares(problem, support, proxy)
            if not fit.residual < best.residual:
                break
            best = fit
            proxy = fit.x + problem.residual_and_gradient(fit.x, problem.y)[1]
        return best

    def _noisy_outcome(self, x: Array, residual: float, with_more_columns: float) -> Outcome:
        """x leaves a residual that it cannot shed. That is success only if the residual can be noise."""
        problem, layout = self._problem, self._layout
        (m, n), sparsity = problem.shape, layout.sparsity
        noise = residual**2 / (m - sparsity)
        stated = self._settings.noise_variance
        doubt = None
        if residual <= self._goal:
            pass
        elif with_more_columns < _NEARLY * residual:
            doubt = f"more than {sparsity} columns help to explain it. Raise --sparsity, or use"
        elif stated is not None and _NEARLY**2 * noise * problem.y_unit**2 > stated:
            doubt = "that is more than the noise variance given. Use"
        elif stated is None and m < min(layout.ample_rows, n):
            doubt = f"with {m} rows for {sparsity} nonzeros a wrong support would leave as little. Use"
        if doubt:
            self._monitor.notes.append(
                f"stoiht came to rest with {residual / math.sqrt(m):.1%} of y unexplained, and {doubt} the "
                "method async-amp or auto."
            )
        status: Status = "diverged" if doubt else "converged"
        noise = max(noise, (stated or 0) / problem.y_unit**2)
        return Outcome("stoiht", status, x, None, noise, residual=residual)
