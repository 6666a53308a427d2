"""The prior of an effect on a unit column: 0, or Gaussian with 0.01, 0.1 or 1 times a common scale.

The shares of the four and the scale are drawn too, so nothing is tuned. y has a variance of about 1.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array

_RATIOS = np.array([0.01, 0.1, 1.0])
_DIRICHLET = np.array([1.0, 0.1, 0.1, 0.1])
"""With more weight on the spike a dense signal is lost. With more on the others they fill with idle
effects."""
_SCALE_DOF, _SCALE = 4.0, 10.0
"""The scale is inverse chi-squared. At this value the largest Gaussian's effects can just be told from
noise."""
_FIRST_SIGNAL = 0.5
"""The share of y's variance with which a chain starts, spread evenly over the Gaussians."""


@dataclass(frozen=True)
class Mixture:
    shares: Array
    scale: float
    typical: float = _SCALE
    """The parameter of the scale's own prior."""

    @classmethod
    def first(cls, rows: int, columns: int, unit: float) -> Mixture:
        """`unit` is the variance of the noise if there is no effect."""
        scale = _SCALE * unit
        shares = np.minimum(_FIRST_SIGNAL * rows / len(_RATIOS) / (scale * _RATIOS) / columns, 0.1)
        return cls(np.append(1 - shares.sum(), shares), scale, scale)

    @property
    def variances(self) -> Array:
        return self.scale * _RATIOS

    def drawn(self, x: Array, classes: Array, live: int, random: np.random.Generator) -> Mixture:
        """Given the effects, and their classes with 0 for the spike. Only `live` columns count."""
        used = np.flatnonzero(classes > 0)
        slabs = classes[used] - 1
        counts = np.append(live - len(used), np.bincount(slabs, minlength=len(_RATIOS)))
        shares = np.maximum(random.gamma(_DIRICHLET + counts), 1e-100)
        size = _SCALE_DOF * self.typical + float(np.sum(x[used] ** 2 / _RATIOS[slabs]))
        return Mixture(shares / shares.sum(), size / random.chisquare(_SCALE_DOF + len(used)), self.typical)

    def stretched(self, mean: float, deviation: float, random: np.random.Generator) -> tuple[Mixture, float]:
        """A Metropolis step that multiplies all effects and the scale's root by one factor, also returned.

        The likelihood of that factor is Gaussian. Many weak effects and their scale would otherwise hold each
        other in place.
        """
        factor, chance = random.normal(mean, deviation), random.random()
        if factor <= 0:
            return self, 1.0
        odds = -(_SCALE_DOF + 1) * math.log(factor) - _SCALE_DOF * self.typical / (2 * self.scale) * (
            factor**-2 - 1
        )
        return (
            (replace(self, scale=self.scale * factor**2), factor)
            if math.exp(min(odds, 0)) > chance
            else (self, 1.0)
        )
