"""The policy of `auto`: take the engines of a route in turn until the best answer so far is good enough.

The best answer is the one that should predict new rows best. Everything is collective.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Generator, Sequence

from mpiamp.arrays import Array
from mpiamp.problem.outcome import HeldOut, Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import engines, traits
from mpiamp.solvers.assessment.assess import DOUBTFUL

_ACCURATE = 0.02
"""An NMSE so small that the data have fixed x, whatever the prior and the noise are like."""
_DETERMINED = 0.3
"""Up to this NMSE the data, and not the prior, decide how well a model predicts."""
_HOPELESS = 0.5
"""An NMSE so large that better sampling would not bring a sparse model within reach."""
_SPARE = 0.02
"""The variance of a fit, over that of the noise, that no user would notice in a prediction."""
_FEWEST_ROWS = 16
"""On fewer rows many supports fit, and only a search finds the smallest."""
_SCORE_ERROR = 2.0
"""Over the root of the number of rows, this is the margin by which scores differ by chance."""
_VARIANCE_UNDERSTATED = 4.0
"""On real tables the variance of a fit can be this many times what its model says."""
_NOISELESS = 1e-4
"""Beside y of unit power, so little noise may be the rounding of a Gram matrix, which a search sees
through."""
_OPTIMISM = 2.0
"""On real tables an engine's own score can be this many times too low, beside a cross-validated one."""


def route(
    problem: Problem, settings: Settings, best: Callable[[], Outcome | None]
) -> Generator[engines.Engine]:
    """The engines, cheapest first. `best` gives the best answer so far. A is probed only on the way."""
    single, enough_rows = problem.y.ndim == 1, problem.shape[0] >= traits.FEWEST_FOR_THEORY
    if settings.loss == "logistic":
        if enough_rows or problem.private:
            yield engines.gibbs_amp
        if not problem.private:
            yield engines.gibbs
        return
    if settings.has_prior or settings.damping:  # Only message passing can honour these.
        if enough_rows and not problem.row_energy:
            yield engines.amp
        yield from (engines.search, engines.vamp, engines.descent)
        if settings.has_prior:
            yield engines.mean_field
        return

    if problem.shape[0] < _FEWEST_ROWS or (
        settings.noise_variance == 0 and problem.shape[0] >= problem.shape[1]
    ):
        yield engines.search
    if problem.thin and single and not settings.nonnegative:
        yield engines.pursuit
    if traits.has_random_spectrum(problem):
        yield engines.vamp if problem.row_energy else engines.amp
    if traits.is_small(problem):
        yield engines.sample
    elif engines.suits_vamp(problem):
        yield engines.vamp
    instrument = not problem.explicit and problem.once(traits.is_instrument)
    if _seems_noiseless(problem, best()):
        yield engines.search
    if (enough_rows or not (single and traits.is_small(problem))) and (
        not _is_promising(best()) or _has_rows_to_spare(best())
    ):
        yield engines.gibbs_amp_if_able
    if single and not (instrument or (traits.is_large(problem) and has_draws(best()))):
        yield engines.vamp
    if is_refinable(problem, best()):
        yield engines.sample_again
    if has_draws(best()) and problem.explicit and problem.once(traits.has_flat_spectrum):
        return  # The engines that remain live on the strong directions of A.

    yield engines.search
    local = not problem.explicit or problem.once(traits.is_peaked)
    if local or not single:
        yield engines.adaptive
    if single and not instrument and not (local and traits.is_large(problem)):
        yield engines.descent


def good_enough(problem: Problem, settings: Settings, best: Outcome, taken: Collection[object]) -> str | None:
    """Why no other engine need be tried, if none need. `taken` has those that have run."""
    reference = best.evidence
    if best.status != "converged":
        return None
    if not best.prediction_error:
        return "a sparse x explains y to rounding" if best.exact else "x is not sparse, and y shows no noise"
    if settings.loss == "logistic":
        return "y has two classes"
    if settings.has_prior:
        return None if isinstance(reference, HeldOut) else "it has converged under the given prior"
    if math.isinf(best.prediction_error):
        return None
    if not isinstance(reference, Reference):
        sparse = problem.thin and _is_sparse(problem, best.x != 0)
        return "A is very sparse, and so is x" if sparse else None
    if reference.optimal and reference.noise and settings.noise_variance != 0:
        return "A behaves like a random matrix"
    if settings.noise_variance == 0:
        return None
    if engines.search not in taken and _seems_noiseless(problem, best):
        return None

    if reference.agreed and reference.nmse < _ACCURATE:
        return "the data leave x in little doubt"
    spare = engines.gibbs_amp_if_able in taken and _has_rows_to_spare(best)
    if spare and _has_gaussian_noise(problem, best):
        return "a few effects explain all of y that can be explained"
    if engines.sample_again not in taken and is_refinable(problem, best):
        return None
    if traits.is_large(problem) and reference.posterior:
        sparse = _is_sparse(problem, reference.posterior.support_probability)
        return "its chains agree" if reference.agreed else "x is sparse" if sparse else None
    plausible = has_draws(best) and reference.nmse < DOUBTFUL and _has_gaussian_noise(problem, best)
    return "the data determine x, and it leaves Gaussian noise" if plausible else None


def choose(problem: Problem, outcomes: Sequence[Outcome]) -> Outcome:
    """The answer that should predict new rows best."""
    margin = math.exp(_SCORE_ERROR / math.sqrt(problem.shape[0]))

    def score(outcome: Outcome) -> float:
        evidence = outcome.evidence
        return outcome.prediction_error * (
            1 if isinstance(evidence, Reference) and evidence.agreed else margin
        )

    validated = [each for each in outcomes if isinstance(each.evidence, HeldOut)]
    best = min(
        reversed([each for each in outcomes if not isinstance(each.evidence, HeldOut)] or validated),
        key=score,
    )
    if isinstance(best.evidence, Reference):
        tied = [each for each in outcomes if score(each) < margin * score(best)]
        # Of samplers that tie, the later one has gone on from the earlier.
        best = [best, *filter(has_draws, tied)][-1]
        # If that leaves x in doubt, a prior of another kind may suit it.
        if _nmse(best) > DOUBTFUL and min(map(_nmse, tied), default=math.inf) < _ACCURATE:
            best = min(tied, key=_nmse)
    if not (validated and validated[-1].status == "converged" and best.prediction_error):
        return best
    # Where x is not determined, a model's own score understates the variance of its fit.
    fair, judge = best.prediction_error, judge_of(best, outcomes)
    few_rows = problem.shape[0] < traits.FEWEST_FOR_THEORY
    if not (judge and judge.nmse < (_ACCURATE if few_rows or not judge.agreed else _DETERMINED)):
        if few_rows:
            return validated[-1]
        fair += (_VARIANCE_UNDERSTATED - 1) * max(fair - (best.noise_variance or 0), 0)
    fair *= 1 if _has_gaussian_noise(problem, best) else _OPTIMISM
    return validated[-1] if validated[-1].prediction_error <= fair else best


def judge_of(best: Outcome, outcomes: Sequence[Outcome]) -> Reference | None:
    """The reference that judges an answer: a sampler's draws, unless the answer predicts far better."""
    if isinstance(best.evidence, Reference) and (best.evidence.posterior or best.evidence.nmse < _ACCURATE):
        return best.evidence
    rivals = [each for each in outcomes if each.prediction_error <= _OPTIMISM * best.prediction_error]
    rivals.sort(key=lambda each: (not has_draws(each), each is not best, each.prediction_error))
    return next((each.evidence for each in rivals if isinstance(each.evidence, Reference)), None)


def has_draws(outcome: Outcome | None) -> bool:
    """Whether it comes from chains that agree, and do not interpolate y."""
    evidence = outcome.evidence if outcome and math.isfinite(outcome.prediction_error) else None
    return isinstance(evidence, Reference) and evidence.agreed and evidence.posterior is not None


def is_refinable(problem: Problem, best: Outcome | None) -> bool:
    """Whether sampling supports from the answers so far may improve on the best."""
    if problem.shape[0] < traits.FEWEST_FOR_THEORY or not traits.can_be_gathered(problem):
        return False
    if best and traits.is_large(problem) and (has_draws(best) or _HOPELESS <= _nmse(best) < math.inf):
        return False
    return best is None or not has_draws(best) or (_is_promising(best) and _has_gaussian_noise(problem, best))


def _is_promising(best: Outcome | None) -> bool:
    return best is not None and has_draws(best) and _nmse(best) < _HOPELESS


def _has_rows_to_spare(best: Outcome | None) -> bool:
    """Whether a sampler's fit has next to no variance, so that only its bias could be bettered."""
    return (
        best is not None
        and has_draws(best)
        and best.prediction_error < (1 + _SPARE) * (best.noise_variance or 0)
    )


def _nmse(outcome: Outcome) -> float:
    evidence = outcome.evidence
    return evidence.nmse if isinstance(evidence, Reference) and not math.isnan(evidence.nmse) else math.inf


def _seems_noiseless(problem: Problem, best: Outcome | None) -> bool:
    """On a tall A any small noise is suspect, since the columns may be nearly dependent."""
    least = _NOISELESS if problem.shape[0] >= problem.shape[1] else 0
    return traits.is_small(problem) and best is not None and (best.noise_variance or 0) <= least


def _is_sparse(problem: Problem, support: Array) -> bool:
    """Whether there are two rows for each nonzero, and enough of them for that to mean something."""
    return bool(
        2 * max(float(problem.columns.total(support.sum())), traits.FEWEST_FOR_THEORY) <= problem.shape[0]
    )


def _has_gaussian_noise(problem: Problem, outcome: Outcome) -> bool:
    kurtosis = problem.kurtosis(problem.y - problem.forward(outcome.x))
    return not traits.is_heavy_tailed(kurtosis, problem.shape[0])
