"""The default method on blurs, scanners and dictionaries, against PyLops' FISTA at its best penalty.

    python jobs/benchmarks/operators.py [NAME ...]

FISTA runs 200 iterations at each of five penalties, and is given the one that comes nearest to the truth.
Products are those with A or its adjoint, probes included.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pylops
import pywt.data
from pylops.optimization.sparsity import fista
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator

import mpiamp
from mpiamp.arrays import Array
from mpiamp.transforms import SubsampledFourier, Wavelets

SIDE = 64
RANDOM = partial(np.random.default_rng, 0)
PICTURE = pywt.data.ascent().reshape(SIDE, -1, SIDE, 512 // SIDE).mean(axis=(1, 3)) / 255
Case = tuple[Any, Array, float]
"""A, the true x, and the signal-to-noise ratio in dB."""


def spikes(shape: tuple[int, ...], rate: float) -> Array:
    return (RANDOM().random(shape) < rate) * np.random.default_rng(1).standard_normal(shape)


def deconvolution(traces: int) -> Case:
    wavelet = pylops.utils.wavelets.ricker(0.004 * np.arange(25), 25)[0]
    x = np.array([np.roll(spikes((600,), 0.03), trace // 3) for trace in range(traces)])
    return pylops.signalprocessing.Convolve1D(x.shape, wavelet, offset=24), x.ravel(), 20


def in_wavelets(forward: Callable[[Array], Array], adjoint: Callable[[Array], Array], snr: float) -> Case:
    basis = Wavelets(PICTURE.shape, "db2", 3)
    sensing = LinearOperator((len(forward(PICTURE.ravel())), SIDE**2), forward, adjoint, dtype=float)
    return sensing @ basis, basis.analyse(PICTURE), snr


def deblurring() -> Case:
    def blur(v: Array) -> Array:
        return np.ravel(gaussian_filter(v.reshape(SIDE, SIDE), 1.5, mode="wrap"))

    return in_wavelets(blur, blur, 40)


def inpainting() -> Case:
    kept = pylops.Restriction(SIDE**2, np.flatnonzero(RANDOM().random(SIDE**2) < 0.6))
    return in_wavelets(kept.matvec, kept.rmatvec, 40)


def mri() -> Case:
    radius = np.hypot(*np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2))
    mask = RANDOM().random(radius.shape) < 0.1 / (radius + 0.01)
    basis = Wavelets(PICTURE.shape, "db2", 3)
    return SubsampledFourier(PICTURE.shape, mask, randomise=False) @ basis, basis.analyse(PICTURE), 35


def tomography() -> Case:
    """Straight rays between two boreholes, through a few blocks."""
    x = np.zeros((SIDE, SIDE))
    x[10:20, 15:30], x[35:50, 40:48], x[40:44, 8:24] = 1, 0.6, 1.5
    axis = np.arange(SIDE, dtype=float)
    rays = pylops.signalprocessing.Radon2D(axis, axis, np.linspace(-1.5, 1.5, 21), engine="numba")
    return rays.H, x.ravel(), 40


CASES: dict[str, Callable[[], Case]] = {
    "trace": partial(deconvolution, 1),
    "section": partial(deconvolution, 12),
    "deblurring": deblurring,
    "inpainting": inpainting,
    "mri": mri,
    "tomography": tomography,
}


def compare(name: str) -> None:
    A, x, snr = CASES[name]()
    y = A.matvec(x)
    y = y + 10 ** (-snr / 20) * np.sqrt(np.mean(np.abs(y) ** 2)) * RANDOM().standard_normal(len(y))
    products = []

    def counted(product: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda v: (products.append(1), product(np.ravel(v)))[1]

    def decibels(found: Array) -> float:
        return float(10 * np.log10(np.sum(np.abs(found - x) ** 2) / np.sum(x**2)))

    operator = LinearOperator(A.shape, counted(A.matvec), counted(A.rmatvec), dtype=y.dtype)
    started = time.process_time()
    result = mpiamp.solve(operator, y, threads=1)
    seconds, count = time.process_time() - started, len(products)
    peer, top = pylops.aslinearoperator(operator), np.abs(A.rmatvec(y)).max()
    step = 1 / abs((peer.H @ peer).eigs(1, symmetric=True, tol=1e-3)[0])
    best = min(
        decibels(fista(peer, y, niter=200, eps=share * top, alpha=step, tol=0)[0])
        for share in np.geomspace(1e-5, 1e-1, 5)
    )
    fit = result.details.get("fit", result.method)
    cost = f"{count} products, {seconds:.1f} s"
    print(f"{name:11} FISTA {best:6.1f} dB; mpiamp {decibels(result.x):6.1f} dB, {cost}, {fit}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in sys.argv[1:] or CASES:
        compare(case)
