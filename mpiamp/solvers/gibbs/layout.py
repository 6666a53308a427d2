"""Finds the common factors, the order of the columns and the width of the panels.

All three follow from the correlations of a sample of the columns with all others. Under a column split a
panel lies within one rank, which therefore looks at its own columns only. Everything is collective.
"""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.linalg.gram import room
from mpiamp.machine.products import blas_threads_for
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.factors import Factors
from mpiamp.solvers.traits import typical_if_uneven

_SAMPLED = 16
"""Columns whose correlations are measured. Their products with A cost about two passes."""
_SIGNIFICANT = 4.5
"""The standard errors that a correlation reaches by chance once in 150,000 times."""
_WEAK = 0.25
"""Message passing handles correlations of up to this size as well as a panel would."""
STRONG = 0.4
"""The correlation from which two columns are joined in the graph that orders them."""
_NARROWEST = 64
"""Columns in a panel. The Gram matrices of fewer would cost as much, since reading A then sets the pace."""
_WIDEST = 2048
"""Columns in a panel. The Gram matrices of more would cost as much as hundreds of passes."""
_REACHES_PER_PANEL = 4
"""With two cuts half a panel apart, every column then has its reach on both sides within some panel."""
_HELD = 0.9
"""The share of the squared correlations that the reach must cover."""
TOLERATED_COUPLING = 1.5
"""AMP tolerates squared correlations between panels of up to this multiple of what chance gives."""
_CHANCE_COUPLING = 1.1
"""The sample tells a coupling to within this factor. The search for factors goes on while it gains more."""
_FIRST_FACTORS = 8
"""So many are sought at first, and then as many again as there are."""
_FEW_FACTORS = 64
"""A spectrum that needs more is broad."""
_MOST_LEFT_OUT = 0.5
"""Panels serve if a column's significant squared correlations with those outside its own sum to less."""
_COLUMNS_PER_FACTOR = 4
"""Factors hide a part of the correlation between neighbours. Panels this wide cost what finding them did."""
_NEIGHBOURHOOD = 0.02
"""Correlations within this share of the columns are in order already, as along a genome, however far they
reach."""
_SKETCH_ROWS = 256
"""A sketch of so many rows gives every correlation to within 0.06."""
_MOST_ORDERED_PER_ROW = 20
"""Ordering compares all pairs of columns. With more columns for each row it would outlast the solve."""


class Layout(NamedTuple):
    factors: Factors
    order: Array
    """Of the local columns, such that correlated ones are near each other."""
    width: int
    coupling: float
    """The squared correlations between panels, over those of a matrix of independent entries."""
    left_out: float = 0.0
    """The sum of a column's significant squared correlations with the local ones outside its panel."""

    @property
    def is_local(self) -> bool:
        """Whether neighbouring columns are correlated far beyond the narrowest panel's reach."""
        return self.width > _NARROWEST


class Correlations:
    """Those of a sample of the columns with all local ones, once the first factors are removed."""

    def __init__(self, problem: Problem) -> None:
        block, live = problem.block, np.flatnonzero(problem.block.scale)
        self.index = live[np.unique(np.linspace(0, len(live), _SAMPLED + 2, dtype=int)[1:-1])[: len(live)]]
        sample = block.columns(self.index).forward(np.eye(len(self.index), dtype=problem.y.dtype))
        self._sample, self._products = sample, _products(problem.roughly(), sample)
        self._is_rough = problem.compact is not None
        # Two cuts are kept, in single precision.
        bytes_per_width = problem.y.itemsize * max(problem.columns.lengths) / len(problem.rows.lengths)
        self.widest = int(np.clip(room(problem) / bytes_per_width, _NARROWEST, _WIDEST))
        self.factors, self._coupling, self._enough = Factors.none(problem), math.inf, False
        self._measure(problem)
        self.remove_factors(problem, 0, _FEW_FACTORS)

    def are_broad(self, problem: Problem) -> bool:
        """Whether many more factors would be needed, and those weigh alike on all columns."""
        if self._enough or typical_if_uneven(problem, self.factors.norms(problem)):
            return False
        distances = np.abs(np.arange(problem.block.shape[1]) - self.index[:, np.newaxis])
        return self.escape_panels(problem, self.sum_of_squares(problem, distances > self.widest // 2))

    def sum_of_squares(self, problem: Problem, pairs: Array) -> float:
        """The significant squared correlations of a column, over the pairs that a mask marks."""
        total, sampled = problem.columns.total([self.significant[pairs].sum(), len(self.index)]).tolist()
        return float(total / max(sampled, 1))

    def escape_panels(self, problem: Problem, left_out: float) -> bool:
        """Whether panels would miss too much, if they leave out that much within a rank. The columns must
        not be private, since a few of them go to all ranks."""
        ranks, norms = len(problem.columns.lengths), self.factors.norms(problem)
        if ranks > 1:
            takes_part = problem.world.rank % math.ceil(ranks / _SAMPLED) == 0
            chosen = np.arange(len(self.index))[min(ranks, _SAMPLED) // 2 :: ranks][: _SAMPLED * takes_part]
            chosen = chosen[norms[self.index[chosen]] > 0]
            sample, factors = self._sample[chosen] / norms[self.index[chosen], np.newaxis], self.factors
            sample = sample - factors.removed * factors.along(problem, sample) @ factors.basis
            products = _products(problem, problem.columns.gather(sample))
            products[problem.columns.place(len(sample))] = 0
            squared = squares(products[:, norms > 0] / norms[norms > 0])
            significant = squared[squared > _SIGNIFICANT**2 / problem.shape[0]].sum()
            left_out += float(problem.columns.total(significant)) / max(len(products), 1)
        return left_out > _MOST_LEFT_OUT

    def remove_factors(self, problem: Problem, fewest: int, most: float) -> None:
        """Until the correlations that no panel could hold look like chance."""
        longest = max(problem.columns.lengths)
        most = int(min(most, min(problem.shape) // 4, room(problem) / (2 * problem.y.itemsize * longest)))
        if problem.shape[1] == longest <= self.widest:
            return  # One panel can hold all.
        while (count := len(self.factors.removed)) < most and not (self._enough and count >= fewest):
            self.factors = self.factors.extended(problem, min(max(count, _FIRST_FACTORS), most - count))
            self._measure(problem)
            if len(self.factors.removed) == count:
                break

    def _measure(self, problem: Problem) -> None:
        if self._is_rough and not self.factors.are_slight(problem):
            self._products, self._is_rough = _products(problem, self._sample), False
        (m, n), index, norms = problem.shape, self.index, self.factors.norms(problem)
        inverse = np.divide(1, norms, np.zeros_like(norms), where=norms > 0)
        correlations = (self._products - self.factors.correction(index, slice(None))) * np.outer(
            inverse[index], inverse
        )
        correlations[np.arange(len(index)), index] = 0
        self.squared = squares(correlations)
        self.significant = self.squared * (self.squared > _SIGNIFICANT**2 / m)
        nearest = np.sort(self.significant)[:, -(self.widest // _REACHES_PER_PANEL) :]
        coupling, before = _coupling(problem, self.squared, nearest.sum()), self._coupling
        gains = before < math.inf and _CHANCE_COUPLING < coupling < before / _CHANCE_COUPLING
        self._coupling, self._enough = coupling, coupling <= TOLERATED_COUPLING + m / n / 2 and not gains


def find_layout(problem: Problem, fewest_factors: int = 0) -> Layout:
    (m, n), count, found = problem.shape, problem.block.shape[1], copy(problem.once(Correlations))
    found.remove_factors(problem, fewest_factors, math.inf)
    index, widest, factors, significant = found.index, found.widest, found.factors, found.significant
    order, distances = np.arange(count), np.abs(np.arange(count) - index[:, np.newaxis])
    reach, strong = widest // _REACHES_PER_PANEL, significant * (significant > STRONG**2)
    scattered = strong[distances <= max(reach, _NEIGHBOURHOOD * count)].sum() < _HELD * strong.sum()
    if problem.columns.agree(scattered and widest < count <= _MOST_ORDERED_PER_ROW * max(m, _SKETCH_ROWS)):
        other = problem.columns.agree(_ordered(problem, factors))
        place = np.argsort(other)
        new = np.abs(place - place[index, np.newaxis])
        if strong[new <= reach].sum() > strong[distances <= reach].sum():
            order, distances = other, new
    width = _width(significant * (significant > _WEAK**2), distances, widest)
    if width > _NARROWEST:
        width = max(width, min(_COLUMNS_PER_FACTOR * len(factors.removed), widest))
    order, width = problem.columns.agree((order, width))
    held = np.sum(significant * (distances <= width // 2))
    coupling = _coupling(problem, found.squared, held) * (1 - width / n)
    if n == max(problem.columns.lengths) <= widest and (width == n or coupling > TOLERATED_COUPLING):
        return Layout(factors, order, n, 0.0)
    return Layout(factors, order, width, coupling, found.sum_of_squares(problem, distances > width // 2))


def _products(problem: Problem, sample: Array) -> Array:
    return problem.adjoint(sample).conj() if len(sample) else np.zeros((0, problem.block.shape[1]))


def _coupling(problem: Problem, squared: Array, held: float) -> float:
    pairs = len(squared) * np.count_nonzero(problem.block.scale)
    rest, pairs = problem.columns.total([squared.sum() - held, pairs]).tolist()
    return float(problem.shape[0] * rest / max(pairs, 1))


def _width(significant: Array, distances: Array, widest: int) -> int:
    """From the reach within which correlations are denser than they are everywhere."""
    count = distances.shape[1]
    reaches = np.arange(min(widest // _REACHES_PER_PANEL, count) + 1)
    by_distance = np.bincount(distances.ravel(), significant.ravel(), len(reaches))
    held = np.cumsum(by_distance)[reaches]
    far = (by_distance.sum() - held[-1]) / max(np.count_nonzero(distances > reaches[-1]), 1)
    excess = held - far * 2 * len(distances) * reaches
    # A column that shares under a tenth of its energy with others has no need of them.
    slack = (1 - _HELD) * max(excess.max(), len(distances))
    if count > widest and held[-1] < by_distance.sum() / 2:
        return _NARROWEST  # No panel would hold most of them.
    width = max(_REACHES_PER_PANEL * int(np.argmax(excess >= excess.max() - slack)), _NARROWEST)
    if count <= widest and (count <= _REACHES_PER_PANEL * width or far * count > slack / len(distances)):
        return count
    return width


def _ordered(problem: Problem, factors: Factors) -> Array:
    """By reverse Cuthill-McKee, on the graph of the strong correlations in a random sketch of F A."""
    from scipy import sparse

    random = np.random.default_rng(problem.rows.own.start)
    signs = random.choice([-1.0, 1.0], (_SKETCH_ROWS, problem.block.shape[0])).astype(problem.y.dtype)
    signs -= factors.along(problem, signs) * (1 - np.sqrt(1 - factors.removed)) @ factors.basis
    sketch = (problem.roughly() if factors.are_slight(problem) else problem).adjoint(signs)
    sketch = sketch / np.maximum(np.linalg.norm(sketch, axis=0), np.finfo(float).tiny)
    sketch = sketch.astype(np.complex64 if sketch.dtype.kind == "c" else np.float32)
    threshold = max(STRONG, _SIGNIFICANT * math.sqrt(1 / _SKETCH_ROWS + 1 / problem.shape[0]))
    with blas_threads_for(sketch.size * sketch.shape[1]):
        rows = [
            sparse.csr_array(np.abs(sketch[:, first : first + _SKETCH_ROWS].conj().T @ sketch) > threshold)
            for first in range(0, sketch.shape[1], _SKETCH_ROWS)
        ]
    graph = sparse.vstack(rows, format="csr")
    return np.asarray(sparse.csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True), np.int64)
