"""State evolution for the prior and the noise that a solve has learned."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.parallel.partition import own_range
from mpiamp.result import Result
from mpiamp.theory.state_evolution import GaussianMixture, predict_mse

_PRIOR_KEYS = {"rate", "weights", "means", "variances"}


def predicted_history(result: Result) -> dict[str, Array]:
    """What `result.history` would be on a large Gaussian matrix, so far as state evolution says.

    Empty unless the result is from undamped AMP with one mixture as its prior. No true x is used.
    """
    prior, settings = result.details.get("prior"), result.settings
    plain = result.details.get("damping") == 1 and not (settings.get("nonnegative") or settings.get("groups"))
    is_mixture = isinstance(prior, dict) and prior.keys() >= _PRIOR_KEYS
    if not (plain and prior and is_mixture) or result.noise_variance is None:
        return {}
    weights = np.array([1 - prior["rate"], *np.multiply(prior["weights"], prior["rate"])])
    means, variances = (np.array([0.0, *prior[name]]) for name in ("means", "variances"))
    law = GaussianMixture(weights, means, variances, result.x.dtype.kind == "c")
    norm = result.details["column_norm"]
    noise = result.noise_variance / norm**2

    (m, n), schedule = result.shape, np.ravel(settings["inner"]).tolist()
    ranks = result.ranks if result.split == "columns" else 1
    blocks = [len(range(n)[own_range(n, rank, ranks)]) for rank in range(ranks)]
    mse = np.array(predict_mse(m, blocks, law, noise, schedule, len(result.history["residual_norm"])))
    if max(schedule) > 1:
        return {"mse": mse}
    # y - A x is z less its Onsager term b z', and with the posterior mean E[z z'] = E[z^2].
    tau2 = noise + n / m * np.array([law.power, *mse])
    onsager = n / m * mse / tau2[:-1]
    square = tau2[1:] * (1 - 2 * onsager) + onsager**2 * tau2[:-1]
    return {"mse": mse, "residual_norm": norm * np.sqrt(m * np.maximum(square, 0))}
