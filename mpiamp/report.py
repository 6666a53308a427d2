"""From a solver's Outcome to the user's Result, with the checks that no solver can skip."""

import math
import time
import zlib
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.machine.kernels import native
from mpiamp.methods import METHODS
from mpiamp.parallel.guard import unguarded
from mpiamp.problem.outcome import Answer, Assessment, Outcome
from mpiamp.problem.problem import Problem, true_residuals
from mpiamp.problem.standardise import SIDES_AT_A_TIME
from mpiamp.result import REMEDIES, Result
from mpiamp.solvers.monitor import Monitor

_OWN_FIGURES = ("method", "residual_norm", "noise_variance", "estimated_nmse", "uncertain", "notes")
"""What `details` keeps of each right-hand side's result."""
_MOST_NOTES = 12
_NOISIER = 4
"""The noise that a method measures is rarely this far above the truth."""


def explanation(result: Result) -> str:
    """How the run ended, and what to change."""
    return f"{result.method} {REMEDIES[result.status]}"


class Misfit(NamedTuple):
    """Of the residual against the user's own A and y."""

    norm: float
    kurtosis: float = 0.0
    """0 if the answer is exact, or its method has spared the pass."""


def report(
    monitors: list[Monitor], answers: list[Answer], truths: list[Array | None], waited: float
) -> list[tuple[Result, Misfit]]:
    """For each right-hand side. Collective. `waited` is the world's waiting time when the solve began."""
    problems, outcomes = [monitor.problem for monitor in monitors], [answer.outcome for answer in answers]
    wait = problems[0].world.wait_seconds - waited
    seconds = {"work_seconds": time.perf_counter() - problems[0].watch.started - wait, "wait_seconds": wait}
    world, first = unguarded(problems[0].world), monitors[0]
    facts = [
        {"iterations": each.iterations, **seconds, **own.rank_facts}
        for each, own in zip(monitors, outcomes, strict=True)
    ]
    # Only rank 0's notes count. Others' differ only if they have names or timings of their own.
    notes = [monitor.notes for monitor in monitors]
    mark = zlib.crc32(repr((native.threads(), native.isa(), notes)).encode()) if world.size > 1 else 0
    marks, *columns = world.stack(
        np.array([mark, *(value for own in facts for value in own.values())], float)
    ).T
    threads, isa = native.threads(), native.isa()
    if (marks != marks[0]).any():
        threads, isa, notes = world.agree((threads, isa, notes))
    shared, values = _Shared(threads, isa, first.settings.as_record()), iter(columns)
    per_rank = [{name: next(values).astype(type(value)) for name, value in own.items()} for own in facts]
    return [
        (
            _result(monitor, *_verified(monitor.problem, answer, misfit.norm), truth, shared, ranks, own),
            misfit,
        )
        for monitor, answer, misfit, truth, ranks, own in zip(
            monitors, answers, _misfits(problems, outcomes), truths, per_rank, notes, strict=True
        )
    ]


class _Shared(NamedTuple):
    threads: int
    isa: str
    settings: dict[str, Any]


def _result(
    monitor: Monitor,
    outcome: Outcome,
    assessment: Assessment,
    residual: float,
    truth: Array | None,
    shared: _Shared,
    per_rank: dict[str, Array],
    notes: list[str],
) -> Result:
    problem, settings, x = monitor.problem, monitor.settings, monitor.problem.to_user(outcome.x)
    result = Result(
        x=x,
        intercept=problem.intercept(outcome.x) + outcome.offset * problem.y_unit,
        status=outcome.status,
        method=outcome.method,
        iterations=int(per_rank["iterations"].max()),
        residual_norm=math.hypot(residual, abs(outcome.offset) * problem.y_unit * problem.shape[0] ** 0.5),
        history=monitor.history.arrays(
            problem, int(per_rank["iterations"][0]), truth is not None, METHODS[settings.method].asynchronous
        ),
        shape=problem.shape,
        split=problem.split,
        first_column=problem.columns.own.start,
        ranks=problem.world.size,
        threads=shared.threads,
        isa=shared.isa,
        solve_seconds=0.0,
        settings=shared.settings,
        per_rank=per_rank,
        details=outcome.details,
        notes=notes + _straggler(per_rank),
    )
    if problem.fixed is not None:
        effects = problem.fixed_effects(outcome.x, outcome.coordinates)
        result.intercept = effects[0].item() + outcome.offset * problem.y_unit
        result.covariate_effects = None if settings.covariates is None else effects[1:]
    if assessment.credible_sets is not None:
        result.credible_sets = [np.array(each) for each in assessment.credible_sets]
    if assessment.posterior is not None:
        scale = problem.block.scale
        with np.errstate(over="ignore"):  # A column that is all but zero leaves its entry free.
            result.variance = (np.sqrt(assessment.posterior.variance) * (scale * problem.y_unit)) ** 2
        result.support_probability = np.where(scale > 0, assessment.posterior.support_probability, 0.0)
    if outcome.noise_variance is not None:
        found, given = outcome.noise_variance * problem.y_unit**2, settings.noise_variance
        result.noise_variance = found if given is None else given
        if (
            given is not None
            and result.converged
            and found > _NOISIER * given + (problem.precision * problem.y_unit) ** 2
        ):
            result.notes.append(f"The fit leaves a noise variance of {found:.3g}, far more than was given.")
    result.estimated_nmse, result.uncertain = assessment.nmse, assessment.uncertain
    result.notes += assessment.notes
    if truth is not None:
        error, size = problem.columns.total([energy(x - truth), energy(truth * 1.0)])
        result.nmse = float(error / size) if size else None
    return result


def combine(results: list[Result]) -> Result:
    """One Result for all right-hand sides. Its status and figures are those of the worst."""
    if len(results) == 1 and not isinstance(results[0].settings["penalty"], list):
        return results[0]

    def each(name: str) -> list[Any]:
        return [getattr(result, name) for result in results]

    def stacked(name: str) -> Array | None:
        parts = each(name)
        if all(part is None for part in parts):
            return None
        return np.array([np.full(len(results[0].x), np.nan) if part is None else part for part in parts]).T

    def worst(name: str) -> float | None:
        return max((value for value in each(name) if value is not None), default=None)

    gaps = [details["duality_gap"] for details in each("details") if "duality_gap" in details]
    losses = [settings["loss"] for settings in each("settings")]
    longest = max(results, key=lambda result: len(result.history["seconds"]))
    length = len(longest.history["seconds"])
    history = {name: np.full((length, len(results)), np.nan) for name in longest.history}
    for side, result in enumerate(results if length else ()):
        for name, values in result.history.items():
            history[name][: len(values), side] = values
    return replace(
        longest,
        x=np.array(each("x")).T,
        intercept=np.array(each("intercept")),
        status=next(status for status in REMEDIES if status in each("status")),
        method="+".join(dict.fromkeys(each("method"))),
        residual_norm=math.hypot(*each("residual_norm")),
        history=history,
        support_probability=stacked("support_probability"),
        variance=stacked("variance"),
        covariate_effects=stacked("covariate_effects"),
        credible_sets=each("credible_sets")
        if any(sets is not None for sets in each("credible_sets"))
        else None,
        settings=longest.settings | ({"loss": losses} if len(set(losses)) > 1 else {}),
        noise_variance=worst("noise_variance"),
        estimated_nmse=None
        if any(one.uncertain and one.estimated_nmse is None for one in results)
        else worst("estimated_nmse"),
        nmse=worst("nmse"),
        uncertain=any(each("uncertain")),
        details={
            "statuses": each("status"),
            "each": [one.details | {name: getattr(one, name) for name in _OWN_FIGURES} for one in results],
        }
        | ({"duality_gap": max(gaps)} if gaps else {}),
        notes=_named(each("notes"), "Penalty" if isinstance(longest.settings["penalty"], list) else "Column"),
    )


def _named(notes: list[list[str]], kind: str) -> list[str]:
    """Each note once, with the columns of y, or the penalties, that it is about."""
    sides: dict[str, list[str]] = {}
    for side, own in enumerate(notes):
        for note in own:
            sides.setdefault(note, []).append(str(side))
    named = []
    for note, own in islice(sides.items(), _MOST_NOTES):
        listed = ", ".join(own[:_MOST_NOTES]) + f" and {len(own) - _MOST_NOTES} more" * (
            len(own) > _MOST_NOTES
        )
        named.append(
            note if len(own) == len(notes) else f"{kind} {listed}{' of y' * (kind == 'Column')}: {note}"
        )
    if len(sides) > _MOST_NOTES:
        named.append(f'{len(sides) - _MOST_NOTES} more notes are in details["each"].')
    return named


def _misfits(problems: list[Problem], outcomes: list[Outcome]) -> list[Misfit]:
    """The right-hand sides that need a pass over A share it."""
    found: dict[int, Misfit] = {}

    def measure(side: int, r: Array) -> None:
        problem = problems[side]
        if problem.fixed and problem.fixed.reduction:
            r = problem.fixed.reduction.expand(r)  # An outlier stands out only among the observed rows.
        squares = np.abs(r / (problem.y_unit or 1)) ** 2
        second, fourth = problem.rows.total([squares.sum(), energy(squares)]).tolist()
        kurtosis = 0.0 if outcomes[side].exact or not fourth else problem.shape[0] * fourth / second / second
        found[side] = Misfit(math.sqrt(second) * (problem.y_unit or 1), kurtosis)

    for side, (problem, outcome) in enumerate(zip(problems, outcomes, strict=True)):
        if outcome.residual is not None and (problem.block.shift is None or outcome.coordinates is not None):
            found[side] = Misfit(outcome.residual * problem.y_unit)
        elif len(problems) > 1 and not problem.columns.total(np.count_nonzero(outcome.x)):
            measure(side, problem.given_y - problem.intercept(outcome.x))
    unknown = [side for side in range(len(problems)) if side not in found]
    with np.errstate(all="ignore"):
        for first in range(0, len(unknown), SIDES_AT_A_TIME):
            sides = unknown[first : first + SIDES_AT_A_TIME]
            residuals = true_residuals([problems[k] for k in sides], [outcomes[k].x for k in sides])
            for side, r in zip(sides, residuals, strict=True):
                measure(side, r)
    return [found[side] for side in range(len(problems))]


def _verified(problem: Problem, answer: Answer, residual: float) -> tuple[Outcome, Assessment, float]:
    """The answer as it stands with that residual."""
    outcome, assessment = answer
    if not math.isfinite(residual):
        empty = Outcome(outcome.method, "diverged", problem.zeros(), details=outcome.details)
        return empty, Assessment(None, True, []), problem.true_residual(empty.x)
    if (
        outcome.status == "converged"
        and not outcome.exact
        and outcome.coordinates is None
        and residual > 1.05 * problem.norm(problem.given_y)
    ):
        return replace(outcome, status="diverged"), assessment, residual
    return outcome, assessment, residual


def _straggler(per_rank: dict[str, Array]) -> list[str]:
    """Names the rank whose iterations took by far the longest."""
    if len(per_rank["iterations"]) < 2:
        return []
    pace = per_rank["work_seconds"] / np.maximum(per_rank["iterations"], 1)
    slowest = int(pace.argmax())
    usual = np.sort(pace)[(len(pace) - 2) // 2]  # the median of the others
    if pace[slowest] < 3 * usual + 0.005:
        return []
    paces = f"{1e3 * pace[slowest]:.0f} ms per iteration, against {1e3 * usual:.1f} ms"
    return [f"Rank {slowest} is a straggler: {paces}."]
