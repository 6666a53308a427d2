"""The rows or the columns of A, and the collectives that complete a rank's work along them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.standardised import LeakError
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World

T = TypeVar("T")
_SINGLE_RANGE = 1e30


class Axis:
    """An axis that every rank holds whole. Code that uses only these methods works on a `SplitAxis` too.

    The methods are collective, but for `deal`.
    """

    secret = False
    """Whether the ranks hold private parts of it."""

    def __init__(self, world: World, length: int) -> None:
        self._world, self.length = world, length
        self.own = slice(0, length)
        """The place of this rank's block."""
        self.lengths: Sequence[int] = (length,)
        """Of the distinct parts."""

    def sum(self, part: Array) -> Array:
        """Completes an array that is a sum over this rank's part of the axis."""
        return part

    def sum_roughly(self, part: Array) -> Array:
        """As `sum`, but in single precision and half the bytes, if the numbers are in its range."""
        return part

    def total(self, scalars: Any) -> Array:
        """As `sum`, for a few numbers to branch on: all ranks get the same bits, even on unlike
        processors."""
        return np.asarray(scalars) if self._world.alike else self._world.broadcast(np.asarray(scalars))

    def count(self, items: Any) -> int:
        """The whole length of an array that has an entry for some of this rank's places."""
        return int(self.total(len(items)))

    def agree(self, value: T) -> T:
        """A value that depends on this rank's part alone, made the same on the ranks that hold that part."""
        return self._world.settled(value)

    def gather(self, part: Array) -> Array:
        """The whole of an array whose first axis runs over some of this rank's places."""
        return part

    def gather_product(self, part: Array) -> Array:
        """As `gather`, for what comes from a product with A, and so may leave a private rank."""
        return self.agree(part)

    def place(self, count: int) -> slice:
        """Where this rank's `count` items lie in what `gather` gives."""
        return slice(0, count)

    def subset(self, count: int) -> Axis:
        """The axis of `count` of this rank's places, and of those that the others choose."""
        return Axis(self._world, count)

    def deal(self, count: int) -> slice:
        """This rank's share of the work on `count` items that had to be gathered."""
        return slice(0, count)


class SplitAxis(Axis):
    """An axis of which rank p holds the next lengths[p] places."""

    def __init__(self, world: World, lengths: Sequence[int], secret: bool) -> None:
        super().__init__(world, sum(lengths))
        self.lengths, self.secret = lengths, secret
        self.own = _place(lengths, world.rank)

    def sum(self, part: Array) -> Array:
        return self._world.sum(part)

    def sum_roughly(self, part: Array) -> Array:
        size = np.abs(part[part != 0])
        if self.total(np.count_nonzero((size < 1 / _SINGLE_RANGE) | (size > _SINGLE_RANGE))):
            return self.sum(part)
        return self.sum(part.astype(np.complex64 if part.dtype.kind == "c" else np.float32)).astype(
            part.dtype
        )

    def total(self, scalars: Any) -> Array:
        return self._world.sum(np.asarray(scalars))

    def agree(self, value: T) -> T:
        return value

    def gather(self, part: Array) -> Array:
        if self.secret:
            raise LeakError("only products with A may be gathered, since A is private")
        return self._world.concatenate(part)

    def gather_product(self, part: Array) -> Array:
        return self._world.concatenate(part)

    def place(self, count: int) -> slice:
        return _place(self._world.each(count), self._world.rank)

    def subset(self, count: int) -> Axis:
        return SplitAxis(self._world, self._world.each(count), self.secret)

    def deal(self, count: int) -> slice:
        return own_range(count, self._world.rank, self._world.size)


def _place(lengths: Sequence[int], rank: int) -> slice:
    return slice(sum(lengths[:rank]), sum(lengths[: rank + 1]))
