"""The columns in panels, with their Gram matrices, and the kernel that samples them (native/panels.hpp).

Under a row split the ranks share out the panels. Each keeps the Gram matrices and the draws of its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array, as_records, fields
from mpiamp.machine.kernels import native
from mpiamp.machine.products import SINGLE_ROUNDING
from mpiamp.operators.gram import Spans
from mpiamp.parallel.partition import own_range
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.factors import Factors
from mpiamp.solvers.gibbs.layout import STRONG, Correlations, Layout, find_layout
from mpiamp.solvers.gibbs.prior import levels_of
from mpiamp.solvers.traits import is_large, typical_if_uneven

_ENTRIES_AT_A_TIME = 1 << 20
"""Of Gram matrices, which share one message and one look at the clock."""
_NEIGHBOURS = 8
"""Panels of one rank that are made together, so that the two cuts share most of their products."""


class Sweeps(NamedTuple):
    burn_in: int
    kept: int
    first_noise: float = 0.0
    """During the burn-in the noise falls from this, if it is the larger."""
    keeps_supports: bool = False


class Sample(NamedTuple):
    """What the kept sweeps of each chain leave, for this rank's columns of a cut in its order."""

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
    own: range
    """The panels that this rank samples."""
    norms: Array
    """Of their columns of F A, which the Gram matrices have been scaled by."""
    levels: Array
    """Of those norms in the user's units."""
    grams: Array
    """Of those panels, flat and in single precision."""

    @property
    def own_edges(self) -> Array:
        return self.edges[self.own.start : self.own.stop + 1]

    @property
    def places(self) -> slice:
        """Where the columns of this rank's panels lie in `index`."""
        return slice(self.edges[self.own.start], self.edges[self.own.stop])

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

    def one_at_a_time(self) -> Iterator[Cut]:
        """Each panel as a cut of its own."""
        columns = entries = slice(0, 0)
        for panel, (first, end) in enumerate(pairwise(self.edges.tolist())):
            width = end - first if panel in self.own else 0
            columns = slice(columns.stop, columns.stop + width)
            entries = slice(entries.stop, entries.stop + width**2)
            parts = self.norms[columns], self.levels[columns], self.grams[entries]
            yield Cut(self.index[first:end], np.array([0, end - first]), range(panel in self.own), *parts)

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

        All arrays are for this rank's places. Not collective.
        """
        chains, kept, norms = len(x), sweeps.kept, self.norms
        inverse = np.divide(1, norms, np.zeros_like(norms), where=norms > 0)

        def scaled(values: Array, factors: Array) -> Array:
            return np.multiply(values, factors, out=np.empty(x.shape, x.dtype))

        draw = scaled(x, norms)
        mean, (squares, probability) = np.zeros_like(draw), np.zeros((2, chains, len(norms)))
        supports = np.zeros((chains, kept * sweeps.keeps_supports, len(norms)), bool)
        histogram, traces = (
            np.zeros((chains, native.LEVELS * native.BINS), np.int64),
            np.zeros((chains, len(self.own))),
        )
        figures = np.zeros((chains, len(self.own), kept, 3))
        panels = self.grams, self.own_edges + problem.columns.own.start, self.levels
        inputs = *panels, scaled(gradient, inverse), scaled(centre, norms), *model
        outputs = draw, mean, squares, probability, histogram, traces, figures, supports
        arguments: Any = *inputs, sweeps.first_noise, sweeps.burn_in, seed, *outputs
        native.sample_panels(*arguments)
        totals = np.column_stack([traces.sum(axis=1), histogram])
        return Sample(
            *(draw * inverse, mean * (inverse / kept), squares * (inverse**2 / kept), probability / kept),
            *(supports, figures, totals),
        )


def of_all_panels(problem: Problem, *parts: Array) -> list[Array]:
    """From arrays whose last axis has this rank's places on a cut, those with all. Collective."""
    if len(problem.rows.lengths) == 1:
        return list(parts)
    records = problem.rows.gather(as_records(*(np.moveaxis(each, -1, 0) for each in parts)))
    return [np.moveaxis(each, 0, -1) for each in fields(records)]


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
        self.cuts = _cuts(problem, layout, [np.r_[0, each, count] for each in edges], self._rough)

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
        panels.cuts = _cuts(problem, layout, edges, self._rough)
        return panels


def _levels(problem: Problem, layout: Layout) -> Array:
    scale = problem.block.scale
    norms = np.divide(layout.factors.norms(problem), scale, np.zeros_like(scale), where=scale > 0)
    typical = typical_if_uneven(problem, norms)
    return levels_of(norms / typical if typical else np.ones(len(norms)))


def _cuts(problem: Problem, layout: Layout, edges: list[Array], rough: bool) -> list[Cut]:
    order, norms, levels = layout.order, layout.factors.norms(problem), _levels(problem, layout)
    cuts, dtype = [], np.complex64 if problem.y.dtype.kind == "c" else np.float32
    for own_edges in edges:
        dealt = problem.rows.deal(len(own_edges) - 1)
        index = order[own_edges[dealt.start] : own_edges[dealt.stop]]
        grams = np.empty(np.sum(np.diff(own_edges)[dealt] ** 2), dtype)
        cuts.append(Cut(order, own_edges, range(dealt.start, dealt.stop), norms[index], levels[index], grams))

    ranks, turns, filled = len(problem.rows.lengths), _turns(problem, edges), [0] * len(cuts)
    for turn in range(max(problem.world.each(len(turns)))):
        problem.watch.check()
        if turn >= len(turns):
            continue
        owners, numbers, bounds = turns[turn][:, 0], turns[turn][:, 1], turns[turn][:, 2:]
        places = np.unique(np.concatenate([np.arange(*each) for each in bounds.tolist()]))
        spans = Spans(order[places], places.searchsorted(bounds), norms[order[places]], rough)
        grams = problem.block.grams(spans.columns, spans.bounds, rough)
        grams = grams.astype(np.result_type(grams, dtype), copy=False)
        grams = problem.rows.own_sum(grams, np.bincount(owners, spans.sizes, ranks).astype(int).tolist())
        for number, cut in enumerate(cuts):
            own = spans._replace(
                bounds=spans.bounds[(owners == problem.world.rank % ranks) & (numbers == number)]
            )
            size = own.sizes.sum()
            _normalise(grams[:size], own, layout.factors, cut.grams[filled[number] :])
            grams, filled[number] = grams[size:], filled[number] + size
    return cuts


def _turns(problem: Problem, edges: list[Array]) -> list[Array]:
    """The panels whose Gram matrices are made together, as rows of their owner, cut, start and end.

    A turn has some of every rank's panels if they are narrow, so that all ranks work on the sums at once.
    """
    ranks, table = len(problem.rows.lengths), []
    for number, own_edges in enumerate(edges):
        for owner in range(ranks):
            dealt = own_range(len(own_edges) - 1, owner, ranks)
            runs = pairwise(own_edges[dealt.start : dealt.stop + 1].tolist())
            table += [(k // _NEIGHBOURS, owner, k, number, *run) for k, run in enumerate(runs)]
    panels = np.array(sorted(table))[:, [1, 3, 4, 5]]
    totals = np.cumsum((panels[:, 3] - panels[:, 2]) ** 2) // _ENTRIES_AT_A_TIME
    return [each[np.lexsort(each.T[::-1])] for each in np.split(panels, np.flatnonzero(np.diff(totals)) + 1)]


def _normalise(grams: Array, spans: Spans, factors: Factors, out: Array) -> None:
    """From the Gram matrices of A to the correlations of F A, whose column norms are the spans' scale."""
    for (places, stack), (_, correlations) in zip(spans.stacks(grams), spans.stacks(out), strict=True):
        if len(factors.removed):
            stack = stack - factors.correction(spans.columns[places], spans.columns[places])
        live, diagonal = spans.scale[places] > 0, np.arange(places.shape[1])
        scale = live / np.sqrt(np.maximum(stack.real[:, diagonal, diagonal], SINGLE_ROUNDING**2))
        # A chain would run away along an eigenvalue that rounding had made negative.
        stack *= (scale * (1 - SINGLE_ROUNDING * len(diagonal) ** 0.5))[:, np.newaxis]
        np.multiply(stack, scale[..., np.newaxis], out=correlations, casting="same_kind")
        correlations[:, diagonal, diagonal] = live
