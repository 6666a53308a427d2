"""One rank of an asynchronous method, and the loop that runs it on a real clock."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.standardised import Scaled, Standardised
from mpiamp.parallel.board import Board, Fields
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.state import State
from mpiamp.result import Status
from mpiamp.solvers.anchored import Anchored
from mpiamp.solvers.lockstep import serve
from mpiamp.solvers.monitor import Monitor

COMMON_FIELDS: Fields = [("iterations", np.int64), ("calls", np.int64)]
"""Every slot counts its rank's iterations, and the checks that the rank has called for or attended."""
BLOWN_UP = 1e8
"""A mean square residual, against 1 for x = 0, from which no method comes back."""
_POLL_SECONDS = 2e-4
"""A resting rank looks for news this often, which leaves its core nearly free."""
_LONGEST_REST = 0.1
"""It iterates again after so many seconds, so that it still sees the limits."""
_FEWEST_ANCHORED = 32
"""On fewer rows an anchor's vectors would cost as much as the compact copy saves."""
_LINGER = 0.15
"""The share of its own iteration that a slow rank may wait for fresher replies."""

_PRECEDENCE: tuple[Status, ...] = ("interrupted", "diverged", "time-limit", "max-iterations")


class Rows(NamedTuple):
    """Some consecutive rows of A and of y."""

    block: Anchored
    y: Array

    @classmethod
    def of(cls, block: Standardised, y: Array, rows: slice, compact: Scaled | None = None) -> Rows:
        copy = compact.rows(rows) if compact and len(y[rows]) >= _FEWEST_ANCHORED else None
        return cls(Anchored(block.rows(rows), copy, y.dtype), y[rows])

    def sweep(self, x: Array, target: Array) -> tuple[Array, Array]:
        """z = target - A x, and A^H z."""
        if not self.block.compact:
            return self.block.exact.row_sweep(x, target)
        return serve([self.block.row_sweep(x, target)])[0]


class Worker(ABC):
    """Reads the board's slots and fills its draft. It never communicates, so any clock can drive it."""

    def __init__(self, board: Board, x: Array) -> None:
        self.board = board
        self.x = x
        """This rank's estimate of all of x."""
        self.residual = np.inf
        """Its estimate of ||y - A x|| over all rows."""
        self.ready = False
        """It believes that the answer would pass the check."""
        self.diverged = False
        self.awaited: Array | None = None
        """A mask of ranks, if it has nothing useful to do until one of them reports."""

    def step(self) -> None:
        """One iteration."""
        self.board.draft["iterations"] += 1
        self._iterate()

    def lagging(self) -> Array:
        """A mask of the ranks that lag."""
        counts = self.board.slots["iterations"]
        return lags(counts, counts.max())

    def calls_unprompted(self) -> bool:
        """Whether the others' slots alone show it to be time for the check."""
        return False

    @abstractmethod
    def _iterate(self) -> None: ...

    @abstractmethod
    def reliabilities(self) -> Array:
        """How far each rank is trusted, from 0 to 1."""

    @abstractmethod
    def snapshot(self) -> State:
        """What a new run on any number of ranks needs in order to go on."""


def one_by_one(solve: Callable[[Monitor], Outcome]) -> Callable[[Sequence[Monitor]], list[Outcome]]:
    """The entry for the table of methods, from a function for one right-hand side."""
    return lambda monitors: [
        each.cut_short(stop) if (stop := each.problem.watch.stop) else solve(each) for each in monitors
    ]


def lags(iterations: Any, leaders: int) -> Any:
    """Whether a rank has done under half as many iterations as the leader."""
    return leaders > 2 * iterations + 1


def run_until_check(worker: Worker, monitor: Monitor, limit: float) -> Status | None:
    """Iterate until some rank calls for a check; then meet the others, and settle the board.

    Only that meeting is collective. Returns on every rank the reason why the run cannot go on, if there is
    one. `limit` bounds the iterations of the slowest rank.
    """
    board, world = worker.board, monitor.problem.world
    crowded = world.placement.core_share < 1
    checks = int(board.draft["calls"])
    idle_since, linger = time.perf_counter(), 0.0
    stop: Status | None = None
    worker.ready = False
    while True:
        board.refresh(linger)
        began = time.perf_counter()
        if _called(board, checks) or worker.calls_unprompted():
            break
        with np.errstate(over="ignore", invalid="ignore"):
            worker.step()
        board.publish()
        board.serve()
        if _called(board, checks) or worker.calls_unprompted():
            break
        stop = monitor.step(worker.residual, worker.x, worker.snapshot, alone=True)
        counts = board.slots["iterations"].tolist()
        # Across a network, the replies that await a rank are as old as its iteration was long. A slow rank
        # spends a small part of that on fresher ones. After one iteration it cannot know yet if it is slow.
        slow = counts[board.rank] == 1 or lags(counts[board.rank], max(counts))
        linger = _LINGER * (time.perf_counter() - began) * slow
        if worker.diverged:
            stop = "diverged"
        elif stop is None and min(counts) >= limit:
            stop = "max-iterations"
        if stop or worker.ready:
            break
        if worker.awaited is None:
            idle_since = time.perf_counter()
            if crowded:
                # Else a rank would spend its whole time slice on the same old news.
                os.sched_yield()
        else:
            seconds = min((time.perf_counter() - idle_since) / 2, _LONGEST_REST)
            world.wait_seconds += _rest(board, worker.awaited, checks, seconds)
    board.draft["calls"] += 1
    board.publish()
    board.settle()
    raised = world.sum(np.array([stop == status for status in _PRECEDENCE], float))
    return monitor.problem.watch.note(
        next((each for each, count in zip(_PRECEDENCE, raised, strict=True) if count), None)
    )


def _called(board: Board, checks: int) -> bool:
    return max(board.slots["calls"].tolist()) > checks  # On so few numbers NumPy's max is slower.


def _rest(board: Board, awaited: Array, checks: int, seconds: float) -> float:
    """Leave the core to others until there is news or the time is up. Returns the time taken."""
    started = time.perf_counter()
    heard = board.slots["iterations"][awaited].sum()
    while time.perf_counter() - started < seconds:
        time.sleep(_POLL_SECONDS)
        board.listen()
        if board.slots["iterations"][awaited].sum() > heard or _called(board, checks):
            break
    return time.perf_counter() - started
