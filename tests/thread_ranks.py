"""A solve on three ranks that are threads."""

import numpy as np

from mpiamp.api import solve_block
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.settings import Settings


def on_ranks(A, y, split, wrap=np.asarray, **options):
    """Rank 0's result, with the whole x."""

    def work(world):
        own = own_range(A.shape[split == "columns"], world.rank, world.size)
        block, side = (A[own], y[own]) if split == "rows" else (A[:, own], y)
        return solve_block(wrap(block), side, world, split, Settings(threads=1, **options))

    results = on_threads(3, work)
    if split == "columns":
        results[0].x = np.concatenate([each.x for each in results])
    return results[0]
