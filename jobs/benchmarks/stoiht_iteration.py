"""One StoIHT iteration, tally and board included, against one plain read of its block.

    python jobs/benchmarks/stoiht_iteration.py --threads 1
    mpirun -n 2 python jobs/benchmarks/stoiht_iteration.py

A is 3,000 x 10,000 with 200 nonzeros, so a block has about 200 rows. The plain read draws its blocks at
random too, so that both find as much in the cache. On one rank it also times larger jobs on the scripted
clock, where an iteration adds up as many slots as on real ranks, but does not fetch them. Those
read the exact block, as the real ranks do in the row called exact.
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from mpiamp.api import prepare, solve_block
from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import kernel_threads
from mpiamp.parallel.launcher import start_world
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import scripted
from mpiamp.synthetic import Recipe

SPARSITY, ROUNDS, ITERATIONS = 200, 5, 100


def read_seconds(world: World, A: Array, blocks: int) -> float:
    parts, seconds = np.array_split(A, blocks), []
    world.barrier()
    for drawn in np.random.default_rng().integers(blocks, size=ITERATIONS):
        started = time.perf_counter()
        native.stream(parts[drawn])
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds))


def real_seconds(world: World, A: Array, y: Array, settings: Settings) -> float:
    return float(np.median(np.diff(solve_block(A, y, world, "rows", settings).history["seconds"])))


def scripted_seconds(A: Array, y: Array, settings: Settings, ranks: int) -> float:
    workers = scripted.build_workers(prepare(A, y, World(), "rows", settings), settings, ranks)
    seconds = []
    for now in range(2 * ITERATIONS // ranks):
        started = time.perf_counter()
        scripted.tick(workers, [1] * ranks, now)
        seconds.append((time.perf_counter() - started) / ranks)
    return float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int)
    world = start_world()
    threads = parser.parse_args().threads or world.placement.threads
    A, y, _ = Recipe(3000, 10_000, SPARSITY).make(world)
    settings = Settings(method="stoiht", sparsity=SPARSITY, max_iterations=ITERATIONS, threads=threads)
    cases = {f"{world.size} real": (len(A) // SPARSITY, lambda: real_seconds(world, A, y, settings))}
    exact = replace(settings, compact=False)
    cases[f"{world.size} exact"] = (len(A) // SPARSITY, lambda: real_seconds(world, A, y, exact))
    for ranks in (5, 15) if world.size == 1 else ():
        cases[f"{ranks} scripted"] = (15, lambda ranks=ranks: scripted_seconds(A, y, exact, ranks))
    for name, (blocks, iterate) in cases.items():
        with kernel_threads(threads):
            rounds = [(read_seconds(world, A, blocks), iterate()) for _ in range(ROUNDS)]
        read, iteration = 1e3 * np.median(rounds, axis=0)
        if world.rank == 0:
            print(
                f"{name:>11} rank(s) x {threads} thread(s): read {read:.3f} ms, "
                f"iteration {iteration:.3f} ms = {iteration / read:.2f} reads"
            )


if __name__ == "__main__":
    main()
