"""A spike at zero plus Gaussians, learned by EM. With one Gaussian of mean zero it is Bernoulli-Gaussian."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import NativeDenoiser, Posterior
from mpiamp.machine.kernels import DenoiserKernel, denoise, native

_PSEUDO_COUNT = 2.0
"""Imaginary entries per component. They keep one from collapsing onto a few coefficients of its own."""


@dataclass(frozen=True)
class Learned:
    """Which parameters EM may change."""

    rate: bool = True
    variances: bool = True
    means: bool = True


class Mixture(NativeDenoiser):
    """x is 0 with probability 1 - rate, and else drawn from one of the Gaussians, at first equally likely.

    For complex x the Gaussians are circular, and their means stay 0.
    """

    bayesian = True

    def __init__(self, rate: float, variances: Sequence[float], is_complex: bool, learned: Learned) -> None:
        count = len(variances)
        self._prior = np.array([[1 - rate] + [rate / count] * count, [0.0] * (count + 1), [0.0, *variances]])
        """Weights, means and variances. The first column is the spike."""
        self._is_complex, self._learned = is_complex, learned
        self.learns = learned.rate or learned.variances

    def kernel(self, tau2: float) -> DenoiserKernel:
        return native.mixture(self._prior, tau2, self._is_complex)

    def posterior(self, f: Array, tau2: float) -> Posterior:
        both = np.empty((2, len(f)))
        denoise(self.kernel(tau2), f, both)
        return Posterior(*both)

    def learn(self, statistics: Array, tau2: float) -> None:
        # Only the component is treated as hidden, not x itself, which makes EM several times faster.
        # Plain floats: on a handful of numbers NumPy would cost more than the pass over f.
        values, learned = statistics.tolist(), self._learned
        weights, means, variances = prior = self._prior.tolist()
        counts, components = values[1::3], range(1, len(weights))
        nonzeros, log_typical = sum(counts[1:]) + 1e-9 * len(components), 0.0
        rate = nonzeros / (nonzeros + counts[0]) if learned.rate else sum(weights[1:])
        weights[0] = 1 - rate
        for k in components:
            share = (counts[k] + 1e-9 + 1) / (nonzeros + len(components))
            weights[k] = rate * share
            log_typical += share * math.log(variances[k] + means[k] * means[k])
        pull = _PSEUDO_COUNT * math.exp(log_typical)
        for k in components if learned.variances else ():
            # The sums of p, p (f - mean) and p |f - mean|^2.
            count, first, second, shift = counts[k], values[3 * k + 2], values[3 * k + 3], 0.0
            if learned.means and not self._is_complex:
                shift = (first + count * means[k]) / (count + _PSEUDO_COUNT) - means[k]
            scatter = second - 2 * shift * first + count * shift * shift
            means[k] += shift
            # A Gaussian narrower than the noise could pass for the spike, and the rate would mean nothing.
            least = tau2 - means[k] * means[k] if learned.rate else 1e-9 * tau2
            variances[k] = max((max(scatter - count * tau2, 0) + pull) / (count + _PSEUDO_COUNT), least)
        self._prior = np.array(prior)

    @property
    def parameters(self) -> Array:
        return self._prior.ravel()

    @parameters.setter
    def parameters(self, values: Array) -> None:
        self._prior = np.array(values).reshape(3, -1)

    def describe(self, unit: float) -> dict[str, Any]:
        weights, means, variances = self._prior[:, 1:]
        return {
            "rate": float(weights.sum()),
            "weights": (weights / weights.sum()).tolist(),
            "means": (means * unit).tolist(),
            "variances": (variances * unit**2).tolist(),
        }
