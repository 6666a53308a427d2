"""State evolution of AMP and C-MP-AMP, for entries of A from N(0, 1/m)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array


class GaussianMixture(NamedTuple):
    """The law of an entry of x. A variance of 0 is a spike. Complex components are circular, with mean 0."""

    weights: Array
    means: Array
    variances: Array
    is_complex: bool = False

    @classmethod
    def of_rate(cls, rate: float) -> GaussianMixture:
        """That share of the entries are from N(0, 1), and the others are 0."""
        return cls(np.array([1 - rate, rate]), np.zeros(2), np.array([0.0, 1.0]))

    @property
    def power(self) -> float:
        return float(self.weights @ (self.means**2 + self.variances))

    def mmse(self, tau2: float) -> float:
        """The error per entry of the posterior mean, in noise of variance tau2."""
        weights, means, variances = (each[:, np.newaxis] for each in self[:3])
        tau2 = max(tau2, 1e-40 * variances.max())
        spreads = variances + tau2
        # Points crowd in on every component, since their widths can differ by many decades.
        reach = np.geomspace(1e-3 * tau2**0.5, 10 * spreads.max() ** 0.5, 1500)
        f = reach if self.is_complex else np.unique(means + np.concatenate([-reach, reach]))
        if self.is_complex:
            densities = weights * 2 * f / spreads * np.exp(-(f**2) / spreads)
        else:
            densities = weights * np.exp(-((f - means) ** 2) / (2 * spreads)) / np.sqrt(2 * np.pi * spreads)
        estimates = means + variances / spreads * (f - means)
        overall = (densities * estimates).sum(axis=0) / np.maximum(densities.sum(axis=0), 1e-300)
        between = np.trapezoid((densities * (estimates - overall) ** 2).sum(axis=0), f)
        return float(np.sum(weights * variances * tau2 / spreads) + between)


def least_rows(rate: float) -> float:
    """The smallest m/N at which AMP with the posterior mean recovers Gaussian nonzeros without noise.

    State evolution maps tau^2 to mmse(tau^2) N/m. It falls to 0 only if that is below tau^2 everywhere.
    """
    law = GaussianMixture.of_rate(rate)
    return max(rate, *(law.mmse(tau2) / tau2 for tau2 in np.geomspace(1e-5, 1, 80).tolist()))


def noise_variance(rows: int, columns: int, rate: float, snr_db: float | None) -> float:
    """Per measurement, where the SNR is E||Ax||^2 / E||noise||^2. No SNR means no noise."""
    return 0.0 if snr_db is None else columns * rate / rows / 10 ** (snr_db / 10)


def predict_mse(
    rows: int,
    blocks: Sequence[int],
    law: GaussianMixture | float,
    noise: float,
    schedule: Sequence[int],
    iterations: int,
    distortion: float = 0.0,
) -> list[float]:
    """The MSE per entry after each outer iteration, with blocks[p] columns on rank p.

    The last entry of `schedule` repeats. With one inner iteration, or one block, this is plain AMP.
    `distortion` is that of the quantiser, if messages are coded. A number for the law is a rate.
    """
    law = law if isinstance(law, GaussianMixture) else GaussianMixture.of_rate(law)
    widths, ranks = np.unique([width for width in blocks if width], return_counts=True)
    sigma2 = widths / rows * law.power  # The poster's sigma_p^2; ranks of equal width evolve alike.
    predicted = []
    of_parts = of_sum = 0.0  # The variances that the two steps of a coded sum add.
    for outer in range(iterations):
        before = ranks @ sigma2
        others = np.maximum(before - sigma2, 0) + of_parts + of_sum
        for _ in range(schedule[min(outer, len(schedule) - 1)]):
            sigma2 = widths / rows * [law.mmse(tau2) for tau2 in noise + others + sigma2]
        if distortion and ranks.sum() > 1:
            # A Bayesian z changes by the variance that it loses. What was left unsent is coded with that.
            change = abs(before - ranks @ sigma2) + of_parts
            of_parts = distortion * change * (1 - 1 / ranks.sum())
            of_sum = distortion * (change + of_sum)
        predicted.append(float(ranks @ sigma2 * rows / sum(blocks)))
    return predicted
