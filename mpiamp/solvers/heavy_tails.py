"""A second look at the effects that rest on few rows, where the noise is not Gaussian.

The engines take the product of a column with the noise to be Gaussian. For a rare variant under a skewed
trait, or under a rare class, it is not, and one large residual would make an effect certain. Each such
effect is therefore tested again under Student's t, or under the logistic likelihood itself. Everything is
collective.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.denoisers.base import Posterior
from mpiamp.machine.kernels import native
from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.solvers.traits import is_heavy_tailed

_POSSIBLE = 0.02
"""A column with a lower probability holds next to nothing of an effect."""
_EXCESS_KURTOSIS = 0.02
"""Of a column's product with the noise. With less, five deviations are under twice as likely as if
Gaussian."""
_DEGREES = 2.0 ** np.arange(6)[:, np.newaxis]
"""Of freedom, among which the likeliest Student's t is chosen."""
_STEPS = 12
"""Of expectation-maximisation, which bring its scale to within a few per cent."""
_MULTIPLES = np.linspace(0, 2, 17)
"""Of an effect, at which its likelihood is compared."""


class _Noise(NamedTuple):
    residual: Array
    log_likelihood: Callable[[Array], Array]
    """Of the local rows, for each of a stack of changes to the fit."""
    scale: float
    """The size of an effect that a row can just resolve."""


def allow_for_heavy_tails(problem: Problem, outcome: Outcome) -> Outcome:
    """The outcome with no effect likelier or more precise than the rows that carry it can show."""
    reference = outcome.evidence
    if not isinstance(reference, Reference) or reference.posterior is None:
        return outcome
    if reference.optimal and not is_heavy_tailed(problem.kurtosis(problem.y), problem.shape[0]):
        return outcome  # The columns of a random matrix are misled only by outliers that show in y itself.
    if outcome.x.ndim > 1 or outcome.x.dtype.kind == "c" or problem.rows.secret or not reference.noise:
        return outcome
    problem, x, (variance, probability) = (
        problem.on_observed_rows().with_column_means(),
        reference.x,
        reference.posterior,
    )
    if (
        noise := _student(problem, x) if outcome.coordinates is None else _logistic(problem, outcome)
    ) is None:
        return outcome

    index = problem.columns.agree(np.flatnonzero(probability > _POSSIBLE))
    excess = problem.kurtosis(noise.residual) - 3
    powers, spreads = np.zeros((2, len(x)))
    for part, columns in problem.block.column_stacks(index):
        powers[part], spreads[part] = problem.rows.sum(
            np.array([(columns**4).sum(axis=1), columns**2 @ noise.residual**2])
        )
    index = problem.columns.agree(index[excess * powers[index] > _EXCESS_KURTOSIS])
    groups = _groups(problem, index[np.argsort(-probability[index], kind="stable")])
    factors, multiples = np.reshape([_tested(problem, noise, group, x[group]) for group in groups], (-1, 2)).T

    # The prior odds follow from the effects that are beyond doubt.
    others = probability.sum() - probability[index].sum()
    effects = 1 + problem.columns.total(others + np.count_nonzero(factors > math.log(problem.shape[1])))
    kept, x = np.ones(len(x)), x.copy()
    for group, factor, multiple in zip(groups, factors, multiples, strict=True):
        if outcome.coordinates is not None:  # The sampler's probits overstate the log odds of a rare class.
            x[group] *= min(multiple, 1)
        log_odds = factor + math.log(effects * len(group) / problem.shape[1])
        kept[group] = min(math.exp(-np.logaddexp(0, -log_odds)) / min(probability[group].sum(), 1), 1)
    extra = kept * (1 - kept) * squares(x)
    if outcome.coordinates is None:
        # The sandwich estimate, with the share of each residual that the effect has absorbed put back.
        sandwich = probability * spreads / np.maximum(1 - powers, 1 / 2) ** 2
        extra[index] += kept[index] * np.maximum(sandwich - variance, 0)[index]

    doubted = set(
        problem.columns.gather_product(
            np.flatnonzero(kept < native.COVERAGE) + problem.columns.own.start
        ).tolist()
    )
    posterior, added = (
        Posterior(kept * variance + extra, kept * probability),
        problem.relative_error(extra, kept * x),
    )
    changed = reference._replace(
        x=kept * x,
        nmse=reference.nmse + added * max(1 - reference.nmse, 0),
        tail=reference.tail + 2 * added,
        posterior=posterior,
        credible_sets=reference.credible_sets
        and [each for each in reference.credible_sets if doubted.isdisjoint(each)],
    )
    if reference.x is not outcome.x:
        return replace(outcome, evidence=changed)
    return replace(
        outcome,
        x=changed.x,
        evidence=changed,
        residual=None if outcome.coordinates is None else outcome.residual,
    )


def _groups(problem: Problem, index: Array) -> list[Array]:
    """Each column with the later ones that may share its effect."""
    if not len(index):
        return []
    near = problem.columns.agree(np.abs(problem.rows.sum(problem.block.gram(index))) >= native.PURITY)
    groups, free = [], np.ones(len(index), bool)
    for lead in range(len(index)):
        if free[lead]:
            groups.append(index[members := free & (near[lead] | (index == index[lead]))])
            free &= ~members
    return groups


def _tested(problem: Problem, noise: _Noise, group: Array, x: Array) -> tuple[float, float]:
    """The log Bayes factor for an effect along that fit, by Schwarz's approximation, and its
    likeliest multiple."""
    fit = problem.block.columns(group).forward(x)
    size, *likelihoods = problem.rows.sum(
        np.append(fit @ fit, noise.log_likelihood(np.outer(_MULTIPLES - 1, fit)))
    )
    gain = max(likelihoods) - likelihoods[0]
    cost = (1 + math.log(1 + max(2 * gain, size / noise.scale**2))) / 2
    return gain - cost, _MULTIPLES[np.argmax(likelihoods)]


def _student(problem: Problem, x: Array) -> _Noise | None:
    r, m = problem.y - problem.forward(x), problem.shape[0]
    if not is_heavy_tailed(problem.kurtosis(r), m):
        return None
    centres, variances = 0 * _DEGREES, problem.norm(r) ** 2 / m + 0 * _DEGREES
    for _ in range(_STEPS):
        weights = (_DEGREES + 1) / (_DEGREES + (r - centres) ** 2 / variances)
        total, first, second = problem.rows.total([weights.sum(axis=1), weights @ r, weights @ r**2])[
            ..., np.newaxis
        ]
        centres = first / total
        variances = np.maximum(second / total - centres**2, problem.precision**2)

    def logs(values: Array, k: int | slice) -> Array:
        return np.asarray(
            -(_DEGREES[k] + 1) / 2 * np.log1p((values - centres[k]) ** 2 / (_DEGREES[k] * variances[k]))
        )

    constants = [math.lgamma((each + 1) / 2) - math.lgamma(each / 2) for each in _DEGREES[:, 0]]
    totals = problem.rows.total(logs(r, slice(None)).sum(axis=1)) + m * (
        constants - np.log(_DEGREES * variances)[:, 0] / 2
    )
    best = int(totals.argmax())
    return _Noise(r, lambda changes: logs(r - changes, best).sum(axis=1), math.sqrt(variances[best, 0]))


def _logistic(problem: Problem, outcome: Outcome) -> _Noise | None:
    assert problem.fixed is not None
    signs, roots = problem.given_y, problem.fixed.weighting.factor
    margins = (
        signs
        * (problem.y_unit * problem.forward(outcome.x) + problem.fixed.basis @ np.array(outcome.coordinates))
        / roots
    )
    r = signs * roots * np.exp(-np.logaddexp(0, margins))
    if not is_heavy_tailed(problem.kurtosis(r), problem.shape[0]):
        return None
    return _Noise(
        r,
        lambda changes: -np.logaddexp(0, -margins - signs * problem.y_unit * changes / roots) @ roots**2,
        math.inf,
    )
