"""Finds a reference for each answer, and judges the answer by it. Everything is collective.

docs/errors.md describes the references, in the order in which they are tried.
"""

from collections.abc import Sequence

import numpy as np

from mpiamp.arrays import squares
from mpiamp.problem.outcome import Assessment, Exact, GaussianView, Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import Stopped
from mpiamp.settings import Settings
from mpiamp.solvers.assessment import faint, linearised, notes, theory
from mpiamp.solvers.assessment.uniqueness import of_exact_answer
from mpiamp.solvers.duplicates import with_duplicates
from mpiamp.solvers.traits import DETECTABLE, is_random, is_small

DOUBTFUL = 0.12
"""An answer is uncertain if its NMSE may well be above this."""
_QUICK_ENTRIES = 4e5
"""Up to this size, sampling supports takes no longer than a lasso whose penalty is given."""
_DISTANCE_TAIL = 1.5
"""The part of an error that is distance from the reference varies little, and stays below this multiple."""


def assess(problems: Sequence[Problem], settings: Settings, outcomes: Sequence[Outcome]) -> list[Assessment]:
    """For each right-hand side, or for each penalty of a path."""
    with np.errstate(all="ignore"):
        if len(problems) > 1 and problems[0] is problems[1]:
            # The fit that should predict best leads to a reference for the whole path.
            used = problems[0].columns.total([np.count_nonzero(each.x) for each in outcomes])
            scores = [each.residual or 0 for each in outcomes] / np.maximum(problems[0].shape[0] - used, 1e-9)
            references = [_reference(problems[0], settings, outcomes[int(np.argmin(scores))])] * len(outcomes)
        else:
            references = [
                _reference(each, settings, own) for each, own in zip(problems, outcomes, strict=True)
            ]
        return list(map(_judged, problems, outcomes, references))


def _reference(problem: Problem, settings: Settings, outcome: Outcome) -> Reference | None:
    evidence, stopped = outcome.evidence, problem.watch.stop
    try:
        if isinstance(evidence, Reference):
            sought = stopped or evidence.duplicates is not None
            return evidence if sought else with_duplicates(problem, evidence)
        if found := theory.own_reference(problem, outcome):
            return found
        if stopped or settings.loss == "logistic":
            return None
        if isinstance(evidence, Exact):
            return of_exact_answer(problem, outcome.x, settings.seed)
        noise = outcome.noise_variance or 0
        debiased = not isinstance(evidence, GaussianView) and is_random(problem, outcome.x, noise)
        if debiased and (found := theory.of_sparse_answer(problem, outcome, settings)):
            return found
        if is_small(problem) and (not settings.states_objective or np.prod(problem.shape) <= _QUICK_ENTRIES):
            from mpiamp.solvers.supports.posterior import sampled

            if (chains := sampled([problem], settings, [[outcome.x], None, None])[0]) is not None:
                assert isinstance(chains.evidence, Reference)
                return with_duplicates(problem, chains.evidence)
        return linearised.of_any_answer(problem, outcome, settings)
    except Stopped:
        return None


def _judged(problem: Problem, outcome: Outcome, reference: Reference | None) -> Assessment:
    if reference is None:
        return Assessment(None, True, notes.on_doubt(outcome, None, True, None, False, False))
    distance = 0.0
    if reference.x is not outcome.x:
        least = DETECTABLE * min(reference.noise, 1)
        distance = problem.relative_error(squares(outcome.x - reference.x), reference.x, False, least)
    hidden, worst = faint.hidden_error(problem, reference)
    if worst > max(reference.tail, DOUBTFUL):
        reference = reference._replace(
            cause="Some columns are zero or too faint for y to show their entries of x"
        )
    own_tail = max(reference.tail, worst)
    estimate, uncertain = (
        distance + max(reference.nmse, hidden),
        not _DISTANCE_TAIL * distance + own_tail <= DOUBTFUL,
    )
    offset = notes.lacks_intercept(problem, outcome, reference, uncertain)
    # With an offset that the model lacks, the error was estimated under a model that is wrong.
    nmse = float(estimate) if np.isfinite(estimate) and not (offset and uncertain) else None
    sentences = notes.on_doubt(
        outcome, nmse, uncertain, reference, own_tail <= min(DOUBTFUL, distance), offset
    )
    if not isinstance(outcome.evidence, Exact | GaussianView | Reference):
        return Assessment(nmse, uncertain, sentences)
    return Assessment(nmse, uncertain, sentences, reference.posterior, reference.credible_sets)
