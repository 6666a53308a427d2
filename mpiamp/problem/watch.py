"""The time limit and the signals, which can end a solve in the middle of long work."""

import math
import time

import numpy as np

from mpiamp import interrupts
from mpiamp.parallel.world import World
from mpiamp.result import Status

STOPS: tuple[Status, ...] = ("interrupted", "time-limit")
_GRACE = 0.1
"""Seconds in which work may still reach the end of its iteration, where a stop loses nothing."""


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

    def of(self, world: World) -> "Watch":
        """The same clock, for ranks that stop by themselves."""
        watch = Watch(world, None)
        watch.started, watch._deadline = self.started, self._deadline
        return watch

    def flags(self, grace: float = 0.0) -> list[float]:
        """Which of STOPS this rank has seen for at least so many seconds. Not collective."""
        signalled = min(interrupts.caught.values(), default=math.inf)
        return [time.monotonic() >= signalled + grace, time.perf_counter() >= self._deadline + grace]

    def overdue(self) -> bool:
        """Whether local work may be cut short: the next `poll` is then sure to stop. Not collective."""
        return any(self.flags(_GRACE))

    def note(self, stop: Status | None) -> Status | None:
        """Takes a reason to stop that all ranks know of."""
        self.stop = self.stop or (stop if stop in STOPS else None)
        return stop

    def poll(self) -> Status | None:
        """Why work that is under way must be given up, if it must. Collective."""
        return self.note(reason(self._world.sum(np.array(self.flags(_GRACE), float)).tolist()))

    def check(self) -> None:
        """As `poll`, but raises Stopped. Call it between pieces of work that take a fraction of a second."""
        if stop := self.poll():
            raise Stopped(stop)


def reason(counts: list[float]) -> Status | None:
    """From one rank's `flags`, or from their sum over ranks."""
    return next((stop for stop, count in zip(STOPS, counts, strict=True) if count), None)
