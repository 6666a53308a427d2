"""Everything that happens between two iterations, whichever the solver."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.history import History
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State
from mpiamp.problem.watch import Stopped, reason
from mpiamp.result import Observer, Progress, Status
from mpiamp.settings import Settings

if TYPE_CHECKING:
    from mpiamp.checkpoint.keeper import Keeper

Snapshot = Callable[[], State]


class Monitor:
    """Keeps the history, the limits, the delays and the checkpoint of one right-hand side.

    It alone holds the true x, if there is one, and only to record errors.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        truth: Array | None,
        observer: Observer | None,
        keeper: Keeper | None,
    ) -> None:
        self.problem, self.settings, self._truth = problem, settings, truth
        self._observer, self._keeper = observer, keeper
        self.history = keeper.history if keeper else History()
        self.notes = self.history.notes
        """Sentences for the user. Rank 0's go into the result."""
        self._earlier_seconds = max((record[1] for record in self.history.records), default=0.0)
        self._resumed = keeper.resumed if keeper else None
        self._limit = 0.0

    @classmethod
    def over(cls, sides: Sequence[Monitor], joined: Problem, settings: Settings, factors: Array) -> Monitor:
        """For the sides as one problem, in which each is that many times the user's. They share a history."""
        truths, observer = [each._truth for each in sides], sides[0]._observer  # noqa: SLF001
        truth = None if truths[0] is None else factors[:, np.newaxis] * np.array(truths)
        whole = cls(joined, settings, truth, observer, None)
        for each in sides:
            each.history, each.notes = whole.history, whole.notes
        return whole

    @property
    def iterations(self) -> int:
        """This rank's iterations so far, by all methods and in all resumed runs."""
        return len(self.history.records)

    @property
    def resumed_method(self) -> str | None:
        """The method that wrote the checkpoint, until it has taken its state back."""
        return None if self._resumed is None else self.history.method

    def require_time(self) -> None:
        """Raises Stopped if the solve must end before another method starts. Collective."""
        if stop := self.problem.watch.stop or self.problem.watch.poll():
            raise Stopped(stop)

    def cut_short(self, status: Status) -> Outcome:
        """The outcome of a method that was stopped before it had a state: the checkpoint's x, if any."""
        stored = self._resumed.like_x.get("now.x") if self._resumed else None
        return Outcome(
            self.resumed_method or self.settings.method,
            status,
            self.problem.zeros() if stored is None else stored,
        )

    def begin(self, method: str, default_limit: float) -> State | None:
        """Start a method, with its own iteration limit unless the user set one for the whole solve.

        Returns its state, if it is to go on from a checkpoint.
        """
        # Another number of ranks may get the other split, whose form of AMP takes the same state.
        same = method.removeprefix("c-") == self.history.method.removeprefix("c-")
        state, self._resumed = self._resumed if same else None, None
        if state is None:
            self.history.first_iteration = self.iterations
        self.history.method = method
        self._limit = self.settings.max_iterations or self.history.first_iteration + default_limit
        return state

    def step(
        self, residual: float, x: Array, snapshot: Snapshot, alone: bool = False, last: bool = False
    ) -> Status | None:
        """End an iteration; returns the reason to stop, if any. Collective, unless each rank goes `alone`.

        `residual` is ||y - A x|| in the problem's units, or an estimate of it. The snapshot of a rank that is
        alone must hold only replicated arrays. It may be called later. The `last` iteration of a solve needs
        no reason.
        """
        problem, keeper = self.problem, self._keeper
        if delay := self.settings.delay.get(problem.world.rank):
            time.sleep(delay / 1000)
        self.record(self.history.method, residual, x)
        if last and not keeper:
            return None
        flags: list[float] = [*problem.watch.flags(), bool(keeper and keeper.due)]
        *stops, due = flags if alone else problem.world.sum(np.array(flags, float)).tolist()
        stop = reason(stops) if alone else problem.watch.note(reason(stops))
        if keeper and not keeper.offer(snapshot, x, bool(due), alone):
            return "interrupted"
        return stop or ("max-iterations" if self.iterations >= self._limit else None)

    def record(self, method: str, residual: float, x: Array) -> None:
        """Adds an iteration to the history, and tells the user's callback. Not collective."""
        problem = self.problem
        error = math.nan if self._truth is None else energy(problem.to_user(x) - self._truth)
        seconds = self._earlier_seconds + time.perf_counter() - problem.watch.started
        self.history.records.append((residual * problem.y_unit, seconds, error))
        if self._observer is not None:
            relative = residual / problem.shape[0] ** 0.5
            self._observer(Progress(method, self.iterations, residual * problem.y_unit, relative))
