"""What all figures share: their look, their grid of panels, and how they are saved."""

import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from mpiamp.arrays import Array
from mpiamp.io.atomic import replacing

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#444444", "#E69F00", "#56B4E9", "#8B5A2B", "#6A3D9A")
"""Okabe and Ito's, which colour-blind readers can tell apart, and two more."""
_MARKERS = "os^Dv<P>Xph"
_PANEL_INCHES = (3.9, 3.0)
_LOOK: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 10,
    "legend.fontsize": 7.5,
    "legend.framealpha": 0.85,
    "legend.edgecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
}


@contextmanager
def drawing(path: str | os.PathLike[str], dpi: float) -> Iterator[Figure]:
    """An empty figure that is saved at the end, in the format that the path's suffix names."""
    with matplotlib.rc_context(_LOOK):
        figure = Figure(layout="constrained")
        yield figure
        with replacing(path) as temporary:
            figure.savefig(temporary, format=Path(path).suffix[1:].lower(), dpi=dpi)


def grid(figure: Figure, count: int, title: str, room_below: float = 0.0) -> list[Axes]:
    """So many panels, in rows of two or three, each with so many inches to spare below it."""
    across = min(count, 2 if count == 4 else 3)
    down = -(-count // across)
    width = max(across * _PANEL_INCHES[0], 5.5)
    figure.set_size_inches(width, down * (_PANEL_INCHES[1] + room_below) + (0.8 if count == 1 else 0.4))
    figure.suptitle(literal(textwrap.fill(title, int(13 * width))))
    return [figure.add_subplot(down, across, number + 1) for number in range(count)]


def look(number: int) -> dict[str, Any]:
    """The colour and marker of the nth curve. Markers keep curves apart in black and white."""
    return {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}


def literal(text: str) -> str:
    """Text that matplotlib will neither read as a formula nor leave out of a legend."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def whole_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def logarithmic(axes: Axes) -> None:
    """For the y axis, once its data is drawn. A few decades get plain numbers at 1, 2 and 5."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 1e3 * low:
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(NullFormatter())


def decibels(power: Any) -> Array:
    """NaN, which is not drawn, where there is no logarithm."""
    power = np.asarray(power, float)
    return 10 * np.log10(np.where(power > 0, power, np.nan))
