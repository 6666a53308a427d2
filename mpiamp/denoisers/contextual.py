"""A prior for each level of activity around a coefficient (context modelling: Chang, Yu, Vetterli)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser, Posterior
from mpiamp.denoisers.grouped import OWN_SHAPE_FROM, Grouped, Grouping

_NARROWING = 0.72
"""Each class and those above it hold this share of the entries of the one below and those above. Most of a
picture is quiet, and the rest spans decades."""
_SAMPLE = 1 << 14
"""Entries from which the borders of the classes are found."""


class Contextual(Denoiser):
    """`context` sums a vector over each entry's neighbours, and must leave out the entry itself.

    An entry's class then does not depend on its own f, so the derivative is that of the class's mixture.
    """

    bayesian = positional = learns = restless = True

    def __init__(self, context: Callable[[Array], Array], length: int, make: Callable[[], Denoiser]) -> None:
        count = max(int(np.log(OWN_SHAPE_FROM / length) / np.log(_NARROWING)), 0) + 1
        self._context, self._make = context, make
        self._above = _NARROWING ** np.arange(count)
        sizes = np.maximum(np.round(-length * np.diff(self._above, append=0)), OWN_SHAPE_FROM).astype(int)
        self._classes = Grouping(np.zeros(0, np.int8), [f"activity {k}" for k in range(count)], sizes)
        self._grouped = Grouped(self._classes, make, True)
        self._f: Array | None = None

    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        return self._for(f).apply(f, tau2)

    def posterior(self, f: Array, tau2: float) -> Posterior:
        return self._for(f).posterior(f, tau2)

    def learn(self, statistics: Array, tau2: float) -> None:
        self._grouped.learn(statistics, tau2)

    @property
    def parameters(self) -> Array:
        return self._grouped.parameters

    @parameters.setter
    def parameters(self, values: Array) -> None:
        self._grouped.parameters = values

    def describe(self, unit: float) -> dict[str, Any]:
        return self._grouped.describe(unit)

    def _for(self, f: Array) -> Grouped:
        if f is not self._f:
            activity = self._context(np.abs(f))
            sample = activity[:: len(f) // _SAMPLE | 1]
            which = np.searchsorted(np.quantile(sample, 1 - self._above[1:]), activity).astype(np.int8)
            grouped = Grouped(self._classes._replace(which=which), self._make, True)
            grouped.parameters = self.parameters
            self._grouped, self._f = grouped, f
        return self._grouped
