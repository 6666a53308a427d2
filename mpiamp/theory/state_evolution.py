"""State evolution of AMP and C-MP-AMP, for nonzeros from N(0, 1) and entries of A from N(0, 1/m)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np


def mmse(rate: float, tau2: float) -> float:
    """The error per entry of the posterior mean, for a Bernoulli-Gaussian x in noise of variance tau2."""
    if tau2 < 1e-280:
        return rate * tau2
    # The posterior variance, integrated over log |f|: the spike and the slab can differ by many decades.
    log_f, step = np.linspace(np.log(1e-9 * tau2**0.5), np.log(12 * (1 + tau2) ** 0.5), 6000, retstep=True)
    f = np.exp(log_f)
    spike = (1 - rate) * np.exp(-(f**2) / (2 * tau2)) / np.sqrt(2 * np.pi * tau2)
    slab = rate * np.exp(-(f**2) / (2 * (1 + tau2))) / np.sqrt(2 * np.pi * (1 + tau2))
    gain = 1 / (1 + tau2)
    between = spike * slab / (spike + slab) * (gain * f) ** 2
    return float(rate * gain * tau2 + 2 * step * np.sum(between * f))


def noise_variance(rows: int, columns: int, rate: float, snr_db: float | None) -> float:
    """Per measurement, where the SNR is E||Ax||^2 / E||noise||^2. No SNR means no noise."""
    return 0.0 if snr_db is None else columns * rate / rows / 10 ** (snr_db / 10)


def predict_mse(
    rows: int,
    blocks: Sequence[int],
    rate: float,
    noise: float,
    schedule: Sequence[int],
    iterations: int,
    distortion: float = 0.0,
) -> list[float]:
    """The MSE per entry after each outer iteration, with blocks[p] columns on rank p.

    The last entry of `schedule` repeats. With one inner iteration, or one block, this is plain AMP.
    `distortion` is that of the quantiser, if messages are coded.
    """
    return evolve(rows, blocks, rate, partial(mmse, rate), noise, schedule, iterations, distortion)


def evolve(
    rows: int,
    blocks: Sequence[int],
    power: float,
    error: Callable[[float], float],
    noise: float,
    schedule: Sequence[int],
    iterations: int,
    distortion: float = 0.0,
) -> list[float]:
    """As `predict_mse`, for any x of mean square `power` whose denoiser has the MSE error(tau2)."""
    widths, ranks = np.unique([width for width in blocks if width], return_counts=True)
    sigma2 = widths / rows * power  # The poster's sigma_p^2; ranks of equal width evolve alike.
    predicted = []
    of_parts = of_sum = 0.0  # The variances that the two steps of a coded sum add.
    for outer in range(iterations):
        before = ranks @ sigma2
        others = np.maximum(before - sigma2, 0) + of_parts + of_sum
        for _ in range(schedule[min(outer, len(schedule) - 1)]):
            sigma2 = widths / rows * [error(tau2) for tau2 in noise + others + sigma2]
        if distortion and ranks.sum() > 1:
            # A Bayesian z changes by the variance that it loses. What was left unsent is coded with that.
            change = abs(before - ranks @ sigma2) + of_parts
            of_parts = distortion * change * (1 - 1 / ranks.sum())
            of_sum = distortion * (change + of_sum)
        predicted.append(float(ranks @ sigma2 * rows / sum(blocks)))
    return predicted
