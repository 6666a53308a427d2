"""mpiamp on one GPU, side by side with CuPy's products and PyLops' FISTA. It needs CuPy and PyLops.

python jobs/benchmarks/gpu.py
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
import pylops
from pylops.optimization.sparsity import fista

import mpiamp
from mpiamp.operators import cuda
from mpiamp.problem.inputs import as_block

TALL, WIDE = (30_000, 9000), (3000, 10_000)
FISTA_DECIBELS = -48
FISTA_PENALTIES, FISTA_LIMIT = (0.0005, 0.001, 0.0015, 0.002, 0.0025, 0.003, 0.004), 2000


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    """The median, after a run that compiles the kernels."""
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        cupy.cuda.Device().synchronize()
        seconds.append(time.perf_counter() - started)
    return 1e3 * float(np.median(seconds[1:]))


def problem(shape: tuple[int, int], dtype: str, nonzeros: int, noise: float = 0.0) -> tuple[Any, Any, Any]:
    """A Gaussian A, y and x, all on the GPU."""
    (m, n), random = shape, np.random.default_rng(0)
    A = cupy.random.default_rng(0).standard_normal(shape, dtype)
    A *= m**-0.5
    x = cupy.asarray(random.standard_normal(n) * (random.permutation(n) < nonzeros), dtype)
    return A, A @ x + cupy.asarray(noise * random.standard_normal(m), dtype), x


def decibels(estimate: Any, x: Any) -> float:
    return float(20 * cupy.log10(cupy.linalg.norm(estimate - x) / cupy.linalg.norm(x)))


def peak_memory() -> None:
    """It runs first, so that the context, the libraries and all that the memory pool has taken count."""
    A, y, _ = problem(TALL, "float32", 900)
    for options in ({}, {"method": "vamp"}, {"penalty": 0.01}):
        mpiamp.solve(A, y, **options)
    free, total = cupy.cuda.Device().mem_info
    peak, block = (total - free) / 1e9, A.nbytes / 1e9
    print(f"Peak memory {peak:.2f} GB for a block of {block:.2f} GB; the limit is {1.3 * block + 1:.2f} GB")


def iteration() -> None:
    A, y, x = problem(TALL, "float32", 3000, noise=0.1)
    block, own_x, own_y = as_block(A), x.get().astype(float), y.get().astype(float)
    copy = block.compacted(own_y, 0, lambda sums: sums)[1]

    def with_host_vectors() -> None:
        z = cupy.asarray(own_y, A.dtype) - A @ cupy.asarray(own_x, A.dtype)
        z.get(), (A.T @ z).get()

    def with_device_vectors(own: Any) -> Callable[[], None]:
        launch, (m, n) = own._launch(True, True), TALL
        arrays = cupy.asarray(own_x), cupy.asarray(own_y), cupy.empty(m), cupy.empty((launch.grid[0], n))
        back = cupy.empty(n)

        def sweep() -> None:
            launch.kernel(
                launch.grid, (launch.threads,), (*own._matrix, *arrays), shared_mem=launch.shared_bytes
            )
            cuda._add_up(arrays[3].data.ptr, launch.grid[0], n, back.data.ptr)

        return sweep

    def amp(compact: bool) -> float:
        solve = partial(mpiamp.solve, A, y, method="mp-amp", compact=compact, max_iterations=12)
        return 1e3 * float(np.median([np.median(np.diff(solve().history["seconds"])) for _ in range(7)]))

    works = {
        "on the GPU": (lambda: A.T @ (y - A @ x), with_device_vectors(block), with_device_vectors(copy)),
        "on the host": (
            with_host_vectors,
            *(partial(each.row_sweep, own_x, own_y) for each in (block, copy)),
        ),
    }
    print(f"\nMilliseconds for z = y - A x and A^T z at {TALL[0]:,} x {TALL[1]:,}, float32")
    print("| Vectors | CuPy's two products | the fused sweep | on the compact copy |\n" + "| --- " * 4 + "|")
    for where, each in works.items():
        peer, *own = (milliseconds(work, 300) for work in each)
        print(f"| {where} | {peer:.3f} |", *(f"{ms:.3f} ({peer / ms:.1f} times faster) |" for ms in own))
    print(f"A whole iteration of AMP: {amp(compact=False):.2f} ms, and {amp(compact=True):.2f} on the copy")


def whole_solve(nonzeros: int) -> None:
    """FISTA is handed its step, the best of some penalties, and the iteration at which it may stop."""
    A, y, x = problem(WIDE, "float64", nonzeros)
    step = 0.99 / (1 + np.sqrt(WIDE[1] / WIDE[0])) ** 2
    run = partial(fista, pylops.MatrixMult(A), y, alpha=step, tol=0)

    def iterations_needed(penalty: float) -> int:
        errors: list[float] = []
        run(niter=FISTA_LIMIT, eps=2 * penalty, callback=lambda now: errors.append(decibels(now, x)))
        return next((k + 1 for k, error in enumerate(errors) if error <= FISTA_DECIBELS), FISTA_LIMIT)

    count, penalty = min((iterations_needed(each), each) for each in FISTA_PENALTIES)
    peer, own = partial(run, niter=count, eps=2 * penalty), partial(mpiamp.solve, A, y)
    theirs, ours = milliseconds(peer, 5), milliseconds(own, 21)
    print(
        f"| {nonzeros} | {ours:.1f} ms, to {decibels(own().x, x):.0f} dB "
        f"| {theirs:.0f} ms, to {decibels(peer()[0], x):.0f} dB | {theirs / ours:.1f} |"
    )


def main() -> None:
    warnings.simplefilter("ignore", mpiamp.ConvergenceWarning)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "with CuPy", cupy.__version__)
    peak_memory()
    iteration()
    print(f"\n| Nonzeros, at {WIDE[0]:,} x {WIDE[1]:,} | mpiamp | FISTA | times sooner |")
    print("| --- " * 4 + "|")
    for nonzeros in (200, 600):
        whole_solve(nonzeros)


if __name__ == "__main__":
    main()
