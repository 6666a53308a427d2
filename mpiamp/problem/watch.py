"""The time limit and the signals, which can end a solve in the middle of long work."""

from __future__ import annotations

import math
import time

import numpy as np

from mpiamp import interrupts
from mpiamp.parallel.world import World
from mpiamp.result import Status

STOPS: tuple[Status, ...] = ("interrupted", "time-limit")


class Stopped(Exception):
    """Raised on every rank, to leave work that cannot give a part of its answer."""

    def __init__(self, status: Status) -> None:
        self.status = status


class Watch:
    """Started when the solve is."""

    def __init__(self, world: World, time_limit: float | None) -> None:
        self._world, self.started = world, time.perf_counter()
        self._deadline = self.started + (time_limit or math.inf)
        self.stop: Status | None = None
        """Why the solve must end, once all ranks know."""

    def flags(self) -> list[bool]:
        """Which of STOPS this rank sees. Not collective."""
        return [bool(interrupts.caught), time.perf_counter() >= self._deadline]

    def overdue(self) -> bool:
        """Whether local work may be cut short: the next `poll` is then sure to stop. Not collective."""
        return any(self.flags())

    def note(self, counts: list[float]) -> Status | None:
        """Takes the sum of all ranks' `flags`."""
        self.stop = self.stop or next((stop for stop, n in zip(STOPS, counts, strict=True) if n), None)
        return self.stop

    def poll(self) -> Status | None:
        """Why the solve must end, if it must. Collective."""
        flags: list[float] = list(self.flags())
        return self.note(self._world.sum(np.array(flags, float)).tolist() if self._world.size > 1 else flags)

    def check(self) -> None:
        """As `poll`, but raises Stopped. Call it between pieces of work that take under a second."""
        if stop := self.poll():
            raise Stopped(stop)
