"""The engines of `auto` for a small A, whose answers are called "search". Everything is collective."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.problem.outcome import Exact, Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import finish
from mpiamp.solvers.supports.chains import LARGEST
from mpiamp.solvers.supports.gathered import Gathered
from mpiamp.solvers.supports.posterior import sampled
from mpiamp.solvers.supports.sparsest import sparsest
from mpiamp.solvers.traits import DETECTABLE, can_be_gathered, has_few_rows, is_small

_MOST_STARTS = 3
"""Earlier answers from which chains go on. No more engines come before."""
_MOST_WORK = 1e7
"""The m N min(m, N) up to which a search takes a few hundredths of a second."""
_NOISELESS = 1e-4
"""Beside y of unit power, so little noise may be the rounding of the Gram matrix of a tall A."""
_OVERSTATED = 10
"""A score that is this many times the noise comes from a residual that is as many times below it."""
_POSSIBLE = 0.1
"""Least squares starts from the columns of at least this probability."""
_DENSE = 0.8
"""A square system is solved as it stands if this share of x is in use, ..."""
_HARMLESS = 0.1
"""... and if that moves x by at most this NMSE."""


def sample(
    problems: Sequence[Problem], settings: Settings, earlier: Sequence[Sequence[Outcome]]
) -> list[Outcome | None]:
    """The posterior mean, or the exact answer that it leads to. Two chains start from nothing."""
    return _sampled(problems, settings, [None, None, *_best_of(earlier)[:1]])


def refine(
    problems: Sequence[Problem], settings: Settings, earlier: Sequence[Sequence[Outcome]]
) -> list[Outcome | None]:
    """The same, from at least two chains that go on from the best earlier answers."""
    starts = _best_of(earlier)
    is_able = starts and can_be_gathered(problems[0])
    if not is_able or all(map(_are_too_dense, problems, earlier)):
        return [None] * len(problems)
    return _sampled(problems, settings, starts if starts[1:] else 2 * starts)


def search(problem: Problem, settings: Settings) -> Outcome | None:
    """The sparsest x that explains y to rounding, if a search on rank 0 finds one."""
    (m, n), found = problem.shape, None
    if not (is_small(problem) and finish.may_be_exact(settings) and (m >= n or m * m * n <= _MOST_WORK)):
        return None
    gathered = problem.once(Gathered)
    Y = gathered.sides([problem])[0].T
    if problem.world.rank == 0:
        with np.errstate(all="ignore"):
            found = sparsest(gathered.design.A, Y, problem, settings)
    if (found := problem.world.agree(found)) is None:
        return None
    x, proven = gathered.own(found[0].T).reshape(problem.zeros().shape), found[1]
    if not proven and not has_few_rows(problem) and settings.noise_variance != 0:
        return None  # So many columns that fit by chance are a worse guess than a regularised fit.
    return Outcome("search", "converged", x, Exact() if proven else None, 0.0, 0.0)


def _are_too_dense(problem: Problem, answers: Sequence[Outcome]) -> bool:
    """Whether all that have a score have more clear effects than a chain can hold."""
    counts = [
        np.count_nonzero(
            squares(np.atleast_2d(each.x)).mean(axis=0) > DETECTABLE * (each.noise_variance or 0)
        )
        for each in answers
        if each.prediction_error < math.inf
    ]
    return bool(counts) and bool(problem.columns.total(counts).min() > LARGEST)


def _best_of(earlier: Sequence[Sequence[Outcome]]) -> list[list[Array]]:
    """For each place in the ranking, an x for each problem."""
    ranked = [sorted(own, key=lambda each: each.prediction_error) for own in earlier]
    ranked = [own[:1] + [each for each in own[1:] if each.prediction_error < math.inf] for own in ranked]
    return [[own[place].x for own in ranked] for place in range(min(_MOST_STARTS, *map(len, ranked)))]


def _sampled(
    problems: Sequence[Problem], settings: Settings, starts: Sequence[Sequence[Array] | None]
) -> list[Outcome | None]:
    found = sampled(problems, settings, starts)
    return [own and _finished(problem, settings, own) for problem, own in zip(problems, found, strict=True)]


def _finished(problem: Problem, settings: Settings, outcome: Outcome) -> Outcome:
    reference, (m, n) = outcome.evidence, problem.shape
    assert isinstance(reference, Reference)
    if not finish.may_be_exact(settings):
        return outcome
    probability = reference.posterior.support_probability if reference.posterior else np.ones(len(outcome.x))
    # Without noise the chains' estimate of it falls slowly, and their residual is far below it.
    if outcome.prediction_error >= _OVERSTATED * reference.noise and outcome.x.ndim == 1:
        fit = finish.pursue(problem, np.flatnonzero(probability > _POSSIBLE), outcome.x)
        if fit.is_answer(problem, settings):
            return fit.outcome(outcome.method, {})
    seems_noiseless = settings.noise_variance == 0 or reference.noise <= _NOISELESS * (m >= n)
    if seems_noiseless and (exact := search(problem, settings)):
        return exact
    if (
        outcome.x.ndim > 1
        or m != n
        or settings.nonnegative
        or problem.columns.total(probability.sum()) < _DENSE * n
    ):
        return outcome
    # Shrinking x pays only against noise.
    gathered = problem.once(Gathered)
    x = gathered.own(
        problem.world.settled(np.linalg.lstsq(gathered.design.A, gathered.sides([problem])[0, 0])[0])
    )
    change, size = problem.columns.total([energy(x - outcome.x), energy(x)])
    return outcome if change > _HARMLESS * size else replace(outcome, x=x, prediction_error=0.0)
