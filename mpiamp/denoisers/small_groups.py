"""Groups that are too small to learn more than their rate of nonzeros."""

from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser, Posterior

_PSEUDO_ENTRIES = 1.0
"""Imaginary entries in each group, at the rate of all the groups together."""
_CERTAIN = 1 - 1e-12


class SmallGroups(Denoiser):
    """The mixture `shared`, learned from all entries, with its rate replaced group by group.

    `which` is the group of each of this rank's entries, and `sizes` counts the groups over all ranks.
    """

    bayesian = positional = True

    def __init__(self, shared: Denoiser, which: Array, sizes: Array, learn_rate: bool) -> None:
        self._shared, self._which, self._sizes, self._learn_rate = shared, which, sizes, learn_rate
        self._rates = np.full(len(sizes), self._shared_rate())
        self.learns = shared.learns

    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        x, (variance, probability), statistics = self._evaluate(f, tau2)
        nonzeros = np.bincount(self._which, probability, len(self._sizes))
        return x, np.concatenate([[variance.sum() / tau2], statistics[1:], nonzeros])

    def posterior(self, f: Array, tau2: float) -> Posterior:
        return self._evaluate(f, tau2)[1]

    def learn(self, statistics: Array, tau2: float) -> None:
        shared, nonzeros = np.split(statistics, [-len(self._sizes)])
        self._shared.learn(shared, tau2)
        if self._learn_rate:
            rates = (nonzeros + _PSEUDO_ENTRIES * self._shared_rate()) / (self._sizes + _PSEUDO_ENTRIES)
            self._rates = np.minimum(rates, _CERTAIN)

    @property
    def parameters(self) -> Array:
        return np.append(self._shared.parameters, self._rates)

    @parameters.setter
    def parameters(self, values: Array) -> None:
        self._shared.parameters, self._rates = np.split(np.array(values), [-len(self._sizes)])

    def describe(self, unit: float) -> dict[str, Any]:
        return self._shared.describe(unit) | {"rates": self._rates.tolist()}

    def _shared_rate(self) -> float:
        return min(float(self._shared.parameters.reshape(3, -1)[0, 1:].sum()), _CERTAIN)

    def _evaluate(self, f: Array, tau2: float) -> tuple[Array, Posterior, Array]:
        """Another rate changes only the odds of a zero, so the shared posterior is just reweighted."""
        x, statistics = self._shared.apply(f, tau2)
        posterior = self._shared.posterior(f, tau2)
        assert posterior is not None
        variance, p = posterior
        not_p = np.where(p < _CERTAIN, 1 - p, 0)  # Its rounding error would swamp a tiny variance.
        rate, own = self._shared_rate(), self._rates[self._which]
        on, off = own / rate, (1 - own) / (1 - rate)
        norm = on * p + off * not_p
        gain = on / norm
        variance = np.maximum(gain * (variance + not_p * (off - on) / norm * np.abs(x) ** 2), 0)
        return gain * x, Posterior(variance, np.minimum(gain * p, 1)), statistics
