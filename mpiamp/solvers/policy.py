"""The policy of `auto`: take the engines of a route in turn until the best answer so far is good enough.

An engine that cannot take a problem gives no answer. Everything is collective.
"""

from collections.abc import Callable, Generator

from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import engines, traits
from mpiamp.solvers.ranking import ACCURATE, Entry, margin

_FEWEST_FOR_CHAINS = 16
"""On fewer rows many supports fit, and only a search finds the smallest."""
_UNDETERMINED = 0.5
"""From this NMSE on, y shows less of x than it hides, and longer chains would show no more."""
_UNEXPLAINED = 0.95
"""A fit whose score is this share of the power of y has found nothing."""
_CLOSE = 0.01
"""A score that instruments reach, and tables of measurements hardly do."""
_UNNOTICED = 0.02
"""The variance of a fit, over that of the noise, that no user would notice in a prediction."""


def route(problem: Problem, settings: Settings, best: Callable[[], Entry]) -> Generator[engines.Engine]:
    """The engines, cheapest first. `best` gives the best answer so far. A is probed only on the way."""
    few_rows, single = traits.has_few_rows(problem), problem.y.ndim == 1
    if settings.loss == "logistic":
        if problem.private or not few_rows:
            yield engines.gibbs_amp
        if not problem.private:
            yield engines.gibbs
        return
    if settings.has_prior or settings.damping:  # Only message passing can honour these.
        if not (few_rows or problem.row_energy):
            yield engines.amp
        yield from (engines.search, engines.vamp, engines.descent, engines.mean_field)
        return

    if settings.is_picture and (settings.picture_denoiser or traits.shows_neighbours(problem, settings)):
        yield engines.picture
    if settings.start is not None:
        yield engines.sample  # Message passing has no use for a start.
    if problem.thin and single and not settings.nonnegative:
        yield engines.pursuit
    if traits.has_random_spectrum(problem):
        yield engines.vamp if problem.row_energy else engines.amp
    if problem.shape[0] < _FEWEST_FOR_CHAINS:
        yield engines.search
    small = traits.is_small(problem)
    if small:
        yield engines.sample
    if vamp_first := single and not small and engines.defeats_panels(problem):
        yield engines.vamp_refined
    # On few rows a learned prior fits the noise, and is sure of it.
    if not (best().is_determined or (few_rows and single and small)):
        yield engines.gibbs_amp_if_able
    if _leaves_little_to_gain(problem, best()):
        return

    instrument = not problem.explicit and problem.once(traits.is_instrument)
    if single and not (vamp_first or instrument or best().is_determined):
        yield engines.vamp
    if not best().has_draws or (best().nmse < _UNDETERMINED and best().has_gaussian_noise):
        yield engines.refine
    if best().is_determined:
        return
    yield engines.search
    # The engines that remain are akin to ridge regression. On few rows, no model's own score outranks it.
    ridge_must_reach = _UNEXPLAINED if few_rows else min(margin(problem) ** 2 * best().score, _UNEXPLAINED)
    if best().fits_its_model and traits.ridge_score(problem) > ridge_must_reach:
        return
    local = not problem.explicit or problem.once(traits.is_peaked)
    if local or not single:
        yield engines.adaptive
    if single and not instrument and not (local and _is_slow_for_descent(problem, best())):
        yield engines.descent


def _is_slow_for_descent(problem: Problem, best: Entry) -> bool:
    """Whether its path would be long before it fits as closely. A wide A of few rows is soon interpolated."""
    m, n = problem.shape
    return traits.is_large(problem) or (best.score < _CLOSE and m >= min(n, traits.FEWEST_FOR_THEORY))


def _leaves_little_to_gain(problem: Problem, best: Entry) -> bool:
    """Whether other engines could gain too little on a sampler's answer to repay their time."""
    if traits.is_large(problem):
        return best.has_draws or bool(
            best.reference and best.is_sparse and not traits.can_be_gathered(problem)
        )
    return not traits.has_few_rows(problem) and best.excess_variance < _UNNOTICED and best.fits_its_model


def good_enough(problem: Problem, settings: Settings, best: Entry) -> str | None:
    """Why no other engine need be tried, if none need."""
    if best.outcome.status != "converged":
        return None
    if best.outcome.details.get("fit") == "picture":
        return None if engines.may_be_sparse(best.outcome) else "x is a picture"
    if not best.outcome.prediction_error:
        return (
            "a sparse x explains y to rounding"
            if best.outcome.exact
            else "x is not sparse, and y shows no noise"
        )
    if settings.loss == "logistic" or (settings.has_prior and not best.is_validated):
        return "it has converged under the given model"
    if settings.noise_variance == 0:
        return None
    if best.reference and best.reference.optimal and best.reference.noise:
        return "A behaves like a random matrix"
    if best.reference is None and problem.thin and best.is_sparse:
        return "A is very sparse, and so is x"
    accurate = best.reference and best.reference.agreed and best.nmse < ACCURATE
    return "the data leave x in little doubt" if accurate else None
