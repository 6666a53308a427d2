"""The rows or the columns of A, and the collectives that complete a rank's work along them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import LeakError
from mpiamp.operators.matrix_free_probes import gaussian
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World

T = TypeVar("T")
_SINGLE_RANGE = 1e30
_RUN = 1 << 13
"""Random numbers are seeded in runs of so many, so that a rank draws hardly more than its own."""
_SIGN = 1 << 63
_LEADING_BITS = 16
"""A cut has at least the sign, the exponent and four bits of an entry, and so is within 7% of it."""


class Axis:
    """An axis that every rank holds whole. Code that uses only these methods works on a `SplitAxis` too.

    The methods are collective, but for `deal` and `gaussian`.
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

    def own_sum(self, part: Array, counts: Sequence[int]) -> Array:
        """One run of that sum, of a vector that has a run of so many entries for each distinct part."""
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

    def gather_share(self, part: Array) -> Array:
        """This rank's `deal` of the columns of a gathered matrix. The other columns do not come here."""
        return part

    def gather_product(self, part: Array) -> Array:
        """As `gather`, but private columns allow it for what comes from A^H z. Private rows do not."""
        return self.agree(part)

    def first(self, whole: Array) -> Array:
        """Rank 0's version of an array that each rank has its own of. Not for a split axis."""
        return self._world.broadcast(whole)

    def cut(self, values: Array, count: int) -> float:
        """The roundest number that just the `count` largest of all ranks' real values reach, with their ties.

        It lies between two of the values, and is the same however they are split.
        """
        return self.agree(_cut_of(values, count))

    def median(self, values: Array) -> float:
        """The cut that half of all ranks' real values reach, or 0 if there are none."""
        count = self.count(values)
        return self.cut(values, (count + 1) // 2) if count else 0.0

    def gaussian(self, random: np.random.Generator, like: np.dtype, *stack: int) -> Array:
        """This rank's part of vectors of white noise that are the same however the axis is split."""
        if self.length <= _RUN:
            return gaussian(random, (*stack, self.length), like)[..., self.own]
        key, (first, skipped) = int(random.integers(_SIGN)), divmod(self.own.start, _RUN)
        runs = range(first, self.own.stop // _RUN + 1)
        drawn = [gaussian(np.random.default_rng([key, run]), (*stack, _RUN), like) for run in runs]
        return np.concatenate(drawn, axis=-1)[..., skipped : skipped + self.own.stop - self.own.start]

    def place(self, count: int) -> slice:
        """Where this rank's `count` items lie in what `gather` gives."""
        return slice(0, count)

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

    def own_sum(self, part: Array, counts: Sequence[int]) -> Array:
        return self._world.own_sum(part, counts)

    def sum_roughly(self, part: Array) -> Array:
        size = np.abs(part[part != 0])
        if self.total(np.count_nonzero((size < 1 / _SINGLE_RANGE) | (size > _SINGLE_RANGE))):
            return self.sum(part)
        single = np.complex64 if part.dtype.kind == "c" else np.float32
        return self.sum(part.astype(single)).astype(part.dtype)

    def total(self, scalars: Any) -> Array:
        return self._world.sum(np.asarray(scalars))

    def agree(self, value: T) -> T:
        return value

    def _require_open(self) -> None:
        if self.secret:
            raise LeakError("the parts of a private axis cannot be gathered")

    def gather(self, part: Array) -> Array:
        self._require_open()
        return self._world.concatenate(part)

    def gather_share(self, part: Array) -> Array:
        self._require_open()
        world, height = self._world, sum(self._world.each(len(part)))
        shares = [part[:, own_range(part.shape[1], rank, world.size)] for rank in range(world.size)]
        counts = np.array([each.size for each in shares])
        (entries,) = world.all_to_all([np.concatenate(shares, axis=None)], counts)
        return entries.reshape(height, shares[world.rank].shape[1])

    def gather_product(self, part: Array) -> Array:
        return self._world.concatenate(part)

    def first(self, whole: Array) -> Array:
        raise LeakError("no rank has the whole of a split axis")

    def cut(self, values: Array, count: int) -> float:
        if not self.secret:
            # If every rank has its even share of the largest above some value, no smaller one need travel.
            largest, share = np.sort(values)[-count - 1 :], count // len(self.lengths) + 1
            least = min(self._world.each(float(largest[-share]) if share <= len(largest) else -math.inf))
            return _cut_of(self.gather(largest[~(largest < least)]), count)
        keys = _keys(values)
        if not (count := min(count, self.count(keys))):
            return math.inf
        return _bisected(lambda key: int(self.total(np.count_nonzero(keys >= key))), count)

    def place(self, count: int) -> slice:
        return _place(self._world.each(count), self._world.rank)

    def deal(self, count: int) -> slice:
        return own_range(count, self._world.rank, self._world.size)


def _place(lengths: Sequence[int], rank: int) -> slice:
    return slice(sum(lengths[:rank]), sum(lengths[: rank + 1]))


def _bisected(reaching: Callable[[int], int], count: int) -> float:
    """A cut, bit by bit, from how many values reach each trial key. So the ranks exchange only counts."""
    key, reached = 0, math.inf
    for known, bit in enumerate(reversed(range(64)), 1):
        if (found := reaching(key | 1 << bit)) >= count:
            key, reached = key | 1 << bit, found
        if reached == count and known >= _LEADING_BITS:
            break
    return _value(key)


def _cut_of(values: Array, count: int) -> float:
    """What `_bisected` finds, for values that are at hand."""
    if not len(values):
        return math.inf
    tops = _keys(np.sort(values)[-count - 1 :][:2]).tolist()
    below, least = tops if count < len(values) else (0, tops[0])
    dropped = min(max((least ^ below).bit_length() - 1, 0), 64 - _LEADING_BITS)
    return _value(least >> dropped << dropped)


def _keys(values: Array) -> Array:
    """Whole numbers in the order of the values."""
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)  # The sum turns -0 into 0.
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _value(key: int) -> float:
    bits = key - _SIGN if key >= _SIGN else 2 * _SIGN - 1 - key
    value = float(np.uint64(bits).view(float))
    return -math.inf if math.isnan(value) else value  # Keys below that of -inf give NaN.
