"""The figure of one solve: its convergence, its estimate, and what each rank did."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mpiamp.arrays import Array
from mpiamp.errors import InputError, counted
from mpiamp.plotting import genome
from mpiamp.plotting.canvas import COLOURS, decibels, grid, literal, logarithmic, whole_ticks
from mpiamp.result import Result
from mpiamp.theory.learned_prior import predicted_history

_MOST_STEMS, _MOST_LABELLED_RANKS, _MOST_MARKERS = 2000, 16, 60


def draw_result(figure: Figure, result: Result, shape: Sequence[int] | None = None, side: int = 0) -> None:
    """With `shape`, x is drawn as an image in row-major order. `side` picks a right-hand side."""
    result = result.flattened()
    if len(result.x) == result.shape[1] and len(own := result.settings.get("x_shape") or ()) > 1:
        shape = shape or own
    sides = result.x.shape[1] if result.x.ndim == 2 else 1
    if not 0 <= side < sides:
        raise InputError(f"the result has {sides} right-hand side(s), so there is no number {side + 1}")
    x = result.x.reshape(len(result.x), sides)[:, side]
    if shape is not None and (math.prod(shape) != len(x) or len(shape) < 2):
        raise InputError(
            f"an image of {' x '.join(map(str, shape))} does not fit x, which has {len(x):,} entries"
        )
    size = "{:,} x {:,}".format(*result.shape)
    title = f"{result.method} on {size}: {result.status} after {counted(result.iterations, 'iteration')}"
    title += f" (right-hand side {side + 1} of {sides})" * (sides > 1)

    measures = [name for name in ("mse", "residual_norm") if name in result.history]
    if result.variants is None or shape is not None:
        *first, estimate, ranks = grid(figure, len(measures) + 2, title)
        if shape is None:
            _stems(estimate, x, result.first_column)
        else:
            _image(figure, estimate, x.reshape(shape))
    else:
        *first, ranks = _cohort_panels(figure, result, x, side, title)
    predicted = predicted_history(result)
    for axes, name in zip(first, measures, strict=True):
        measured = history[:, side] if (history := result.history[name]).ndim == 2 else history
        _convergence(axes, name, measured, predicted.get(name), result)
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


def _cohort_panels(figure: Figure, result: Result, x: Array, side: int, title: str) -> list[Axes]:
    """Draws what lies along the genome, which needs the whole width. Returns the two panels below it."""
    assert result.variants is not None
    tested = result.association is not None
    bottom = ["residual", "ranks", "quantiles" if tested else "ranks"]
    layout = [["tests"] * 3] * tested + [["effects"] * 3, bottom]
    figure.set_size_inches(10 if tested else 7.8, 2.8 * len(layout) + 0.4)
    figure.suptitle(literal(f"{result.settings['traits'][side]}: {title}"))
    panels = figure.subplot_mosaic(layout, width_ratios=[1, 1, 1] if tested else [2, 1, 1])  # type: ignore[arg-type]
    if result.association is not None:
        p = np.column_stack([result.association["p"]])[:, side]
        genome.manhattan(panels["tests"], result.variants, p)
        genome.quantiles(panels["quantiles"], p)
    chances = result.support_probability
    chances = None if chances is None else np.column_stack([chances])[:, side]
    sets = result.credible_sets[side] if result.credible_sets and result.x.ndim == 2 else result.credible_sets
    members = np.concatenate([np.empty(0, int), *(sets or ())]) - result.first_column
    genome.effects(panels["effects"], result.variants, x, chances, members)
    return [panels["residual"], panels["ranks"]]


def _image(figure: Figure, axes: Axes, x: Array) -> None:
    """Of a volume, the middle slice across its shortest axis."""
    is_complex, title = x.dtype.kind == "c", "Estimate"
    while x.ndim > 2:
        axis = int(np.argmin(x.shape))
        title += f", slice {x.shape[axis] // 2} of axis {axis}"
        x = x.take(x.shape[axis] // 2, axis)
    picture = axes.imshow(np.abs(x) if is_complex else x, cmap="gray")
    figure.colorbar(picture, ax=axes, label="|x|" if is_complex else "x")
    axes.set(title=title, xlabel="pixel column", ylabel="pixel row")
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
