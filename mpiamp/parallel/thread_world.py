"""Ranks as threads of one process, for studies of what an algorithm computes and not of how fast."""

import threading
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.parallel.board import Board, Coding, Fields, Sums, slot_type
from mpiamp.parallel.world import World

T = TypeVar("T")


class ThreadWorld(World):
    """Sums are taken in rank order, so results never depend on which thread arrives first."""

    def __init__(self, rank: int, offers: list[Any], meeting: threading.Barrier) -> None:
        self.rank, self.size = rank, len(offers)
        self._offers, self._meeting = offers, meeting

    def sum(self, array: Array) -> Array:
        return self._exchange(array, lambda parts: np.array(sum(parts[1:], parts[0])))

    def own_sum(self, vector: Array, counts: Sequence[int]) -> Array:
        return np.split(self.sum(vector), np.cumsum(counts))[self.rank]

    def broadcast(self, array: Array) -> Array:
        return self._exchange(array, lambda parts: np.array(parts[0]))

    def concatenate(self, part: Array) -> Array:
        return self._exchange(part, np.concatenate)

    def stack(self, row: Array) -> Array:
        return self._exchange(row, np.array)

    def all_to_all(self, vectors: Sequence[Array], counts: Array) -> list[Array]:
        def received(offers: list[list[Array]]) -> Array:
            return np.concatenate([parts[self.rank] for parts in offers])

        return [self._exchange(np.split(each, np.cumsum(counts)[:-1]), received) for each in vectors]

    def concatenate_at_root(self, part: Array) -> Array:
        return self._exchange(part, lambda parts: part if self.rank else np.concatenate(parts))

    def scatter(self, parts: Sequence[Array] | None, own: Array) -> None:
        self._exchange(parts, lambda offers: np.copyto(own, offers[0][self.rank]))

    def open_board(self, fields: Fields, coding: Coding | None = None, sums: Sums | None = None) -> Board:
        made = np.zeros(self.size, slot_type(fields)), threading.Lock()
        common, lock = self._exchange(made, lambda offers: offers[0])
        return _ThreadBoard(self, common, lock, coding, sums)

    def share(self, value: T) -> list[T]:
        return self._exchange(value, deepcopy)

    def agree(self, value: T) -> T:
        return self._exchange(value, lambda values: deepcopy(values[0]))

    def barrier(self) -> None:
        self._meeting.wait()

    def abort(self, exit_code: int) -> None:
        self._meeting.abort()
        raise SystemExit(exit_code)

    def _exchange(self, offer: Any, combine: Callable[[list[Any]], T]) -> T:
        self._offers[self.rank] = offer
        self.barrier()
        combined = combine(self._offers)
        self.barrier()  # No rank may change its offer while another still reads it.
        return combined


class _ThreadBoard(Board):
    """Each rank reads a copy of the common slots, which cannot change in the middle of its iteration."""

    def __init__(
        self, world: ThreadWorld, common: Array, lock: Any, coding: Coding | None, sums: Sums | None
    ) -> None:
        super().__init__(np.zeros_like(common), world.rank, coding, sums)
        self._meeting, self._common, self._lock = world._meeting, common, lock

    def publish(self) -> None:
        super().publish()
        with self._lock:
            self._common[self.rank] = self.slots[self.rank]
        time.sleep(0)  # Else this thread would keep the interpreter for many iterations.

    def refresh(self, linger: float = 0.0) -> None:
        if self._meeting.broken:
            raise threading.BrokenBarrierError
        with self._lock:
            self.slots[...] = self._common

    def settle(self) -> None:
        self._meeting.wait()
        self.refresh()
        self._meeting.wait()


def on_threads(ranks: int, work: Callable[[World], T]) -> list[T]:
    """What `work` returns on each of so many ranks. An exception on one ends all, and is raised here."""
    if ranks == 1:
        return [work(World())]
    offers: list[Any] = [None] * ranks
    answers: list[Any] = [None] * ranks
    failures: list[BaseException] = []
    meeting = threading.Barrier(ranks)

    def play(rank: int) -> None:
        try:
            answers[rank] = work(ThreadWorld(rank, offers, meeting))
        except BaseException as error:
            failures.append(error)
            meeting.abort()

    others = [threading.Thread(target=play, args=(rank,), daemon=True) for rank in range(1, ranks)]
    for thread in others:
        thread.start()
    play(0)  # On the calling thread, where signals arrive.
    for thread in others:
        thread.join()
    if failures:
        raise failures[0]
    return answers
