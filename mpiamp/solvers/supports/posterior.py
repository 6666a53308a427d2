"""What the posterior over supports says of a problem, and of an answer to it. Everything is collective."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.machine.kernels import native
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.supports.gathered import Gathered
from mpiamp.solvers.supports.limits import SPLIT
from mpiamp.solvers.supports.sampler import Draws, Effort, Sampler, neighbour_likeness

CHANCE = 4.0
"""The standard errors beyond which a residual's neighbouring entries are alike."""
_ALIKE_ENOUGH, _MOST_ALIKE = 0.2, 0.98
"""A lesser likeness changes no error by much, and a greater one would leave little but rounding error."""
_GUESS, _LIKELIER = 0.7, 2
"""The likeness that is tried unseen, and the nats by which it must beat white noise."""
_INTERPOLATES = 0.9
"""With so many members for each row, y shows nothing of the noise, and so nothing of the error."""
_PROBLEMS_AT_A_TIME = 256


class Belief(NamedTuple):
    """In the units of the standardised problem."""

    x: Array
    """The posterior mean."""
    posterior: Posterior
    size: float
    """Of the support."""
    noise: float
    """0 if it is less than a Gram matrix resolves."""
    unexplained: float
    """The mean's square error on new rows."""
    nmse: float
    tail: float
    """The estimate of its error, and what that exceeds only rarely. NaN if y cannot tell."""
    agreed: bool
    """Whether chains from different starts have ended in equally likely supports."""
    is_split: bool
    """Whether a large entry of the mean has a probability below SPLIT, as it has beside a look-alike."""
    white: bool
    """False if the noise was found to run on from row to row."""

    def outcome(self, settled: bool = False) -> Outcome:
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
            settled=settled,
        )


class _Summary(NamedTuple):
    """With an entry for each problem. The last fields are those of a `Belief`."""

    x: Array
    variance: Array
    probability: Array
    valid: Array
    score: Array
    size: Array
    noise: Array
    unexplained: Array
    nmse: Array
    tail: Array
    agreed: Array
    is_split: Array
    white: Array


def beliefs(
    problems: Sequence[Problem],
    settings: Settings,
    starts: Sequence[Sequence[Array] | None],
    effort: Effort | None = None,
) -> list[Belief | None]:
    """For problems on one gatherable A. Each start has an x for each problem, or is None for no column.

    A belief is None if x has too many nonzeros, or if time has run out.
    """
    found: list[Belief | None] = []
    for first in range(0, len(problems), _PROBLEMS_AT_A_TIME):
        part = slice(first, first + _PROBLEMS_AT_A_TIME)
        found += _beliefs(
            problems[part],
            settings,
            [each and each[part] for each in starts],
            effort or Effort.worth(problems[0].shape[1], len(problems)),
        )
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
    own = own_range(len(problems), problem.world.rank, problem.world.size)
    sampler = Sampler(
        gathered.design,
        Y[own],
        noises[own],
        settings.nonnegative,
        problem.watch.overdue,
        settings.scale_columns is not None,
    )
    found = _nothing(Y, len(gathered.order))
    if own.stop > own.start:
        with np.errstate(all="ignore"):  # A move among dependent columns scores NaN, and is not taken.
            found = _sample(sampler, [None if x is None else x[own] for x in starts], settings, effort)
    found = _joined(found, problem.world)
    x, variance = (gathered.own(each).reshape(shape) for each in (found.x, found.variance))
    posteriors = map(Posterior, variance, gathered.own(found.probability))
    figures = zip(*(each.tolist() for each in found[-8:]), strict=True)
    return [
        Belief(mean, posterior, *own) if valid else None
        for valid, mean, posterior, own in zip(found.valid, x, posteriors, figures, strict=True)
    ]


def _nothing(Y: Array, n: int) -> _Summary:
    """For no problem."""
    x, flags, figures = np.empty((0, Y.shape[1], n), Y.dtype), np.empty(0, bool), np.empty(0)
    return _Summary(x, x.real, np.empty((0, n)), flags, *[figures] * 6, *[flags] * 3)


def _joined(own: _Summary, world: World) -> _Summary:
    """Of the problems of all ranks, from one message."""
    if world.size == 1:
        return own
    fields = zip(own._fields, own, strict=True)
    records = np.empty(len(own.x), [(name, each.dtype, each.shape[1:]) for name, each in fields])
    for name, each in own._asdict().items():
        records[name] = each
    records = world.concatenate(records.view(np.uint8)).view(records.dtype)
    return _Summary(*(records[name].copy() for name in own._fields))


def _sample(sampler: Sampler, starts: Sequence[Array | None], settings: Settings, effort: Effort) -> _Summary:
    """On one rank."""
    found, design = _summary(sampler, starts, settings, effort), sampler.design
    if not effort.whitens:
        return found
    (_, sides, m), smooth = sampler.Y.shape, design.smooth

    def likenesses(part: slice) -> Array:
        measured = neighbour_likeness(sampler.Y[part] - found.x[part] @ design.A.T)
        return measured.clip(-_MOST_ALIKE, _MOST_ALIKE) * (
            np.abs(measured) > max(CHANCE / math.sqrt(m * sides), _ALIKE_ENOUGH)
        )

    def whiten(one: slice, likeness: float) -> None:
        white = design.like(_whitened(design.A.T, likeness).T)
        whitened = sampler._replace(
            design=white, Y=_whitened(sampler.Y[one], likeness), noises=sampler.noises[one]
        )
        again = _summary(whitened, [found.x[one], None], settings, effort)
        again.score[:] -= sides * (design.A.itemsize // 8) * (m - 1) / 2 * math.log(1 - likeness**2)
        again.white[:] = False
        if again.score > found.score[one] + _LIKELIER * found.white[one]:
            for whole, part in zip(found, again, strict=True):
                whole[one] = part

    # Noise that runs on from row to row passes for signal, so y and A are whitened if that is likelier. On
    # smooth columns the fit leaves no trace of such noise.
    for k in np.flatnonzero(((likenesses(slice(None)) != 0) | smooth) & found.valid & (found.noise > 0)):
        if smooth:
            whiten(slice(k, k + 1), _GUESS)
        if likeness := likenesses(slice(k, k + 1))[0]:
            whiten(slice(k, k + 1), likeness)
    return found


def _summary(
    sampler: Sampler, starts: Sequence[Array | None], settings: Settings, effort: Effort
) -> _Summary:
    design = sampler.design
    draws = Draws(design, sampler.chains(starts, settings.seed, effort))
    x, size = np.maximum(draws.mean, 0) if settings.nonnegative else draws.mean, draws.probability.sum(axis=1)
    misfit = np.mean(np.abs(sampler.Y - x @ design.A.T) ** 2, axis=(1, 2))
    # A table is rarely truly sparse, so there the choice of each column is charged too (Foster and George).
    charge = 2 * np.log(x.shape[-1] / np.maximum(size, 1)) * settings.intercept
    unexplained = np.maximum(draws.noise, misfit) * (1 + (1 + charge) * size / design.degrees)
    split = (draws.probability < SPLIT) & (np.sum(np.abs(x) ** 2, axis=1) > 10 * draws.noise[:, np.newaxis])
    least = 3 * native.LEAST_NOISE * np.vecdot(sampler.Y, sampler.Y).real.mean(axis=1)
    errors = np.where(
        (size > _INTERPOLATES * design.degrees) & (sampler.noises == 0), math.nan, draws.errors(x)
    )
    return _Summary(
        *(
            x,
            draws.variance,
            draws.probability,
            draws.valid,
            draws.score,
            size,
            draws.noise * (draws.noise > least),
            unexplained,
        ),
        *(*errors, draws.agreed, split.any(axis=1), np.ones(len(x), bool)),
    )


def _whitened(values: Array, likeness: float) -> Array:
    """Turns an AR(1) series along the last axis into white noise of the same variance."""
    later = (values[..., 1:] - likeness * values[..., :-1]) / math.sqrt(1 - likeness**2)
    return np.concatenate([values[..., :1], later], axis=-1)
