"""From a solver's Outcome to the user's Result, with the checks that no solver can skip."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.machine.kernels import native
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Result, Status
from mpiamp.settings import Settings
from mpiamp.solvers.monitor import Monitor

_UNCERTAIN_NMSE, _UNCERTAIN_IF_STARVED = 0.1, 1e-3
_REMEDIES: dict[Status, str] = {
    "diverged": "diverged; x is the best estimate on the way. The method auto copes with more matrices",
    "max-iterations": "reached its iteration limit before it converged; raise max-iterations",
    "time-limit": "reached the time limit before it converged",
    "interrupted": "was interrupted before it converged",
    "converged": "converged",
}
"""Worst first."""


def explanation(result: Result) -> str:
    """How the run ended, and what to change."""
    return f"{result.method} {_REMEDIES[result.status]}"


def report(
    problem: Problem,
    outcome: Outcome,
    monitor: Monitor,
    truth: Array | None,
    settings: Settings,
    started: float,
    waited: float,
) -> Result:
    """Collective. `started` and `waited` are the clock and the world's waiting time when the solve began."""
    world = problem.world
    wait = world.wait_seconds - waited
    own = {"iterations": monitor.iterations, "work_seconds": time.perf_counter() - started - wait}
    facts = world.share({**own, "wait_seconds": wait, **outcome.rank_facts})
    per_rank = {name: np.array([each[name] for each in facts]) for name in facts[0]}

    outcome, residual = _verified(problem, outcome)
    x = problem.to_user(outcome.x)
    result = Result(
        x=x,
        intercept=problem.intercept(outcome.x),
        status=outcome.status,
        method=outcome.method,
        iterations=int(per_rank["iterations"].max()),
        residual_norm=residual,
        history=monitor.history(),
        shape=problem.shape,
        split=problem.split,
        first_column=problem.columns.own.start,
        ranks=world.size,
        threads=world.agree(native.threads()),
        isa=world.agree(native.isa()),
        solve_seconds=0.0,
        settings=settings.as_record(),
        per_rank=per_rank,
        details=outcome.details,
        notes=world.agree(list(monitor.notes)) + _straggler(per_rank),
    )
    if outcome.posterior is not None:
        scale = problem.block.scale
        result.variance = outcome.posterior.variance * (scale * problem.y_unit) ** 2
        result.support_probability = np.where(scale > 0, outcome.posterior.support_probability, 0.0)
    if outcome.noise_variance is not None:
        result.noise_variance = settings.noise_variance or outcome.noise_variance * problem.y_unit**2
    if outcome.squared_error is not None:
        size = float(problem.columns.total(energy(outcome.x))) + outcome.squared_error
        result.estimated_nmse = outcome.squared_error / size if size else 1.0
        # Beyond the recovery threshold the error is far above what the noise accounts for.
        starved = outcome.squared_error > 5 * problem.shape[0] * (outcome.noise_variance or 0)
        if result.estimated_nmse > (_UNCERTAIN_IF_STARVED if starved else _UNCERTAIN_NMSE):
            decibels = 10 * math.log10(result.estimated_nmse)
            result.notes.append(
                f"The answer is uncertain: its estimated error is {decibels:.1f} dB (NMSE). "
                "There are too few rows, or too much noise, to pin x down."
            )
    if truth is not None:
        error, size = problem.columns.total([energy(x - truth), energy(truth * 1.0)])
        result.nmse = float(error / size) if size else None
    return result


def combine(results: list[Result]) -> Result:
    """One Result for all right-hand sides. Its status and figures are those of the worst."""
    if len(results) == 1:
        return results[0]

    def each(name: str) -> list[Any]:
        return [getattr(result, name) for result in results]

    def stacked(name: str) -> Array | None:
        parts = each(name)
        if all(part is None for part in parts):
            return None
        return np.stack([np.full(len(results[0].x), np.nan) if part is None else part for part in parts], -1)

    def worst(name: str) -> float | None:
        return max((value for value in each(name) if value is not None), default=None)

    longest = max(results, key=lambda result: len(result.history["seconds"]))
    length = len(longest.history["seconds"])
    history = {
        name: np.stack(
            [np.append(own[name], [np.nan] * (length - len(own[name]))) for own in each("history")], -1
        )
        for name in longest.history
    }
    return replace(
        longest,
        x=np.stack(each("x"), axis=-1),
        intercept=np.array(each("intercept")),
        status=next(status for status in _REMEDIES if status in each("status")),
        method="+".join(dict.fromkeys(each("method"))),
        residual_norm=math.hypot(*each("residual_norm")),
        history=history,
        support_probability=stacked("support_probability"),
        variance=stacked("variance"),
        noise_variance=worst("noise_variance"),
        estimated_nmse=worst("estimated_nmse"),
        nmse=worst("nmse"),
        details={"statuses": each("status"), "each": each("details")},
        notes=list(dict.fromkeys(note for notes in each("notes") for note in notes)),
    )


def _verified(problem: Problem, outcome: Outcome) -> tuple[Outcome, float]:
    """The outcome as it stands against the user's own A and y, and its residual there."""
    if outcome.residual is not None and problem.block.shift is None:
        return outcome, outcome.residual * problem.y_unit
    with np.errstate(all="ignore"):
        residual = problem.true_residual(outcome.x)
    baseline = math.sqrt(problem.rows.total(energy(problem.given_y)))
    if not math.isfinite(residual):
        empty = Outcome(outcome.method, "diverged", problem.zeros(), details=outcome.details)
        return empty, problem.true_residual(empty.x)
    if outcome.status == "converged" and residual > 1.05 * baseline:
        return replace(outcome, status="diverged"), residual
    return outcome, residual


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
