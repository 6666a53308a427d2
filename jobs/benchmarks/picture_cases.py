"""Simulated instruments, on the pictures that ship with scikit-image and PyWavelets.

The constants of the picture prior were settled on `SETTLING`, and `HELD_OUT` was only reported on.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pywt.data
import scipy.fft
import scipy.sparse
import skimage
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator

from mpiamp.arrays import Array
from mpiamp.transforms import SubsampledDCT, SubsampledFourier


class Case(NamedTuple):
    A: LinearOperator
    y: Array
    truth: Array
    """Its peak is 1."""
    told: dict[str, Any]
    """The options that hold: positivity and Poisson noise."""
    noise_variance: float


def picture(name: str, side: int) -> Array:
    whole = getattr(pywt.data if name in ("aero", "ascent") else skimage.data, name)()
    grey = whole.mean(axis=2) if whole.ndim == 3 else whole.astype(float)
    small = skimage.transform.resize(grey[: min(grey.shape), -min(grey.shape) :], (side, side))
    return small / small.max()


def ellipsoids(shape: tuple[int, ...], seed: int) -> Array:
    """A body of even density with a dozen inclusions, on an empty background."""
    random = np.random.default_rng(seed)
    places = np.stack(np.meshgrid(*(np.linspace(-1, 1, 2 * side) for side in shape), indexing="ij"), -1)
    body = 0.4 * (np.linalg.norm(places / random.uniform(0.75, 0.95, len(shape)), axis=-1) < 1)
    for _ in range(12):
        turned = (places - random.uniform(-0.45, 0.45, len(shape))) @ np.linalg.qr(
            random.standard_normal((len(shape),) * 2)
        )[0]
        inside = np.linalg.norm(turned / random.uniform(0.05, 0.35, len(shape)), axis=-1) < 1
        body[inside] = random.uniform(0.1, 1)
    body = skimage.transform.downscale_local_mean(body, 2)
    return body / body.max()


def porous(shape: tuple[int, ...]) -> Array:
    return 1.0 * (gaussian_filter(np.random.default_rng(0).standard_normal(shape), 2) > 0)


def film(shape: tuple[int, ...]) -> Array:
    """The camera pans across a photograph."""
    scene = picture("astronaut", 96)
    return np.array([scene[k // 2 :, 24 + k :][: shape[1], : shape[2]] for k in range(shape[0])])


def operator(shape: tuple[int, ...], forward: Callable, adjoint: Callable) -> LinearOperator:
    like = forward(np.zeros(shape))
    return LinearOperator(
        (like.size, np.prod(shape)),
        lambda x: forward(x.reshape(shape)).ravel(),
        lambda z: adjoint(z.reshape(like.shape)).ravel(),
        dtype=like.dtype,
    )


def camera(shape: tuple[int, ...], spread: Callable[[Array], Array], step: int = 1) -> LinearOperator:
    """A circular blur, which `spread` applies to a point, and then every step-th pixel."""
    point, kept = np.zeros(shape), np.s_[(slice(None, None, step),) * len(shape)]
    point.flat[0] = 1
    response = scipy.fft.rfftn(spread(point) / spread(point).sum())

    def adjoint(z: Array) -> Array:
        filled = np.zeros(shape)
        filled[kept] = z
        return scipy.fft.irfftn(scipy.fft.rfftn(filled) * response.conj(), shape)

    return operator(shape, lambda x: scipy.fft.irfftn(scipy.fft.rfftn(x) * response, shape)[kept], adjoint)


def gaussian(width: Any) -> Callable[[Array], Array]:
    return lambda point: gaussian_filter(point, width, mode="wrap")


def streak(length: int, slope: float) -> Callable[[Array], Array]:
    steps = range(-(length // 2), length // 2 + 1)
    return lambda point: sum(np.roll(point, (round(slope * k), k), (0, 1)) for k in steps)


def defocus(radius: float) -> Callable[[Array], Array]:
    return lambda point: 1.0 * (np.hypot(*np.ix_(*(np.fft.fftfreq(n, 1 / n) for n in point.shape))) <= radius)


def stored(matrix: Any) -> LinearOperator:
    return LinearOperator(matrix.shape, matrix.tocsr().dot, matrix.T.tocsr().dot, dtype=float)


def scanner(side: int, views: int, degrees: float = 180) -> LinearOperator:
    """Parallel beams. Each pixel is shared between the three nearest detectors by a quadratic spline."""
    pixels, parts = np.arange(side**2), []
    for angle in np.radians(np.linspace(0, degrees, views, endpoint=False)):
        place = [np.cos(angle), np.sin(angle)] @ (np.indices((side, side)).reshape(2, -1) - side / 2) + side
        off = place - place.round()
        shares = np.r_[(0.5 - off) ** 2 / 2, 0.75 - off**2, (0.5 + off) ** 2 / 2] / side
        cells = (place.round().astype(int) + np.c_[[-1, 0, 1]]).ravel()
        view = scipy.sparse.csr_array((shares, (cells, np.tile(pixels, 3))))
        parts.append(view[view.sum(axis=1) > 0])
    return stored(scipy.sparse.vstack(parts))


def mask(shape: tuple[int, ...], share: float, hole: int = 1) -> LinearOperator:
    """Keeps that share of the squares of side `hole`."""
    kept = np.random.default_rng(1).random([side // hole for side in shape]) < share
    kept = np.kron(kept, np.ones((hole,) * len(shape)))
    return stored(scipy.sparse.eye_array(kept.size, format="csr")[np.flatnonzero(kept)])


def k_space(shape: tuple[int, ...], density: float) -> Array:
    """A mask that is full at the low frequencies."""
    frequency = np.sqrt(sum(each**2 for each in np.ix_(*map(np.fft.fftfreq, shape))))
    return np.random.default_rng(2).random(shape) * frequency <= density


def coils(side: int, count: int, density: float) -> LinearOperator:
    """Cartesian MRI, with coils in a ring about the picture."""
    place = np.add.outer(1j * np.linspace(-1, 1, side), np.linspace(-1, 1, side))
    offsets = place - 1.2 * np.exp(2j * np.pi * np.arange(count) / count).reshape(-1, 1, 1)
    maps, lines = np.exp(-(abs(offsets) ** 2) / 2 + 1j * np.angle(offsets)), k_space((side,), density)

    def adjoint(z: Array) -> Array:
        filled = np.zeros_like(maps)
        filled[:, lines] = z
        return np.sum(maps.conj() * scipy.fft.ifft2(filled, norm="ortho"), axis=0)

    return operator((side, side), lambda x: scipy.fft.fft2(maps * x, norm="ortho")[:, lines], adjoint)


def with_phase(magnitude: Array) -> Array:
    v, u = np.ix_(*(np.linspace(-1, 1, side) for side in magnitude.shape))
    return magnitude * np.exp(1j * (u * v - v)) * np.clip(20 * (0.95 - np.hypot(u, v)), 0, 1)


def noisy(A: LinearOperator, truth: Array, deviation: float, **told: Any) -> Case:
    clean, random = A @ truth.ravel(), np.random.default_rng(3)
    noise = random.standard_normal((len(clean), 2)) @ (
        [0.5**0.5, -(0.5**0.5) * 1j] if np.iscomplexobj(clean) else [1, 0]
    )
    return Case(A, clean + deviation * noise, truth, told, deviation**2)


def counted(A: LinearOperator, truth: Array, photons: float) -> Case:
    mean = np.maximum(photons * (A @ truth.ravel()), 0)
    counts = 1.0 * np.random.default_rng(4).poisson(mean)
    return Case(photons * A, counts, truth, {"loss": "poisson", "nonnegative": True}, mean.mean())


def fourier(shape: tuple[int, ...], density: float) -> LinearOperator:
    return SubsampledFourier(shape, k_space(shape, density), randomise=False)


SMALL, LARGE, VOLUME = (96, 96), (128, 128), (32, 32, 32)
SETTLING: dict[str, Callable[[], Case]] = {
    "MRI, 4 coils": lambda: noisy(coils(96, 4, 0.04), with_phase(picture("astronaut", 96)), 0.01),
    "MRI, 1 coil": lambda: noisy(fourier(SMALL, 0.06), with_phase(ellipsoids(SMALL, 0)), 0.02),
    "CT, 16 views": lambda: noisy(scanner(96, 16), ellipsoids(SMALL, 1), 0.002, nonnegative=True),
    "CT, 120 degrees": lambda: noisy(
        scanner(96, 30, 120), picture("shepp_logan_phantom", 96), 0.001, nonnegative=True
    ),
    "CT, 90 degrees": lambda: noisy(scanner(96, 24, 90), ellipsoids(SMALL, 2), 0.001, nonnegative=True),
    "CT of tissue": lambda: noisy(scanner(96, 30), picture("retina", 96), 0.002, nonnegative=True),
    "motion blur": lambda: noisy(camera(SMALL, streak(9, 0.5)), picture("rocket", 96), 0.01),
    "motion blur, text": lambda: noisy(camera(SMALL, streak(9, 1)), picture("page", 191)[:96, :96], 0.01),
    "noisy blur": lambda: noisy(camera(SMALL, gaussian(1.2)), picture("aero", 96), 0.04),
    "defocus": lambda: noisy(camera(SMALL, defocus(3)), picture("astronaut", 96), 0.003),
    "blurred shapes": lambda: noisy(camera(SMALL, gaussian(2)), picture("horse", 96), 0.02),
    "zoom by 3": lambda: noisy(camera(SMALL, gaussian(1.2), 3), picture("astronaut", 256)[:96, 64:160], 0.01),
    "inpainting": lambda: noisy(mask(SMALL, 0.25), picture("camera", 96), 0.02),
    "compressed": lambda: noisy(SubsampledDCT(SMALL, 0.25), picture("immunohistochemistry", 96), 0.01),
    "denoising": lambda: noisy(mask(SMALL, 1), picture("brick", 192)[:96, :96], 0.06),
    "photons": lambda: counted(camera(SMALL, gaussian(1)), picture("astronaut", 96), 20),
    "emission CT": lambda: counted(scanner(96, 24), ellipsoids(SMALL, 3), 300),
    "blurred volume": lambda: noisy(
        camera((24, 24, 24), gaussian((1.5, 1, 1))), ellipsoids((24, 24, 24), 4), 0.02, nonnegative=True
    ),
    "porous volume": lambda: noisy(mask((24, 24, 24), 0.3), porous((24, 24, 24)), 0.05),
    "film": lambda: noisy(fourier((12, 32, 32), 0.12), film((12, 32, 32)), 0.02),
    "compressed, aerial": lambda: noisy(SubsampledDCT(SMALL, 0.2), picture("aero", 96), 0.003),
    "noisy inpainting": lambda: noisy(mask(SMALL, 0.5), picture("chelsea", 96), 0.08),
    "blurred grass": lambda: noisy(camera(SMALL, gaussian(1)), picture("grass", 256)[:96, :96], 0.03),
    "noisy CT": lambda: noisy(scanner(96, 40), picture("shepp_logan_phantom", 96), 0.01, nonnegative=True),
    "CT, 110 degrees": lambda: noisy(scanner(128, 44, 110), ellipsoids(LARGE, 5), 0.002, nonnegative=True),
    "holes": lambda: noisy(mask(LARGE, 0.7, 4), picture("coffee", 128), 0.01),
    "microscope": lambda: counted(camera(LARGE, gaussian(2)), picture("cell", 128), 100),
}
HELD_OUT: dict[str, Callable[[], Case]] = {
    "MRI, 8 coils": lambda: noisy(coils(128, 8, 0.03), with_phase(picture("camera", 128)), 0.015),
    "CT, 100 degrees": lambda: noisy(scanner(128, 36, 100), ellipsoids(LARGE, 7), 0.0015, nonnegative=True),
    "motion blur": lambda: noisy(camera(LARGE, streak(13, -0.3)), picture("coins", 128), 0.005),
    "missing blocks": lambda: noisy(mask(LARGE, 0.5, 2), picture("ascent", 128), 0.02),
    "photons": lambda: counted(camera(LARGE, defocus(2)), picture("immunohistochemistry", 128), 200),
    "MRI of a volume": lambda: noisy(fourier(VOLUME, 0.1), ellipsoids(VOLUME, 6), 0.02),
}
