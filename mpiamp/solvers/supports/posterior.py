"""What the posterior over supports says of a problem, and of an answer to it. Everything is collective."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.supports.gathered import Gathered
from mpiamp.solvers.supports.sampler import Design, Draws, Effort, Errors, Sampler

CHANCE = 4.0
"""The standard errors beyond which a residual's neighbouring entries are alike."""
_ALIKE_ENOUGH, _MOST_ALIKE, _WHITENINGS = 0.2, 0.98, 2
"""A lesser likeness changes no error by much, and a greater one would leave little but rounding error."""
_PROBLEMS_AT_A_TIME = 128


class Belief(NamedTuple):
    """In the units of the standardised problem."""

    x: Array
    """The posterior mean."""
    posterior: Posterior
    noise: float
    unexplained: float
    """The mean's square error on new rows."""
    error: Errors
    agreed: bool
    """Whether chains from different starts have ended in equally likely supports."""
    white: bool
    """False if the noise was found to run on from row to row."""

    def outcome(self) -> Outcome:
        remark = "this is the mean over the supports that are likely"
        return Outcome(
            "search",
            "converged",
            self.x,
            self.posterior,
            self.noise,
            unexplained=self.unexplained,
            remark=remark,
            belief=self,
        )


def beliefs(
    problems: Sequence[Problem], settings: Settings, starts: Sequence[Sequence[Array] | None], effort: Effort
) -> list[Belief | None]:
    """For problems on one gatherable A. Each start has an x for each problem, or is None for no column.

    A belief is None if x has too many nonzeros, or if time has run out.
    """
    found: list[Belief | None] = []
    for first in range(0, len(problems), _PROBLEMS_AT_A_TIME):
        part = slice(first, first + _PROBLEMS_AT_A_TIME)
        found += _beliefs(problems[part], settings, [each and each[part] for each in starts], effort)
    return found


def _beliefs(
    problems: Sequence[Problem], settings: Settings, given: Sequence[Sequence[Array] | None], effort: Effort
) -> Sequence[Belief | None]:
    problem, shape = problems[0], (len(problems), *problems[0].zeros().shape)
    if not (gathered := Gathered.of(problem)):
        return [None] * len(problems)
    Y, noises = (
        gathered.sides(problems),
        (settings.noise_variance or 0) / np.array([each.y_unit for each in problems]) ** 2,
    )
    starts = [
        None if x is None else gathered.whole(np.array([np.atleast_2d(each) for each in x])) for x in given
    ]
    sampler = Sampler(gathered.design, Y, noises, settings.nonnegative, problem.watch.overdue)
    found = gathered.on_rank_zero(lambda: _sample(sampler, starts, settings, effort))
    x, variance = (gathered.own(each).reshape(shape) for each in found[:2])
    posteriors = map(Posterior, variance, gathered.own(found[2]))
    return [
        Belief(mean, posterior, noise, unexplained, Errors(*errors), agreed > 0, white > 0) if valid else None
        for mean, posterior, (valid, noise, unexplained, agreed, white, *errors) in zip(
            x, posteriors, found[3].tolist(), strict=True
        )
    ]


def _sample(
    sampler: Sampler, starts: Sequence[Array | None], settings: Settings, effort: Effort
) -> list[Array]:
    """The mean, variance and probabilities, and a table of the other fields. On one rank."""
    found = _summary(sampler, starts, settings, effort)
    design, m = sampler.design, sampler.Y.shape[-1]
    level = max(CHANCE / math.sqrt(m * sampler.Y.shape[1]), _ALIKE_ENOUGH)

    def likenesses(part: slice) -> Array:
        return neighbour_likeness(sampler.Y[part] - found[0][part] @ design.A.T)

    # Noise that runs on from row to row passes for signal. So its likeness is taken out of y and of A.
    for k in np.flatnonzero(
        (np.abs(likenesses(slice(None))) > level) & (found[3][:, 0] > 0) & (found[3][:, 1] > 1e-9)
    ):
        one = slice(k, k + 1)
        for _ in range(_WHITENINGS):
            likeness = float(np.clip(likenesses(one)[0], -_MOST_ALIKE, _MOST_ALIKE))
            white = Design(_whitened(design.A.T, likeness).T, design.scale, design.degrees)
            again = sampler._replace(
                design=white, Y=_whitened(sampler.Y[one], likeness), noises=sampler.noises[one]
            )
            own = [None if x is None else x[one] for x in starts]
            for whole, part in zip(
                found, _summary(again, [*own, found[0][one]], settings, effort), strict=True
            ):
                whole[one] = part
        found[3][k, 4] = False
    return found


def _summary(
    sampler: Sampler, starts: Sequence[Array | None], settings: Settings, effort: Effort
) -> list[Array]:
    design = sampler.design
    draws = Draws(design, sampler.chains(starts, settings.seed, effort))
    x, size = np.maximum(draws.mean, 0) if settings.nonnegative else draws.mean, draws.probability.sum(axis=1)
    misfit = np.mean(np.abs(sampler.Y - x @ design.A.T) ** 2, axis=(1, 2))
    # A table is rarely truly sparse, so there the choice of each column is charged too (Foster and George).
    charge = 2 * np.log(x.shape[-1] / np.maximum(size, 1)) * settings.intercept
    unexplained = np.maximum(draws.noise, misfit) * (1 + (1 + charge) * size / design.degrees)
    agreed = draws.agreeing > 1
    table = np.array([draws.valid, draws.noise, unexplained, agreed, np.ones(len(x)), *draws.errors(x)]).T
    return [x, draws.variance, draws.probability, table]


def neighbour_likeness(values: Array) -> Array:
    """The correlation of neighbouring entries along the last axis, over the last two. Not collective."""
    shared, size = np.vecdot(values[..., 1:], values[..., :-1]), np.vecdot(values, values)
    return np.asarray(shared.real.sum(-1) / (size.real.sum(-1) + 1e-300))


def _whitened(values: Array, likeness: float) -> Array:
    """Turns an AR(1) series along the last axis into white noise of the same variance."""
    later = (values[..., 1:] - likeness * values[..., :-1]) / math.sqrt(1 - likeness**2)
    return np.concatenate([values[..., :1], later], axis=-1)
