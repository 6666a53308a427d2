"""The figure of one solve: its convergence, its estimate, and what each rank did."""

from __future__ import annotations

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.plotting.canvas import COLOURS, decibels, grid, literal, logarithmic, whole_ticks
from mpiamp.result import Result
from mpiamp.theory.learned_prior import predicted_history

_MOST_STEMS, _MOST_LABELLED_RANKS, _MOST_MARKERS = 2000, 16, 60
_CHROMOSOME_GREYS = ("#444444", "#999999")


def draw_result(figure: Figure, result: Result, shape: tuple[int, int] | None = None, side: int = 0) -> None:
    """With `shape`, x is drawn as an image in row-major order. `side` picks a right-hand side."""
    sides = result.x.shape[1] if result.x.ndim == 2 else 1
    if not 0 <= side < sides:
        raise InputError(f"the result has {sides} right-hand side(s), so there is no number {side + 1}")
    x = result.x.reshape(len(result.x), sides)[:, side]
    if shape is not None and math.prod(shape) != len(x):
        raise InputError(f"an image of {shape[0]} x {shape[1]} does not fit x, which has {len(x):,} entries")
    rows, columns = result.shape
    title = (
        f"{result.method} on {rows:,} x {columns:,}: {result.status} after {result.iterations:,} iterations"
    )
    title += f" (right-hand side {side + 1} of {sides})" * (sides > 1)

    measures = [name for name in ("mse", "residual_norm") if name in result.history]
    if result.variants is None or shape is not None:
        *first, estimate, ranks = grid(figure, len(measures) + 2, title)
    else:  # A genome needs the whole width.
        *upper, ranks = grid(figure, 4, f"{result.settings['traits'][side]}: {title}")
        first, place = upper[2:], upper[0].get_gridspec()
        for axes in upper[:2]:
            axes.remove()
        assert place is not None
        estimate = figure.add_subplot(place[0, :])
    predicted = predicted_history(result)
    for axes, name in zip(first, measures, strict=True):
        history = result.history[name]
        _convergence(
            axes, name, history[:, side] if history.ndim == 2 else history, predicted.get(name), result
        )
    if shape is None and result.variants is not None:
        _genome(estimate, result, x, side)
    elif shape is None:
        _stems(estimate, x, result.first_column)
    else:
        _image(figure, estimate, x.reshape(shape))
    _ranks(ranks, result.per_rank)


def _convergence(axes: Axes, name: str, measured: Array, predicted: Array | None, result: Result) -> None:
    scaled = decibels if name == "mse" else lambda values: np.where(values > 0, values, np.nan)
    iterations = np.arange(1, len(measured) + 1)
    marker = "o" if len(measured) <= _MOST_MARKERS else ""
    axes.plot(iterations, scaled(measured), color=COLOURS[0], marker=marker, label="measured")
    if predicted is not None:
        axes.plot(iterations, scaled(predicted), "k--", label="state evolution, for the solver's prior")
    # Least squares on the support ends a noiseless run far below its last iterate.
    if len(measured) and name == "residual_norm" and result.residual_norm < 1e-3 * measured[-1]:
        axes.plot([], [], " ", label=f"then {result.residual_norm:.1e}, by least squares")
    if name == "residual_norm" and np.any(measured > 0):
        logarithmic(axes)
    axes.set_title("Error against the true x" if name == "mse" else "Residual")
    axes.set_ylabel("MSE per entry (dB)" if name == "mse" else r"$\|y - Ax\|$")
    axes.set_xlabel("outer iteration" if result.method == "c-mp-amp" else "iteration")
    whole_ticks(axes)
    axes.legend()


def _stems(axes: Axes, x: Array, first: int) -> None:
    """A long x is drawn in bins, each a stem from its least to its greatest entry, so no spike is lost."""
    values = np.abs(x) if x.dtype.kind == "c" else x
    starts = np.arange(0, len(x), -(-len(x) // _MOST_STEMS) or 1)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    width = min(2.0, max(0.6, 100 / max(len(starts), 1)))
    axes.vlines(first + starts, np.minimum(low, 0), np.maximum(high, 0), color=COLOURS[0], linewidth=width)
    axes.axhline(0, color="#444444", linewidth=0.6)
    axes.set(title="Estimate", xlabel="column of A", ylabel="|x|" if x.dtype.kind == "c" else "x")
    whole_ticks(axes)


def _genome(axes: Axes, result: Result, x: Array, side: int) -> None:
    """Each variant's probability, or else the size of its effect, with the chromosomes end to end."""
    assert result.variants is not None
    chromosome, position = result.variants["chromosome"], np.maximum(result.variants["position"], 0)
    chances = (
        None if result.support_probability is None else np.column_stack([result.support_probability])[:, side]
    )
    sampled = chances is not None and not np.isnan(chances).any()
    heights = chances if chances is not None and sampled else np.abs(x)
    places, start, middles = np.zeros(len(x)), 0.0, {}
    for number, name in enumerate(dict.fromkeys(chromosome)):
        own = np.flatnonzero(chromosome == name)
        offsets = position[own] - position[own].min() if np.ptp(position[own]) else np.arange(len(own))
        places[own], middles[literal(name)] = start + offsets, start + offsets.max() / 2
        start += offsets.max() + 1
        axes.scatter(
            places[own], heights[own], 6, _CHROMOSOME_GREYS[number % 2], linewidths=0, rasterized=True
        )
    sets = result.credible_sets[side] if result.credible_sets and result.x.ndim == 2 else result.credible_sets
    if sets:
        members = np.concatenate(sets) - result.first_column
        axes.scatter(
            places[members], heights[members], 16, COLOURS[1], linewidths=0, label="in a 95% credible set"
        )
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    axes.set_xticks(list(middles.values()), list(middles), fontsize=7.5)
    axes.set(
        title="Along the genome", xlabel="chromosome", ylabel="probability of an effect" if sampled else "|x|"
    )
    axes.set_ylim(0, 1.05 if sampled else None)
    axes.margins(x=0.01)
    axes.grid(axis="x", visible=False)


def _image(figure: Figure, axes: Axes, x: Array) -> None:
    is_complex = x.dtype.kind == "c"
    picture = axes.imshow(np.abs(x) if is_complex else x, cmap="gray")
    figure.colorbar(picture, ax=axes, label="|x|" if is_complex else "x")
    axes.set(title="Estimate", xlabel="pixel column", ylabel="pixel row")
    axes.grid(False)


def _ranks(axes: Axes, per_rank: dict[str, Array]) -> None:
    work, wait = per_rank["work_seconds"], per_rank["wait_seconds"]
    ranks, few = np.arange(len(work)), len(work) <= _MOST_LABELLED_RANKS
    height = 0.7 if few else 1.0
    axes.barh(ranks, work, height, color=COLOURS[0], label="working (or delayed)")
    waiting = axes.barh(ranks, wait, height, left=work, color=COLOURS[5], label="waiting for others")
    if few:
        counts = [f"{count:,.0f} iter." for count in per_rank["iterations"]]
        axes.bar_label(waiting, counts, padding=2, fontsize=7.5)
        axes.set_yticks(ranks)
    # Room for the counts at the right, and for the legend on top.
    axes.set_xlim(0, 1.25 * (work + wait).max() or 1)
    axes.set_ylim(len(work) - 0.5, -0.5 - 0.15 * len(work))
    axes.set(title="Work and waiting", xlabel="seconds", ylabel="rank")
    axes.grid(axis="y", visible=False)
    axes.legend(loc="upper left", ncols=2, borderaxespad=0.1, columnspacing=1)
