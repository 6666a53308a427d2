"""The default method on large correlated matrices at 30 dB: its error, and its time in reads of A.

    python jobs/benchmarks/correlated.py families [--nonzeros 300] [--shuffled] [NAME ...]
    python jobs/benchmarks/correlated.py lasso [chain] [factors]

`families` takes matrices of 1,500 x 6,000. `lasso` takes a tenth of 5,000 x 20,000 and then that size,
where it also times skglm at the penalty that comes nearest to the true x.
"""

import argparse
import sys
import time
import timeit
from pathlib import Path

import numpy as np

import mpiamp
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import kernel_threads

sys.path.insert(0, str(Path(__file__).parents[1] / "gate"))
import large
from suites import LARGE_MATRICES


def decibels(nmse):
    return np.nan if nmse is None else 10 * np.log10(nmse)


def solved(name, problem, threads):
    """Prints a line, and returns the seconds."""
    started = time.perf_counter()
    result = mpiamp.solve(problem.A, problem.y, true_x=problem.x, threads=threads)
    seconds, reads = time.perf_counter() - started, ""
    if isinstance(problem.A, np.ndarray):
        with kernel_threads(threads):
            read = min(timeit.repeat(lambda: native.stream(problem.A.view(float)), number=1, repeat=5))
        reads = f", {seconds / read:.0f} reads"
    print(
        f"{name}: {result.method}, {result.iterations} iterations, {decibels(result.nmse):.1f} dB, "
        f"estimated {decibels(result.estimated_nmse):.1f}, {seconds:.2f} s{reads}",
        flush=True,
    )
    return seconds


def families(given):
    for name in given.names or LARGE_MATRICES:
        problem = large.draw(
            LARGE_MATRICES[name], given.nonzeros, given.seed, shuffled=given.shuffled, snr_db=30
        )
        solved(name, problem, given.threads)


def lasso(given):
    from skglm import Lasso

    for name in given.names or ("chain", "factors"):
        for rows in (1581, 5000):
            problem = large.draw(LARGE_MATRICES[name], rows // 5, given.seed, (rows, 4 * rows), snr_db=30)
            own = solved(f"{name}, {rows} x {4 * rows}", problem, given.threads)
        A, y, x = np.asfortranarray(problem.A), problem.y, problem.x
        Lasso(1.0, fit_intercept=False).fit(A[:9, :9].copy("F"), y[:9])  # Compiles it.
        runs, universal = [], np.std(y - A @ x) * np.sqrt(2 * np.log(len(x))) / len(y)
        for share in given.penalties:
            started = time.perf_counter()
            found = (
                Lasso(share * universal, fit_intercept=False, tol=0.05 * share * universal).fit(A, y).coef_
            )
            runs.append(
                (decibels(np.sum((found - x) ** 2) / np.sum(x**2)), time.perf_counter() - started, share)
            )
        error, seconds, share = min(runs)
        print(
            f"  skglm at {share} of the universal penalty: {error:.1f} dB, "
            f"{seconds:.1f} s, {seconds / own:.1f} times ours"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["families", "lasso"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--shuffled", action="store_true")
    parser.add_argument("--penalties", type=float, nargs="+", default=[0.4, 0.2, 0.1])
    for option, default in (("--threads", 2), ("--seed", 0), ("--nonzeros", 300)):
        parser.add_argument(option, type=int, default=default)
    arguments = parser.parse_intermixed_args()
    mpiamp.solve(np.tri(300), np.arange(300), method="gibbs-amp")  # Loads the code.
    {"families": families, "lasso": lasso}[arguments.part](arguments)
