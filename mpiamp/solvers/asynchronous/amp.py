"""`--method async-amp` on real ranks: the start, and the check against all rows that ends it."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.linalg.cg import FLOOR
from mpiamp.parallel.board import Coding, shard_count
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.watch import Stopped
from mpiamp.result import Status
from mpiamp.solvers.amp.iteration import Amp, details, outcome_of
from mpiamp.solvers.asynchronous.amp_worker import AmpWorker, fields, sums
from mpiamp.solvers.asynchronous.worker import Rows, one_by_one, run_until_check
from mpiamp.solvers.control import gaussian_view, no_worse
from mpiamp.solvers.finish import Clue, Finish, Trigger
from mpiamp.solvers.monitor import Monitor

_METHOD = "async-amp"
_DAMPINGS = (1.0, 0.6, 0.3, 0.12, 0.06)
"""Tried in turn, each from the start, unless the user has chosen one."""
_TRIGGER = Trigger(first=2e-3, last=1e-6)
"""A try at least squares that fails has made all wait for the slowest rank. So ranks call for one only at
`last`, when little noise can be left to make it fail, unless the slow rank itself is there to call for it."""
_FINE_BITS = 16
"""Coding in so many bits costs no iteration, and lets more ranks read whole slots, which is quicker."""
_MOST_CODED = 10
"""The slots of more ranks would take too much memory."""
_CHECK_SLACK = 2
"""A step on all ranks at once may be this much longer than those that the ranks took one by one."""


@one_by_one
def solve(monitor: Monitor) -> Outcome:
    """Barrier-free AMP, under a row split. Collective at the start and at the end only."""
    problem, settings, world = monitor.problem, monitor.settings, monitor.problem.world
    state = monitor.begin(_METHOD, math.inf)
    start = problem.correlation if state is None else state.like_x["f"]
    bits = settings.message_bits or _FINE_BITS * (shard_count(world.size) > 1 and world.size <= _MOST_CODED)
    coding = Coding(bits, start) if bits else None
    rank_rows = np.array(problem.rows.lengths)
    for damping in _DAMPINGS if settings.damping is None else (settings.damping,):
        denoiser = prior.build(problem, settings)
        rows = Rows.of(problem.block, problem.y, slice(None), problem.compact)
        board = world.open_board(fields(problem.zeros(), denoiser), coding, sums(rank_rows))
        worker = AmpWorker(board, problem, rows, rank_rows, denoiser, settings, damping)
        if state is not None:
            worker.resume(state)
        outcome, state = _Checker(monitor, worker).run(), None
        board.close()
        if outcome.status != "diverged":
            break
    facts = {"reliability": float(np.nan_to_num(worker.reliabilities()[world.rank]))}
    denoiser.parameters = problem.columns.first(denoiser.parameters)
    found = details(problem, denoiser, min(world.each(float(worker.backoff.damping))))
    found["torn_reads"] = sum(world.each(board.torn_reads))
    return replace(outcome, details=found, rank_facts=facts)


class _Checker:
    """Lets the ranks run, and judges what they bring. Every method is collective."""

    def __init__(self, monitor: Monitor, worker: AmpWorker) -> None:
        self._problem, self._settings = problem, settings = monitor.problem, monitor.settings
        self._monitor, self._worker, self._finish = monitor, worker, Finish.at(_TRIGGER, settings)
        # tau^2 is at least the mean square residual.
        asked = (settings.atol / problem.y_unit) ** 2 / problem.shape[0]
        self._enough = max(asked, FLOOR**2 * bool(settings.tol))
        if not self._finish.below and not settings.atol:
            # The slow ranks' rows cannot move x by more than the error that it has left.
            self._enough = max(self._enough, (settings.tol / 100) ** 2)
        worker.goal = max(self._enough, min(_TRIGGER.last, self._finish.below))
        worker.laggard_goal = max(self._enough, self._finish.below)

    def run(self) -> Outcome:
        limit = math.inf if self._settings.max_iterations else Amp.limit
        while (outcome := self._judge(run_until_check(self._worker, self._monitor, limit))) is None:
            pass
        return outcome

    def _judge(self, stop: Status | None) -> Outcome | None:
        problem, worker, world = self._problem, self._worker, self._problem.world
        if stop == "diverged":
            return Outcome(_METHOD, stop, problem.zeros())
        x, tau2 = problem.columns.first(worker.look()[0]), world.each(float(worker.view.tau2))[0]
        with suppress(Stopped):
            clue = Clue(tau2, x, problem.columns.first(worker.view.f), tau2)
            if stop != "interrupted" and (
                fit := self._finish.attempt(problem, self._settings, _TRIGGER, clue, True)
            ):
                return fit.outcome(_METHOD, {})
        worker.laggard_goal = min(worker.laggard_goal, max(self._finish.below, self._enough))
        worker.goal, stop = min(worker.goal, worker.laggard_goal), stop or problem.watch.stop
        if stop and (tau2 > self._enough or stop == "interrupted"):
            return self._cut_short(stop)

        # One iteration on all ranks at once, from the same x: do all the rows leave it where it is?
        worker.step_exactly()
        worker.board.publish()
        worker.board.settle()
        misfit = float(problem.rows.total(len(problem.y) * worker.board.draft["misfit"])) / problem.shape[0]
        step = math.sqrt(energy(worker.look()[0] - x))
        if misfit <= self._enough:
            return self._outcome("converged", x)
        if world.each(bool(step <= _CHECK_SLACK * worker.allowed_step(lagging=True)))[0]:
            return self._outcome("converged" if no_worse(math.sqrt(misfit), 1.0) else "diverged")
        if tau2 <= self._enough:
            worker.goal = worker.laggard_goal = tau2 / 4
        return self._cut_short(stop) if stop else None

    def _outcome(self, status: Status, x: Array | None = None) -> Outcome:
        """From rank 0's combined view, which is every rank's but for rounding."""
        problem, worker, denoiser = self._problem, self._worker, self._worker.denoiser
        f = problem.columns.first(worker.view.f)
        own = np.append([worker.view.tau2, worker.noise_variance()], denoiser.parameters)
        figures = problem.columns.first(own)
        (tau2, noise), denoiser.parameters = figures[:2].tolist(), figures[2:]
        estimate, statistics = denoiser.apply(f, tau2)
        x = estimate if x is None else x
        view = gaussian_view(problem, denoiser, x, f, tau2, statistics[0] * tau2)
        if not denoiser.bayesian:
            noise = max(tau2 - view.squared_error / problem.shape[0], 0.0)
        return outcome_of(_METHOD, status, problem, self._settings, x, view, noise)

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
