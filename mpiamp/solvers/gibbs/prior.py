"""The prior of an effect: 0, or Gaussian with one of a fixed ladder of variances.

Those apply either to columns of norm 1 or in the user's units. That choice and the shares of the components
are learned, so nothing is tuned. Nothing here communicates.
"""

from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native

_RATIO = 4.0
"""Of each variance to the last. A finer ladder describes no more distributions that data could tell apart."""
_FAINTEST = 1 / 8
"""The least variance in use, over the noise's. Many smaller effects act as fewer of this size do."""
_DISTINCT = 5.0
"""The variance, over the noise's, from which a Gaussian cannot pass for noise."""
_LEAST_SIGNAL = 1 / 4
"""A narrower one is in use only if it could explain this share of y, with an effect on every column."""
_FIRST_SIGNAL = 0.4
"""The share of the energy of y with which a chain starts, spread evenly over the Gaussians."""
_PSEUDO_COUNT = 0.02
"""Effects that each component is taken to have unseen, so that none dies out for good."""
_SIGNIFICANT = 2.0
"""The standard errors that a share must stand above 0 to grow. Otherwise faint Gaussians would fit noise."""
_STEPS = 32
"""Of expectation-maximisation on one histogram. With many more, correlated columns would overshoot."""
_TYPICAL_LEVEL = 9
"""That of a column of typical norm. Most levels lie below, since faint columns are the ones that matter."""

_OCTAVES, _PARTS = np.divmod(np.arange(native.BINS), native.BINS_PER_OCTAVE)
_BIN_CENTRES = 2.0 ** (_OCTAVES + native.LOWEST_OCTAVE) * (1 + (_PARTS + 0.5) / native.BINS_PER_OCTAVE)
_FACTORS = np.array([np.ones(native.LEVELS), _RATIO ** (np.arange(native.LEVELS) - _TYPICAL_LEVEL)])
"""On the variances at each level: for unit columns, and for the user's."""


def levels_of(relative_norms: Array) -> Array:
    """From the norms of the user's columns, over a typical one."""
    steps = 2 * np.log(np.maximum(relative_norms, np.finfo(float).tiny)) / np.log(_RATIO)
    return np.clip(np.rint(steps) + _TYPICAL_LEVEL, 0, native.LEVELS - 1).astype(np.int8)


class Ladder:
    """For a y of that `energy` in each of its `sides`, and so many columns that are not zero.

    A prior is an array of the components' shares, followed by 1 if it is in the user's units and else by 0.
    """

    def __init__(self, energy: float, columns: int, sides: int, is_complex: bool) -> None:
        self.variances = np.append(0, energy * _RATIO ** np.arange(3.0 - native.COMPONENTS, 2))
        self._energy, self._columns, self._sides, self._parts = energy, max(columns, 1), sides, 1 + is_complex

    def first(self, noise: float) -> Array:
        unseen = self._pseudo_counts(noise)
        used = unseen[1:] > 0
        counts = _FIRST_SIGNAL * self._energy / used.sum() * used / self.variances[1:]
        counts = unseen + np.append(max(self._columns - counts.sum(), 0), counts)
        return np.append(counts / counts.sum(), 0)

    def for_kernel(self, priors: Array) -> tuple[Array, Array, Array]:
        """The variances, and each chain's shares and factors."""
        return self.variances, np.ascontiguousarray(priors[:, :-1]), _FACTORS[priors[:, -1].astype(int)]

    def learned(
        self, prior: Array, histogram: Array, noise: float, share: float, steps: int = _STEPS
    ) -> Array:
        """One under which the kernel's histogram of |f|^2 / noise is likelier.

        Where A is very wide, y hardly tells many faint effects from noise. The `share` of the rows that the
        fit takes for its degrees of freedom therefore has the density 1 - share, which keeps it from
        interpolating.
        """
        penalty = share / (1 - share) / self._columns
        filled, unseen = np.flatnonzero(histogram), self._pseudo_counts(noise) / self._columns
        (levels, bins), seen = np.divmod(filled, native.BINS), histogram[filled] / max(histogram.sum(), 1)
        found = []
        for units, factors in enumerate(_FACTORS[: 1 + np.any(levels != _TYPICAL_LEVEL)]):
            left = noise / (np.outer(factors, self.variances) + noise)
            bases = np.where(unseen > 0, self._sides * np.log(left), -np.inf)
            logs = self._parts / 2 * (bases.T[:, levels] - _BIN_CENTRES[bins] * left.T[:, levels])
            tops = logs.max(axis=0)
            densities, shares = np.exp((logs - tops).T, order="C"), prior[:-1] + unseen
            scores = densities[:, 1:] / (densities @ shares)[:, np.newaxis] - 1
            errors = (self._columns * seen @ scores**2 + 1) ** -0.5
            one = 1 / self._columns
            native.learn_shares(
                densities, seen, errors, unseen, _SIGNIFICANT * one, penalty, one, steps, shares
            )
            shares /= shares.sum()
            found.append((seen @ (tops + np.log(densities @ shares)), units, np.append(shares, units)))
        return max(found)[2]

    def clear_effects(self, prior: Array, noise: float) -> float:
        """Their expected number."""
        return self._columns * float(prior[:-1] @ self._clear(noise))

    def cost(self, prior: Array, noise: float) -> float:
        """The nats that a typical clear effect must gain to be worth its place."""
        shares, ratios = prior[:-1][clear := self._clear(noise)], self.variances[clear] / noise
        costs = self._parts * self._sides / 2 * np.log1p(ratios) - np.log(
            shares / prior[0] + np.finfo(float).tiny
        )
        return float(shares @ costs / shares.sum())

    def described(self, prior: Array, unit: float) -> dict[str, Any]:
        """For `Result.details`, where x = 1 is the user's x = `unit`. It leaves out the idle Gaussians."""
        used = np.flatnonzero(prior[1:-1] * self._columns >= 1 / 2) + 1
        variances = self.variances[used] * unit**2
        return {"rate": float(1 - prior[0]), "shares": prior[used].tolist(), "variances": variances.tolist()}

    def _clear(self, noise: float) -> Array:
        return self.variances >= native.CLEAR_VARIANCE * noise

    def _pseudo_counts(self, noise: float) -> Array:
        """0 for the Gaussians that are not in use."""
        least = np.clip(_LEAST_SIGNAL * self._energy / self._columns, _FAINTEST * noise, _DISTINCT * noise)
        return np.append(1, _PSEUDO_COUNT * (self.variances[1:] >= min(least, self._energy)))
