"""Fast measurement operators and a wavelet basis, for signals, images and volumes.

    sensing = SubsampledDCT(image.shape, 0.3)
    basis = Wavelets(image.shape)
    result = mpiamp.solve(sensing @ basis, sensing.measure(image))
    picture = basis.synthesise(result.x)

All are SciPy LinearOperators on flat vectors, with arrays flattened in C order.
"""

import math
from collections.abc import Callable
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pywt
import scipy.fft
from scipy.sparse.linalg import LinearOperator

from mpiamp.arrays import Array
from mpiamp.errors import InputError

__all__ = ["SubsampledDCT", "SubsampledFourier", "Wavelets"]

_MODE = "periodization"
"""The only treatment of the edges under which PyWavelets' transform is orthogonal."""
_TILES, _SMALLEST_TILE = 64, 256


class _Subsampled(LinearOperator):
    """Some outputs of a unitary transform, applied after flipping the signs of random inputs."""

    _type: type
    _transform: Callable[..., Array]
    _inverse: Callable[..., Array]

    def __init__(self, shape: Any, measurements: Any, *, seed: int = 0, randomise: bool = True) -> None:
        self.signal_shape = self.dims = _checked_shape(shape)
        size = math.prod(self.signal_shape)
        signs, rows = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(2))
        self.signs = signs.choice([-1.0, 1.0], self.signal_shape) if randomise else None
        self.rows = _checked_rows(measurements, self.signal_shape, rows)
        super().__init__(np.dtype(self._type), (len(self.rows), size))

    def measure(self, signal: Any) -> Array:
        """y for a signal of the operator's shape."""
        return self._matvec(_checked_signal(signal, self.signal_shape))

    def _matvec(self, signal: Array) -> Array:
        signal = np.asarray(signal, np.result_type(signal, float)).reshape(self.signal_shape)
        signed = signal if self.signs is None else signal * self.signs
        return self._transform(signed, norm="ortho").ravel()[self.rows]

    def _rmatvec(self, z: Array) -> Array:
        spectrum = np.zeros(self.shape[1], np.result_type(z, self.dtype))
        spectrum[self.rows] = np.ravel(z)
        signal = self._inverse(spectrum.reshape(self.signal_shape), norm="ortho", overwrite_x=True)
        return np.ravel(signal if self.signs is None else signal * self.signs)

    def dot(self, other: Any) -> Any:
        if not isinstance(other, Wavelets):
            return super().dot(other)
        if other.signal_shape != self.signal_shape and self.signal_shape != (other.shape[0],):
            raise InputError(f"the basis is for shape {other.signal_shape}, not {self.signal_shape}")
        product = super().dot(other)
        product.groups, product.context = other.groups, other.context
        return product


class SubsampledDCT(_Subsampled):
    """Some coefficients of the orthonormal DCT-II over all axes of a signal of that `shape`.

    `measurements` is a fraction or a number of coefficients to draw at random, or their flat indices, or a
    boolean mask. With `randomise` the signal's entries first get random signs, which spreads any signal
    evenly over the coefficients. The same `seed` gives the same operator.
    """

    _type, _transform, _inverse = float, staticmethod(scipy.fft.dctn), staticmethod(scipy.fft.idctn)


class SubsampledFourier(_Subsampled):
    """As SubsampledDCT, for the unitary DFT. Frequency 0 comes first, as in `numpy.fft.fftn`."""

    _type, _transform, _inverse = complex, staticmethod(scipy.fft.fftn), staticmethod(scipy.fft.ifftn)


class Wavelets(LinearOperator):
    """From the coefficients of an orthogonal wavelet to the signal of that `shape`.

    A signal whose sides are not multiples of 2^levels is cut out of a larger one, so there are a few more
    coefficients than entries. The coefficients are in the order of `pywt.ravel_coeffs`.
    """

    def __init__(self, shape: Any, wavelet: str = "db4", levels: int | None = None) -> None:
        self.signal_shape = self.dimsd = _checked_shape(shape)
        self.wavelet = _checked_wavelet(wavelet)
        # An axis too short for even one level, such as an image's colours, is left as it is.
        deepest = [pywt.dwt_max_level(side, self.wavelet) for side in self.signal_shape]
        self._axes = tuple(axis for axis, depth in enumerate(deepest) if depth)
        if not self._axes:
            raise InputError(f"a signal of shape {self.signal_shape} is too small for {wavelet}; try haar")
        most = min(deepest[axis] for axis in self._axes)
        if levels is not None and not (isinstance(levels, Integral) and 1 <= levels <= most):
            raise InputError(f"levels must be from 1 to {most} for this shape and wavelet, not {levels!r}")
        self.levels = most if levels is None else int(levels)
        self._padded = tuple(
            side + -side % 2**self.levels if depth else side
            for side, depth in zip(self.signal_shape, deepest, strict=True)
        )
        self._window = tuple(map(slice, self.signal_shape))
        _, self._slices, self._shapes = self._decompose(np.zeros(self._padded))
        super().__init__(np.dtype(float), (math.prod(self.signal_shape), math.prod(self._padded)))

    def analyse(self, signal: Any) -> Array:
        """Coefficients that `synthesise` turns back into `signal`."""
        return self._rmatvec(_checked_signal(signal, self.signal_shape))

    def synthesise(self, coefficients: Any) -> Array:
        """The signal, in its own shape."""
        x = _checked_signal(coefficients, (self.shape[1],))
        bands = pywt.unravel_coeffs(x, self._slices, self._shapes)
        return np.asarray(pywt.waverecn(bands, self.wavelet, _MODE, self._axes)[self._window])

    @cached_property
    def groups(self) -> Array:
        """A label per coefficient: its subband, with the large subbands cut into tiles.

        Detail is concentrated in parts of a picture, so a prior per tile does better than one per subband.
        """
        tile = max(self.shape[1] / _TILES, _SMALLEST_TILE)
        labels, count = np.empty(self.shape[1], int), 0
        for place, shape in self._subbands():
            cuts = max(round((math.prod(shape) / tile) ** (1 / len(self._axes))), 1)
            number = np.zeros(shape, int)
            for axis, index in enumerate(np.indices(shape, sparse=True)):
                if axis in self._axes:
                    number = number * cuts + index * cuts // shape[axis]
            labels[place] = count + number.ravel()
            count += cuts ** len(self._axes)
        return labels

    def context(self, sizes: Array) -> Array:
        """A weighted sum of the sizes of each coefficient's neighbours, without its own.

        Those are the ones around it, and at its place in the other subbands of its level and in the next
        coarser level, where edges make them about twice as large.
        """
        from scipy.ndimage import uniform_filter

        def around(values: Array, width: int) -> Array:
            return np.asarray(uniform_filter(values, width, mode="wrap", axes=self._axes))

        def enlarged(values: Array) -> Array:
            for axis in self._axes:
                values = values.repeat(2, axis)
            return values

        def without_centre(mean: Array, values: Array, width: int) -> Array:
            count = width ** len(self._axes)
            return np.asarray((count * mean - values) / (count - 1))

        _, *levels = pywt.unravel_coeffs(sizes.astype(np.float32), self._slices, self._shapes)
        activity = np.full(len(sizes), np.finfo(np.float32).max)  # The coarsest band is all large.
        parents: dict[str, Array] = {}
        for places, bands in zip(self._slices[1:], levels, strict=True):
            close = {key: around(band, 3) for key, band in bands.items()}
            level = sum(close.values())
            for key, band in bands.items():
                own = without_centre(close[key], band, 3) + without_centre(around(band, 5), band, 5)
                cousins = (level - close[key]) / max(len(bands) - 1, 1)
                parent = enlarged(parents[key]) / 2 if parents else own
                activity[places[key]] = (own + (cousins + parent) / 2).ravel()
            parents = {key: (2 * close[key] + band) / 3 for key, band in bands.items()}
        return activity

    def _subbands(self) -> list[tuple[slice, tuple[int, ...]]]:
        details = zip(self._slices[1:], self._shapes[1:], strict=True)
        bands = [(places[key], shapes[key]) for places, shapes in details for key in sorted(places)]
        return [(self._slices[0], self._shapes[0]), *bands]

    def _decompose(self, padded: Array) -> Any:
        bands = pywt.wavedecn(padded, self.wavelet, _MODE, self.levels, self._axes)
        return pywt.ravel_coeffs(bands, self._axes)

    def _matvec(self, x: Array) -> Array:
        return self.synthesise(np.ravel(x)).ravel()

    def _rmatvec(self, signal: Array) -> Array:
        padded = np.zeros(self._padded, np.result_type(signal, float))
        padded[self._window] = np.reshape(signal, self.signal_shape)
        return np.asarray(self._decompose(padded)[0])


def _checked_shape(given: Any) -> tuple[int, ...]:
    shape = tuple(given) if np.iterable(given) else (given,)
    if not shape or not all(isinstance(side, Integral) and int(side) > 0 for side in shape):
        raise InputError("shape must be the signal's shape, such as 1024 or (512, 512)")
    return tuple(map(int, shape))


def _checked_signal(given: Any, shape: tuple[int, ...]) -> Array:
    signal = np.asarray(given)
    if signal.shape not in (shape, (math.prod(shape),)):
        raise InputError(f"the operator was made for shape {shape}, but was given shape {signal.shape}")
    return np.asarray(signal, np.result_type(signal, float))


def _checked_rows(given: Any, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    size = math.prod(shape)
    if isinstance(given, Real):
        whole = isinstance(given, Integral)
        if not 0 < float(given) <= (size if whole else 1):
            raise InputError(
                f"measurements must be a fraction in (0, 1] or a count up to {size}, not {given}"
            )
        count = int(float(given)) if whole else max(round(float(given) * size), 1)
        return np.sort(random.choice(size, count, replace=False))
    rows = np.array(given)
    if rows.dtype.kind == "b" and rows.shape in (shape, (size,)):
        rows = np.flatnonzero(rows)
    if rows.dtype.kind not in "iu" or rows.ndim != 1 or not rows.size:
        raise InputError(f"measurements must be a number, flat indices, or a boolean mask of shape {shape}")
    if rows.min() < 0 or rows.max() >= size or len(np.unique(rows)) < len(rows):
        raise InputError(f"the indices of the measurements must be distinct, and from 0 to {size - 1}")
    return rows


def _checked_wavelet(name: Any) -> Any:
    try:
        wavelet = name if isinstance(name, pywt.Wavelet) else pywt.Wavelet(name)
    except (TypeError, ValueError, AttributeError):
        wavelet = None
    # PyWavelets calls dmey orthogonal, but it is so only to a few parts in a thousand.
    if wavelet is None or not wavelet.orthogonal or wavelet.name == "dmey":
        raise InputError(
            f"{name!r} is not an orthogonal wavelet: choose haar, dbN, symN or coifN, such as db4"
        )
    return wavelet
