"""Compares the answers of `auto` by how well they should predict new rows. Everything is collective."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mpiamp.arrays import squares
from mpiamp.problem.outcome import HeldOut, Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.solvers import traits
from mpiamp.solvers.assessment.assess import DOUBTFUL

ACCURATE = 0.02
"""An NMSE so small that the data have fixed x, whatever the prior and the noise are like."""
_OPTIMISM = 4.0
"""Where y does not determine x, a model's own score can be this many times its cross-validated one."""
_OPTIMISM_ON_FEW_ROWS = 16.0
"""The same on few rows, which a model can all but interpolate without knowing it."""
_OPTIMISM_IF_HEAVY = 2.0
"""The same where the noise has heavy tails, since the model then fits the outliers."""
_RIVAL = 2.0
"""An answer whose score is within this factor of the best one's may be the right one."""
_SCORE_ERROR = 2.0
"""Over the root of the number of rows, this is the margin by which scores differ by chance."""
_UNDERSTATED = 6.0
"""An estimate of the error can be a few times too low, but rarely this many."""


class Entry:
    """An engine's answer, and what the policy asks of it."""

    def __init__(self, problem: Problem, outcome: Outcome) -> None:
        self._problem, self.outcome, self.score = problem, outcome, outcome.prediction_error
        self.is_validated = isinstance(outcome.evidence, HeldOut)
        self.reference = own = outcome.evidence if isinstance(outcome.evidence, Reference) else None
        # A fit that interpolates y has no score, and shows nothing of its own error.
        is_credible = own and math.isfinite(own.nmse + self.score) and not traits.has_few_labels(problem)
        self.nmse = own.nmse if own and is_credible else math.inf
        self.has_draws = bool(own and own.agreed and own.posterior and math.isfinite(self.score))
        """Whether it comes from chains that agree."""
        self._kurtosis: float | None = None

    @property
    def has_gaussian_noise(self) -> bool:
        """Not a `cached_property`, whose lock in Python 3.11 would hold up ranks that are threads."""
        problem = self._problem
        if self._kurtosis is None:
            self._kurtosis = problem.kurtosis(problem.y - problem.forward(self.outcome.x))
        return not traits.is_heavy_tailed(self._kurtosis, problem.shape[0])

    @property
    def is_sparse(self) -> bool:
        """Whether there are two rows for each nonzero, and enough of them for that to mean something."""
        posterior = self.reference and self.reference.posterior
        count = self._problem.columns.total(
            (posterior.support_probability if posterior else self.outcome.x != 0).sum()
        )
        return (
            math.isfinite(self.score)
            and 2 * max(float(count), traits.FEWEST_FOR_THEORY) <= self._problem.shape[0]
        )

    @property
    def fits_its_model(self) -> bool:
        return self.has_draws and self.has_gaussian_noise

    @property
    def is_determined(self) -> bool:
        """Whether chains under a model that fits have left x in little doubt."""
        return self.nmse < DOUBTFUL and self.fits_its_model

    @property
    def excess_variance(self) -> float:
        """That of its fit, over the noise's: the most by which another engine could predict better."""
        return self.score / self.outcome.noise_variance - 1 if self.outcome.noise_variance else math.inf

    @property
    def expected_error(self) -> float:
        """On new rows. A cross-validated score stands, and a model's own is corrected for its optimism."""
        if self.is_validated and self.outcome.status == "converged":
            return self.score
        optimism = 1 + (_OPTIMISM - 1) * min(self.nmse, 1) ** 2
        if self.nmse > DOUBTFUL and traits.has_few_rows(self._problem):
            optimism = _OPTIMISM_ON_FEW_ROWS
        optimism *= 1 if self.has_gaussian_noise else _OPTIMISM_IF_HEAVY
        return self.score * optimism * (1 if self.has_draws else margin(self._problem))


def margin(problem: Problem) -> float:
    """The factor by which two scores can differ by chance. Not collective."""
    return math.exp(_SCORE_ERROR / math.sqrt(problem.shape[0]))


def compared(problem: Problem, outcome: Outcome, earlier: Sequence[Entry]) -> Entry:
    """Its chains do not agree after all, if independent ones have found as good a fit far from theirs."""
    entry = Entry(problem, outcome)
    if not (entry.reference and entry.has_draws) or outcome.is_continuation:
        return entry
    for each in earlier:
        is_rival = each.reference and each.reference.posterior and each.score <= entry.score
        if is_rival and _distance(problem, each, entry.reference) > _UNDERSTATED * entry.nmse + 2 * each.nmse:
            return Entry(problem, replace(outcome, evidence=entry.reference._replace(agreed=False)))
    return entry


def choose(entries: Sequence[Entry]) -> Entry:
    """The answer that should predict new rows best, and of equal ones the last.

    Chains that have gone on from those of the same sampler, and agree, replace them.
    """
    replaced = [each for each in entries if each.outcome.is_continuation and each.has_draws][:-1]
    left = [each for each in reversed(entries) if each not in replaced]
    return min(left, key=lambda each: each.expected_error) if left[1:] else left[0]


def reference_for(problem: Problem, best: Entry, entries: Sequence[Entry]) -> Reference | None:
    """What judges the answer. Unless that is chains that agree, it answers for half of its distance to any
    rival, beyond the error that the rival admits: y cannot tell which of the two is right."""
    rivals = [each for each in entries if each.reference and each.score <= _RIVAL * best.score]
    first = min(rivals, key=lambda each: (not each.has_draws, each is not best, each.score), default=best)
    judge = (best if best.reference and best.reference.posterior else first).reference
    if judge is None or (judge.agreed and judge.posterior):
        return judge
    apart = max((_distance(problem, each, judge) - 2 * each.nmse for each in rivals), default=0)
    return judge._replace(nmse=max(judge.nmse, apart / 2), tail=max(judge.tail, apart))


def _distance(problem: Problem, entry: Entry, reference: Reference) -> float:
    return problem.relative_error(squares(entry.outcome.x - reference.x), reference.x)
