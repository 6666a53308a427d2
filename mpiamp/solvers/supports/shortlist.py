"""The posterior over supports for an A that is too large to gather. Everything is collective.

Chains run on a shortlist of columns. A pass over A then puts on it those that the residual points to, until
none is left out that would be taken.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Posterior
from mpiamp.linalg.gram import column_gram
from mpiamp.linalg.products import cholesky
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.selection import strongest
from mpiamp.solvers.supports.posterior import Belief, beliefs
from mpiamp.solvers.supports.sampler import Effort

_NEW, _ROUNDS, _ROUGH = 250, 16, Effort(2, 2, whitens=False)
"""Columns that join in a round; the most rounds; and their effort until the list seems complete."""
_GAIN = 0.9
"""The list is complete once a round leaves this much of the noise, and gives the new columns less than the
error of x."""
_TRIES = 3
"""For two chains to agree. Short ones often differ by chance, and the later stages take far longer."""
_KEPT = 0.2
"""A column stays with that probability."""
_RIVALS = 3
"""For each member, so many of the columns nearest to the members' span are on the last list."""
_PROBES, _RIDGE = 8, 1e-9


def shortlisted(problem: Problem, settings: Settings) -> Belief | None:
    """None if x has too many nonzeros for a list, or if time has run out."""
    x, noise, last, tries, whole = problem.zeros(), math.inf, False, 0, problem.with_column_means()
    listed = new = strongest(problem, np.abs(problem.correlation), np.ones(len(x), bool), _NEW)
    for _ in range(_ROUNDS):
        starts, effort = ([x, None], None) if last else ([x], _ROUGH)
        if not (found := _sampled(problem, settings, listed, starts, effort)):
            return None
        x, members = found.x, found.posterior.support_probability > _KEPT
        # Stand-ins can leave little more than the noise, and give way only as better columns arrive.
        taken, size = problem.columns.total([energy(x[new]), energy(x)]).tolist()
        complete = not found.noise or (found.noise >= _GAIN * noise and not taken > found.nmse * size)
        tries += last
        if last and complete and (found.agreed or not found.noise or tries >= _TRIES):
            return None if found.noise and _diffuse(whole, found) else found
        # A column that is close to a member pulls little, however much better it would fit.
        pulls, apart = _beside(whole, members)
        offered = strongest(problem, pulls / apart, ~members, _NEW // 4)
        offered |= strongest(problem, pulls, ~members, _NEW // 2 if complete else _NEW)
        if complete:
            offered |= strongest(problem, -apart, ~members, 1 + round(_RIVALS * found.size))
        new, listed, noise, last = offered & ~listed, members | offered, found.noise, complete
    return None


def _sampled(
    problem: Problem, settings: Settings, listed: Array, starts: Sequence[Array | None], effort: Effort | None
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


def _diffuse(problem: Problem, found: Belief) -> bool:
    """Whether a little of every other column gives the same fit, but for what the members gain by chance.

    Where all columns share a few directions, a handful of them can stand in for an x with many nonzeros.
    """
    fit, others = problem.forward(found.x), found.posterior.support_probability <= _KEPT
    mimic = problem.forward(others * problem.adjoint(fit))
    size, shared, mimicked = problem.rows.total(
        [energy(fit), np.vdot(fit, mimic).real, energy(mimic)]
    ).tolist()
    # Twice what the best of n columns gains.
    return bool(
        size - shared**2 / (mimicked or 1) < 4 * math.log(problem.shape[1]) * found.size * found.noise
    )


def _beside(problem: Problem, members: Array) -> tuple[Array, Array]:
    """For each column, what lies outside the span of the members: the size of its product with y, and roughly
    its norm."""
    probes = np.random.default_rng(0).standard_normal((_PROBES, problem.shape[0]))[:, problem.rows.own]
    stack, index = np.vstack([problem.y, probes]), problem.columns.agree(np.flatnonzero(members))
    if problem.columns.count(index):
        part, solve = problem.restricted(index), cholesky(column_gram(problem, index), _RIDGE)
        fits = np.array([solve(each) for each in problem.columns.gather(part.adjoint(stack).T).T])
        stack = stack - part.forward(fits[:, problem.columns.place(len(index))])
    products = np.abs(problem.roughly().adjoint(stack))
    return products[0], np.sqrt(np.mean(products[1:] ** 2, axis=0) + _RIDGE)
