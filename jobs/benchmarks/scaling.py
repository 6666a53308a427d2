"""Strong and weak scaling on this machine's cores, beside the cost model that `mpiamp plan` projects with.

    python jobs/benchmarks/scaling.py

Also times a whole default solve as ranks against threads, and under each instruction set.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from iteration import iteration_seconds, read_seconds

from mpiamp.api import solve_block
from mpiamp.machine.cores import allowed_cores
from mpiamp.machine.kernels import native
from mpiamp.parallel.launcher import start_world
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe
from mpiamp.theory.cost import Machine, iteration_cost

ROWS, COLUMNS = 3000, 10_000
ROUNDS = 3


def measure(task: str, split: str, rows: int, columns: int) -> None:
    """What each launched rank does."""
    world = start_world()
    along = "rows" if split == "rows" else "columns"
    if task == "solve":
        A, y, _ = Recipe(rows, columns, sparsity=200).make(world, along)
        found = [
            float(np.median([solve_block(A, y, world, along, Settings()).solve_seconds for _ in range(15)]))
        ]
    else:
        A, y, _ = Recipe(rows, columns, rate=0.03, snr_db=15).make(world, along)
        rounds = [
            (iteration_seconds(world, A, y, along), A.nbytes / read_seconds(world, A)) for _ in range(ROUNDS)
        ]
        found = np.median(rounds, axis=0).tolist()
    if world.rank == 0:
        print(json.dumps(found))


def launch(ranks: int, threads: int, *task: object, isa: str = "") -> list[float]:
    command = [Path(sys.executable).with_name("mpirun"), "-n", ranks, sys.executable, __file__, *task]
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": str(threads),
        "OPENBLAS_NUM_THREADS": "1",
        "MPIAMP_ISA": isa,
    }
    output = subprocess.run(
        list(map(str, command)), env=environment, check=True, stdout=subprocess.PIPE, timeout=300
    )
    return json.loads(output.stdout)


def main() -> None:
    cores = len(allowed_cores())
    print(
        "| split | scaling | ranks | size | ms per iteration | efficiency | model, ms |\n"
        + "| --- " * 7
        + "|"
    )
    for split in ("rows", "columns"):
        for ranks in (2**power for power in range(cores.bit_length())):
            grown = (ROWS * ranks, COLUMNS) if split == "rows" else (ROWS, COLUMNS * ranks)
            for kind, shape in {"strong": (ROWS, COLUMNS), **({"weak": grown} if ranks > 1 else {})}.items():
                seconds, bandwidth = launch(ranks, 1, "iteration", split, *shape)
                if ranks == 1:
                    alone = seconds
                efficiency = alone / seconds / (ranks if kind == "strong" else 1)
                model = iteration_cost(shape, ranks, split, Machine(memory_bandwidth=bandwidth)).seconds
                size = f"{shape[0]:,} x {shape[1]:,}"
                figures = f"{1e3 * seconds:.2f} | {efficiency:.0%} | {1e3 * model:.2f}"
                print(f"| {split} | {kind} | {ranks} | {size} | {figures} |")

    layouts = [(1, cores, isa) for isa in native.instruction_sets()] + [(cores, 1, native.isa())]
    rounds = [
        [
            launch(ranks, threads, "solve", "rows", ROWS, COLUMNS, isa=isa)[0]
            for ranks, threads, isa in layouts
        ]
        for _ in range(ROUNDS)
    ]
    medians = np.median(rounds, axis=0)
    for (ranks, threads, isa), seconds in zip(layouts, medians, strict=True):
        layout = f"{ranks} rank(s) x {threads} thread(s), {isa}"
        print(f"whole solve, {layout}: {1e3 * seconds:.1f} ms ({seconds / medians[0]:.2f})")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
