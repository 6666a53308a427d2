"""Everything that happens between two iterations, whichever the solver."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.state import State

Snapshot = Callable[[], State]
_STOPS: tuple[Status, ...] = ("interrupted", "time-limit", "max-iterations")


class Progress(NamedTuple):
    """What an observer is told after each iteration."""

    method: str
    iteration: int
    residual_norm: float
    relative_residual: float


Observer = Callable[[Progress], None]


class Monitor:
    """Keeps the history, the limits, the delays and the checkpoint.

    It alone holds the true x, if there is one, and only to record errors.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        started: float,
        truth: Array | None = None,
        observer: Observer | None = None,
    ) -> None:
        self._problem, self._settings, self._truth, self._observer = problem, settings, truth, observer
        self._started = started
        self._method = ""
        self._limit = 0
        self._records: list[tuple[float, float, float]] = []
        self.notes: list[str] = []
        """Sentences for the user. Rank 0's go into the result."""

    @property
    def iterations(self) -> int:
        """This rank's iterations so far, by all methods and in all resumed runs."""
        return len(self._records)

    @property
    def resumed_method(self) -> str | None:
        """The method that wrote the checkpoint, until it has taken its state back."""
        return None

    def begin(self, method: str, default_limit: int) -> State | None:
        """Start a method, with its own iteration limit unless the user set one for the whole solve.

        Returns its state, if it is to go on from a checkpoint.
        """
        self._method = method
        self._limit = self._settings.max_iterations or self.iterations + default_limit
        return None

    def step(self, residual: float, x: Array, snapshot: Snapshot) -> Status | None:
        """End an iteration on all ranks; returns the reason to stop, if any. Collective.

        `residual` is ||y - A x|| in the problem's units. `snapshot` is called if a checkpoint is due.
        """
        self._record(residual, x)
        return _first_stop(self._problem.world.sum(self._stop_flags()))

    def step_alone(self, residual: float, x: Array, snapshot: Snapshot) -> Status | None:
        """As `step`, but without communication, for asynchronous methods.

        `residual` may be an estimate. The snapshot must hold only `like_x` and `replicated` arrays.
        """
        self._record(residual, x)
        return _first_stop(self._stop_flags())

    def history(self) -> dict[str, Array]:
        """Rank 0's record of each iteration. Collective."""
        world = self._problem.world
        residual, seconds, error = world.agree(np.array(self._records).reshape(-1, 3)).T
        history = {"residual_norm": residual, "seconds": seconds}
        if self._truth is not None:
            if self._problem.split == "columns":
                error = world.sum(np.array([record[2] for record in self._records]))
            history["mse"] = error / self._problem.shape[1]
        return history

    def _record(self, residual: float, x: Array) -> None:
        problem = self._problem
        if delay := self._settings.delay.get(problem.world.rank):
            time.sleep(delay / 1000)
        error = 0.0 if self._truth is None else energy(problem.to_user(x) - self._truth)
        self._records.append((residual * problem.y_unit, time.perf_counter() - self._started, error))
        if self._observer is not None:
            relative = residual / problem.shape[0] ** 0.5
            self._observer(Progress(self._method, self.iterations, residual * problem.y_unit, relative))

    def _stop_flags(self) -> Array:
        limit = self._settings.time_limit
        late = limit is not None and time.perf_counter() - self._started >= limit
        return np.array([False, late, self.iterations >= self._limit], float)


def _first_stop(flags: Array) -> Status | None:
    return next((status for status, raised in zip(_STOPS, flags, strict=True) if raised), None)
