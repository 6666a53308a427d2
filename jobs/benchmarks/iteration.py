"""One AMP iteration, denoiser and learning included, against one read of A and against NumPy's two products.

    python jobs/benchmarks/iteration.py               # 1 rank, all cores
    mpirun -n 2 python jobs/benchmarks/iteration.py   # a core per rank

On one rank it also times 16 right-hand sides against one.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from mpiamp.api import solve_block
from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import kernel_threads
from mpiamp.parallel.launcher import start_world
from mpiamp.parallel.world import World
from mpiamp.result import Split
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

ROUNDS, REPEATS = 15, 12


def timed(world: World, work: Callable[[], object]) -> float:
    """The median time until all ranks have done `work`."""
    seconds = []
    for _ in range(REPEATS):
        world.barrier()
        started = time.perf_counter()
        work()
        world.barrier()
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def read_seconds(world: World, A: Array) -> float:
    with kernel_threads(world.placement.threads):
        return timed(world, lambda: native.stream(A))


def numpy_seconds(world: World, A: Array) -> float:
    x = np.ones(A.shape[1], A.dtype)
    with threadpool_limits(world.placement.threads):
        seconds = timed(world, lambda: A.T @ (A @ x))
    time.sleep(0.2)  # until BLAS's threads have stopped spinning
    return seconds


def iteration_seconds(world: World, A: Array, y: Array, split: Split) -> float:
    settings = Settings(method="mp-amp" if split == "rows" else "c-mp-amp", max_iterations=REPEATS + 1)
    clock = solve_block(A, y, world, split, settings).history["seconds"]
    return float(np.median(np.diff(clock, axis=0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--float32", action="store_true")
    single = parser.parse_args().float32
    world = start_world()
    lines = [f"{world.size} rank(s) x {world.placement.threads} thread(s), 3,000 x 10,000"]
    splits: tuple[Split, ...] = ("rows", "columns")
    for split in splits:
        A, y, _ = Recipe(3000, 10_000, rate=0.1, snr_db=15, single=single).make(world, split)
        stream = np.random.default_rng(0)
        many = A @ (stream.standard_normal((A.shape[1], 16)) * (stream.random((A.shape[1], 16)) < 0.1))
        many += 0.1 * stream.standard_normal(many.shape)
        # Each round has its own ratios, since a shared machine's memory speed drifts within seconds.
        rounds = []
        for _ in range(ROUNDS):
            read, iteration = read_seconds(world, A), iteration_seconds(world, A, y, split)
            numpy = numpy_seconds(world, A)
            sixteen = iteration_seconds(world, A, many, split) if world.size == 1 else np.nan
            rounds.append(
                (1e3 * read, 1e3 * iteration, iteration / read, numpy / iteration, sixteen / iteration)
            )
        figures = "read {:.1f} ms, iteration {:.1f} ms = {:.2f} reads; NumPy {:.2f}x"
        if world.size == 1:
            figures += "; 16 right-hand sides {:.1f}x"
        lines.append(f"{split:8} {figures.format(*np.median(rounds, axis=0))}")
    if world.rank == 0:
        print("\n".join(lines))


if __name__ == "__main__":
    main()
