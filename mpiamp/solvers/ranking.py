"""Compares the answers of `auto` by how well they should predict new rows. Everything is collective."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from mpiamp.arrays import squares
from mpiamp.problem.outcome import HeldOut, Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.solvers import traits
from mpiamp.solvers.assessment.assess import DOUBTFUL
from mpiamp.solvers.control import CHANCE_GAIN

ACCURATE = 0.02
"""An NMSE so small that the data have fixed x, whatever the prior and the noise are like."""
_DETERMINED = 0.3
"""Up to this NMSE the data, and not the prior, decide how well a model predicts."""
_UNDETERMINED = 0.5
"""From this NMSE on, y shows less of x than it hides."""
_UNNOTICED = 0.02
"""The variance of a fit, over that of the noise, that no user would notice in a prediction."""
_CROWDED = 0.2
"""The same, from which effects that lie in few rows get in each other's way, and joint moves gain much."""
_CLOSE = 0.01
"""A prediction error, over the power of y, that instruments reach and tables of measurements hardly do."""
_SURER = 6.0
"""A linearised estimate of the error can be a few times too low, but rarely this many."""
_SCORE_ERROR = 2.0
"""Over the root of the number of rows, this is the margin by which scores differ by chance."""
_VARIANCE_UNDERSTATED = 4.0
"""On real tables the variance of a fit can be this many times what its model says."""
_OPTIMISM = 2.0
"""On real tables an engine's own score can be this many times too low, beside a cross-validated one."""


class Entry:
    """An engine's answer, and what the policy asks of it."""

    def __init__(self, problem: Problem, outcome: Outcome) -> None:
        self._problem, self.outcome, self.score = problem, outcome, outcome.prediction_error
        self.is_validated = isinstance(outcome.evidence, HeldOut)
        self.reference = own = outcome.evidence if isinstance(outcome.evidence, Reference) else None
        # A fit that interpolates y has no score, and shows nothing of its own error.
        self.nmse = own.nmse if own and math.isfinite(own.nmse + self.score) else math.inf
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
    def is_plausible(self) -> bool:
        """Whether a sampler has determined x, and its model fits."""
        return self.has_draws and self.nmse < DOUBTFUL and self.has_gaussian_noise

    @property
    def is_misspecified(self) -> bool:
        """Whether chains agree, and yet their model does not fit, so that longer ones would not help."""
        return self.has_draws and not (self.nmse < _UNDETERMINED and self.has_gaussian_noise)

    @property
    def leaves_little(self) -> bool:
        """Whether it predicts y so closely that a path of penalties would take long to get as far."""
        return self.score < _CLOSE and self._problem.shape[0] >= traits.FEWEST_FOR_THEORY

    @property
    def is_conclusive(self) -> bool:
        """Whether other engines could gain too little on a sampler's answer to repay their time."""
        problem = self._problem
        if problem.shape[0] < traits.FEWEST_FOR_THEORY:
            return self.is_plausible
        variance = self.score / (self.outcome.noise_variance or math.inf) - 1
        if not traits.is_large(problem):
            return self.has_draws and 0 <= variance < _UNNOTICED and self.has_gaussian_noise
        if traits.can_be_gathered(problem):
            return self.has_draws and not (variance > _CROWDED and problem.once(traits.is_peaked))
        return self.has_draws or bool(self.reference and self.is_sparse)


def compared(problem: Problem, outcome: Outcome, earlier: Sequence[Entry]) -> Entry:
    """Its chains do not agree after all, if independent ones have found as good a fit far from theirs."""
    entry = Entry(problem, outcome)
    if not (entry.reference and entry.has_draws) or outcome.method == "search":  # That goes on from them.
        return entry
    for each in earlier:
        is_rival = each.reference and each.reference.posterior and each.score <= entry.score
        if is_rival and _distance(problem, each, entry.reference) > _SURER * (each.nmse + entry.nmse):
            return Entry(problem, replace(outcome, evidence=entry.reference._replace(agreed=False)))
    return entry


def choose(problem: Problem, entries: Sequence[Entry]) -> Entry:
    """The answer that should predict new rows best."""
    margin = math.exp(_SCORE_ERROR / math.sqrt(problem.shape[0]))

    def score(entry: Entry) -> float:
        return entry.score * (1 if entry.reference and entry.reference.agreed else margin)

    validated = [each for each in entries if each.is_validated]
    best = min(reversed([each for each in entries if not each.is_validated] or validated), key=score)
    if best.reference:
        if samplers := [each for each in entries if each.has_draws and score(each) < margin * score(best)]:
            # Of those that tie, the sampler of supports has gone on from the earlier ones. The richer prior
            # of another must gain more than chance would give it.
            first, last = samplers[0], samplers[-1]
            gains = last.score < first.score * math.exp(-CHANCE_GAIN / problem.shape[0])
            best = last if gains or last.outcome.method == "search" else first
        # If that leaves x in doubt, a prior of another kind may suit it, though it seems to predict worse.
        surest = min(
            (each for each in entries if score(each) <= margin**2 * score(best)), key=lambda each: each.nmse
        )
        if best.nmse > max(DOUBTFUL, _SURER * surest.nmse):
            best = surest
    if not (validated and validated[-1].outcome.status == "converged" and best.score):
        return best
    # Where x is not determined, a model's own score understates the variance of its fit.
    fair, judge = best.score, _judge(best, _rivals(best, entries))
    few_rows = problem.shape[0] < traits.FEWEST_FOR_THEORY
    if not (judge and judge.nmse < (ACCURATE if few_rows or not judge.agreed else _DETERMINED)):
        # A model that claims a great lead on validation, and yet cannot say what x is, has fitted noise.
        if few_rows or (best.nmse > _UNDETERMINED and _OPTIMISM * best.score < validated[-1].score):
            return validated[-1]
        fair += (_VARIANCE_UNDERSTATED - 1) * max(fair - (best.outcome.noise_variance or 0), 0)
    fair *= 1 if best.has_gaussian_noise else _OPTIMISM
    return validated[-1] if validated[-1].score <= fair else best


def reference_for(problem: Problem, best: Entry, entries: Sequence[Entry]) -> Reference | None:
    """What judges the answer. Unless that is chains that agree, it answers for half of its distance to any
    rival, beyond the error that the rival admits: y cannot tell which of the two is right."""
    rivals = _rivals(best, entries)
    judge = _judge(best, rivals)
    if judge is None or (judge.agreed and judge.posterior):
        return judge
    apart = max((_distance(problem, each, judge) - 2 * each.nmse for each in rivals), default=0)
    return judge._replace(nmse=max(judge.nmse, apart / 2), tail=max(judge.tail, apart))


def _distance(problem: Problem, entry: Entry, reference: Reference) -> float:
    return problem.relative_error(squares(entry.outcome.x - reference.x), reference.x)


def _rivals(best: Entry, entries: Sequence[Entry]) -> list[Entry]:
    """The answers with a reference that do not predict far worse, those with draws first."""
    rivals = [each for each in entries if each.reference and each.score <= _OPTIMISM * best.score]
    return sorted(rivals, key=lambda each: (not each.has_draws, each is not best, each.score))


def _judge(best: Entry, rivals: Sequence[Entry]) -> Reference | None:
    if not rivals:
        return best.reference
    is_surer = best.nmse < max(ACCURATE, rivals[0].nmse / _SURER)
    return (
        best.reference if best.reference and (best.reference.posterior or is_surer) else rivals[0].reference
    )
