"""Right-hand sides that share one support, as one problem whose y and x are stacks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Answer
from mpiamp.solvers.monitor import Monitor


def solve_jointly(
    monitors: Sequence[Monitor], solve: Callable[[list[Monitor]], list[Answer]]
) -> list[Answer]:
    """An answer for each side. Collective.

    Each side is measured against its own size, unless the user has stated something in the units of y.
    """
    problems, settings = [each.problem for each in monitors], monitors[0].settings
    units = np.array([each.y_unit for each in problems])
    unit = math.sqrt(np.mean(units**2))
    common = settings.method == "lasso" or settings.noise_variance is not None
    factors = (units / unit if common else np.ones(len(units)))[:, np.newaxis]
    joined = replace(
        problems[0],
        y=factors * [each.y for each in problems],
        correlation=factors * [each.correlation for each in problems],
        given_y=factors * (unit / units)[:, np.newaxis] * [each.given_y for each in problems],
        y_unit=unit,
        precision=max(each.precision for each in problems),
    )
    if settings.start is not None:
        settings = replace(settings, start=np.transpose([each.settings.start for each in monitors]))
    ((found, assessment),) = solve([Monitor.over(monitors, joined, settings, factors[:, 0] * unit / units)])

    def side(k: int, factor: float) -> Answer:
        noise, posterior = found.noise_variance, assessment.posterior
        own = replace(found, x=found.x[k] / factor, noise_variance=noise and noise / factor**2, residual=None)
        posterior = posterior and Posterior(posterior.variance[k] / factor**2, posterior.support_probability)
        return Answer(own, assessment._replace(posterior=posterior))

    return [side(k, factor) for k, factor in enumerate(factors[:, 0].tolist())]
