"""The peers of peers.py, each as ladders of settings that run from quick and rough to slow and exact.

Run as a program under mpirun, this is the PyLops-MPI peer.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpiamp.arrays import Array

Attempt = Callable[[], tuple[Array, float]]
"""Gives x and the seconds that it took."""
Ladder = list[tuple[str, Attempt]]


def clocked(work: Callable[..., Array], *arguments: Any, **options: Any) -> Attempt:
    def attempt() -> tuple[Array, float]:
        started = time.perf_counter()
        x = work(*arguments, **options)
        return x, time.perf_counter() - started

    return attempt


def least_squares(A: Array, y: Array, support: Array) -> Array:
    """By the normal equations, which is quickest. SciPy's Cholesky would set two BLAS pools spinning."""
    part = A[:, support] if A.flags.f_contiguous else np.take(A, support, axis=1)
    adjoint = part.conj().T if np.iscomplexobj(A) else part.T
    values = np.linalg.solve(adjoint @ part, adjoint @ y)
    x = np.zeros(A.shape[1], A.dtype)
    x[support] = values
    return x


def refit(A: Array, y: Array, x: Array, most: int) -> Array:
    """Least squares on the nonzeros of x, or on the `most` largest. With most = 0, x as it is."""
    if not most:
        return x
    return least_squares(A, y, np.sort(np.argsort(-np.abs(x))[: min(most, np.count_nonzero(x))]))


def pursuit(A: Array, y: Array, sparsity: int) -> Array:
    """Hard thresholding pursuit, which is told the sparsity."""
    x, r, support = np.zeros(A.shape[1], A.dtype), y, np.empty(0, int)
    enough = 100 * np.finfo(A.dtype).eps * np.linalg.norm(y)
    for _ in range(30):
        previous, support = (
            support,
            np.sort(np.argpartition(-np.abs(x + (r.conj() @ A).conj()), sparsity)[:sparsity]),
        )
        if np.array_equal(previous, support):
            break
        x = least_squares(A, y, support)
        r = y - A[:, support] @ x[support]
        if np.linalg.norm(r) <= enough:
            break
    return x


def ladders(A: Array, y: Array, penalties: Sequence[float], sparsity: int | None) -> dict[str, list[Ladder]]:
    """Every peer that takes this kind of A. `penalties` weigh ||x||_1 against ||y - Ax||^2 / 2.

    With a sparsity the problem is noiseless, and each answer is refitted by least squares.
    """
    import celer
    import skglm
    import spgl1
    from sklearn import linear_model

    m, by_columns = len(y), np.asfortranarray(A)
    y = y.astype(A.dtype)
    most = min(2 * sparsity, int(0.8 * m)) if sparsity else 0

    def fit(model: Any, **options: Any) -> Array:
        return refit(by_columns, y, model(fit_intercept=False, **options).fit(by_columns, y).coef_, most)

    def lasso(model: Any, tolerances: Callable[[float], Sequence[float]], **options: Any) -> list[Ladder]:
        return [
            [
                (
                    f"penalty {penalty:.1e}, tol {tol:.0e}",
                    clocked(fit, model, alpha=penalty / m, tol=tol, **options),
                )
                for tol in tolerances(penalty / m)
            ]
            for penalty in penalties
        ]

    def basis_pursuit(iterations: int, radius: float) -> Array:
        from scipy.sparse.linalg import LinearOperator

        operator = LinearOperator(A.shape, lambda x: A @ x, lambda z: (z.conj() @ A).conj(), dtype=A.dtype)
        x = spgl1.spgl1(
            operator, y, tau=radius, iter_lim=iterations, iscomplex=np.iscomplexobj(A), opt_tol=1e-6
        )[0]
        return refit(by_columns, y, x, most)

    counts = [round(10 * 1.35**step) for step in range(13)]
    # On a noisy problem SPGL1 is handed the l1 norm of the best Lasso solution.
    radius = (
        0.0
        if sparsity
        else np.abs(fit(skglm.Lasso, alpha=penalties[0] / m, tol=0.01 * penalties[0] / m)).sum()
    )
    peers = {
        "SPGL1": [[(f"{count} iterations", clocked(basis_pursuit, count, radius)) for count in counts]],
        "PyLops-MPI": [
            [
                (
                    f"penalty {penalty:.1e}, {count} iterations",
                    partial(_launch_pylops, A, y, penalty, count, most),
                )
                for count in counts[(6 if sparsity else 0) :: 2]
            ]
            for penalty in penalties[:2]
        ],
    }
    if not np.iscomplexobj(A):
        gaps = [10.0**-digits for digits in range(1, 8)]
        peers = {
            "skglm": lasso(
                skglm.Lasso, lambda alpha: [alpha * share for share in (1, 0.3, 0.1, 0.03)], max_epochs=300
            ),
            "celer": lasso(celer.Lasso, lambda _: gaps, max_iter=20, max_epochs=300),
            "scikit-learn Lasso": lasso(linear_model.Lasso, lambda _: gaps, copy_X=False, max_iter=400),
            **peers,
        }
        if sparsity:
            greedy = clocked(
                fit, linear_model.OrthogonalMatchingPursuit, n_nonzero_coefs=sparsity, precompute=False
            )
            peers["scikit-learn OMP, told s"] = [[("", greedy)]]
    if sparsity:
        peers["NumPy pursuit, told s"] = [
            [(f"{order} order", clocked(pursuit, each, y, sparsity))]
            for order, each in (("F", by_columns), ("C", A))
        ]
    return peers


def _launch_pylops(A: Array, y: Array, penalty: float, iterations: int, most: int) -> tuple[Array, float]:
    """FISTA on two ranks. Starting MPI, loading and finding the step size are left off its clock."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        np.save(folder / "A.npy", A)
        np.save(folder / "y.npy", y)
        launcher = [Path(sys.executable).with_name("mpirun"), "-n", "2", sys.executable, __file__]
        subprocess.run([*launcher, folder, str(penalty), str(iterations)], check=True, timeout=600)
        with np.load(folder / "answer.npz") as answer:
            x, seconds = clocked(refit, A, y, answer["x"], most)()
            return x, seconds + float(answer["seconds"])


def _pylops_rank(folder: Path, penalty: float, iterations: int) -> None:
    import pylops
    import pylops_mpi
    from mpi4py import MPI
    from pylops_mpi.optimization.sparsity import fista
    from threadpoolctl import threadpool_limits

    comm = MPI.COMM_WORLD
    whole = np.load(folder / "A.npy", mmap_mode="r")
    m, n = whole.shape
    A = np.array(np.array_split(whole, comm.size)[comm.rank])
    y = pylops_mpi.DistributedArray.to_dist(np.load(folder / "y.npy"))
    operator = pylops_mpi.MPIVStack([pylops.MatrixMult(A, dtype=A.dtype)], dtype=A.dtype)
    step = 0.99 / (1 + np.sqrt(n / m)) ** 2
    with threadpool_limits(1):
        for count in (2, iterations):  # The first is a warm-up.
            start = pylops_mpi.DistributedArray.to_dist(
                np.zeros(n, A.dtype), partition=pylops_mpi.Partition.BROADCAST
            )
            comm.Barrier()
            started = time.perf_counter()
            x = fista(operator, y, start, niter=count, eps=2 * penalty, alpha=step, tol=0)[0].asarray()
            seconds = time.perf_counter() - started
    if comm.rank == 0:
        np.savez(folder / "answer.npz", x=x, seconds=seconds)


if __name__ == "__main__":
    _pylops_rank(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
