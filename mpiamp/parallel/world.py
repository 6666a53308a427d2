"""The ranks of a job, as the rest of the package sees them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

from mpiamp.arrays import Array
from mpiamp.errors import MpiampError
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

    def sum(self, array: Array) -> Array:
        """The sum over ranks, on every rank."""
        return array

    def sum_at_root(self, array: Array) -> Array:
        """The sum over ranks, meaningful on rank 0 only."""
        return array

    def broadcast(self, array: Array) -> Array:
        """Rank 0's array. The others pass one of the same shape and type."""
        return array

    def concatenate(self, part: Array) -> Array:
        """The ranks' arrays joined along the first axis, on every rank."""
        return part

    def share(self, value: T) -> list[T]:
        """Every rank's small Python value, in rank order."""
        return [value]

    def agree(self, value: T) -> T:
        """Rank 0's small Python value."""
        return value

    def barrier(self) -> None:
        """Returns once every rank has called it."""

    def abort(self, exit_code: int) -> None:
        """Ends every rank at once. Not collective."""
        raise SystemExit(exit_code)

    @cached_property
    def placement(self) -> Placement:
        """Where the ranks run. Collective on first use."""
        return Placement(self.share(Seat.here()), self.rank)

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
        for shared in self.share(failure):
            if shared is not None:
                shared.on_every_rank = True
                raise shared
