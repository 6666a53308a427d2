"""Sets each outcome's error, doubt and probabilities, by the best way that is affordable. Collective.

docs/errors.md describes the ways, in this order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import Stopped
from mpiamp.settings import Settings
from mpiamp.solvers.control import CHANCE_GAIN
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.structure import probed
from mpiamp.solvers.supports.limits import QUICK_ENTRIES, SPLIT, TAIL_FACTOR, gatherable
from mpiamp.solvers.verification import linearised, notes, theory
from mpiamp.solvers.verification.finding import DETECTABLE, Finding, relative, user_weights
from mpiamp.solvers.verification.look_alikes import ambiguous
from mpiamp.solvers.verification.uniqueness import of_exact_answer

if TYPE_CHECKING:
    from mpiamp.solvers.supports.posterior import Belief

DOUBTFUL = 0.12
"""An answer is uncertain if its NMSE may well be above this."""
_MESSAGE_PASSING = ("mp-amp", "c-mp-amp", "async-amp", "vamp")
_FAINT, _RARE = 0.1, 0.05
"""A column with this share of the usual energy may hide an entry of x. That counts from such a chance on."""
_MEAN_OVER_TYPICAL, _CLEARLY = 3.5, 30
"""The mean of a Gaussian's square over its geometric mean, and six times the variance of its logarithm."""
_OVERSTATED = 0.25
"""By so much a sampler's own probability may exceed the check's."""
_CLEAR, _FARTHER = 0.05, 2
"""`auto` takes the check's x if its answer is farther from that than its error, and if this error is below
the first, or that distance the second times the error."""


def verify(monitors: Sequence[Monitor], outcomes: Sequence[Outcome]) -> list[Outcome]:
    """Leaves alone those that it has seen before."""
    with np.errstate(all="ignore"):
        if len(monitors) > 1 and monitors[0].problem is monitors[1].problem:
            return _verify_path(monitors, outcomes)
        return [
            outcome if outcome.uncertain is not None else _judged(monitor, *_checked(monitor, outcome))
            for monitor, outcome in zip(monitors, outcomes, strict=True)
        ]


def _verify_path(monitors: Sequence[Monitor], outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The fit that should predict best leads to a finding for all."""
    problem = monitors[0].problem
    spares = 1 - problem.columns.total([np.count_nonzero(each.x) for each in outcomes]) / problem.shape[0]
    best = int(np.argmin([each.residual or 0 for each in outcomes] / np.maximum(spares, 1e-9)))
    finding = _checked(monitors[best], outcomes[best])[1]
    return [_judged(monitor, outcome, finding) for monitor, outcome in zip(monitors, outcomes, strict=True)]


def _checked(monitor: Monitor, outcome: Outcome) -> tuple[Outcome, Finding | None]:
    problem, settings = monitor.problem, monitor.settings
    own = outcome.squared_error is not None and outcome.method == "gibbs"
    if settings.loss == "logistic":
        return outcome, theory.of_message_passing(problem, outcome) if own else None
    try:
        passing = outcome.method in _MESSAGE_PASSING and outcome.squared_error is not None
        if not (outcome.belief or own) and theory.holds(problem, outcome, settings):
            if outcome.exact and (passing or outcome.method == "stoiht"):
                return outcome, Finding(outcome.x, 0.0, 0.0, 0.0, outcome.posterior)
            if passing and not theory.interpolates(problem, outcome):
                return outcome, theory.of_message_passing(problem, outcome)
            if not (outcome.exact or problem.watch.stop) and (
                found := theory.of_sparse_answer(problem, outcome, settings)
            ):
                return outcome, found
        if problem.watch.stop:
            return outcome, None
        if outcome.exact:
            return outcome, of_exact_answer(problem, outcome, settings.seed)
        if belief := outcome.belief or _belief(problem, outcome, settings):
            outcome = (
                _better(problem, outcome, belief)
                if settings.method == "auto" and not settings.has_prior
                else outcome
            )
            return outcome, _of_belief(problem, outcome, belief)
        if own and (problem.is_table or not probed(problem, settings)):
            found = theory.of_message_passing(problem, outcome)
            if problem.known.get("likeness") == "local":
                # The sampler takes the entries for independent. In clusters they can cancel unseen.
                rough = linearised.of_any_answer(problem, outcome, settings).nmse
                found = found._replace(tail=float(np.maximum(found.tail, rough)))
            return outcome, found
        return outcome, linearised.of_any_answer(problem, outcome, settings)
    except Stopped:
        return outcome, None


def _belief(problem: Problem, outcome: Outcome, settings: Settings) -> Belief | None:
    from mpiamp.solvers.supports.posterior import beliefs

    quick = np.prod(problem.shape) <= QUICK_ENTRIES
    if (
        not gatherable(problem)
        or (settings.states_objective and not quick)
        or (outcome.crowded and problem.is_table)
    ):
        return None
    starts: list[list[Array] | None] = [[x] for x in (outcome.x, outcome.rival) if x is not None]
    # Chains from nothing are the dearest, and have failed before if the outcome is crowded.
    if not outcome.crowded and (quick or outcome.method != "vamp" or outcome.status != "converged"):
        starts += [None] * (3 - len(starts))
    return beliefs([problem], settings, starts)[0]


def _better(problem: Problem, outcome: Outcome, belief: Belief) -> Outcome:
    """The check's x, if it is clearly nearer the truth and should predict y as well."""
    if outcome.method == "search" or outcome.status != "converged":
        return outcome
    error, apart = (
        belief.nmse,
        relative(problem, np.abs(outcome.x - belief.x) ** 2, belief.x, unseen=False),
    )
    # A score that has been the best of many is a little too low, and VAMP's is only theory.
    bar = ((outcome.method != "vamp" and outcome.unexplained) or np.inf) * (1 + 3 / problem.shape[0] ** 0.5)
    if belief.unexplained > bar:
        return outcome
    if error < _CLEAR or not problem.is_table:
        better = apart > error * (1 if error < _CLEAR else _FARTHER)
    else:  # A table's answer has been validated. Only the search can have found what the folds missed.
        bar = (outcome.unexplained or np.inf) * (1 - CHANCE_GAIN / problem.shape[0])
        better = outcome.rival is not None and belief.unexplained < bar
    return belief.outcome() if better else outcome


def _of_belief(problem: Problem, outcome: Outcome, belief: Belief) -> Finding:
    posterior = belief.posterior
    alike = (
        ambiguous(problem, belief.x * (posterior.support_probability < SPLIT), belief.noise)[0]
        if belief.is_split
        else ()
    )
    if not belief.agreed and belief.nmse > DOUBTFUL:  # Its one chain may be stuck.
        posterior = posterior._replace(support_probability=np.minimum(posterior.support_probability, SPLIT))
    if outcome.credible_sets is not None and outcome.posterior:
        most = posterior.support_probability + _OVERSTATED
        posterior = Posterior(
            outcome.posterior.variance, np.minimum(outcome.posterior.support_probability, most)
        )
    if np.isnan(belief.nmse):
        cause = "x has about as many nonzeros as y has rows, so that any noise would pass for signal"
        return Finding(belief.x, np.nan, np.inf, belief.noise, cause=cause)
    return Finding(belief.x, belief.nmse, belief.tail, belief.noise, posterior, alike)


def _judged(monitor: Monitor, outcome: Outcome, finding: Finding | None) -> Outcome:
    problem, nmse, tail, sure = monitor.problem, None, np.inf, False
    if finding and np.isfinite(finding.nmse):
        apart = (
            0.0
            if finding.x is outcome.x
            else relative(
                problem,
                np.abs(outcome.x - finding.x) ** 2,
                finding.x,
                False,
                DETECTABLE * min(finding.noise, 1),
            )
        )
        hidden, worst = _hidden(problem, finding)
        nmse, tail = apart + max(finding.nmse, hidden), 1.5 * apart + max(finding.tail, worst)
        sure = max(finding.tail, worst) <= min(DOUBTFUL, apart) and monitor.settings.method != "auto"
        if worst > max(finding.tail, DOUBTFUL):
            finding = finding._replace(
                cause="Some columns are zero or too faint for y to show their entries of x"
            )
    if nmse is not None and not np.isfinite(nmse):
        nmse, tail = None, np.inf
    outcome.posterior = finding.posterior if finding and outcome.posterior else None
    outcome.nmse, outcome.uncertain, outcome.belief, outcome.rival = (
        nmse,
        bool(not tail <= DOUBTFUL),
        None,
        None,
    )
    offset = finding is not None and notes.lacks_intercept(problem, outcome, finding)
    if offset and outcome.uncertain:  # The error was estimated under a model that is wrong.
        outcome.nmse = None
    outcome.doubts = notes.on_doubt(outcome, finding, sure, offset)
    return outcome


def _hidden(problem: Problem, finding: Finding) -> tuple[float, float]:
    """The NMSE, and its tail, from entries of the usual size on columns too faint to show them.

    A table's columns have no common units, and its constant ones belong to the intercept.
    """
    if problem.is_table or finding.noise == np.inf or not problem.once("faint", lambda: _has_faint(problem)):
        return 0.0, 0.0
    weights, sizes = user_weights(problem), np.sum(np.abs(np.atleast_2d(finding.x)) ** 2, axis=0)
    seen = sizes > DETECTABLE * finding.noise
    logs = np.log([sizes[seen] * weights[seen], sizes[seen]])
    count, user, unit, user_squares, unit_squares = problem.columns.total(
        [seen.sum(), *logs.sum(1), *np.vecdot(logs, logs)]
    )
    faint, count = weights == 0, count or 1
    # Unless the entries are clearly more alike on unit columns, any column may hold one of the usual size.
    if unit_squares - unit**2 / count > user_squares - user**2 / count - _CLEARLY:
        usual = _MEAN_OVER_TYPICAL * np.exp(user / count)
        faint |= weights > max(1 / _FAINT, usual / (DETECTABLE * finding.noise + 1e-300))
    expected = problem.columns.total(faint.sum()) * count / problem.shape[1]
    if expected <= _RARE:
        return 0.0, 0.0
    tail = (expected + 2 * expected**0.5) / count
    return max(expected / count, tail / TAIL_FACTOR), tail


def _has_faint(problem: Problem) -> bool:
    weights = user_weights(problem)
    return bool(problem.columns.total(np.count_nonzero((weights == 0) | (weights > 1 / _FAINT))))
