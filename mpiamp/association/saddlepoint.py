"""The tails of a score, the sum of a variant's counts times the residuals, if those are dealt out at random.

A rare variant's score is far from Gaussian where the trait is skewed or cases are rare. The saddlepoint
approximation needs only the residuals' histogram and the variant's frequency.
"""

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from mpiamp.arrays import Array

_LARGEST_TILT = 40.0
"""Per standard deviation of the residuals. By then the largest of them has all the weight."""
_TILTS = _LARGEST_TILT * np.sinh(np.linspace(-9, 9, 240)) / np.sinh(9)
"""Where the cumulant generating function is tabulated: finest near 0, for common variants, but not at 0."""
_BISECTIONS = 32
"""They find the saddlepoint to nine digits of the largest tilt."""


class Saddlepoint:
    def __init__(self, residuals: Array, counts: Array) -> None:
        """`counts` is the number of samples that have each of the `residuals`."""
        self._samples, shares = counts.sum(), counts / counts.sum()
        centred = residuals - shares @ residuals
        standardised = centred / np.sqrt(shares @ centred**2)
        exponents = np.outer(_TILTS, standardised)
        largest = exponents.max(axis=1)
        tilted = shares * np.exp(exponents - largest[:, np.newaxis])
        total, first, second = (tilted @ standardised**power for power in range(3))
        mean = first / total
        self._ratios = (largest + np.log(total)) / _TILTS**2, mean / _TILTS, second / total - mean**2
        """The function and two derivatives, over the powers of the tilt that leave them flat near 0."""

    def solved(self, z: Array, frequency: Array) -> tuple[Array, Array]:
        """For standardised scores: the Gaussian deviate of equal two-sided tails, and the saddlepoint.

        If the score is Gaussian, both are |z|.
        """
        f = frequency[:, np.newaxis]
        carriers = self._samples * np.hstack([(1 - f) ** 2, 2 * f * (1 - f), f**2])
        terms = np.sign(z)[:, np.newaxis] * (np.arange(3) - 2 * f) / np.sqrt(2 * self._samples * f * (1 - f))
        (near, tilt), (far, _) = (self._log_tail(np.abs(z), carriers, each) for each in (terms, -terms))
        return -ndtri_exp(np.minimum(np.logaddexp(near, far), 0) - np.log(2)), tilt

    def _log_tail(self, z: Array, carriers: Array, terms: Array) -> tuple[Array, Array]:
        """By Barndorff-Nielsen's formula, or by Chernoff's bound at the edge of the score's range."""

        def cumulant(tilt: Array, order: int) -> Array:
            ratios = np.interp(terms * tilt[:, np.newaxis], _TILTS, self._ratios[order])
            return np.asarray(tilt ** (2 - order) * np.vecdot(variances, ratios))

        variances = carriers * terms**2
        low, high = np.zeros(len(z)), _LARGEST_TILT / np.abs(terms).max(axis=1)
        for _ in range(_BISECTIONS):
            tilt = (low + high) / 2
            short = cumulant(tilt, 1) < z
            low, high = np.where(short, tilt, low), np.where(short, high, tilt)
        tiny = np.finfo(float).tiny
        w = np.sqrt(np.maximum(2 * (tilt * z - cumulant(tilt, 0)), tiny))
        v = tilt * np.sqrt(np.maximum(cumulant(tilt, 2), tiny))
        return np.minimum(log_ndtr(-w - np.log(v / w) / w), -(w**2) / 2), tilt
