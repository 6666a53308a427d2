"""The posterior over supports for an A that is too large to gather. Everything is collective.

Chains run on a shortlist of columns. A pass over A then puts on it those that the residual points to, until
none is left out that would be taken.
"""

from __future__ import annotations

import math

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.selection import strongest
from mpiamp.solvers.supports.posterior import Belief, beliefs
from mpiamp.solvers.supports.sampler import Effort

_NEW, _ROUNDS, _ROUGH = 250, 12, Effort(2, 2, whitens=False)
"""Columns that join in a round; the most rounds; and the effort of all but the last."""
_GAIN, _KEPT = 0.9, 0.2
"""The list is complete once a round leaves this much of the noise. A column stays with that probability."""
_RIVALS = 3
"""For each member, so many of the columns nearest to the members' span are on the last list."""


def shortlisted(problem: Problem, settings: Settings) -> Belief | None:
    """None if x has too many nonzeros, or if time has run out."""
    x, members, noise = problem.zeros(), np.zeros(problem.block.shape[1], bool), math.inf
    pulls, whole = np.abs(problem.correlation), problem.with_column_means()
    for _ in range(_ROUNDS):
        if not (
            found := _sampled(
                problem, settings, members | strongest(problem, pulls, ~members, _NEW), [x], _ROUGH
            )
        ):
            return None
        x, members = found.x, found.posterior.support_probability > _KEPT
        pulls = np.abs(whole.residual_and_gradient(x, whole.y)[1])
        if not 0 < found.noise < _GAIN * noise:
            rivals = strongest(
                problem, _nearness(problem, members), ~members, 1 + round(_RIVALS * found.size)
            )
            return _sampled(
                problem,
                settings,
                members | rivals | strongest(problem, pulls, ~members, _NEW // 2),
                [x, None],
                None,
            )
        noise = found.noise
    return None


def _sampled(
    problem: Problem, settings: Settings, listed: Array, starts: list[Array | None], effort: Effort | None
) -> Belief | None:
    index = problem.columns.agree(np.flatnonzero(listed & (problem.block.scale > 0)))
    if not problem.columns.count(index):
        return None
    (found,) = beliefs(
        [problem.narrowed(index)], settings, [None if x is None else [x[index]] for x in starts], effort
    )

    def spread(values: Array) -> Array:
        whole = np.zeros(len(listed), values.dtype)
        whole[index] = values
        return whole

    return found and found._replace(x=spread(found.x), posterior=Posterior(*map(spread, found.posterior)))


def _nearness(problem: Problem, members: Array) -> Array:
    """Roughly, the energy of each column in the span of the members."""
    probes = np.random.default_rng(0).standard_normal((8, problem.shape[1]))[:, problem.columns.own] * members
    probes = probes.astype(problem.y.dtype)
    return np.sum(
        np.abs(
            problem.roughly().residual_and_gradient(probes, np.zeros((8, len(problem.y)), probes.dtype))[1]
        )
        ** 2,
        axis=0,
    )
