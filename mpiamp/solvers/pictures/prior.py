"""The prior on a picture: the differences within each cell are Gaussian, with a covariance of their own.

A cell is any 2 x 2 pixels, or 2 x 2 x 2 voxels. Its covariance is that of the cells around it in the present
estimate, plus that of the estimate's error. So it is small where the picture is flat, and at an edge it is
large only across the edge. The covariances are held as variograms: mean squared differences between corners.
"""

import itertools
import math

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.machine.kernels import native
from mpiamp.parallel.partition import own_range
from mpiamp.solvers.pictures.quadratic import LeastSquares, Penalty

STRENGTH = 1.12
"""The weight of a cell, times its degrees of freedom. At 1 the cells would count each pixel just once."""
ERROR_SHARE = 0.5
"""The error's covariance counts by this factor. At 1 flat regions would never become quite flat."""
WINDOW = 0.3
"""The variance of the window over which covariances, and then their inverses, are averaged, in pixels^2."""
ERROR_WINDOW = 0.5
"""The error is known from one draw, and is first averaged over a window of this variance."""
VOLUME_WINDOW = 0.35
"""A window in a volume has this share of those variances, since it takes in more cells."""
ISOTROPY = 0.02
"""This share of a cell's variance is added in all directions, since no edge is quite straight."""
FLOOR = 0.02
"""So is this share of the geometric mean over all cells, so that faint texture is not ruled out."""
_LEAST = 1e-5
"""And this share of the arithmetic mean, which bounds the condition number."""
_HALO = 3
"""The layers of cells beyond a slab on which it depends: one for each of the three averages."""


class LocalCovariances:
    """Each rank works on a slab of cells along the first axis."""

    def __init__(self, system: LeastSquares) -> None:
        self._system, shape, world = system, system.shape, system.world
        own = own_range(shape[0] - 1, world.rank, world.size)
        first, end = max(own.start - _HALO, 0), min(own.stop + _HALO, shape[0] - 1)
        self._own, layer = slice(own.start - first, own.stop - first), system.size // shape[0]
        self._cells = (end - first, *(side - 1 for side in shape[1:]))
        self._count = math.prod(side - 1 for side in shape)
        self._slab = slice(own.start * layer, (own.stop + 1) * layer)

        offsets = np.array(list(itertools.product((0, 1), repeat=len(shape))))
        self._pairs = np.transpose(np.tril_indices(len(offsets), -1)).tolist()
        places = np.ravel_multi_index(tuple(offsets.T), shape)
        self._lags, self._lag_of = np.unique(
            [places[a] - places[b] for a, b in self._pairs], return_inverse=True
        )
        lengths = np.array(self._cells[1:], int)

        def corners(start: int, stop: int) -> list[tuple[slice, ...]]:
            return [
                tuple(map(slice, each + np.r_[start, 0 * lengths], each + np.r_[stop, lengths]))
                for each in offsets
            ]

        self._read, self._written = corners(first, end), corners(0, own.stop - own.start)
        channels = system.dtype.itemsize // 8
        signs = system.signs(channels * len(offsets) * self._count, np.dtype(float)).astype(np.int8)
        self._signs = signs.reshape(channels, len(offsets), shape[0] - 1, -1)[:, :, first:end].copy()

    def stationary(self, weight: float) -> tuple[Penalty, Array]:
        """As `learned`, if every difference has the variance of the noise over `weight`. Collective."""
        return self._inverted(np.full((len(self._pairs), *self._cells), 2 / weight, np.float32), 1.0)

    def learned(self, picture: Array, error: Array, noise: float) -> tuple[Penalty, Array]:
        """The noise variance times the precision matrix, and a draw with that covariance. Collective."""
        variograms = np.zeros((len(self._pairs), *self._cells), np.float32)
        for values, window in ((ERROR_SHARE**0.5 * error, ERROR_WINDOW), (picture, WINDOW)):
            values = values.reshape(self._system.shape) / math.sqrt(noise * len(self._signs))
            for variogram, (a, b) in zip(variograms, self._pairs, strict=True):
                variogram += squares(values[self._read[a]] - values[self._read[b]])
            self.smooth(variograms, window)
        sizes = variograms.mean(axis=0)
        least = _LEAST * self._mean(sizes) or 1.0
        variograms += ISOTROPY * sizes + least + FLOOR * math.exp(self._mean(np.log(sizes + least)))
        return self._inverted(variograms, STRENGTH)

    def smooth(self, stack: Array, variance: float) -> None:
        """Averages each array of single precision over a window of three entries on each axis, in place."""
        share, spare = variance / 2 * (VOLUME_WINDOW if stack.ndim > 3 else 1), np.empty_like(stack[0])
        for array in stack:
            source, target = array, spare
            for axis, side in enumerate(array.shape):
                lines = (math.prod(array.shape[:axis]), side, -1)
                native.smooth(source.reshape(lines), share, target.reshape(lines))
                source, target = target, source
            array[...] = source

    def _mean(self, values: Array) -> float:
        return float(self._system.world.sum(np.array(values[self._own].sum(dtype=float)))) / self._count

    def _inverted(self, variograms: Array, strength: float) -> tuple[Penalty, Array]:
        system, (channels, corners) = self._system, self._signs.shape[:2]
        draws = self._signs.astype(np.float32).reshape(channels, corners, *self._cells)
        variograms *= (corners - 1) / strength
        native.invert_variograms(
            variograms.reshape(len(variograms), -1), draws.reshape(channels, corners, -1)
        )
        self.smooth(variograms, WINDOW)

        # Each pair of pixels lies in several cells, and so does each pixel.
        weights = np.zeros((len(self._lags), self._slab.stop - self._slab.start), np.float32)
        degrees, draw = np.zeros(system.size), np.zeros((system.size, channels))
        slab = (-1, *system.shape[1:])
        for pair, lag, (_, b) in zip(variograms, self._lag_of, self._pairs, strict=True):
            weights[lag].reshape(slab)[self._written[b]] += pair[self._own]
        for own, lag in zip(weights, self._lags, strict=True):
            degrees[self._slab] += own + np.roll(own, lag)
        for channel, corner in np.ndindex(channels, corners):
            draw[self._slab, channel].reshape(slab)[self._written[corner]] += draws[
                channel, corner, self._own
            ]
        penalty = Penalty(weights, self._lags, self._slab, system.world.sum(degrees))
        return penalty, system.world.sum(draw.view(system.dtype).ravel())
