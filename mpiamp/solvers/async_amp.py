"""`--method async-amp` on real ranks: the start, and the check against all rows that ends it."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers import async_amp_worker, endings, polish
from mpiamp.solvers.async_amp_worker import AmpWorker
from mpiamp.solvers.async_worker import UNLIMITED, Rows, run_until_check
from mpiamp.solvers.monitor import Monitor

_METHOD = "async-amp"
_DEFAULT_LIMIT = 1000
_DAMPINGS = (1.0, 0.6, 0.3, 0.12, 0.06)
"""Tried in turn, each from the start, unless the user has chosen one."""
_FINISH, _LAGGARD_FINISH = 1e-6, 2e-3
"""tau^2 at which to try least squares. A try that fails has made all wait for the slowest rank. So it comes
late, when little noise can be left to make it fail, unless the slow rank itself is there to call for it."""
_CHECK_SLACK = 2
"""A step on all ranks at once may be this much longer than those that the ranks took one by one."""


def solve(problem: Problem, settings: Settings, monitor: Monitor) -> Outcome:
    """Barrier-free AMP, under a row split. Collective at the start and at the end only."""
    world = problem.world
    rank_rows = np.array(problem.rows.lengths)
    rows = Rows.of(problem.block, problem.y, slice(None))
    state = monitor.begin(_METHOD, UNLIMITED)
    for damping in _DAMPINGS if settings.damping is None else (settings.damping,):
        denoiser = prior.build(problem, settings)
        board = world.open_board(async_amp_worker.fields(problem.zeros(), denoiser))
        worker = AmpWorker(board, problem, rows, rank_rows, denoiser, settings, damping)
        if state is not None:
            worker.resume(state)
            state = None
        outcome = _Checker(problem, settings, monitor, worker).run()
        board.close()
        if outcome.status != "diverged":
            break
    outcome.details = {
        "prior": world.agree(denoiser.describe(problem.x_unit)),
        "column_norm": problem.y_unit / problem.x_unit,
        "damping": min(world.share(worker.damping)),
        "torn_reads": sum(world.share(board.torn_reads)),
    }
    return outcome


class _Checker:
    """Lets the ranks run, and judges what they bring. Every method is collective."""

    def __init__(self, problem: Problem, settings: Settings, monitor: Monitor, worker: AmpWorker) -> None:
        self._problem, self._settings, self._monitor, self._worker = problem, settings, monitor, worker
        self._y_norm = math.sqrt(problem.shape[0])
        # tau^2 is at least the mean square residual.
        floor = polish.FLOOR if settings.tol else 0.0
        self._enough = max(settings.atol / problem.y_unit / self._y_norm, floor) ** 2
        self._finishes = settings.finish and not settings.noise_variance

    def run(self) -> Outcome:
        problem, settings, worker = self._problem, self._settings, self._worker
        limit = math.inf if settings.max_iterations else _DEFAULT_LIMIT
        if not self._finishes and not settings.atol:
            # The slow ranks' rows cannot move x by more than the error that it has left.
            self._enough = max(self._enough, (settings.tol / 100) ** 2)
        worker.goal = max(self._enough, _FINISH * self._finishes)
        worker.laggard_goal = max(self._enough, _LAGGARD_FINISH * self._finishes)
        while True:
            stop = run_until_check(worker, problem.world, self._monitor, limit)
            trust = {"reliability": float(np.nan_to_num(worker.reliabilities()[problem.world.rank]))}
            if (outcome := self._judge(stop)) is not None:
                outcome.rank_facts = trust
                return outcome

    def _judge(self, stop: Status | None) -> Outcome | None:
        problem, worker, world = self._problem, self._worker, self._problem.world
        if stop == "diverged":
            return Outcome(_METHOD, stop, problem.zeros())
        x = world.broadcast(worker.look()[0])
        tau2 = world.agree(worker.view.tau2)
        if self._finishes and tau2 <= max(worker.laggard_goal, _FINISH) and stop != "interrupted":
            fit = polish.pursue(problem, polish.significant(problem, worker.view.f, tau2), x)
            if fit.exact and not (self._settings.nonnegative and problem.columns.total(np.sum(fit.x < 0))):
                return self._exact_outcome(fit)
            lower = max(min(tau2, fit.residual**2 / problem.shape[0]) / 10, self._enough)
            worker.goal, worker.laggard_goal = min(worker.goal, lower), min(worker.laggard_goal, lower)
        if stop and (tau2 > self._enough or stop == "interrupted"):
            return self._cut_short(stop)

        # One iteration on all ranks at once, from the same x: do all the rows leave it where it is?
        worker.step()
        worker.board.publish()
        worker.board.settle()
        residual = math.sqrt(problem.rows.total(len(problem.y) * worker.board.draft["misfit"]))
        step = math.sqrt(energy(worker.look()[0] - x))
        settled = world.agree(step <= _CHECK_SLACK * worker.allowed_step(lagging=True))
        if residual**2 <= self._enough * problem.shape[0]:
            return self._outcome("converged", x)
        if settled:
            return self._outcome("converged" if residual <= 1.01 * self._y_norm else "diverged")
        if tau2 <= self._enough:
            worker.goal = worker.laggard_goal = tau2 / 4
        return self._cut_short(stop) if stop else None

    def _outcome(self, status: Status, x: Array | None = None) -> Outcome:
        """From rank 0's combined view, which is every rank's but for rounding."""
        world, worker = self._problem.world, self._worker
        f, denoiser = world.broadcast(worker.view.f), worker.denoiser
        tau2, noise, denoiser.parameters = world.agree(
            (worker.view.tau2, worker.noise_variance(), denoiser.parameters)
        )
        estimate, statistics = denoiser.apply(f, tau2)
        posterior = denoiser.posterior(f, tau2)
        error = endings.squared_error(self._problem, estimate, f, tau2, statistics[0], posterior)
        if posterior is None:
            noise = max(tau2 - error / self._problem.shape[0], 0.0)
        if x is not None:
            return Outcome(_METHOD, status, x, posterior, noise, error)
        outcome = Outcome(_METHOD, status, estimate, posterior, noise, error)
        return endings.with_mean(self._problem, outcome, self._settings.nonnegative)

    def _exact_outcome(self, fit: polish.Fit) -> Outcome:
        return replace(endings.exact(_METHOD, fit.x, self._worker.denoiser.bayesian), residual=fit.residual)

    def _cut_short(self, stop: Status) -> Outcome:
        """Also says what was left out."""
        worker = self._worker
        counts, trust = worker.board.slots["iterations"], worker.reliabilities()
        behind = np.flatnonzero(~worker.current() & (2 * counts < counts.max()))
        if len(behind):
            listed = "; ".join(
                f"rank {rank} had {trust[rank]:.0%} of its due weight, after {counts[rank]} iterations"
                for rank in behind
            )
            self._monitor.notes.append(f"The rows of slow ranks were partly left out of x: {listed}.")
        return self._outcome(stop)
