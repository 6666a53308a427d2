"""What a solve would take with a core for each rank, simulated in one process.

Ranks are threads that run one at a time. Each has a clock, which advances by its own processor time. A
collective moves all clocks to the latest, plus its latency and the time for the most bytes that a rank sends.
Ranks that share memory bandwidth, a network's contention, and one-sided windows are not simulated. Whatever
slows one rank between two collectives slows all, so other work on the machine makes the times too long.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mpiamp.parallel.thread_world import ThreadWorld
from mpiamp.parallel.world import World
from mpiamp.theory.cost import Machine


class ClockedWorld(ThreadWorld):
    def __init__(self, rank: int, shared: "_Shared", machine: Machine) -> None:
        super().__init__(rank, shared.offers, shared.meeting)
        self._shared, self._machine = shared, machine

    def resume(self) -> None:
        self._shared.core.acquire()
        self._since = time.thread_time()

    def pause(self) -> None:
        self._shared.clocks[self.rank] += time.thread_time() - self._since
        self._shared.core.release()

    def barrier(self) -> None:
        self._exchange(None, len)

    def sum(self, array: np.ndarray) -> np.ndarray:
        """Rank 0 adds up for all, which spares the simulation P times that work."""

        def total(parts: list) -> np.ndarray:
            if self.rank == 0:
                self._shared.total = sum(parts[1:], parts[0])
            self._meeting.wait()
            return np.array(self._shared.total)

        return self._exchange(array, total, copies=2)

    def _exchange(self, offer: object, combine: Callable, copies: int = 1) -> object:
        shared, machine = self._shared, self._machine
        self.pause()
        self._offers[self.rank] = offer
        self._meeting.wait()
        combined, latest = combine(self._offers), max(shared.clocks)
        shared.nbytes[self.rank] = copies * max(getattr(each, "nbytes", 0) for each in (offer, combined))
        self._meeting.wait()
        passage = (
            math.ceil(math.log2(self.size)) * machine.latency + max(shared.nbytes) / machine.network_bandwidth
        )
        shared.clocks[self.rank] = latest + passage
        self.resume()
        return combined


class _Shared:
    def __init__(self, ranks: int) -> None:
        self.offers, self.clocks, self.nbytes = [None] * ranks, [0.0] * ranks, [0] * ranks
        self.meeting, self.core = threading.Barrier(ranks), threading.Lock()


def simulate(ranks: int, machine: Machine, work: Callable[[World], object]) -> tuple[float, list]:
    """The seconds until the last rank ends, and what `work` returns on each."""
    if ranks == 1:
        started, answer = time.thread_time(), work(World())
        return time.thread_time() - started, [answer]
    shared = _Shared(ranks)

    def play(rank: int) -> object:
        world = ClockedWorld(rank, shared, machine)
        world.resume()
        try:
            return work(world)
        except BaseException:
            shared.meeting.abort()
            raise
        finally:
            if shared.core.locked():
                world.pause()

    with ThreadPoolExecutor(ranks) as threads:
        answers = list(threads.map(play, range(ranks)))
    return max(shared.clocks), answers
