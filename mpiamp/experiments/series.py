"""Sorts finished trials into the curves of a panel, and gives the numbers that are drawn."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.experiments import statistics
from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job, Panel
from mpiamp.experiments.statistics import Interval
from mpiamp.experiments.store import Record
from mpiamp.parallel.codec import quantiser
from mpiamp.parallel.partition import own_range
from mpiamp.theory.state_evolution import predict_mse

PHASE_AXES = ("rows_per_col", "nonzeros_per_row")


class Point(NamedTuple):
    """A case and its finished trials."""

    case: Case
    records: list[Record]

    @property
    def converged(self) -> bool:
        return all(record["status"] == "converged" for record in self.records)


Series = dict[str, list[Point]]
"""The points of each curve, by its label."""


def series_of(job: Job, finished: list[list[Record]], panel: Panel) -> Series:
    """One curve per method, problem, and value of whatever else varies and is on no axis."""
    on_axes = {"curves": (panel.x,), "convergence": (), "phase": PHASE_AXES}[panel.kind]
    points = [Point(*each) for each in zip(job.cases, finished, strict=True) if panel.shows(each[0])]
    points = [point for point in points if any(_has(record, panel) for record in point.records)]
    several_methods = len({point.case.name for point in points}) > 1
    series: Series = {}
    for name in dict.fromkeys(point.case.name for point in points):
        own = [point for point in points if point.case.name == name]
        varying = _varying(own, [each for each in job.swept if each not in on_axes])
        for point in own:
            given = point.case.parameters
            parts = [point.case.problem, *(f"{each} = {given[each]}" for each in varying if each in given)]
            parts = list(filter(None, parts))
            series.setdefault(", ".join([name] * (several_methods or not parts) + parts), []).append(point)
    return series


def measure(point: Point, panel: Panel) -> Interval:
    if panel.y == "success":
        return statistics.proportion(recovered(point, panel))
    return statistics.mean(
        np.array([record[panel.y] for record in point.records if _has(record, panel)], float)
    )


def recovered(point: Point, panel: Panel) -> Array:
    return np.array([record["nmse"] <= panel.success_nmse for record in point.records if _has(record, panel)])


def error_history(point: Point, name: str = "mse") -> Interval:
    """The MSE per entry after each iteration, or another of the things that are kept of it."""
    return statistics.mean(
        statistics.held([record["history"][name] for record in point.records if _iterated(record)])
    )


def predicted_error(case: Case, iterations: int) -> list[float] | None:
    """State evolution for the case's true prior, where that describes its method and its matrix."""
    recipe, settings = case.recipe(), case.settings(1)
    bayesian_amp = case.method in ("mp-amp", "c-mp-amp") and settings.denoiser != "soft"
    gaussian = recipe.matrix == "gaussian" and "matrix_file" not in case.parameters
    if not (bayesian_amp and gaussian and settings.damping in (None, 1)):
        return None
    ranks, distortion = case.ranks, quantiser(settings.message_bits)[1] if settings.message_bits else 0.0
    blocks = [len(range(recipe.columns)[own_range(recipe.columns, rank, ranks)]) for rank in range(ranks)]
    return predict_mse(recipe.rows, blocks, case.rate, case.noise, settings.schedule, iterations, distortion)


def transition(points: list[Point], panel: Panel) -> dict[float, Interval]:
    """For each m/N, the s/m at which half of the trials are recovered."""
    columns: dict[float, dict[float, Array]] = {}
    for point in points:
        delta, rho = (point.case.parameters[name] for name in PHASE_AXES)
        columns.setdefault(delta, {})[rho] = recovered(point, panel)
    return {
        delta: statistics.halfway(np.array(sorted(column)), [column[rho] for rho in sorted(column)])
        for delta, column in sorted(columns.items())
    }


def _varying(points: list[Point], names: Collection[str]) -> list[str]:
    return [name for name in names if len({repr(point.case.parameters.get(name)) for point in points}) > 1]


def _has(record: Record, panel: Panel) -> bool:
    if panel.kind == "convergence":
        return _iterated(record)
    return record.get("nmse" if panel.kind == "phase" or panel.y == "success" else panel.y) is not None


def _iterated(record: Record) -> bool:
    return bool(record.get("history", {}).get("mse"))
