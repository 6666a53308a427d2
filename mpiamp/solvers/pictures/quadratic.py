"""Least squares on a picture, under a quadratic penalty on its pixels and on their differences.

Every rank holds the whole picture, as a flat vector. It applies its own block of A and its own slab of the
penalty, and one sum over the ranks completes both. Everything but `Penalty` is collective.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter

from mpiamp.arrays import Array, as_reals, squares
from mpiamp.machine.kernels import native
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

_PROBES = 4
"""Products from which the power spectrum of A is estimated. Neighbouring frequencies are pooled too."""
_LEAST_POWER = 0.1
"""This is added to a spectrum whose mean is 1, since its small values are not estimated well."""
_PEAKED = 8.0
"""A spectrum that nowhere exceeds this multiple of its mean does not repay two FFTs in each step."""
_WHITE = 0.15
"""The probes give a flat spectrum a variance well below this."""
_TYPICAL = 0.3
"""The preconditioner's convolution stands for the penalty at this quantile of the pixels."""
_SAMPLED = 2000
"""So many pixels give that quantile."""
_THREADED_FFT = 1 << 19
"""On fewer pixels the threads of the FFT lose more to those of the kernels, which spin, than they gain."""
_DEPENDENT = 1e-12
"""A direction that differs from the last step by less than this share is rounding error."""


class Penalty(NamedTuple):
    """x^H Q x = sum of ridge |x|^2 + sum of weights[k, i] |x[i] - x[i + lags[k]]|^2 over all ranks' slabs."""

    weights: Array
    lags: Array
    slab: slice
    """The pixels that `weights` cover."""
    degrees: Array
    """Each pixel's sum of weights, over all slabs."""
    ridge: Array | float = 0.0


class Point(NamedTuple):
    picture: Array
    fit: Array
    """Its product with A."""


class LeastSquares:
    """A is in the user's units, but for one factor that gives its columns a mean square norm near 1."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._outer, self.world = problem, problem.world
        self.problem = problem = problem.with_column_means(math.inf).in_given_units()
        self.shape = tuple(side for side in settings.x_shape or () if side > 1)
        self.size, self._random = math.prod(self.shape), np.random.default_rng(settings.seed)
        is_complex = problem.block.paired or (problem.y.dtype.kind == "c" and not settings.nonnegative)
        self.dtype = np.dtype(complex if is_complex else float)
        self.unit = problem.y_unit * max(self.world.each(float(problem.block.scale.max(initial=0))))
        """The user's value of a pixel that is 1 here."""
        backs = [self.adjoint(self.signs_like_y()) for _ in range(_PROBES)]
        measured = np.any(backs, axis=0)
        self._energies = measured / (measured.mean() or 1)
        """A rough diagonal of A^H A."""
        power = uniform_filter(
            sum(squares(fft.fftn(each.reshape(self.shape))) for each in backs), 3, mode="wrap"
        )
        self._power = power / (power.mean() or 1)
        self._roughness = laplacian_spectrum([*map(np.fft.fftfreq, self.shape)]) / (2 * len(self.shape))
        self.peaked = self.world.any(self._power.max() > _PEAKED)
        self.white = not self.world.any(self._power.var() > _WHITE or not measured.all())
        """Whether A measures all pixels and all frequencies alike."""

    def zeros(self) -> Array:
        return np.zeros(self.size, self.dtype)

    def signs(self, size: int, dtype: np.dtype) -> Array:
        """Random ones, in both parts of a complex number. They are the same on all ranks."""
        return (2.0 * self._random.integers(0, 2, size * dtype.itemsize // 8, np.int8) - 1).view(dtype)

    def signs_like_y(self) -> Array:
        return self.signs(self.problem.shape[0], self.problem.y.dtype)[self.problem.rows.own]

    def picture(self, x: Array) -> Array:
        """From this rank's part of x in the standardised problem."""
        return self.problem.columns.sum(self._embedded(self._outer.to_user(x) / self.unit))

    def x(self, picture: Array) -> Array:
        """The inverse. Not collective."""
        return self._outer.from_user(self._own(picture) * self.unit)

    def forward(self, picture: Array) -> Array:
        return self.problem.forward(self._own(picture))

    def adjoint(self, z: Array, part: Array | float = 0.0) -> Array:
        """A^H z, plus the sum of all ranks' `part`."""
        back = self._embedded(self.problem.block.adjoint(z))
        back += part
        return self.world.sum(back)

    def share(self, penalty: Penalty, picture: Array) -> Array:
        """This rank's term of Q picture. Not collective."""
        term = picture * (penalty.ridge / self.world.size)
        native.add_laplacian(penalty.weights, penalty.lags, picture[penalty.slab], term[penalty.slab])
        return term

    def preconditioner(self, penalty: Penalty) -> Callable[[Array], Array]:
        """The inverse of a convolution where A dominates, and of the diagonal where the penalty does."""
        diagonal = self._energies + penalty.degrees + penalty.ridge
        if not self.peaked:
            return lambda gradient: gradient / diagonal
        weight = np.quantile((penalty.degrees + penalty.ridge)[:: self.size // _SAMPLED | 1], _TYPICAL)
        mask = np.minimum((self._energies.max() + weight) / diagonal, self._energies > 0)
        rest, real = (1 - mask**2) / diagonal, self.dtype.kind != "c"
        response = (1 / (self._power + _LEAST_POWER + weight * self._roughness)).astype(np.float32)
        response = response[..., : self.shape[-1] // 2 + 1].copy() if real else response
        there, back, single = (
            (fft.rfftn, fft.irfftn, np.float32) if real else (fft.fftn, fft.ifftn, np.complex64)
        )
        workers = native.threads() if self.size > _THREADED_FFT else 1

        def precondition(gradient: Array) -> Array:
            spectrum = there((mask * gradient).astype(single).reshape(self.shape), workers=workers)
            spectrum *= response
            direction: Array = mask * back(spectrum, self.shape, overwrite_x=True, workers=workers).ravel()
            direction += rest * gradient
            return direction

        return precondition

    def _own(self, picture: Array) -> Array:
        entries = as_reals(picture) if self.problem.block.paired else picture
        return entries[self.problem.columns.own].astype(self.problem.y.dtype, copy=False)

    def _embedded(self, part: Array) -> Array:
        if (len(part), part.dtype) == (self.size, self.dtype):
            return part
        whole = self.zeros()
        entries = as_reals(whole) if self.problem.block.paired else whole
        entries[self.problem.columns.own] = part if entries.dtype.kind == "c" else part.real
        return whole


class Descent:
    """Minimises the sum of precisions |y - A x|^2 / 2, plus x^H Q x / 2 - Re <pull, x>.

    Each step is the best in the plane of the preconditioned gradient and the last step. That is the method of
    conjugate gradients, but y and the pull may change on the way, and an approximate adjoint does no harm.
    """

    def __init__(
        self, system: LeastSquares, penalty: Penalty, start: Point, precisions: Array | float = 1.0
    ) -> None:
        self._system, self._penalty, self._precisions = system, penalty, precisions
        self._precondition = system.preconditioner(penalty)
        self._now = [start.picture.copy(), start.fit.copy(), system.share(penalty, start.picture)]
        """x, A x and this rank's term of Q x."""
        self._last, self._curvature, self.steps = [0 * each for each in self._now], 0.0, 0

    def towards(self, y: Array, pull: Array | float, steps: int, least: float = 0.0) -> Point:
        """The point after so many more steps, or after one of that little energy. Later ones change it."""
        system, (x, fit, penalty_gradient), ranks = self._system, self._now, self._system.world.size
        copies = ranks if system.problem.split == "columns" else 1
        for _ in range(steps):
            system.problem.watch.check()
            self.steps += 1
            r, force = self._precisions * (y - fit), pull / ranks - penalty_gradient
            direction = self._precondition(system.adjoint(r, force))
            new = [direction, system.forward(direction), system.share(self._penalty, direction)]
            sums = [
                _dot(rows, each[1]) / copies + _dot(pixels, each[0])
                for rows, pixels in ((r, force), (self._precisions * new[1], new[2]))
                for each in (new, self._last)
            ]
            slope, old_slope, curvature, shared = system.world.sum(np.array(sums)).tolist()
            overlap, again = np.divide([shared, old_slope], self._curvature or math.inf).tolist()
            if not curvature - overlap * shared > _DEPENDENT * curvature:
                break
            length = (slope - overlap * old_slope) / (curvature - overlap * shared)
            again -= length * overlap
            for now, last, own in zip(self._now, self._last, new, strict=True):
                last *= again
                last += np.multiply(own, length, out=own)
                now += last
            self._curvature = length * slope + again * old_slope
            if self._curvature <= least:
                break
        return Point(x, fit)


def laplacian_spectrum(frequencies: list[Array]) -> Array:
    """The eigenvalues of the sum of squared differences, from each axis's cycles per pixel."""
    return np.asarray(sum(2 - 2 * np.cos(2 * np.pi * each) for each in np.ix_(*frequencies)))


def _dot(a: Array, b: Array) -> float:
    return float(np.vdot(a, b).real)
