"""A 512 x 512 photograph from 30% of its sign-randomised DCT, against SPGL1 on the same operator.

    python jobs/benchmarks/image.py

Uses camera.png from the folder MPIAMP_TEST_DATA, or else the photograph that ships with PyWavelets. Times
are processor times on one thread.
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pywt.data
from PIL import Image
from scipy.sparse.linalg import LinearOperator
from spgl1 import spg_bp
from threadpoolctl import threadpool_limits

import mpiamp
from mpiamp.arrays import Array
from mpiamp.transforms import SubsampledDCT, Wavelets


def main() -> None:
    folder = os.environ.get("MPIAMP_TEST_DATA")
    image = np.asarray(Image.open(Path(folder, "camera.png")) if folder else pywt.data.camera(), float)
    sensing, basis = SubsampledDCT(image.shape, 0.3), Wavelets(image.shape)
    A, y = sensing @ basis, sensing.measure(image)
    bare = LinearOperator(A.shape, A.matvec, A.rmatvec, dtype=float)

    def ours(operator: LinearOperator) -> tuple[Array, str]:
        result = mpiamp.solve(operator, y, threads=1)
        return result.x, f"{result.status} after {result.iterations} iterations"

    def theirs() -> tuple[Array, str]:
        x, _, _, info = spg_bp(A, y, iter_lim=300)
        return x, f"{info['niters']} iterations"

    def timed(name: str, work: Callable[[], tuple[Array, str]], repeats: int) -> float:
        times = []
        for _ in range(repeats):
            started = time.process_time()
            x, remark = work()
            times.append(time.process_time() - started)
        psnr = 10 * np.log10(255**2 / np.mean((basis.synthesise(x) - image) ** 2))
        print(f"{name:30} {psnr:.2f} dB in {np.median(times):5.2f} s, {remark}")
        return float(np.median(times))

    built_in = timed("mpiamp, built-in operator", lambda: ours(A), 2)
    plain = timed("mpiamp, plain LinearOperator", lambda: ours(bare), 2)
    peer = timed("SPGL1", theirs, 1)
    print(f"SPGL1 takes {peer / built_in:.1f} and {peer / plain:.1f} times as long")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
