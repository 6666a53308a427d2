"""The bytes that an asynchronous iteration reads on a rank, and the memory that iterating adds to it.

for ranks in 4 8 16 32; do mpirun -n $ranks python jobs/benchmarks/board.py; done
"""

import ctypes

import numpy as np
import psutil

from mpiamp.api import solve_block
from mpiamp.parallel.launcher import start_world
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

ROWS, COLUMNS, SPARSITY, ITERATIONS = 640, 100_000, 40, 12


def held_bytes() -> int:
    """A page of a window that several ranks have mapped is divided among them."""
    return psutil.Process().memory_full_info().pss


def measure(**options: object) -> tuple[float, float]:
    """The median rank's megabytes."""
    marks = []
    settings = Settings(max_iterations=ITERATIONS, compact=False, finish=False, threads=1, **options)
    ctypes.CDLL(None).malloc_trim(0)
    before = held_bytes()
    solve_block(
        A, y, world, "rows", settings, observer=lambda _: marks.append((world.bytes_sent, held_bytes()))
    )
    sent, held = np.array(marks, float).T
    own = (sent[-1] - sent[0]) / max(len(sent) - 1, 1), held.max() - before
    read, added = np.median(world.share(own), axis=0) / 1e6
    return read, added


world = start_world()
A, y, _ = Recipe(ROWS, COLUMNS, SPARSITY, snr_db=20).make(world)
for name, options in {"async-amp": {}, "stoiht": {"sparsity": SPARSITY}}.items():
    read, added = measure(method=name, **options)
    if world.rank == 0:
        print(f"{name} on {world.size} ranks: {read:.2f} MB read in an iteration, {added:.1f} MB added")
