"""The mixture and the soft threshold, for an x that has no negative entry."""

import math
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser, Posterior
from mpiamp.denoisers.mixture import Mixture
from mpiamp.denoisers.soft import SoftThreshold

_CHUNK = 1 << 13
"""Entries at a time, so that the temporary arrays stay in cache."""


class NonNegativeMixture(Denoiser):
    """The prior of `mixture` with each Gaussian cut off at 0. It learns by the same rules."""

    bayesian = True

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture
        self.learns = mixture.learns

    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        x, _, statistics = self._evaluate(f, tau2)
        return x, statistics

    def posterior(self, f: Array, tau2: float) -> Posterior:
        return self._evaluate(f, tau2)[1]

    def learn(self, statistics: Array, tau2: float) -> None:
        self._mixture.learn(statistics, tau2)

    @property
    def parameters(self) -> Array:
        return self._mixture.parameters

    @parameters.setter
    def parameters(self, values: Array) -> None:
        self._mixture.parameters = values

    def describe(self, unit: float) -> dict[str, Any]:
        return self._mixture.describe(unit) | {"nonnegative": True}

    def _evaluate(self, f: Array, tau2: float) -> tuple[Array, Posterior, Array]:
        prior = self.parameters.reshape(3, -1, 1)
        out, moments = np.empty((3, len(f))), np.zeros((prior.shape[1], 3))
        with np.errstate(all="ignore"):  # A weight of 0 has the logarithm -inf, which is as it should be.
            for start in range(0, len(f), _CHUNK):
                part = slice(start, start + _CHUNK)
                p, means, variances = _components(f[part], tau2, *prior)
                x = np.sum(p[1:] * means, axis=0)
                # Within plus between components, since E[x^2] - E[x]^2 would cancel once tau2 is tiny.
                variance = np.sum(p[1:] * (variances + (means - x) ** 2), axis=0) + p[0] * x**2
                out[:, part] = x, variance, np.minimum(p[1:].sum(axis=0), 1)
                offset = f[part] - prior[1]
                moments += np.transpose([np.sum(term, axis=1) for term in (p, p * offset, p * offset**2)])
        return out[0], Posterior(out[1], out[2]), np.append(out[1].sum() / tau2, moments)


def _components(f: Array, tau2: float, weight: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
    """Each component's posterior probability, spike first, and x's mean and variance under each Gaussian."""
    from scipy.special import erfcx, log_ndtr

    log_p = np.log(weight / np.sqrt(variance + tau2)) - (f - mean) ** 2 / (2 * (variance + tau2))
    mean, variance = mean[1:], variance[1:]
    gain = variance / (variance + tau2)
    width = np.sqrt(gain * tau2)
    t = (mean + gain * (f - mean)) / width  # The posterior before the cut, in its own standard deviations.

    # Past 9 the cut changes nothing in double precision, and erfcx would overflow.
    near = np.minimum(t, 9)
    scaled_mass = erfcx(-near / math.sqrt(2)) / 2
    log_p[1:] += np.log(scaled_mass) - near**2 / 2 - log_ndtr(mean / np.sqrt(variance))
    p = np.exp(log_p - log_p.max(axis=0))

    # Far below 0 the exact forms cancel, and what is left of the Gaussian is an exponential.
    hazard, far = 1 / (math.sqrt(2 * math.pi) * scaled_mass), t < -1e3
    centre = np.where(far, -1 / t, t + hazard)
    spread = np.where(far, centre**2, 1 - np.where(t < 9, hazard * centre, 0))
    return p / p.sum(axis=0), width * centre, width**2 * spread


class NonNegativeSoftThreshold(Denoiser):
    """max(f - alpha tau, 0)."""

    def __init__(self, soft: SoftThreshold) -> None:
        self._soft = soft

    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        return self._soft.apply(np.maximum(f, 0), tau2)

    def describe(self, unit: float) -> dict[str, Any]:
        return self._soft.describe(unit) | {"nonnegative": True}
