"""The policy of `auto`: the cheapest method whose answer the evidence supports. docs/auto.md shows these
tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.amp.columns import ColumnAmp
from mpiamp.solvers.amp.rows import RowAmp
from mpiamp.solvers.auto.evidence import PEAKED, Evidence
from mpiamp.solvers.driver import load
from mpiamp.solvers.iteration import Iteration

_AMP_FORMS: dict[str, Any] = {"rows": RowAmp, "columns": ColumnAmp}


def code(name: str) -> Any:
    return load(f"mpiamp.solvers.{name}")


class Rule(NamedTuple):
    """A pure test of the evidence, and what the user is told if it is the first that holds."""

    holds: Callable[[Evidence], bool]
    reason: str
    unless_noise: bool = False
    """Whether the method's theory holds, so that it can also tell that y is only noise."""


class Stage(NamedTuple):
    name: str
    tried: Callable[[Evidence], bool]
    start: Callable[[Problem, Settings, Evidence, Outcome | None], Iteration[Any]] | None
    """From the last stage's outcome. None for the sample and the search, which have no iterations."""
    kept: tuple[Rule, ...]


WHY_NOT_AMP = (
    Rule(lambda e: e.joint, "the right-hand sides share a support"),
    Rule(lambda e: e.structured, "A is structured, like an instrument or a dictionary"),
    Rule(lambda e: e.resumed, "an earlier run had ruled out AMP"),
    Rule(lambda e: e.small, "A is too small for AMP"),
    Rule(lambda e: e.orthogonal, "A has orthogonal rows"),
    Rule(lambda e: not e.converged, "AMP does not settle on this matrix"),
    Rule(lambda e: e.ambiguous, "A is nearly square, where AMP cannot tell a dense x from noise"),
    Rule(lambda e: True, "A does not suit AMP, as {flaw}"),
)
_FOUND = (Rule(lambda e: True, "the problem is small enough to search for {verdict}"),)
_BY_PURSUIT = (
    Rule(
        lambda e: e.exact or e.stopped or e.converged,
        "the columns of A have too few entries for AMP, and x has few nonzeros",
    ),
)
_BY_AMP = (
    Rule(lambda e: e.exact, "a sparse x explains y to rounding"),
    Rule(lambda e: e.stopped, "it is the cheapest method, and was stopped before its answer could be judged"),
    Rule(
        lambda e: e.converged and not e.ambiguous and not e.flaw,
        "A behaves like a random matrix, which suits AMP",
        True,
    ),
    Rule(
        lambda e: (
            e.converged and not e.ambiguous and (e.told_prior or (e.decisive and not e.gram_affordable))
        ),
        "AMP converged, though A is not like a random matrix",
    ),
)
_BY_SAMPLE = (
    Rule(lambda e: e.exact, "{why}; a sparse x explains y to rounding"),
    Rule(lambda e: e.sure, "{why}; {verdict}"),
)
_WEIGHED = "{why}; y is noisy, so sampling weighs the columns that could stand in for each other"
_BY_GIBBS = (
    # Effects that help only together are out of a sweep's reach, but not of a search's.
    Rule(lambda e: e.stopped or (e.converged and not (e.like_noise and e.searchable)), _WEIGHED),
)
_BY_GIBBS_AT_LAST = (
    Rule(lambda e: e.stopped or (e.converged and e.determined and e.noisy_enough), _WEIGHED),
)
_BY_VAMP = (
    Rule(lambda e: e.exact, "{why}; a sparse x explains y to rounding"),
    Rule(lambda e: e.stopped, "{why}; VAMP was stopped before its answer could be judged"),
    Rule(lambda e: e.beyond_doubt, "{why}; the data leave VAMP's answer in little doubt"),
    Rule(lambda e: e.converged and e.flat, "{why}; VAMP is at its best without correlations", True),
    Rule(lambda e: e.converged and e.random, "{why}; A behaves like a random matrix, which suits VAMP", True),
    Rule(lambda e: e.converged and e.told_prior, "{why}; VAMP converged with the given prior"),
    Rule(
        lambda e: e.converged and e.credible and e.determined and e.likeness == "none",
        "{why}; no column has a look-alike, which suits VAMP",
    ),
    Rule(
        lambda e: e.converged and e.credible and e.operator and not e.lost,
        "{why}; VAMP converged with a small estimated error",
    ),
    Rule(
        lambda e: e.converged and e.fits_fully,
        "there are so many rows per column that VAMP's answer needs no validation",
    ),
)
_BY_ADAPTIVE = (
    Rule(lambda e: e.exact, "{why}; a sparse x explains y to rounding"),
    Rule(lambda e: True, "{why}; {verdict}"),
)
_BY_DESCENT = (
    Rule(lambda e: e.exact, "{why}; the lasso led to a sparse x that explains y to rounding"),
    Rule(lambda e: e.stopped or not e.told_prior, "{why}; {verdict}"),
)
_BY_MEAN_FIELD = (
    Rule(
        lambda e: True,
        "{why}; VAMP did not converge, so the given prior was fitted from descent's answer, as far as y "
        "allows",
    ),
)

STAGES = (
    Stage(
        "pursuit",
        lambda e: e.generic and e.thin and e.flaw == PEAKED and not e.tuned and not e.signed,
        lambda problem, settings, e, _: code("pursuit:Pursuit")(problem, settings),
        _BY_PURSUIT,
    ),
    Stage(
        "amp",
        lambda e: e.generic and not (e.small or e.orthogonal),
        lambda problem, settings, e, _: _AMP_FORMS[problem.split](problem, settings, tentative=not e.thin),
        _BY_AMP,
    ),
    Stage(
        "sample",
        lambda e: e.sample_first and not (e.kept or e.tuned or e.tiny or (e.samplable and e.flaw != PEAKED)),
        None,
        _BY_SAMPLE,
    ),
    Stage("search", lambda e: e.searchable and e.small and not e.kept, None, _FOUND),
    Stage(
        "gibbs",
        lambda e: e.samplable and not (e.kept or e.structured),
        lambda problem, settings, e, _: code(
            "gibbs.shared:SharedGibbs" if e.joint else "gibbs.sampler:Gibbs"
        )(problem, settings, tentative=True),
        _BY_GIBBS,
    ),
    Stage(
        "vamp",
        lambda e: e.generic,
        lambda problem, settings, e, _: code("vamp:Vamp")(
            problem, settings, tentative=not (e.told_prior or e.random)
        ),
        _BY_VAMP,
    ),
    Stage(
        "gibbs",
        lambda e: e.generic and e.likeness == "local" and (e.determined or not e.converged),
        lambda problem, settings, e, _: code("gibbs.sampler:Gibbs")(problem, settings),
        _BY_GIBBS_AT_LAST,
    ),
    Stage(
        "adaptive",
        # Folds do not serve here: an instrument has rows, such as low frequencies, that no others predict.
        lambda e: not (e.kept or e.told_prior) and (e.structured or e.joint or e.operator),
        lambda problem, settings, e, _: code("adaptive.iteration:Adaptive")(
            problem, settings, tentative=e.searchable and not problem.explicit
        ),
        _BY_ADAPTIVE,
    ),
    Stage(
        "descent",
        lambda e: not e.kept,
        lambda problem, settings, e, _: code("penalised.descent:Descent")(
            problem, settings, with_vamp=e.promising, with_sampler=e.searchable
        ),
        _BY_DESCENT,
    ),
    Stage(
        "mean-field",
        lambda e: not e.kept,
        lambda problem, settings, _, last: code("mean_field:MeanField")(problem, settings, last),
        _BY_MEAN_FIELD,
    ),
    Stage("search", lambda e: e.searchable and e.in_doubt, None, _FOUND),
)
