"""The figure of an experiment: one panel for each that its job file asks for."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from mpiamp.errors import counted
from mpiamp.experiments.job import Job, Panel
from mpiamp.experiments.series import Point, Series, error_history, measure, predicted_error, series_of
from mpiamp.experiments.store import Record
from mpiamp.plotting.canvas import decibels, grid, literal, logarithmic, look, whole_ticks
from mpiamp.plotting.phase import draw_phase

_WORDS = {
    "nmse": "NMSE (dB)",
    "success": "fraction recovered",
    "residual_norm": r"$\|y - Ax\|$",
    "seconds": "time to solve (s)",
    "seconds_per_iteration": "time per iteration (s)",
    "rows": "rows, m",
    "cols": "columns, N",
    "sparsity": "nonzeros, s",
    "rate": "fraction of nonzeros",
    "rows_per_col": "m / N",
    "nonzeros_per_row": "s / m",
    "snr_db": "SNR (dB)",
    "sleep_ms": "sleep per iteration (ms)",
    "inner": "inner iterations",
}
_COSTS = ("iterations", "time_steps", "seconds", "seconds_per_iteration")
_BAND: dict[str, Any] = {"alpha": 0.18, "linewidth": 0}
_TINY = 1e-33
_LEGEND_LINE_INCHES, _LONGEST_PAIRED_LABEL = 0.17, 23

Looks = Callable[[str], dict[str, Any]]


def draw_experiment(figure: Figure, job: Job, finished: list[list[Record]]) -> None:
    """`finished` holds the records of each of the job's cases."""
    views: list[tuple[Panel, Series]] = []
    for panel in job.panels:
        series = series_of(job, finished, panel)
        apart = [{label: points} for label, points in series.items()] if panel.kind == "phase" else []
        views += [(panel, each) for each in apart or [series]]
    labels = list(dict.fromkeys(label for _, series in views for label in series))

    def looks(label: str) -> dict[str, Any]:
        return look(labels.index(label))  # A curve looks the same in every panel.

    lines = [(len(each) + 1) / _legend_columns(each) for panel, each in views if panel.kind != "phase"]
    room = _LEGEND_LINE_INCHES * max(lines, default=0)
    panels = grid(figure, len(views), job.title + " (shrunk by --quick)" * job.quick, room)
    for axes, (panel, series) in zip(panels, views, strict=True):
        axes.set_title(literal(panel.title))
        if not series:
            axes.text(0.5, 0.5, "no finished trials", ha="center", transform=axes.transAxes)
        elif panel.kind == "phase":
            draw_phase(figure, axes, panel, *series.popitem())
        elif panel.kind == "curves":
            _curves(axes, panel, series, looks, _baselines(job, panel))
        else:
            _convergence(axes, panel, series, looks)
    figure.supxlabel(_caption(finished), fontsize=7.5, color="#555555")


def _caption(finished: list[list[Record]]) -> str:
    fewest, most = min(len(each) for each in finished if each), max(map(len, finished))
    caption = f"Trials per point: {most if fewest == most else f'{fewest} to {most}'}."
    caption += " Bands: 95% confidence." * (most > 1)
    cores = max(record.get("cores", 0) for records in finished for record in records)
    return caption + f" Timed on at most {counted(cores, 'core')}." * bool(cores)


def _baselines(job: Job, panel: Panel) -> set[str]:
    """The methods that keep to one value of x while others sweep it."""
    values: dict[str, set[str]] = {}
    for case in job.cases:
        values.setdefault(case.name, set()).add(repr(case.parameters.get(panel.x)))
    fixed = {name for name, own in values.items() if len(own) == 1}
    return fixed if len(fixed) < len(values) else set()


def _curves(axes: Axes, panel: Panel, series: Series, looks: Looks, baselines: set[str]) -> None:
    values = [point.case.parameters.get(panel.x, "") for points in series.values() for point in points]
    given = [value for value in values if value != ""]
    numeric = bool(given) and all(isinstance(value, int | float) for value in given)

    def place(point: Point, label: str) -> Any:
        value = point.case.parameters.get(panel.x, "")
        return value if numeric else literal(str(value if panel.x else label))

    unconverged: list[tuple[Any, float]] = []
    for label, points in series.items():
        style = looks(label)
        points = sorted(points, key=lambda point: place(point, "")) if numeric else points
        centre, low, high = _scaled(np.array([measure(point, panel) for point in points]).T, panel)
        places = [place(point, label) for point in points]
        if points[0].case.name in baselines or places == [""]:
            axes.axhline(centre[0], color=style["color"], linestyle="--", label=literal(label))
            axes.axhspan(low[0], high[0], color=style["color"], **_BAND)
            continue
        axes.plot(places, centre, linestyle="-" if numeric else "", label=literal(label), **style)
        if numeric and len(points) > 1:
            axes.fill_between(places, low, high, color=style["color"], **_BAND)
        else:
            axes.vlines(places, low, high, color=style["color"])
        unconverged += [(places[k], centre[k]) for k, point in enumerate(points) if not point.converged]
    # A run that gave up counts with the time that it took, which the reader must know.
    if unconverged and panel.y in _COSTS:
        ring: dict[str, Any] = {"markersize": 9, "fillstyle": "none", "markeredgewidth": 0.6}
        axes.plot(*zip(*unconverged, strict=True), "ko", label="not all converged", **ring)
    _legend_below(axes)
    if numeric and all(isinstance(value, int) for value in values):
        whole_ticks(axes)
    if not numeric:
        axes.margins(x=0.3)
    if not panel.x:
        axes.set_xticks([])
    if panel.log and panel.y != "nmse":
        logarithmic(axes)
    elif panel.y.startswith("seconds"):
        axes.set_ylim(bottom=0)
    axes.set(xlabel=_in_words(panel.x), ylabel=_in_words(panel.y))


def _in_words(key: str) -> str:
    return _WORDS.get(key, key.replace("_", " "))


def _scaled(intervals: Any, panel: Panel) -> Any:
    """No measure is negative. On a logarithmic scale a band goes as far down as it goes up."""
    if panel.y != "nmse" and not panel.log:
        return np.maximum(intervals, 0)
    centre, _, high = np.maximum(intervals, _TINY)
    intervals = centre, centre**2 / high, high
    return decibels(intervals) if panel.y == "nmse" else intervals


def _convergence(axes: Axes, panel: Panel, series: Series, looks: Looks) -> None:
    any_prediction = False
    for label, (point, *_) in series.items():
        style = looks(label)
        centre, low, high = _scaled(np.array(error_history(point)), Panel(y="nmse"))
        iterations = np.arange(1, len(centre) + 1)
        if panel.against != "iterations":
            iterations = error_history(point, panel.against).estimate
        predicted = predicted_error(point.case, len(centre)) if panel.predicted else None
        line: dict[str, Any] = {"linestyle": "" if predicted else "-", "markevery": -(-len(centre) // 20)}
        axes.plot(iterations, centre, label=literal(label), **line, **style)
        axes.fill_between(iterations, low, high, color=style["color"], **_BAND)
        if predicted:
            axes.plot(iterations, decibels(predicted), color=style["color"], linewidth=1)
            any_prediction = True
    if any_prediction:
        axes.plot([], [], "k-", linewidth=1, label="lines: state evolution")
    outer = all(points[0].case.method == "c-mp-amp" for points in series.values())
    axes.set_ylabel("MSE per entry (dB)")
    if panel.against == "iterations":
        axes.set_xlabel("outer iteration" if outer else "iteration")
        whole_ticks(axes)
    else:
        axes.set_xlabel("time (s)" if panel.against == "seconds" else "bytes sent by rank 0")
        axes.set_xlim(left=0)
        if panel.against == "bytes_sent":
            axes.xaxis.set_major_formatter(EngFormatter("B"))
    _legend_below(axes)


def _legend_below(axes: Axes) -> None:
    """Inside the panel there may be no place where it hides nothing."""
    columns = _legend_columns(axes.get_legend_handles_labels()[1])
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=columns, columnspacing=1, frameon=False)


def _legend_columns(labels: Collection[str]) -> int:
    return 2 if max(map(len, labels), default=0) <= _LONGEST_PAIRED_LABEL else 1
