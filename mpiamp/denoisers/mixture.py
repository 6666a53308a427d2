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
        spike, *sums = statistics[1:].reshape(-1, 3).tolist()
        weights, means, variances = (row[1:] for row in self._prior.tolist())
        counts = [count + 1e-9 for count, _, _ in sums]
        nonzeros = sum(counts)
        rate = nonzeros / (nonzeros + spike[0]) if self._learned.rate else sum(weights)
        shares = [(count + 1) / (nonzeros + len(counts)) for count in counts]
        if self._learned.variances:
            logs = (math.log(variance + mean**2) for mean, variance in zip(means, variances, strict=True))
            typical = math.exp(sum(share * log for share, log in zip(shares, logs, strict=True)))
            for k, (count, first, second) in enumerate(sums):
                means[k], variances[k] = self._refit(means[k], count, first, second, typical, tau2)
        self._prior = np.array(
            [[1 - rate, *(rate * share for share in shares)], [0, *means], [0, *variances]]
        )

    def _refit(
        self, mean: float, count: float, first: float, second: float, typical: float, tau2: float
    ) -> tuple[float, float]:
        """One Gaussian's mean and variance, from the sums of p, p (f - mean) and p |f - mean|^2."""
        moves = self._learned.means and not self._is_complex
        shift = (first + count * mean) / (count + _PSEUDO_COUNT) - mean if moves else 0.0
        scatter = second - 2 * shift * first + count * shift**2
        variance = (max(scatter - count * tau2, 0) + _PSEUDO_COUNT * typical) / (count + _PSEUDO_COUNT)
        # A Gaussian narrower than the noise could pass for the spike, and the rate would mean nothing.
        least = tau2 - (mean + shift) ** 2 if self._learned.rate else 1e-9 * tau2
        return mean + shift, max(variance, least)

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
