"""How StoIHT cuts the rows into blocks, and which blocks a rank draws from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.operators.standardised import FEWEST_SECRET_ROWS, Scaled, Standardised
from mpiamp.parallel.partition import own_range
from mpiamp.settings import Settings
from mpiamp.solvers.asynchronous.worker import Rows

FEWEST_ROWS_PER_NONZERO = 0.4
"""With fewer rows of its own, a rank's top s is mostly noise, and most runs fail."""


@dataclass(frozen=True)
class Layout:
    """The same on every rank."""

    shape: tuple[int, int]
    sparsity: int
    owned: bool
    """Whether each rank draws from its own rows only."""
    rank_rows: Array
    """The number of rows that each rank draws from."""
    edges: Array
    """Block B is rows edges[B] to edges[B + 1] of the whole A."""
    probabilities: Array

    @classmethod
    def plan(
        cls, shape: tuple[int, int], own_rows: Sequence[int], settings: Settings, private: bool = False
    ) -> Layout:
        """For ranks that hold `own_rows` rows each, in order. Raises InputError if StoIHT cannot work."""
        (m, length), sparsity = shape, settings.sparsity
        assert sparsity is not None
        if sparsity > length or m < max(min(2 * sparsity, length), sparsity + 1):
            raise InputError(
                f"sparsity {sparsity} is too large for stoiht on A of {m} x {length}: with fewer than two "
                "rows per nonzero a wrong x can fit y too. Use --method async-amp or auto"
            )
        owned = settings.blocks == "own" and len(own_rows) > 1
        typical = sum(count**2 for count in own_rows) / m
        if owned and typical < FEWEST_ROWS_PER_NONZERO * sparsity:
            needed = math.ceil(FEWEST_ROWS_PER_NONZERO * sparsity)
            raise InputError(
                f"each of the {len(own_rows)} ranks owns about {typical:.0f} rows, too few for stoiht to "
                f"find {sparsity} nonzeros: it needs {needed}. Use --method async-amp, which has no such "
                f"limit, or --blocks all, or at most {m // needed} ranks"
            )
        sizes = [
            size
            for count in (own_rows if owned else [m])
            for size in _block_sizes(count, max(sparsity, FEWEST_SECRET_ROWS * private), settings.block_size)
        ]
        if private and (not owned or min(sizes) < FEWEST_SECRET_ROWS):
            cause = f"a block of only {min(sizes)} from --block-size" if owned else "--blocks all"
            raise InputError(
                f"stoiht with {cause} would give away rows of A, which is private. Drop that option, or "
                "permit pooling with --no-private"
            )
        rank_rows = np.array(own_rows) if owned else np.full(len(own_rows), m)
        probabilities = _probabilities(settings.block_probabilities, len(sizes))
        return cls(shape, sparsity, owned, rank_rows, np.cumsum([0, *sizes]), probabilities)

    @property
    def block_count(self) -> int:
        """M."""
        return len(self.probabilities)

    @property
    def thin(self) -> bool:
        """Whether ranks own fewer rows than x has nonzeros."""
        return bool(self.rank_rows.max() < self.sparsity)

    @property
    def ample_rows(self) -> float:
        """About how many rows it takes to find s of N columns by thresholding."""
        return self.sparsity * max(2.0, 2 * math.log(self.shape[1] / self.sparsity))

    def blocks_of(
        self, rank: int, block: Standardised, y: Array, first_row: int, compact: Scaled | None = None
    ) -> tuple[list[Rows], Array]:
        """That rank's blocks and their probabilities, from rows of A and y that start at `first_row`."""
        start = self.rank_rows[:rank].sum() if self.owned else 0
        first, last = self.edges.searchsorted([start, start + self.rank_rows[rank]])
        edges = (self.edges[first : last + 1] - first_row).tolist()
        chances = self.probabilities[first:last]
        return [Rows.of(block, y, slice(*span), compact) for span in pairwise(edges)], chances / chances.sum()


def _block_sizes(rows: int, sparsity: int, block_size: int | None) -> list[int]:
    """Blocks of the size asked for and a smaller last one, or else even blocks of at least s rows."""
    if block_size is not None:
        return [min(block_size, rows - start) for start in range(0, rows, block_size)]
    count = max(rows // sparsity, min(rows, 1))
    return [len(range(rows)[own_range(rows, index, count)]) for index in range(count)]


def _probabilities(given: Sequence[float] | None, count: int) -> Array:
    weights = np.ones(count) if given is None else np.array(given, float)
    if len(weights) != count:
        raise InputError(f"there are {count} blocks, but {len(weights)} block_probabilities")
    return weights / weights.sum()
