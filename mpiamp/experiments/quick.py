"""Shrinks any job to seconds, keeping its methods and its proportions."""

from dataclasses import replace
from typing import Any

from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job

TRIALS, LONGEST_SIDE, RANKS, ITERATIONS, SLEEP_MS, SECONDS = 2, 200, 5, 200, 4.0, 0.5
POINTS = 12
"""Of the sweep, for each method and problem."""

_SIZES = ("rows", "cols", "sparsity", "assumed_sparsity", "block_size")
_MOST = {"ranks": RANKS, "slow_ranks": RANKS - 1}


def shrunk(job: Job) -> Job:
    longest = max(max(recipe.rows, recipe.columns) for recipe in map(Case.recipe, job.cases))
    sleepiest = max(case.parameters.get("sleep_ms", 0) for case in job.cases)
    scales = min(1.0, LONGEST_SIDE / longest), SLEEP_MS / max(sleepiest, SLEEP_MS)

    series: dict[tuple[str, str], list[Case]] = {}
    for case in job.cases:
        series.setdefault((case.name, case.problem), []).append(case)
    kept = [case for some in series.values() for case in _few(some, job)]
    small = (_capped(case.changed(**_less(case.parameters, *scales))) for case in kept)
    cases = {case.key: case for case in small}
    panels = [replace(panel, where=panel.where | _less(panel.where, *scales)) for panel in job.panels]
    return replace(job, trials=min(job.trials, TRIALS), cases=list(cases.values()), panels=panels, quick=True)


def _few(cases: list[Case], job: Job) -> list[Case]:
    """Those at the ends of each swept list, and at the middle of a lone one."""
    for name in job.swept:
        values = list({repr(case.parameters.get(name)): None for case in cases})
        middle = [values[len(values) // 2]] if len(job.swept) == 1 else []
        asked = [repr(panel.where[name]) for panel in job.panels if name in panel.where]
        kept = {values[0], values[-1], *middle, *asked}
        cases = [case for case in cases if repr(case.parameters.get(name)) in kept]
    return cases[:: -(-len(cases) // POINTS)]


def _less(given: dict[str, Any], size_scale: float, sleep_scale: float) -> dict[str, Any]:
    less: dict[str, Any] = {name: max(1, round(given[name] * size_scale)) for name in _SIZES if name in given}
    if "sleep_ms" in given:
        less["sleep_ms"] = round(given["sleep_ms"] * sleep_scale, 6)
    return less | {name: min(given[name], most) for name, most in _MOST.items() if name in given}


def _capped(case: Case) -> Case:
    most = {"max_iterations": ITERATIONS} | ({"time_limit": SECONDS} if case.clock == "real" else {})
    caps = {name: min(case.parameters.get(name, limit), limit) for name, limit in most.items()}
    # There may be another number of blocks now.
    kept = {name: value for name, value in case.parameters.items() if name != "block_probabilities"}
    return replace(case, parameters=kept | caps)
