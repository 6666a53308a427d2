"""The posterior over supports as a solver, which on a small A is the quickest of all. Collective."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from mpiamp.problem.outcome import Outcome
from mpiamp.problem.watch import Stopped
from mpiamp.solvers import finish
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.supports.posterior import Belief, beliefs
from mpiamp.solvers.supports.sampler import Effort

NO_NOISE = 1e-9
"""A Gram matrix resolves little less than this, against 1 for y."""


def sample(monitors: Sequence[Monitor]) -> list[Outcome | None]:
    """For right-hand sides of one gatherable A."""
    if not monitors:
        return []
    found = beliefs([each.problem for each in monitors], monitors[0].settings, [None, None], Effort())
    return [belief and _finished(monitor, belief) for monitor, belief in zip(monitors, found, strict=True)]


def _finished(monitor: Monitor, belief: Belief) -> Outcome:
    problem, settings = monitor.problem, monitor.settings
    if (
        belief.noise < max(NO_NOISE, problem.precision**2)
        and belief.x.ndim == 1
        and finish.may_be_exact(settings)
    ):
        try:
            fit = finish.pursue(problem, np.flatnonzero(belief.posterior.support_probability > 0.1), belief.x)
        except Stopped:
            return belief.outcome()
        if fit.exact and not (settings.nonnegative and problem.columns.total(np.sum(fit.x < 0))):
            return fit.outcome("search", True, {})
    return belief.outcome()
