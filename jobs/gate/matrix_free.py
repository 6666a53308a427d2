"""Problems whose A is an operator."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pywt.data
import scipy.fft
import scipy.sparse
from battery import normal, positive
from problem import Problem, Random, measured
from scipy.ndimage import convolve1d, gaussian_filter
from scipy.sparse.linalg import LinearOperator

from mpiamp.arrays import Array
from mpiamp.transforms import SubsampledDCT, SubsampledFourier, Wavelets

PHOTOGRAPHS = pywt.data.ascent, pywt.data.camera, pywt.data.aero


def photograph(random: Random, side: int) -> Array:
    """A random 256 x 256 part of one, averaged down to that side."""
    top, left = random.integers(256, size=2)
    part = PHOTOGRAPHS[random.integers(len(PHOTOGRAPHS))]()[top : top + 256, left : left + 256]
    return part.reshape(side, -1, side, 256 // side).mean(axis=(1, 3)) / 255


def symmetric(shape: tuple[int, ...], apply: Callable[[Array], Array]) -> LinearOperator:
    """The operator of a self-adjoint filter on arrays of that shape."""

    def product(v: Array) -> Array:
        return apply(np.reshape(v, shape)).ravel()

    return LinearOperator((np.prod(shape),) * 2, product, product, dtype=float)


def in_wavelets(random: Random, sensing: LinearOperator, side: int, snr_db: float) -> Problem:
    basis = Wavelets((side, side), "db2", 3)
    return measured(random, sensing @ basis, basis.analyse(photograph(random, side)), snr_db)


def dct(random: Random) -> Problem:
    A = SubsampledDCT(1024, 0.3, seed=random.integers(2**31))
    return measured(random, A, normal(random, 1024, 50), 30)


def fourier(random: Random) -> Problem:
    n = 2**15
    A = SubsampledFourier(n, 0.25, seed=random.integers(2**31), randomise=False)
    return measured(random, A, normal(random, n, 1500) * np.exp(2j * np.pi * random.random(n)), 30)


def compressed_picture(random: Random) -> Problem:
    return in_wavelets(random, SubsampledDCT((128, 128), 0.3, seed=random.integers(2**31)), 128, 40)


def mri(random: Random) -> Problem:
    """Low frequencies are sampled more densely."""
    frequencies = np.fft.fftfreq(64)
    mask = random.random((64, 64)) * (np.hypot(frequencies, frequencies[:, np.newaxis]) + 0.01) < 0.1
    return in_wavelets(random, SubsampledFourier((64, 64), mask, randomise=False), 64, 35)


def blurred_picture(random: Random) -> Problem:
    blur = partial(gaussian_filter, sigma=random.uniform(1, 2), mode="wrap")
    return in_wavelets(random, symmetric((64, 64), blur), 64, 40)


def blurred_stars(random: Random) -> Problem:
    blur = partial(gaussian_filter, sigma=random.uniform(1, 2), mode="constant")
    return measured(random, symmetric((48, 48), blur), positive(random, 48**2, 40), 30)


def seismic_trace(random: Random, samples: int) -> Problem:
    """Reflectors at 3% of the samples, under a Ricker wavelet."""
    squares = (np.arange(-24, 25) / 3.2) ** 2
    convolve = partial(convolve1d, weights=(1 - 2 * squares) * np.exp(-squares), mode="constant")
    return measured(random, symmetric((samples,), convolve), normal(random, samples, samples // 33), 20)


def tomography(random: Random) -> Problem:
    """Three rectangles in 40 x 40 pixels, from 12 parallel projections."""
    side, bins, views = 40, 60, 12
    x = np.zeros((side, side))
    for top, left, height, width in random.integers([0, 0, 3, 3], [30, 30, 10, 10], (3, 4)):
        x[top : top + height, left : left + width] += random.uniform(0.5, 1.5)
    angles = np.linspace(0, np.pi, views, endpoint=False)
    offsets = np.c_[np.cos(angles), np.sin(angles)] @ (np.indices(x.shape).reshape(2, -1) - side / 2)
    distances = np.abs(offsets[:, np.newaxis] - (np.arange(bins) - bins / 2)[:, np.newaxis])
    rays = scipy.sparse.csr_array(np.maximum(1 - distances, 0).reshape(-1, x.size))
    return measured(random, LinearOperator(rays.shape, rays.dot, rays.T.dot, dtype=float), x.ravel(), 40)


def dictionary(random: Random) -> Problem:
    """Spikes and cosines."""
    m = 2048
    A = LinearOperator(
        (m, 2 * m),
        lambda x: np.ravel(x)[:m] + scipy.fft.idct(np.ravel(x)[m:], norm="ortho"),
        lambda z: np.r_[np.ravel(z), scipy.fft.dct(np.ravel(z), norm="ortho")],
        dtype=float,
    )
    return measured(random, A, normal(random, 2 * m, 400), 30)
