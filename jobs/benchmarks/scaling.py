"""The gain from many ranks for each engine, beside what `mpiamp plan` predicts.

    python jobs/benchmarks/scaling.py --ranks 1 2 16 --cases noisy cohort

Ranks are real, with one thread each, while this machine has a core for each of them. More are simulated by
virtual_ranks.py. The table says which. The cost model is given the speeds that the real ranks measure.
"""

import argparse
import json
import math
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cohort_cases import genotypes
from scipy import sparse
from virtual_ranks import simulate

from mpiamp.api import solve_block
from mpiamp.machine import memory
from mpiamp.machine.cores import allowed_cores
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.dosages import STEPS, DosageBlock
from mpiamp.operators.packed import PackedBlock
from mpiamp.parallel.launcher import start_world
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.speeds import measure
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe
from mpiamp.theory.cost import ENGINES, STORAGES, Job, Machine, sparse_storage

COLUMN_ENTRIES = 16
"""Of the sparse matrix."""
DISTINCT_VARIANTS = 500
"""A cohort's other variants are these again, dealt to other samples."""


class Case(NamedTuple):
    engine: str
    kind: str
    """A kind of matrix of `Recipe`, or "sparse", "calls" or "dosages"."""
    rows: int
    columns: int
    nonzeros: int
    snr_db: float | None
    options: dict = {}  # noqa: RUF012

    def scaled(self, factor: float) -> "Case":
        sizes = {name: round(factor * getattr(self, name)) for name in ("rows", "columns", "nonzeros")}
        return self._replace(**sizes)


CASES = {
    "exact": Case("amp", "gaussian", 7500, 25_000, 1800, None),
    "noisy": Case("amp", "gaussian", 7500, 25_000, 2200, 20),
    "sparse": Case("pursuit", "sparse", 100_000, 1_000_000, 8000, 30),
    "lasso": Case("lasso", "gaussian", 4000, 16_000, 700, 20, {"penalty": 0.06}),
    "correlated": Case("gibbs-amp", "correlated", 4000, 16_000, 500, 20),
    "cohort": Case("gibbs-amp", "calls", 20_000, 20_000, 100, 0, {"intercept": True}),
    "dosages": Case("gibbs-amp", "dosages", 20_000, 10_000, 50, 0, {"intercept": True}),
    "gibbs": Case("gibbs", "calls", 5000, 2000, 20, 0, {"intercept": True, "method": "gibbs"}),
    "vamp": Case("vamp", "correlated", 2000, 8000, 300, 20, {"method": "vamp"}),
    "descent": Case("descent", "correlated", 800, 3200, 80, 20, {"method": "descent"}),
    "async-amp": Case("async-amp", "gaussian", 6000, 20_000, 1500, 20, {"method": "async-amp"}),
    "stoiht": Case("stoiht", "gaussian", 6000, 20_000, 400, None, {"method": "stoiht", "sparsity": 400}),
}
WHOLE_KINDS = ("sparse", "calls", "dosages")
"""These matrices are made whole, and then cut."""
ASYNCHRONOUS = ("async-amp", "stoiht")
"""They run by rows, and only on real ranks."""


@cache
def whole_matrix(kind: str, rows: int, columns: int) -> object:
    random = np.random.default_rng(0)
    if kind == "sparse":
        density = COLUMN_ENTRIES / rows
        return sparse.random_array(
            (rows, columns), density=density, rng=random, data_sampler=random.normal
        ).tocsr()
    some = genotypes(rows, DISTINCT_VARIANTS, 0).T
    return np.vstack([np.roll(some, random.integers(rows), axis=1) for _ in range(0, columns, len(some))])[
        :columns
    ].T


def own_problem(case: Case, world: World, split: str) -> tuple:
    if case.kind not in WHOLE_KINDS:
        return Recipe(case.rows, case.columns, case.nonzeros, snr_db=case.snr_db, matrix=case.kind).make(
            world, split
        )[:2]
    A, random = whole_matrix(case.kind, case.rows, case.columns), np.random.default_rng(1)
    y = A[:, random.choice(case.columns, case.nonzeros, replace=False)] @ random.standard_normal(
        case.nonzeros
    )
    y += y.std() * 10 ** (-case.snr_db / 20) * random.standard_normal(case.rows)
    own = own_range(A.shape[split == "columns"], world.rank, world.size)
    block, y = (A[own], y[own]) if split == "rows" else (A[:, own], y)
    if case.kind == "sparse":
        return block.asformat("csr" if split == "rows" else "csc"), y
    return PackedBlock.of_bytes(block) if case.kind == "calls" else DosageBlock(
        DenseBlock((block - 1) * np.int8(STEPS))
    ), y


def solver(case: Case, split: str, problems: dict) -> Callable[[World], str]:
    settings = Settings(threads=1, **case.options)
    return lambda world: solve_block(*problems[world.rank], world, split, settings).method


def on_real_ranks(case: Case, split: str) -> None:
    """What each launched rank does. The first solve loads the code."""
    world = start_world()
    machine, problem = Machine(**measure(world)), own_problem(case, world, split)
    whole_matrix.cache_clear()
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    results = [solve_block(*problem, world, split, Settings(threads=1, **case.options)) for _ in range(2)]
    found = [
        results[-1].solve_seconds,
        results[-1].method,
        max(world.each(memory.peak_rss())),
        asdict(machine),
    ]
    if world.rank == 0:
        print(json.dumps(found))


def timed(name: str, size: float, split: str, ranks: int, machine: Machine | None) -> tuple:
    """Seconds, the method, a rank's peak memory if the ranks are real, and the machine."""
    if machine is None:
        command = [Path(sys.executable).with_name("mpirun"), "-n", ranks, sys.executable, __file__]
        command += ["--launched", "--cases", name, "--size", size, "--splits", split]
        printed = subprocess.run(
            list(map(str, command)), check=True, stdout=subprocess.PIPE, timeout=3000
        ).stdout
        *found, speeds = json.loads(printed)
        return *found, Machine(**speeds)
    case = CASES[name].scaled(size)
    if case.kind in WHOLE_KINDS:
        whole_matrix(case.kind, case.rows, case.columns)  # Once, and not on every thread.
    problems = on_threads(ranks, lambda world: own_problem(case, world, split))
    seconds, methods = min(simulate(ranks, machine, solver(case, split, problems)) for _ in range(2))
    return seconds, methods[0], None, machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--splits", nargs="+", default=["rows", "columns"])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2, 16], help="the first is the yardstick")
    parser.add_argument("--size", type=float, default=1, help="a factor on rows, columns and nonzeros")
    parser.add_argument("--weak", action="store_true", help="the last has that size, and fewer ranks less")
    parser.add_argument("--cores", type=int, default=len(allowed_cores()), help="beyond so many, simulate")
    parser.add_argument("--launched", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.launched:
        return on_real_ranks(CASES[options.cases[0]].scaled(options.size), options.splits[0])
    print("| Case | Method | Split | Ranks | Clock | Seconds | Gain | `plan` | Peak, MB | `plan` |")
    print("| --- " * 10 + "|")
    machine = Machine()
    for name, split in ((name, split) for name in options.cases for split in options.splits):
        first = None
        for ranks in options.ranks:
            real, sparse_case = ranks <= options.cores, CASES[name].kind == "sparse"
            if name in ASYNCHRONOUS and not (real and split == "rows"):
                continue
            share = ranks / options.ranks[-1] if options.weak else 1
            size = options.size * (share if sparse_case else math.sqrt(share))
            # Simulated ranks have a core like the first real one's, and the default network.
            seconds, method, peak, found = timed(name, size, split, ranks, None if real else machine)
            machine = (
                replace(found, **{name: getattr(Machine, name) for name in ("latency", "network_bandwidth")})
                if ranks == 1
                else machine
            )
            case, first = CASES[name].scaled(size), first or seconds
            storage = (
                sparse_storage(COLUMN_ENTRIES / case.rows)
                if sparse_case
                else STORAGES.get(case.kind, STORAGES["float64"])
            )
            cost = ENGINES[case.engine](
                Job((case.rows, case.columns), case.nonzeros, storage, ranks, split, found)
            )
            clock = "real" if real else "virtual"
            times = f"{clock} | {seconds:.2f} | {first / seconds:.2f} | {cost.seconds:.2f}"
            sizes = f"{peak / 1e6:.0f} | {cost.memory_bytes / 1e6:.0f}" if real else " | "
            print(f"| {name} | {method} | {split} | {ranks} | {times} | {sizes} |", flush=True)
    return None


if __name__ == "__main__":
    main()
