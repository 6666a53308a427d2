"""A spike at zero plus Gaussians, learned by EM. With one Gaussian of mean zero it is Bernoulli-Gaussian."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import NativeDenoiser, Posterior
from mpiamp.machine.kernels import DenoiserKernel, denoise, native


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
        learned, self._prior = self._learned, self._prior.copy()  # `parameters` has handed out the old array.
        flags = learned.rate, learned.variances, learned.means and not self._is_complex
        native.learn_mixture(self._prior, np.ascontiguousarray(statistics), tau2, *flags)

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
