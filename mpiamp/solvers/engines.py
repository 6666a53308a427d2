"""Every engine, in the one form in which a method runs it. Everything is collective.

An engine takes the monitors of right-hand sides that share A, and for each the answers that it has had so
far. Its code is imported when it first runs, since loading all of it would take longer than a small solve.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import STOPS, Stopped
from mpiamp.settings import Settings
from mpiamp.solvers.driver import drive
from mpiamp.solvers.iteration import Iteration
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.neighbours import apparent_shape
from mpiamp.solvers.traits import is_filled, is_small

Earlier = Sequence[Sequence[Outcome]]
Engine = Callable[[Sequence[Monitor], Earlier], Sequence[Outcome | None]]


def amp(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.amp.columns import ColumnAmp
    from mpiamp.solvers.amp.rows import RowAmp

    problem, settings = monitors[0].problem, monitors[0].settings
    form = RowAmp if problem.split == "rows" else ColumnAmp
    return iterate(partial(form, tentative=settings.method == "auto" and not problem.thin), monitors)


def async_amp(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.asynchronous.amp import solve

    return solve(monitors)


def stoiht(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.asynchronous.stoiht import solve

    return solve(monitors)


def vamp(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.vamp import Vamp

    settings = monitors[0].settings
    return iterate(partial(Vamp, tentative=settings.method == "auto" and not settings.has_prior), monitors)


def gibbs_amp(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.gibbs.amp import GibbsAmp

    return iterate(GibbsAmp, monitors)


def gibbs_amp_if_able(monitors: Sequence[Monitor], earlier: Earlier) -> Sequence[Outcome | None]:
    problem, settings = monitors[0].problem, monitors[0].settings
    able = (
        (problem.explicit or is_small(problem))
        and not problem.rows.secret
        and settings.scale_columns is not False
    )
    return gibbs_amp(monitors, earlier) if able else [None] * len(monitors)


def defeats_panels(problem: Problem) -> bool:
    """Whether a stored A has correlations that no panels hold, and a Gram matrix that VAMP can afford."""
    from mpiamp.linalg.gram import ShortGram
    from mpiamp.solvers.gibbs.layout import Correlations, find_layout

    if not (problem.explicit and ShortGram(problem).affordable()):
        return False
    found = problem.once(Correlations)
    return found.are_broad(problem) or found.escape_panels(problem, problem.once(find_layout).left_out)


def gibbs(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.gibbs.exact import Gibbs

    return drive(
        [
            (each, partial(Gibbs, each.problem, each.settings, *own[-1:]))
            for each, own in zip(monitors, earlier, strict=True)
        ]
    )


def gibbs_amp_with_fallback(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    """Where message passing diverges the exact schedule takes over, or descent if a sparse draw
    would leak."""
    fallback = descent if monitors[0].problem.private else gibbs
    if monitors[0].resumed_method in ("gibbs", "descent"):
        return fallback(monitors, earlier)
    found = gibbs_amp(monitors, earlier)
    return [
        fallback([monitor], [[own]])[0] if own.status == "diverged" else own
        for monitor, own in zip(monitors, found, strict=True)
    ]


def sample(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome | None]:
    if not is_small(monitors[0].problem):
        return [None] * len(monitors)
    from mpiamp.solvers.supports.search import sample

    return sample([each.problem for each in monitors], monitors[0].settings, earlier)


def refine(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome | None]:
    from mpiamp.solvers.supports.search import refine

    return refine([each.problem for each in monitors], monitors[0].settings, earlier)


def vamp_refined(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    """VAMP, and then chains from its answer if they can run, and have the time."""
    found = vamp(monitors, earlier)
    with suppress(Stopped):
        for side, (monitor, own) in enumerate(zip(monitors, found, strict=True)):
            if not (own.exact or own.status in STOPS):
                found[side] = refine([monitor], [[*earlier[side], own]])[0] or own
    return found


def search(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome | None]:
    from mpiamp.solvers.supports.search import search

    return [search(each.problem, each.settings) for each in monitors]


def pursuit(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.pursuit import Pursuit

    return iterate(Pursuit, monitors)


def adaptive(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    """An x that turns out smooth may be a picture whose shape has not been given."""
    from mpiamp.solvers.adaptive.iteration import Adaptive

    settings = monitors[0].settings
    found = iterate(Adaptive, monitors)
    if settings.x_shape or not settings.suits_pictures:
        return found
    return [
        _better(own, picture([each], [])[0]) if _seems_a_picture(each.problem, own) else own
        for each, own in zip(monitors, found, strict=True)
    ]


def picture(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.pictures.iteration import Picture
    from mpiamp.solvers.pictures.plug_in import PlugIn

    def start(problem: Problem, settings: Settings) -> Picture:
        settings = replace(settings, x_shape=settings.x_shape or apparent_shape(problem))
        return (PlugIn if settings.picture_denoiser else Picture)(problem, settings)

    return iterate(start, monitors)


def picture_or_adaptive(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    if not (monitors[0].settings.is_picture or monitors[0].resumed_method == "adaptive-picture"):
        return adaptive(monitors, earlier)
    return [
        _better(own, adaptive([each], [])[0]) if own.status == "converged" and may_be_sparse(own) else own
        for each, own in zip(monitors, picture(monitors, earlier), strict=True)
    ]


def may_be_sparse(picture: Outcome) -> bool:
    """Whether some of its pixels stand out as the entries of a sparse x do."""
    return isinstance(picture.evidence, Reference) and picture.evidence.noise < math.inf


def _seems_a_picture(problem: Problem, outcome: Outcome) -> bool:
    smooth = outcome.status == "converged" and outcome.details.get("fit") in ("ridge", "local variances")
    return smooth and is_filled(problem, outcome.x) and apparent_shape(problem) is not None


def _better(first: Outcome, second: Outcome) -> Outcome:
    """With the status of the second, which may have been stopped."""
    return replace(min(first, second, key=lambda each: each.prediction_error), status=second.status)


def descent(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    from mpiamp.solvers.penalised.descent import Descent

    return iterate(Descent, monitors)


def mean_field(monitors: Sequence[Monitor], earlier: Earlier) -> Sequence[Outcome | None]:
    if not monitors[0].settings.has_prior:
        return [None] * len(monitors)
    from mpiamp.solvers.mean_field import MeanField

    return drive(
        [
            (each, partial(MeanField, each.problem, each.settings, *own[-1:]))
            for each, own in zip(monitors, earlier, strict=True)
        ]
    )


def lasso(monitors: Sequence[Monitor], earlier: Earlier) -> list[Outcome]:
    if monitors[0].settings.norm == "tv":
        from mpiamp.solvers.pictures import total_variation

        return total_variation.solve(monitors)
    from mpiamp.solvers.penalised.lasso import solve

    return solve(monitors)


def iterate(
    start: Callable[[Problem, Settings], Iteration[Any]], monitors: Sequence[Monitor]
) -> list[Outcome]:
    return drive([(each, partial(start, each.problem, each.settings)) for each in monitors])


OF_METHOD: dict[str, Callable[[Sequence[Monitor], Earlier], list[Outcome]]] = {
    "mp-amp": amp,
    "c-mp-amp": amp,
    "async-amp": async_amp,
    "stoiht": stoiht,
    "vamp": vamp,
    "gibbs-amp": gibbs_amp_with_fallback,
    "gibbs": gibbs,
    "adaptive": picture_or_adaptive,
    "descent": descent,
    "lasso": lasso,
}
"""For each method but `auto`."""
OF_CHECKPOINT: dict[str, Engine] = OF_METHOD | {
    "gibbs-amp": gibbs_amp_if_able,
    "adaptive": adaptive,
    "adaptive-picture": picture,
    "pursuit": pursuit,
    "mean-field": mean_field,
}
"""By the name under which `auto` finds its state."""
