"""Everything that happens between two iterations, whichever the solver."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.checkpoint.state import State
from mpiamp.errors import InputError
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import Settings

if TYPE_CHECKING:
    from mpiamp.checkpoint.keeper import Checkpoint

Snapshot = Callable[[], State]
_STOPS: tuple[Status, ...] = ("interrupted", "time-limit", "max-iterations")
_SAME_STATE = {"c-mp-amp": "mp-amp"}
"""Another number of ranks may get the other split."""


class Progress(NamedTuple):
    """What an observer is told after each iteration."""

    method: str
    iteration: int
    residual_norm: float
    relative_residual: float


Observer = Callable[[Progress], None]


class Monitor:
    """Keeps the history, the limits, the delays and the checkpoint.

    It alone holds the true x, if there is one, and only to record errors. With a checkpoint, constructing
    one is collective.
    """

    def __init__(
        self,
        problem: Problem,
        settings: Settings,
        truth: Array | None = None,
        observer: Observer | None = None,
    ) -> None:
        self.problem, self._settings, self._truth, self._observer = problem, settings, truth, observer
        self._started = problem.watch.started
        self._method = ""
        self._first_iteration = self._limit = 0
        self._records: list[tuple[float, float, float]] = []
        self._earlier_seconds = 0.0
        self.notes: list[str] = []
        """Sentences for the user. Rank 0's go into the result."""
        self.finished: Outcome | None = None
        """The outcome, if the checkpoint is of a run that is already over."""

        self._checkpoint: Checkpoint | None = None
        self._resumed: State | None = None
        self._resumed_at = 0
        self._unsaved: Snapshot | None = None
        self._failure: InputError | None = None
        if settings.checkpoint:
            self._resume()

    @property
    def iterations(self) -> int:
        """This rank's iterations so far, by all methods and in all resumed runs."""
        return len(self._records)

    @property
    def resumed_method(self) -> str | None:
        """The method that wrote the checkpoint, until it has taken its state back."""
        return None if self._resumed is None else self._method

    def begin(self, method: str, default_limit: int) -> State | None:
        """Start a method, with its own iteration limit unless the user set one for the whole solve.

        Returns its state, if it is to go on from a checkpoint.
        """
        same = _SAME_STATE.get(method, method) == _SAME_STATE.get(self._method, self._method)
        state, self._resumed = self._resumed if same else None, None
        if state is None:
            self._first_iteration = self.iterations
        self._method, self._unsaved = method, None
        self._limit = self._settings.max_iterations or self._first_iteration + default_limit
        return state

    def step(self, residual: float, x: Array, snapshot: Snapshot | None) -> Status | None:
        """End an iteration on all ranks; returns the reason to stop, if any. Collective.

        `residual` is ||y - A x|| in the problem's units. `snapshot` is called if a checkpoint is due. It
        is None in a method's last iteration, since a run that was resumed there would take one too many.
        """
        self._record(residual, x)
        *stops, due = self.problem.world.sum(np.array(self._flags(), float)).tolist()
        if self._checkpoint is not None and snapshot is not None and (due or any(stops)):
            self._checkpoint.keep_state(self._course(), snapshot())
        return _first_stop(stops)

    def step_alone(self, residual: float, x: Array, snapshot: Snapshot) -> Status | None:
        """As `step`, but without communication, for asynchronous methods.

        `residual` may be an estimate. The snapshot must hold only `like_x` and `replicated` arrays, and may
        be called once more after the solver has returned.
        """
        self._record(residual, x)
        *stops, due = self._flags()
        if self._checkpoint is not None and self.problem.world.rank == 0:
            self._unsaved = snapshot
            if due:
                self._keep_alone(self._checkpoint)
        return "interrupted" if self._failure else _first_stop(stops)

    def end(self, outcome: Outcome) -> None:
        """Bring the checkpoint up to date, once the solver has returned. Collective."""
        if (checkpoint := self._checkpoint) is None:
            return
        if self.finished is not None:
            self.notes.append(f"This solve was already over, and its answer was in {checkpoint.path}.")
            return
        # Any rank can stop an asynchronous run, so rank 0 may not have known which step was its last.
        self._keep_alone(checkpoint)
        with self.problem.world.together():
            if self._failure is not None:
                raise self._failure
        self.notes[:] = dict.fromkeys(self.notes)
        if outcome.status not in ("interrupted", "time-limit"):
            checkpoint.keep_outcome(self._course(), outcome)
        if self._resumed_at:
            self.notes.append(f"Resumed from {checkpoint.path} after iteration {self._resumed_at}.")
        if outcome.status in ("interrupted", "time-limit"):
            self.notes.append(f"The same command goes on from {checkpoint.path}.")

    def history(self) -> dict[str, Array]:
        """Rank 0's record of each iteration. Collective."""
        world = self.problem.world
        residual, seconds, error = world.agree(np.array(self._records).reshape(-1, 3)).T
        history = {"residual_norm": residual, "seconds": seconds}
        if self._truth is not None:
            if self.problem.split == "columns":
                error = world.sum(np.array([record[2] for record in self._records]))
            history["mse"] = error / self.problem.shape[1]
        return history

    def _record(self, residual: float, x: Array) -> None:
        problem = self.problem
        if delay := self._settings.delay.get(problem.world.rank):
            time.sleep(delay / 1000)
        error = math.nan if self._truth is None else energy(problem.to_user(x) - self._truth)
        seconds = self._earlier_seconds + time.perf_counter() - self._started
        self._records.append((residual * problem.y_unit, seconds, error))
        if self._observer is not None:
            relative = residual / problem.shape[0] ** 0.5
            self._observer(Progress(self._method, self.iterations, residual * problem.y_unit, relative))

    def _flags(self) -> list[bool]:
        """This rank's reasons to stop, and whether it finds a checkpoint due."""
        due = self._checkpoint is not None and self._checkpoint.due
        return [*self.problem.watch.flags(), self.iterations >= self._limit, due]

    def _course(self) -> dict[str, Any]:
        """What a resumed run's monitor starts from. Collective under a column split."""
        records = np.array(self._records).reshape(-1, 3)
        records[:, 2] = self.problem.columns.sum(records[:, 2])
        position = {"method": self._method, "first_iteration": self._first_iteration}
        return position | {"notes": self.notes, "records": records}

    def _keep_alone(self, checkpoint: Checkpoint) -> None:
        snapshot, self._unsaved = self._unsaved, None
        if snapshot is not None and self._failure is None:
            try:
                checkpoint.keep_state(self._course(), snapshot(), alone=True)
            except InputError as error:
                self._failure = error  # The other ranks hear of it in `end`.

    def _resume(self) -> None:
        from mpiamp.checkpoint.keeper import Checkpoint

        self._checkpoint = Checkpoint(self.problem, self._settings)
        self.problem = self._checkpoint.problem
        if over := self._checkpoint.outcome():
            course, self.finished = over
        elif halfway := self._checkpoint.state():
            course, self._resumed = halfway
        else:
            return
        records = course["records"]
        if self.problem.split == "columns" and self.problem.world.rank:
            records[:, 2] = 0  # The ranks' errors are added up, and rank 0 now holds the earlier totals.
        self._records = list(map(tuple, records.tolist()))
        self._method, self._first_iteration = course["method"], course["first_iteration"]
        self._resumed_at, self._earlier_seconds = len(records), float(records[:, 1].max(initial=0))
        self.notes += course["notes"]


def _first_stop(flags: Sequence[float]) -> Status | None:
    return next((status for status, raised in zip(_STOPS, flags, strict=True) if raised), None)
