"""The posterior over supports as a solver, which for few nonzeros is the quickest after AMP. Collective."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import Stopped
from mpiamp.solvers import finish
from mpiamp.solvers.finish import may_be_exact
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.supports.gathered import Gathered
from mpiamp.solvers.supports.limits import gatherable
from mpiamp.solvers.supports.posterior import Belief, beliefs
from mpiamp.solvers.supports.sampler import MANY
from mpiamp.solvers.supports.shortlist import shortlisted

_DENSE, _QUIET, _HARMLESS = 0.8, 0.05, 0.05
"""A square system is solved if this share of x is in use, if the noise is below this share of y, and if that
moves x by at most this NMSE."""


def sample(monitors: Sequence[Monitor]) -> list[Outcome | None]:
    """For right-hand sides of one A."""
    if not gatherable(monitors[0].problem):
        lists = [shortlisted(each.problem, each.settings) for each in monitors]
        return [belief and _finished(each, belief) for each, belief in zip(monitors, lists, strict=True)]
    found = beliefs([each.problem for each in monitors], monitors[0].settings, [None, None])
    # Each other stage takes a thousand times as long, and can do no better with noise on a coherent
    # dictionary.
    noisy = (
        len(found) >= MANY
        and monitors[0].settings.noise_variance != 0
        and all(belief and belief.noise for belief in found)
    )
    gathered = Gathered.of(monitors[0].problem) if noisy else None
    if gathered and monitors[0].problem.world.settled(gathered.design.coherent):
        return [belief and belief.outcome(settled=True) for belief in found]
    return [belief and _finished(monitor, belief) for monitor, belief in zip(monitors, found, strict=True)]


def _finished(monitor: Monitor, belief: Belief) -> Outcome:
    problem, settings = monitor.problem, monitor.settings
    if not belief.noise and belief.x.ndim == 1 and may_be_exact(settings):
        try:
            fit = finish.pursue(problem, np.flatnonzero(belief.posterior.support_probability > 0.1), belief.x)
        except Stopped:
            return belief.outcome()
        if fit.exact and not (settings.nonnegative and problem.columns.total(np.sum(fit.x < 0))):
            return fit.outcome("search", True, {})
    m, n = problem.shape
    plain = settings.finish and settings.noise_variance is None and not settings.nonnegative
    if m == n and gatherable(problem) and belief.x.ndim == 1 and plain:
        return _solved(problem, belief)
    return belief.outcome()


def _solved(problem: Problem, belief: Belief) -> Outcome:
    """Shrinking x pays only against noise."""
    if (
        belief.size < _DENSE * problem.shape[1]
        or belief.noise > _QUIET
        or not (gathered := Gathered.of(problem))
    ):
        return belief.outcome()
    y = gathered.sides([problem])[0, 0]
    x = gathered.own(gathered.on_rank_zero(lambda: np.linalg.lstsq(gathered.design.A, y)[0]))
    if np.less(*problem.columns.total([_HARMLESS * energy(x), energy(x - belief.x)])):
        return belief.outcome()
    remark = "x is not sparse and y shows no noise, so the square system was solved as it stands"
    return replace(belief.outcome(), x=x, remark=remark, settled=True)
