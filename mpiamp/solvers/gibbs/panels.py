"""The columns in panels, with their Gram matrices, and the kernel that samples them (native/panels.hpp).

Under a row split the ranks share out the panels, and each keeps the Gram matrices of its own.
"""

from __future__ import annotations

from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.products import SINGLE_ROUNDING
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import side_by_side
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.layout import STRONG, Correlations, Layout, find_layout
from mpiamp.solvers.gibbs.prior import levels_of
from mpiamp.solvers.traits import is_large, typical_if_uneven

_ENTRIES_AT_A_TIME = 1 << 19
"""Of Gram matrices, which share one message and one look at the clock."""


class Sweeps(NamedTuple):
    burn_in: int
    kept: int
    first_noise: float = 0.0
    """During the burn-in the noise falls from this, if it is the larger."""
    keeps_supports: bool = False


class Sample(NamedTuple):
    """What the kept sweeps of each chain leave, for the columns of a cut in its order."""

    x: Array
    """The last draw, by chain, side and column."""
    mean: Array
    squares: Array
    """The mean of |x|^2, summed over the sides."""
    probability: Array
    """That an effect is clear of the noise."""
    supports: Array
    """Those effects by chain, sweep and column, if they were asked for."""
    figures: Array
    """By chain, panel and sweep: what the draw adds to the misfit, the energy of its fit, and its effects."""
    totals: Array
    """By chain: the trace of K times the covariance, and then the histogram that the prior learns from."""


@dataclass(frozen=True)
class Cut:
    """Panels that hold each of some local columns once."""

    index: Array
    """Those columns, panel after panel."""
    edges: Array
    norms: Array
    """Of those columns of F A, which the Gram matrices have been scaled by."""
    levels: Array
    """Of those norms in the user's units."""
    own: range
    """The panels that this rank samples."""
    grams: Array
    """Of those, flat and in single precision."""
    starts: Array
    """Where each begins."""

    def gram(self, panel: int) -> Array:
        first, width = self.starts[panel - self.own.start], self.edges[panel + 1] - self.edges[panel]
        return self.grams[first : first + width**2].reshape(width, width)

    @property
    def margins(self) -> Array:
        """Each local column's distance from the nearest edge between two panels."""
        place, inner = np.arange(len(self.index)), np.concatenate([[-np.inf], self.edges[1:-1], [np.inf]])
        after = np.searchsorted(inner, place, side="right")
        return self.unordered(np.minimum(place - inner[after - 1], inner[after] - 1 - place))

    def unordered(self, values: Array) -> Array:
        """From the order of this cut to that of the local columns."""
        restored = np.empty_like(values)
        restored[..., self.index] = values
        return restored

    def only(self, panel: int) -> Cut:
        columns, held = slice(*self.edges[panel : panel + 2]), panel in self.own
        edges = np.array([0, columns.stop - columns.start])
        grams = self.gram(panel).ravel() if held else self.grams[:0]
        return Cut(
            self.index[columns],
            edges,
            self.norms[columns],
            self.levels[columns],
            range(held),
            grams,
            edges**2,
        )

    def sample(
        self,
        problem: Problem,
        gradient: Array,
        centre: Array,
        x: Array,
        model: Model,
        sweeps: Sweeps,
        seed: int,
    ) -> Sample:
        """Takes each chain on from its x. `gradient` is A^H F^2 times the residual at `centre`.

        Collective under a row split. Under a column split the totals are this rank's own.
        """
        edges = self.edges[self.own.start : self.own.stop + 1]
        own, chains, kept = slice(edges[0], edges[-1]), len(x), sweeps.kept
        norms = self.norms[own]
        inverse = np.divide(1, norms, np.zeros_like(norms), where=norms > 0)

        def scaled(values: Array, factors: Array) -> Array:
            return np.multiply(np.broadcast_to(values, x.shape)[..., own], factors, order="C")

        draw = scaled(x, norms)
        mean, (squares, probability) = np.zeros_like(draw), np.zeros((2, chains, len(norms)))
        supports = np.zeros((chains, kept * sweeps.keeps_supports, len(norms)), bool)
        histogram, traces = (
            np.zeros((chains, native.LEVELS * native.BINS), np.int64),
            np.zeros((chains, len(self.own))),
        )
        figures = np.zeros((chains, len(self.own), kept, 3))
        panels = self.grams, edges + problem.columns.own.start, self.levels[own]
        inputs = *panels, scaled(gradient, inverse), scaled(centre, norms), *model
        outputs = draw, mean, squares, probability, histogram, traces, figures, supports
        arguments: Any = *inputs, sweeps.first_noise, sweeps.burn_in, seed, *outputs
        native.sample_panels(*arguments)
        totals = np.column_stack([traces.sum(axis=1), histogram])
        found = Sample(
            *(draw * inverse, mean * (inverse / kept), squares * (inverse**2 / kept), probability / kept),
            *(supports, figures, totals),
        )
        if len(problem.rows.lengths) == 1:
            return found
        joined = (problem.rows.gather(np.ascontiguousarray(each.T)).T for each in found[:5])
        figures = problem.rows.gather(np.ascontiguousarray(figures.swapaxes(0, 1))).swapaxes(0, 1)
        return Sample(*joined, figures, problem.rows.sum(totals))  # type: ignore[call-arg]


class Model(NamedTuple):
    variances: Array
    shares: Array
    """By chain, as the next two are."""
    factors: Array
    """On the variances, for each level."""
    noises: Array


class Panels:
    """Two cuts of the columns, half a panel apart, so that no edge is always in the way. Making them is
    collective.

    Sums in single precision are twice as fast. Unless they are `precise`, nearly dependent columns may
    therefore have a Gram matrix that is indefinite, which matters where the noise is below about -40 dB.
    """

    def __init__(self, problem: Problem, fewest_factors: int = 0, precise: bool = False) -> None:
        self.layout = layout = (
            find_layout(problem, fewest_factors) if fewest_factors else problem.once(find_layout)
        )
        self._rough = not precise and is_large(problem) and layout.factors.are_slight(problem)
        count, width = len(layout.order), max(layout.width, 1)
        edges = [np.arange(width, count, width), np.arange(width // 2, count * (width < count), width)]
        edges = edges[: 1 + problem.world.any(width < count)]
        self.cuts = [_cut(problem, layout, each, self._rough) for each in edges]

    def joined(self, problem: Problem, effects: Array) -> Panels:
        """Without the edges that part strongly correlated ones of those local columns on both cuts.

        Message passing would give such columns an effect each, where one may stand in for the others.
        """
        layout, factors = self.layout, self.layout.factors
        places = np.sort(np.argsort(layout.order)[effects])
        index = layout.order[places]
        gram = (
            problem.rows.sum(problem.block.gram(index)) - factors.correction(index, index)
            if len(index)
            else np.eye(0)
        )
        norms = factors.norms(problem)[index]
        pairs = places[np.argwhere(np.triu(np.abs(gram) > STRONG * np.outer(norms, norms), 1))]
        parted = np.all(
            [np.diff(np.searchsorted(cut.edges, pairs, "right"))[:, 0] for cut in self.cuts], axis=0
        )
        edges = [cut.edges for cut in self.cuts]
        for first, last in problem.columns.agree(pairs[parted]):
            merged = [each[(each <= first) | (each > last)] for each in edges]
            if max(np.diff(each).max() for each in merged) <= problem.once(Correlations).widest:
                edges = merged
        if not problem.world.any(len(edges[0]) < len(self.cuts[0].edges)):
            return self
        panels = copy(self)
        panels.cuts = [_cut(problem, layout, each[1:-1], self._rough) for each in edges]
        return panels


def _levels(problem: Problem, layout: Layout) -> Array:
    scale = problem.block.scale
    norms = np.divide(layout.factors.norms(problem), scale, np.zeros_like(scale), where=scale > 0)
    typical = typical_if_uneven(problem, norms)
    return levels_of(norms / typical if typical else np.ones(len(norms)))


def _cut(problem: Problem, layout: Layout, inner_edges: Array, rough: bool) -> Cut:
    order, factors = layout.order, layout.factors
    edges, norms = np.concatenate([[0], inner_edges, [len(order)]]), factors.norms(problem)[order]
    dealt, sizes = problem.rows.deal(len(edges) - 1), np.diff(edges) ** 2
    starts, dtype = np.cumsum([0, *sizes[dealt]]), np.complex64 if problem.y.dtype.kind == "c" else np.float32
    cut = Cut(
        order,
        edges,
        norms,
        _levels(problem, layout)[order],
        range(dealt.start, dealt.stop),
        np.empty(starts[-1], dtype),
        starts,
    )
    columns = [order[first:end] for first, end in pairwise(edges)]

    def fill(panels: range, grams: dict[int, Array]) -> None:
        grams.update({panel: problem.block.gram(columns[panel], rough=rough) for panel in panels})

    threads = native.threads()
    step = min(problem.world.each(max(_ENTRIES_AT_A_TIME // max(sizes.max(), 1), threads)))
    for turn in range(max(problem.world.each(-(-len(columns) // step)))):
        problem.watch.check()
        panels, grams = range(len(columns))[turn * step : (turn + 1) * step], dict[int, Array]()
        side_by_side(fill, ((panels[thread::threads], grams) for thread in range(threads)), threads)
        for panel in panels:
            gram = problem.rows.sum(grams[panel])
            if panel in cut.own:
                if len(factors.removed):
                    gram = gram - factors.correction(columns[panel], columns[panel])
                live = norms[edges[panel] : edges[panel + 1]] > 0
                scale = live / np.sqrt(np.maximum(gram.diagonal().real, SINGLE_ROUNDING**2))
                # A chain would run away along an eigenvalue that rounding had made negative.
                shrunk = scale * (1 - SINGLE_ROUNDING * len(scale) ** 0.5)
                np.multiply(gram * shrunk, scale[:, np.newaxis], out=cut.gram(panel), casting="same_kind")
                np.fill_diagonal(cut.gram(panel), live)
    return cut
