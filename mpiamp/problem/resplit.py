"""Cuts a very sparse matrix along its long side. Everything is collective.

A rank holds whole the vectors of the side that is not split. Where its block has few entries for each of
theirs, they would take most of its time, its memory and its traffic, however many ranks there are.
"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.machine import memory
from mpiamp.operators.sparse import SparseBlock
from mpiamp.operators.standardised import Standardised
from mpiamp.parallel.partition import padded_range
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis, SplitAxis
from mpiamp.problem.inputs import as_block, as_measurements, is_sparse
from mpiamp.problem.problem import Problem
from mpiamp.result import Result

_SHORTEST = 1 << 15
"""Shorter vectors cost less than moving the entries does."""
_MOST_ENTRIES = 6
"""In a block, for each entry of the whole vectors. With more, the products outweigh those vectors."""
_COPIES = 4
"""The memory that moving a block takes, in blocks."""


def is_compressed(A: Any) -> bool:
    """Not collective."""
    return is_sparse(A) or isinstance(A, SparseBlock)


def wide_by_columns(
    A: Any, y: Any, truth: Any, world: World
) -> tuple[SparseBlock, Array, Array | None] | None:
    """From a rank's compressed rows to its columns, with their y and true x, if A is wide and very sparse."""
    own = [0] * 5
    with suppress(InputError):  # The solve refuses it on all ranks.
        A = as_block(A)
        y, n = as_measurements(y, A.shape[0]), A.shape[1]
        if _is_worth_moving(A, world) and (truth is None or np.shape(truth)[:1] == (n,)):
            own = [len(y), n, A.dtype.num, y.dtype.num, sum(y.shape[1:])]
    facts = world.stack(np.array(own))
    counts, n = facts[:, 0], int(facts[0, 1])
    if (facts[:, 1:] != facts[0, 1:]).any() or not 0 < 2 * counts.sum() <= n:
        return None
    moved = SparseBlock(_other_way(A.matrix.tocsr(), counts, world))
    moved.dtype = A.dtype  # It says how the entries were rounded.
    columns = padded_range(n, world.rank, world.size)
    return moved, world.concatenate(y), None if truth is None else np.asarray(truth)[columns]


def _is_worth_moving(block: SparseBlock, world: World) -> bool:
    n, room = block.shape[1], _COPIES * block.nbytes
    return (
        n >= _SHORTEST
        and block.matrix.nnz <= _MOST_ENTRIES * n
        and room <= memory.spare()
        and memory.fits(room * len(world.placement.neighbours))
    )


def as_by_rows(result: Result, world: World) -> Result:
    """The result of a solve on those columns, for the caller who passed rows."""
    whole: Any = {name: world.concatenate(part) for name, part in result.per_column().items()}
    return replace(result, split="rows", first_column=0, **whole)


def tall_by_rows(part: Problem) -> Problem | None:
    """A few sparse columns of a problem that is split by columns, with the rows shared out instead."""
    world, (m, _), count = part.world, part.shape, part.block.shape[1]
    if len(part.columns.lengths) == 1 or part.private or m < _SHORTEST:
        return None
    found = part.block.compressed(np.arange(count))
    counts = world.each(count if found else -1)
    if found is None or min(counts) < 0 or sum(counts) * 2 > m:
        return None
    block = SparseBlock(_other_way(found[0].T, np.array(counts), world).T)
    own = padded_range(m, world.rank, world.size)
    means = None if part.block.shift is None else world.concatenate(found[1])
    return part.on(
        Standardised(block, np.ones(sum(counts)), means),
        split="rows",
        rows=SplitAxis(world, world.each(own.stop - own.start), secret=False),
        columns=Axis(world, sum(counts)),
        y=part.y[own],
    )


def _other_way(rows: Any, counts: Array, world: World) -> Any:
    """From a CSR array of this rank's rows to a CSC array of its columns. The ranks hold `counts` rows."""
    from scipy import sparse

    length, own = rows.shape[1], padded_range(rows.shape[1], world.rank, world.size)
    receivers, width = rows.indices // -(-length // world.size), own.stop - own.start

    def sorted_by_receiver(values: Array) -> Any:
        return sparse.csr_array((values, receivers, rows.indptr), (rows.shape[0], world.size)).tocsc()

    entries = sorted_by_receiver(rows.data)
    index_type = np.int32 if max(length, counts.sum()) < 2**31 else np.int64
    down = entries.indices.astype(index_type) + int(counts[: world.rank].sum())
    across = sorted_by_receiver(rows.indices.astype(index_type, copy=False)).data
    values, down, across = world.all_to_all([entries.data, down, across], np.diff(entries.indptr))
    del entries
    across -= own.start
    return sparse.coo_array((values, (down, across)), (counts.sum(), width)).tocsc()
