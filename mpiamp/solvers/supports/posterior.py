"""The posterior over supports, for right-hand sides that the ranks share out. Everything is collective."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, as_records, fields, squares
from mpiamp.denoisers.base import Posterior
from mpiamp.machine.kernels import native
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.duplicates import SPLIT
from mpiamp.solvers.supports.chains import Design, Draws, Sampler, autocorrelation
from mpiamp.solvers.supports.gathered import Gathered
from mpiamp.solvers.traits import UNMIXED

_CHANCE = 4.0
"""The standard errors beyond which a residual is autocorrelated."""
_LEAST_AUTOCORRELATION = 0.2
"""Less changes no error by much."""
_MOST_AUTOCORRELATION = 0.98
"""Whitening with more would leave little but rounding error."""
_GUESS = 0.7
"""The autocorrelation that is tried unseen where the columns are smooth, since the fit then absorbs it."""
_LIKELIER = 2
"""The nats by which autocorrelated noise must beat white noise."""
_INTERPOLATES = 0.9
"""With so many nonzeros for each row, y shows nothing of the noise, and so nothing of the error."""
_ACCURATE = 0.02
"""An NMSE that a stuck chain hardly ever claims."""
_PROBLEMS_AT_A_TIME = 256
"""Their draws take some tens of megabytes."""


class _Summary(NamedTuple):
    """With an entry for each problem."""

    x: Array
    variance: Array
    probability: Array
    sets: Array
    """For each column the number of its credible set, or 0."""
    score: Array
    """The log probability of the draws. NaN if x has too many nonzeros, or if time has run out."""
    noise: Array
    """0 if it is less than a Gram matrix resolves."""
    prediction_error: Array
    nmse: Array
    tail: Array
    agreed: Array


def sampled(
    problems: Sequence[Problem], settings: Settings, starts: Sequence[Sequence[Array] | None]
) -> list[Outcome | None]:
    """For problems on one small A. Each start has an x for each problem, or is None for no column."""
    gathered, found = problems[0].once(Gathered), list[Outcome | None]()
    for first in range(0, len(problems), _PROBLEMS_AT_A_TIME):
        part = slice(first, first + _PROBLEMS_AT_A_TIME)
        summary = _shared_out(gathered, problems[part], settings, [each and each[part] for each in starts])
        x, variance, probability = map(gathered.own, summary[:3])
        shape = problems[0].zeros().shape
        for k, (score, noise, error, nmse, tail, agreed) in enumerate(np.transpose(summary[4:]).tolist()):
            own, labels = x[k].reshape(shape), summary.sets[k]
            members = np.flatnonzero(labels)
            sets: dict[int, list[int]] = {}
            for label, column in sorted(
                zip(labels[members].tolist(), gathered.order[members].tolist(), strict=True)
            ):
                sets.setdefault(label, []).append(column)
            posterior = Posterior(variance[k].reshape(shape), probability[k])
            reference = Reference(own, nmse, tail, noise, posterior, sorted(sets.values()), bool(agreed))
            if not agreed and nmse > _ACCURATE:  # The one chain that counts may be stuck.
                posterior = posterior._replace(support_probability=np.minimum(probability[k], SPLIT))
                reference = reference._replace(
                    nmse=max(nmse, min(UNMIXED * nmse, 1)), posterior=posterior, credible_sets=[]
                )
            if math.isnan(nmse):
                cause = "x has about as many nonzeros as y has rows, so that any noise would pass for signal"
                reference = Reference(own, nmse, math.inf, noise, cause=cause, duplicates=())
            outcome = Outcome("search", "converged", own, reference, noise, error, is_continuation=True)
            found.append(outcome if math.isfinite(score) else None)
    return found


def _shared_out(
    gathered: Gathered,
    problems: Sequence[Problem],
    settings: Settings,
    given: Sequence[Sequence[Array] | None],
) -> _Summary:
    world, Y = problems[0].world, gathered.sides(problems)
    noises = (settings.noise_variance or 0) / np.array([each.y_unit for each in problems]) ** 2
    own = own_range(len(problems), world.rank, world.size)
    starts = [x and gathered.whole(np.array([np.atleast_2d(each) for each in x]))[own] for x in given]
    sampler = Sampler(gathered.design, Y[own], noises[own], settings, problems[0].watch.overdue)
    if own.stop == own.start:
        x = np.empty((0, Y.shape[1], len(gathered.order)), Y.dtype)
        return _joined(_Summary(x, x.real, x.real[:, 0], x.real[:, 0].astype(int), *np.empty((6, 0))), world)
    with np.errstate(all="ignore"):  # A move among dependent columns scores NaN, and is not taken.
        return _joined(_with_likelier_noise(sampler, _summary(sampler, starts)), world)  # type: ignore[arg-type]


def _joined(own: _Summary, world: World) -> _Summary:
    """Of the problems of all ranks, from one message."""
    if world.size == 1:
        return own
    return _Summary(*(each.copy() for each in fields(world.concatenate(as_records(*own)))))


def _with_likelier_noise(sampler: Sampler, found: _Summary) -> _Summary:
    """Autocorrelated noise passes for signal, so y and A are whitened where an AR(1) series is likelier."""
    design, (_, sides, m) = sampler.design, sampler.Y.shape

    def measured(part: slice) -> Array:
        found_now = autocorrelation(sampler.Y[part] - found.x[part] @ design.A.T)
        clear = np.abs(found_now) > max(_CHANCE / math.sqrt(m * sides), _LEAST_AUTOCORRELATION)
        return np.asarray(found_now.clip(-_MOST_AUTOCORRELATION, _MOST_AUTOCORRELATION) * clear)

    def whiten(one: slice, coefficient: float, margin: float) -> None:
        white = Design(_whitened(design.A.T, coefficient).T, design.scale, design.degrees)
        Y = _whitened(sampler.Y[one], coefficient)
        again = _summary(
            sampler._replace(design=white, Y=Y, noises=sampler.noises[one]), [found.x[one], None]
        )
        again.score[:] -= (
            sides * (design.A.itemsize // 8) * (m - 1) / 2 * math.log(1 - coefficient**2) + margin
        )
        if again.score > found.score[one]:
            for whole, part in zip(found, again, strict=True):
                whole[one] = part

    # Rows that were sorted by y are in no order of time.
    steps = np.diff(sampler.Y[:, 0].real)
    in_time = (steps.min(axis=1, initial=0) < 0) & (steps.max(axis=1, initial=0) > 0)
    doubted = (measured(slice(None)) != 0) | design.smooth
    for k in np.flatnonzero(doubted & in_time & np.isfinite(found.score) & (found.noise > 0)):
        if design.smooth:
            whiten(slice(k, k + 1), _GUESS, _LIKELIER)
        if coefficient := measured(slice(k, k + 1))[0]:
            whiten(slice(k, k + 1), coefficient, _LIKELIER)
    return found


def _summary(sampler: Sampler, starts: Sequence[Array | None]) -> _Summary:
    design, draws = sampler.design, Draws(sampler.design, sampler.chains(starts))
    x = np.maximum(draws.mean, 0) if sampler.settings.nonnegative else draws.mean
    size, misfit = draws.probability.sum(axis=1), squares(sampler.Y - x @ design.A.T).mean(axis=(1, 2))
    misfit *= len(design.A) / design.degrees
    # The variance of the fit is what the residual lacks of the noise, and new rows have it in excess.
    prediction_error = np.maximum(
        draws.noise**2 / misfit, np.maximum(draws.noise, misfit) * (1 + size / design.degrees)
    )
    resolved = draws.noise > 3 * native.LEAST_NOISE * np.vecdot(sampler.Y, sampler.Y).real.mean(axis=1)
    prediction_error = np.where(resolved, prediction_error, draws.noise)
    errors = np.where(
        (size > _INTERPOLATES * design.degrees) & (sampler.noises == 0), math.nan, draws.errors(x)
    )
    figures = draws.score, draws.noise * resolved, prediction_error, *errors, 1.0 * draws.agreed
    return _Summary(x, draws.variance, draws.probability, draws.credible_sets(), *figures)


def _whitened(values: Array, coefficient: float) -> Array:
    """Turns an AR(1) series along the last axis into white noise of the same variance."""
    later = (values[..., 1:] - coefficient * values[..., :-1]) / math.sqrt(1 - coefficient**2)
    return np.concatenate([values[..., :1], later], axis=-1)
