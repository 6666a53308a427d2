"""Deals the right-hand sides of a small A out to the ranks. Everything is collective.

On a small block the messages of a solve take longer than its products. So each rank gets all of A and some of
the right-hand sides, and solves those alone.
"""

import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.problem.inputs import as_block, as_measurements
from mpiamp.result import Result, Split
from mpiamp.settings import Settings

_MOST_ENTRIES = 1 << 21
"""A copy of so many is small beside the workspace that a rank has anyway."""


class Batch(NamedTuple):
    """All of A, with this rank's columns of y and of the true x."""

    A: Array
    y: Array
    truth: Array | None
    columns: slice
    """Those of A that the rank was given."""

    def of_all_ranks(self, own: list[Result], world: World, split: Split) -> list[Result]:
        """From the results that each rank has found alone, all of them as a solve on all ranks gives them."""
        shares = world.share(own)
        per_rank = {
            name: np.array([max(each.per_rank[name][0] for each in share) for share in shares])
            for name in ("iterations", "work_seconds", "wait_seconds")
        }
        place = {
            "ranks": world.size,
            "split": split,
            "first_column": self.columns.start,
            "per_rank": per_rank,
        }
        return [
            replace(each, **place, **{name: x[self.columns] for name, x in each.per_column().items()})
            for share in shares
            for each in share
        ]


def dealt(A: Any, y: Any, truth: Any, world: World, split: Split, settings: Settings) -> Batch | None:
    """This rank's batch, if A is small and dense and there is a right-hand side for each rank."""
    if settings.joint or settings.delay or settings.checkpoint or isinstance(settings.penalty, list):
        return None
    own, by_rows = [0] * 6, split == "rows"
    with suppress(InputError):  # The ordinary solve refuses bad input on all ranks, and names its place.
        block = as_block(A)
        y, (m, n) = as_measurements(y, block.shape[0]), block.shape
        if block.dense and m * n <= _MOST_ENTRIES and y.ndim == 2 and y.shape[1] >= world.size:
            A = block.panel(slice(None), slice(None))
            fits = truth is None or np.shape(truth) == (n, y.shape[1])
            if fits and np.isfinite(A).all() and np.isfinite(y).all():
                lengths, mark = ((m, n), 0) if by_rows else ((n, m), zlib.crc32(y.tobytes()))
                own = [*lengths, y.shape[1], A.dtype.num, y.dtype.num, mark]
    facts = world.stack(np.array(own))
    counts, (length, sides) = facts[:, 0], facts[0, 1:3].tolist()
    if (facts[:, 1:] != facts[0, 1:]).any() or not 0 < counts.sum() * length <= _MOST_ENTRIES:
        return None
    if by_rows:
        A, y, columns = world.concatenate(A), world.concatenate(y), slice(0, length)
    else:
        A, first = world.concatenate(A.T).T, int(counts[: world.rank].sum())
        truth = None if truth is None else world.concatenate(np.asarray(truth, np.result_type(truth, float)))
        columns = slice(first, first + int(counts[world.rank]))
    part = own_range(sides, world.rank, world.size)
    return Batch(A, y[:, part], None if truth is None else np.asarray(truth)[:, part], columns)
