"""The numbers behind an experiment's figure, as text."""

from collections.abc import Iterator

import numpy as np

from mpiamp.experiments.job import Job, Panel
from mpiamp.experiments.series import Point, error_history, measure, predicted_error, series_of, transition
from mpiamp.experiments.store import Record
from mpiamp.theory.soft_threshold import minimax


def findings(job: Job, finished: list[list[Record]]) -> Iterator[str]:
    """A heading for each panel, and a line for each of its curves."""
    for panel in job.panels:
        what = {
            "curves": f"mean {panel.y} (95% interval){f' at each {panel.x}' * bool(panel.x)}",
            "convergence": "mean MSE per entry",
            "phase": "s/m at 50% success (its height above the Donoho-Tanner curve) at each m/N",
        }[panel.kind]
        yield ": ".join(filter(None, [panel.title, what]))
        describe = {"curves": _curve, "convergence": _convergence, "phase": _phase}[panel.kind]
        for label, points in series_of(job, finished, panel).items():
            yield f"  {label}: {describe(points, panel)}"


def _curve(points: list[Point], panel: Panel) -> str:
    parts, places, means = [], [], []
    for point in points:
        centre, low, high = measure(point, panel)
        failed = sum(record["status"] != "converged" for record in point.records)
        places.append(point.case.parameters.get(panel.x, ""))
        means.append(centre)
        value = f"{centre:.4g} ({max(low, 0):.4g} to {high:.4g}{f'; {failed} not converged' * bool(failed)})"
        parts.append(f"[{places[-1]}] {value}" if panel.x else value)
    if panel.y == "seconds" and len(points) > 2 and all(isinstance(place, int | float) for place in places):
        parts.append(f"slope {np.polyfit(places, means, 1)[0]:.3g}")
    return ", ".join(parts)


def _convergence(points: list[Point], panel: Panel) -> str:
    with np.errstate(divide="ignore"):
        measured = 10 * np.log10(error_history(points[0]).estimate)
    text = f"{measured[-1]:.2f} dB at the end, {measured.min():.2f} dB at best"
    if panel.predicted and (predicted := predicted_error(points[0].case, len(measured))):
        text += f", at most {np.abs(measured - 10 * np.log10(predicted)).max():.2f} dB from state evolution"
    return text


def _phase(points: list[Point], panel: Panel) -> str:
    line = {delta: found.estimate for delta, found in transition(points, panel).items()}
    return ", ".join(
        f"[{delta}] " + ("out of range" if np.isnan(rho) else f"{rho:.3f} ({rho - minimax(delta)[0]:+.3f})")
        for delta, rho in line.items()
    )
