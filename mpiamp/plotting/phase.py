"""A phase diagram: success over m/N and s/m, with the measured and the predicted boundaries."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from mpiamp.arrays import Array
from mpiamp.experiments.job import Panel
from mpiamp.experiments.series import PHASE_AXES, Point, recovered, transition
from mpiamp.plotting.canvas import COLOURS, literal
from mpiamp.theory.soft_threshold import minimax
from mpiamp.theory.state_evolution import least_rows

_SHADES = LinearSegmentedColormap.from_list("success", ["#f4e9dd", COLOURS[6]])


def draw_phase(figure: Figure, axes: Axes, panel: Panel, label: str, points: list[Point]) -> None:
    """Cells that were not run stay white."""
    shares = {
        tuple(point.case.parameters[name] for name in PHASE_AXES): recovered(point, panel).mean()
        for point in points
    }
    deltas, rhos = (sorted(set(values)) for values in zip(*shares, strict=True))
    table = [[shares.get((delta, rho), np.nan) for delta in deltas] for rho in rhos]
    cells = axes.pcolormesh(
        _edges(deltas), _edges(rhos), table, cmap=_SHADES, vmin=0, vmax=1, rasterized=True
    )
    figure.colorbar(cells, ax=axes, label="fraction recovered")

    soft, bayes = _theory()
    axes.plot(*bayes, "k:", label="theory: Bayes AMP")
    axes.plot(*soft, "k--", linewidth=1, label="theory: Donoho-Tanner")
    line = transition(points, panel)
    centre, low, high = np.array(list(line.values())).T
    bars: dict[str, Any] = {"color": COLOURS[1], "capsize": 2, "markersize": 3}
    axes.errorbar(
        list(line), centre, yerr=[centre - low, high - centre], fmt="o", label="measured 50%", **bars
    )
    axes.set_title(literal(": ".join(filter(None, [panel.title, label]))))
    axes.set(xlabel="m / N", ylabel="s / m", xlim=(0, max(1, *deltas)), ylim=(0, max(1, *rhos)))
    axes.grid(False)
    axes.legend(loc="upper left", framealpha=0.5)


def _edges(centres: list[float]) -> Array:
    if len(centres) == 1:
        return centres[0] + np.array([-0.05, 0.05])
    padded = np.pad(centres, 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2


@cache
def _theory() -> tuple[Array, Array]:
    """m/N and s/m along each curve, for real Gaussian A and nonzeros."""
    deltas = np.linspace(0.005, 0.99, 50).tolist()
    rates = np.linspace(0.025, 0.999, 30) ** 2
    needed = np.array([least_rows(rate) for rate in rates])
    return np.array([deltas, [minimax(delta)[0] for delta in deltas]]), np.array([needed, rates / needed])
