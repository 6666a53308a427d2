"""State evolution for the prior and the noise that a solve has learned."""

from __future__ import annotations

from functools import partial

import numpy as np

from mpiamp.arrays import Array
from mpiamp.parallel.partition import own_range
from mpiamp.result import Result
from mpiamp.theory.state_evolution import evolve

_PRIOR_KEYS = {"rate", "weights", "means", "variances"}


def mixture_mmse(weights: Array, means: Array, variances: Array, is_complex: bool, tau2: float) -> float:
    """The error per entry of the posterior mean, for x from that mixture seen in noise of variance tau2.

    A variance of 0 is a spike. Complex components are circular, with mean 0.
    """
    weights, means, variances = (each[:, np.newaxis] for each in (weights, means, variances))
    tau2 = max(tau2, 1e-40 * variances.max())
    spreads = variances + tau2
    # Points crowd in on every component, since their widths can differ by many decades.
    reach = np.geomspace(1e-3 * tau2**0.5, 10 * spreads.max() ** 0.5, 1500)
    f = reach if is_complex else np.unique(means + np.concatenate([-reach, reach]))
    if is_complex:
        densities = weights * 2 * f / spreads * np.exp(-(f**2) / spreads)
    else:
        densities = weights * np.exp(-((f - means) ** 2) / (2 * spreads)) / np.sqrt(2 * np.pi * spreads)
    estimates = means + variances / spreads * (f - means)
    overall = (densities * estimates).sum(axis=0) / np.maximum(densities.sum(axis=0), 1e-300)
    between = np.trapezoid((densities * (estimates - overall) ** 2).sum(axis=0), f)
    return float(np.sum(weights * variances * tau2 / spreads) + between)


def predicted_history(result: Result) -> dict[str, Array]:
    """What `result.history` would be on a large Gaussian matrix, so far as state evolution says.

    Empty unless the result is from undamped AMP with one mixture as its prior. No true x is used.
    """
    prior, settings = result.details.get("prior"), result.settings
    plain = (
        result.details.get("damping") == 1 and not settings.get("nonnegative") and not settings.get("groups")
    )
    if not (
        plain
        and isinstance(prior, dict)
        and prior.keys() >= _PRIOR_KEYS
        and result.noise_variance is not None
    ):
        return {}
    weights = np.array([1 - prior["rate"], *np.multiply(prior["weights"], prior["rate"])])
    means, variances = (np.array([0.0, *prior[name]]) for name in ("means", "variances"))
    error = partial(mixture_mmse, weights, means, variances, result.x.dtype.kind == "c")
    power, norm = float(weights @ (means**2 + variances)), result.details["column_norm"]
    noise = result.noise_variance / norm**2

    (m, n), schedule = result.shape, np.ravel(settings["inner"]).tolist()
    ranks = result.ranks if result.split == "columns" else 1
    blocks = [len(range(n)[own_range(n, rank, ranks)]) for rank in range(ranks)]
    mse = np.array(evolve(m, blocks, power, error, noise, schedule, len(result.history["residual_norm"])))
    if max(schedule) > 1:
        return {"mse": mse}
    # y - A x is z less its Onsager term b z', and with the posterior mean E[z z'] = E[z^2].
    tau2 = noise + n / m * np.array([power, *mse])
    onsager = n / m * mse / tau2[:-1]
    square = tau2[1:] * (1 - 2 * onsager) + onsager**2 * tau2[:-1]
    return {"mse": mse, "residual_norm": norm * np.sqrt(m * np.maximum(square, 0))}
