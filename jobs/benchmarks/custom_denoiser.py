"""An AMP iteration with a Bernoulli-Gaussian denoiser written in Python, against the built-in one.

    python jobs/benchmarks/custom_denoiser.py

Both are given the true prior, so neither spends time on learning and their iterates nearly agree.
"""

import math
import time
from typing import Any

import numpy as np

from mpiamp.api import solve_block
from mpiamp.arrays import Array
from mpiamp.methods import METHODS
from mpiamp.parallel.world import World
from mpiamp.result import Split
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

RATE, ROUNDS, ITERATIONS = 0.1, 7, 13


def bernoulli_gaussian(f: float, tau2: float) -> tuple[float, float]:
    gain = 1 / (1 + tau2)
    odds = (1 - RATE) / RATE * math.sqrt(1 + 1 / tau2) * math.exp(-0.5 * gain * f * f / tau2)
    p = 1 / (1 + odds)
    return p * gain * f, p * gain * (1 + (1 - p) * gain * f * f / tau2)


def iteration_seconds(A: Array, y: Array, method: str, **prior: Any) -> float:
    settings = Settings(method=method, max_iterations=ITERATIONS, **prior)
    return float(np.median(np.diff(solve_block(A, y, World(), None, settings).history["seconds"])))


def main() -> None:
    started = time.perf_counter()
    iteration_seconds(np.eye(3) + 0.1, np.arange(3.0), "mp-amp", denoiser=bernoulli_gaussian)
    print(f"loading numba and compiling, once per process: {time.perf_counter() - started:.2f} s")
    for rows, columns in ((3000, 10_000), (600, 2000)):
        for method in ("mp-amp", "c-mp-amp"):
            split: Split = METHODS[method].split or "rows"
            A, y, _ = Recipe(rows, columns, rate=RATE, snr_db=15).make(World(), split)
            rounds = [
                (
                    iteration_seconds(A, y, method, denoiser="bernoulli-gaussian", rate=RATE, variance=1.0),
                    iteration_seconds(A, y, method, denoiser=bernoulli_gaussian),
                )
                for _ in range(ROUNDS)
            ]
            built_in, own = 1e3 * np.median(rounds, axis=0)
            print(
                f"{rows:5,} x {columns:6,} {method:9} built-in {built_in:.3f} ms, "
                f"numba {own:.3f} ms = {own / built_in:.2f} times"
            )


if __name__ == "__main__":
    main()
