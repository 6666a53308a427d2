"""Kills a random rank of `solve --ranks` at a random time, under the MPI of this environment.

    python jobs/benchmarks/deaths.py [--jobs 100] [--seed 0] [--deaths 1]

Each job must exit with 0, count its lost ranks, end near an undisturbed run, and leave no process or file.
"""

import argparse
import signal
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.synthetic import Recipe

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from killing import Aftermath, after_seconds, run, sending

A, y, x = Recipe(300, 600, 20, snr_db=15).make()
SECONDS = 1.5
"""Delays stretch the iterations of every method to about this long, and the start takes as long again."""
RANDOMISED = ("stoiht", "gibbs")


def options_of(method: str) -> dict[str, Any]:
    return {"method": method, **({"sparsity": 20} if METHODS[method].needs else {})}


@cache
def alone(method: str) -> mpiamp.Result:
    return mpiamp.solve(A, y, true_x=x, threads=1, **options_of(method))


def on_ranks(method: str, ranks: int, *blows: Any, seed: int = 0) -> tuple[Aftermath, float]:
    """How the job ended, and its error in dB."""
    options, pause = options_of(method) | {"ranks": ranks, "seed": seed}, SECONDS / alone(method).iterations
    words = [f"--{name}={value}" for name, value in options.items()]
    words += [f"--delay={rank}:{1000 * pause}" for rank in range(ranks)]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "problem.npz"), A=A, y=y, x=x)
        after = run(folder, ["problem.npz", *words], *blows)
    return after, 10 * np.log10(after.record.get("nmse", 1))


@cache
def undisturbed(method: str) -> tuple[float, float]:
    """The least and the most error in dB that pass."""
    errors = [10 * np.log10(alone(method).nmse or 0)]
    if method in RANDOMISED:
        errors += [on_ranks(method, 3 + seed % 2, seed=seed)[1] for seed in range(16)]
    slack = max(0.05, np.ptp(errors))
    return min(errors) - slack, max(errors) + slack


def job(seed: int, deaths: int) -> bool:
    random = np.random.default_rng(seed)
    method, ranks = list(METHODS)[seed % len(METHODS)], int(random.integers(3, 5))
    blows = [
        (after_seconds(moment, ranks - count), sending(signal.SIGKILL, int(random.integers(12))))
        for count, moment in enumerate(random.uniform(0, 2 * SECONDS / deaths, deaths))
    ]
    (least, most), (after, error) = undisturbed(method), on_ranks(method, ranks, *blows)
    lost = after.record.get("lost_ranks", -1)
    right = after.code == 0 and after.signalled <= lost <= deaths and least <= error <= most
    facts = f"seed {seed}: {method}, {ranks} ranks, {after.signalled} killed, {lost} lost, {error:.2f} dB"
    print(f"{facts} ({least:.2f} to {most:.2f})", flush=True)
    if after.left or not right:
        print(f"WRONG: exit {after.code}, left {after.left}\n{after.messages}", flush=True)
    return right and not after.left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("jobs", 100), ("seed", 0), ("deaths", 1), ("at-a-time", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    list(map(undisturbed, METHODS))
    before = set(Path("/dev/shm").iterdir())
    with ThreadPoolExecutor(arguments.at_a_time) as pool:
        right = list(
            pool.map(
                partial(job, deaths=arguments.deaths), range(arguments.seed, arguments.seed + arguments.jobs)
            )
        )
    left = sorted(map(str, set(Path("/dev/shm").iterdir()) - before))
    print(f"{sum(right)} passed, {right.count(False)} failed; left in shared memory: {left or 'nothing'}")
    return bool(left) or not all(right)


if __name__ == "__main__":
    sys.exit(main())
