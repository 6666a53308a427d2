"""Panels along the genome: the probabilities of effects, and the Manhattan and Q-Q plots of the tests."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.plotting.canvas import COLOURS, literal

Columns = Mapping[str, Array]

_CHROMOSOME_GREYS = ("#444444", "#999999")
_GENOME_WIDE = 5e-8
"""The customary level for a million independent tests."""
_BAND_POINTS = 200
"""So many ranks outline the band of the Q-Q plot."""
_P_LABEL = r"$-\log_{10} p$"


def draw_association(
    figure: Figure, variants: Columns, traits: list[tuple[str, Array]], side: int, title: str
) -> None:
    """`traits` are the names and the p-values. `title` serves for a trait that has no name."""
    if not 0 <= side < len(traits):
        raise InputError(f"the table has {len(traits)} trait(s), so there is no number {side + 1}")
    name, p = traits[side]
    figure.set_size_inches(10, 3.4)
    figure.suptitle(literal(name or title))
    wide, square = figure.subplots(1, 2, width_ratios=[2.4, 1])
    manhattan(wide, variants, p)
    quantiles(square, p)


def effects(axes: Axes, variants: Columns, x: Array, chances: Array | None, members: Array) -> None:
    """Each variant's probability, or else the size of its effect. `members` are those of credible sets."""
    sampled = chances is not None and not np.isnan(chances).any()
    heights = chances if chances is not None and sampled else np.abs(x)
    _along_genome(axes, variants, heights, members, "in a 95% credible set")
    axes.set(title="Along the genome", ylabel="probability of an effect" if sampled else "|x|")
    axes.set_ylim(0, 1.05 if sampled else None)


def manhattan(axes: Axes, variants: Columns, p: Array) -> None:
    axes.axhline(-np.log10(_GENOME_WIDE), color=COLOURS[1], linewidth=0.8, linestyle="--")
    _along_genome(axes, variants, -np.log10(p), np.flatnonzero(p < _GENOME_WIDE), r"$p < 5 \times 10^{-8}$")
    axes.set(title="Manhattan plot", ylabel=_P_LABEL)
    axes.set_ylim(0)


def quantiles(axes: Axes, p: Array) -> None:
    """With the band in which 95% of independent null tests would lie."""
    p = np.sort(p[np.isfinite(p)])
    axes.set(title="Q-Q plot", xlabel=f"expected {_P_LABEL}", ylabel=f"observed {_P_LABEL}")
    if not (count := len(p)):
        return
    expected, ranks = -np.log10(np.arange(1, count + 1) / (count + 1)), np.geomspace(1, count, _BAND_POINTS)
    band = -np.log10(stats.beta.interval(0.95, ranks, count + 1 - ranks))
    axes.fill_between(-np.log10(ranks / (count + 1)), *band, color="#dddddd", linewidth=0, label="no effects")
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=_CHROMOSOME_GREYS[1], linewidth=0.8)
    label = rf"$\lambda_{{GC}}$ = {stats.chi2.isf(np.median(p), 1) / stats.chi2.median(1):.2f}"
    axes.scatter(expected, -np.log10(p), 6, COLOURS[0], linewidths=0, rasterized=True, label=label)
    axes.set(xlim=0, ylim=0)
    axes.legend(loc="upper left")


def _along_genome(axes: Axes, variants: Columns, heights: Array, marked: Array, label: str) -> None:
    """With the chromosomes end to end. A variant of unknown position is drawn where the one before it is."""
    chromosome, position = variants["chromosome"], np.maximum(variants["position"], 0)
    places, start, middles = np.zeros(len(heights)), 0.0, {}
    for number, name in enumerate(dict.fromkeys(chromosome)):
        own = np.flatnonzero(chromosome == name)
        known = position[own][np.maximum.accumulate(np.arange(len(own)) * (position[own] > 0))]
        offsets = known - known.min() if np.ptp(known) else np.arange(len(own))
        places[own], middles[literal(name)] = start + offsets, start + offsets.max() / 2
        start += offsets.max() + 1
        axes.scatter(
            places[own], heights[own], 6, _CHROMOSOME_GREYS[number % 2], linewidths=0, rasterized=True
        )
    if len(marked):
        axes.scatter(places[marked], heights[marked], 12, COLOURS[1], linewidths=0, label=label)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0)
    axes.set_xticks(list(middles.values()), list(middles), fontsize=7.5)
    axes.set_xlabel("chromosome")
    axes.margins(x=0.01)
    axes.grid(axis="x", visible=False)
