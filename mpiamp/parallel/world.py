"""The ranks of a job, as the rest of the package sees them."""

import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, NoReturn, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError, MpiampError
from mpiamp.parallel.board import Board, Coding, Fields, Sums, slot_type
from mpiamp.parallel.placement import Placement, Seat

T = TypeVar("T")


class World:
    """One process on its own. `MpiWorld` overrides the communication.

    Every method is collective. The array methods never change their argument, but may return it.
    """

    rank = 0
    size = 1
    wait_seconds = 0.0
    """Time that this rank has spent inside collectives."""

    alike = True
    """Whether all ranks get the same bits from the same arithmetic."""
    bytes_sent = 0
    """What this rank has handed to MPI for others, or has fetched from their windows."""
    link: float | None = None
    """Bytes per second of a simulated network, for which every message waits."""
    _owed = 0.0
    """Seconds. A sleep overruns by longer than a short message takes, which later ones make up for."""

    def sent(self, nbytes: int, copies: float = 1.0) -> None:
        """Counts a message, of which so many copies cross the rank's link. Not collective."""
        self.bytes_sent += nbytes
        if self.link:
            started, self._owed = time.perf_counter(), self._owed + nbytes * copies / self.link
            if self._owed > 0:
                time.sleep(self._owed)
                self._owed -= time.perf_counter() - started

    def sum(self, array: Array) -> Array:
        """The sum over ranks, on every rank."""
        return array

    def own_sum(self, vector: Array, counts: Sequence[int]) -> Array:
        """This rank's run of the sum over ranks. The runs have those lengths, in rank order."""
        return vector

    def broadcast(self, array: Array) -> Array:
        """Rank 0's array. The others pass one of the same shape and type."""
        return array

    def concatenate(self, part: Array) -> Array:
        """The ranks' arrays joined along the first axis, on every rank."""
        return part

    def stack(self, row: Array) -> Array:
        """The ranks' arrays, which have one shape, along a new first axis."""
        return row[np.newaxis]

    def all_to_all(self, vectors: Sequence[Array], counts: Array) -> list[Array]:
        """Sends each rank in order its count of each vector's entries, and returns what was sent here."""
        return list(vectors)

    def concatenate_at_root(self, part: Array) -> Array:
        """As `concatenate`, but only rank 0 receives anything. The others get their own part back."""
        return part

    def scatter(self, parts: Sequence[Array] | None, own: Array) -> None:
        """Fills `own` with this rank's entry of rank 0's `parts`. No rank sees another's."""
        assert parts is not None
        own[...] = parts[0]

    def share(self, value: T) -> list[T]:
        """Every rank's small Python value, in rank order."""
        return [value]

    def agree(self, value: T) -> T:
        """Rank 0's small Python value."""
        return value

    def settled(self, value: T) -> T:
        """What all ranks have worked out from the same numbers. Rank 0's, if their bits can differ."""
        return value if self.alike else self.agree(value)

    def each(self, number: float) -> list[Any]:
        """Every rank's number, which has one type on all. Unlike `share` it pickles nothing."""
        return list(self.stack(np.reshape(number, ())).tolist()) if self.size > 1 else [number]

    def any(self, flag: Any) -> bool:
        """Whether it is true on some rank."""
        return bool(self.sum(np.array(float(bool(flag)))) if self.size > 1 else flag)

    def barrier(self) -> None:
        """Returns once every rank has called it."""

    def abort(self, exit_code: int) -> None:
        """Ends every rank at once. Not collective."""
        raise SystemExit(exit_code)

    @cached_property
    def placement(self) -> Placement:
        """Where the ranks run. Not collective."""
        return Placement([Seat.here(alone=True)] * self.size, self.rank)

    def require_all_alive(self) -> None:
        """Raises MPI's error if a rank is known to have died, in a job that can go on. Not collective."""

    def open_board(self, fields: Fields, coding: Coding | None = None, sums: Sums | None = None) -> Board:
        """A board for asynchronous ranks, whose slots have those fields. One rank has nothing to code."""
        return Board(np.zeros(1, slot_type(fields)), 0, None, sums)

    def whole_on_each_node(self, own_rows: Array) -> AbstractContextManager[Array]:
        """All ranks' rows in rank order. The array must not be changed, nor touched afterwards."""
        return nullcontext(self.concatenate(own_rows))

    def require_same(self, options: Mapping[str, Any]) -> None:
        """Refuses options in which the ranks differ. They would not make the same collective calls."""
        marks = self.stack(np.array(zlib.crc32(repr(options).encode())))
        if (marks == marks[0]).all():
            return
        first, *others = self.share(options)
        for rank, other in enumerate(others, 1):
            for name, value in first.items():
                if other[name] != value:
                    self.refuse(
                        f"all ranks must pass the same split and options, but {name} is {value!r} on rank 0 "
                        f"and {other[name]!r} on rank {rank}"
                    )

    @staticmethod
    def refuse(message: str) -> NoReturn:
        """Raises InputError, without communication, for a cause that every rank has found alike."""
        error = InputError(message)
        error.on_every_rank = True
        raise error

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run local work that may refuse its input, and raise the first refusal on every rank.

        The body must not communicate, since a rank that fails would skip the rest of it.
        """
        failure: MpiampError | None = None
        try:
            yield
        except MpiampError as error:
            failure = error
        for shared in self.share(failure) if self.any(failure is not None) else ():
            if shared is not None:
                shared.on_every_rank = True
                raise shared
