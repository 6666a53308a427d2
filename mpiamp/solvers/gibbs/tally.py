"""Sums over a chain's draws, in batches, so that its start can be dropped whenever it ends."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.state import LikeY

BATCHES = 8
"""When so many are full and another sweep comes, neighbours merge."""
BURN_IN = 0.25


@dataclass(frozen=True)
class Batch:
    count: int
    moments: Array
    """The sum of `Draw.moments`."""
    rows: LikeY
    """The sums of what the likelihood tracks in each row, and of its square."""
    scalars: Array
    supports: Array
    """A row of packed bits for each of evenly spaced draws."""

    def __add__(self, other: Batch) -> Batch:
        sums = (
            getattr(self, name) + getattr(other, name) for name in ("count", "moments", "rows", "scalars")
        )
        return Batch(*sums, np.concatenate([self.supports, other.supports]))  # type: ignore[call-arg]


@dataclass(frozen=True)
class Tally:
    length: int
    """Of a full batch."""
    stride: int = 1
    """Sweeps from one kept support to the next."""
    batches: dict[str, Batch] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return sum(batch.count for batch in self.batches.values())

    def plus(self, moments: Array, tracked: Array, scalars: Array, support: Array) -> Tally:
        """With one more draw."""
        length, stride, batches = self.length, self.stride, list(self.batches.values())
        if self.count == BATCHES * length:
            merged = (first + second for first, second in zip(batches[::2], batches[1::2], strict=True))
            batches = [
                Batch(each.count, each.moments, each.rows, each.scalars, each.supports[::2])
                for each in merged
            ]
            length, stride = 2 * length, 2 * stride
        supports = np.packbits(support)[np.newaxis][: self.count % stride == 0]
        new = Batch(1, moments, np.array([tracked, tracked**2]), scalars, supports)
        batches.append(batches.pop() + new if self.count % length else new)
        return Tally(length, stride, {str(place): batch for place, batch in enumerate(batches)})

    def kept(self) -> list[Batch]:
        """The batches after the burn-in."""
        return list(self.batches.values())[int(BURN_IN * len(self.batches) + 0.5) :]

    def total(self) -> Batch:
        return reduce(Batch.__add__, self.kept())
