"""The standardised A as the sampler sees it: B = (R A - U S) diag(scale), in the terms of `Adjusted`.

Every rank knows all of x, and an `index` counts over all columns. Everything is collective.
"""

from __future__ import annotations

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.operators.adjusted import Weighting
from mpiamp.operators.store import Store
from mpiamp.problem.problem import Problem

_LARGEST_LOADING = 1e4
"""Of a unit column. Beyond it, taking U S from products with A would cancel over half of their digits."""
_GRAMS_AT_A_TIME = 16
"""They share one message, and one look at the clock."""


class Design:
    def __init__(self, problem: Problem) -> None:
        self.problem, block, fixed = problem.afresh(), problem.block, problem.fixed
        height, (m, _) = block.shape[0], problem.shape
        if fixed is not None:
            weighting, self.basis, loadings = fixed.weighting, fixed.basis, fixed.loadings
        else:
            centred = int(problem.means is not None)
            weighting, self.basis = Weighting.none(height), np.full((height, centred), m**-0.5)
            loadings = (
                np.zeros((0, block.shape[1]))
                if block.shift is None
                else math.sqrt(m) * block.shift[np.newaxis]
            )
            loadings = loadings[:centred]
        self.weighting, scale = weighting, block.scale
        cancels = np.count_nonzero(np.abs(loadings) * scale > _LARGEST_LOADING)
        if (
            not problem.explicit
            or problem.columns.total(cancels)
            or (block.shift is not None and not problem.means)
        ):
            self.store = Store.of_lines(
                np.ascontiguousarray(block.panel(slice(None), slice(None)).T), by_rows=False
            )
            self.weighting, loadings, scale = Weighting.none(height), 0 * loadings, 1.0 * (scale > 0)
        else:
            self.store = block.store()
        self.scale, self.loadings = problem.columns.gather(scale), problem.columns.gather(loadings.T.copy())
        """`loadings` is S^T."""
        weights = self.weighting.weights
        self.weights = None if np.all(weights == 1) else weights

    def given_product(self, x: Array) -> Array:
        """W A diag(scale) x, on the rows of A itself."""
        product = self.problem.columns.sum(self.store.forward((self.scale * x)[self.problem.columns.own]))
        return product if self.weights is None else product * self.weights

    def along(self, x: Array) -> Array:
        """S diag(scale) x."""
        return np.dot(self.loadings.T, self.scale * x)

    def fit(self, product: Array, along: Array) -> Array:
        """B x, from those two."""
        if self.weights is not None:
            product = np.divide(product, self.weights, np.zeros_like(product), where=self.weights > 0)
        return self.weighting.forward(product) - self.basis @ along

    def lines(self, rows: Array, index: Array) -> Array:
        """B's entries in those local rows, as a line for each column. Only this rank's columns are filled."""
        held, places = self._held(index)
        given = self.store.lines(self.weighting.index[rows], places)
        given *= self.weighting.factor[rows]
        given -= self.loadings[index[held]] @ self.basis[rows].T
        given *= self.scale[index[held], np.newaxis]
        if held.all():
            return given
        lines = np.zeros((len(index), len(rows)))
        lines[held] = given
        return lines

    def holders(self, index: Array) -> Array:
        """Which parts of a column split hold those columns."""
        return np.unique(np.searchsorted(np.cumsum(self.problem.columns.lengths), index, side="right"))

    def grams(self, panels: list[Array], width: int) -> Array:
        """B^T B for each panel, padded with zeros."""
        grams = np.zeros((len(panels), width, width))
        # A Gram matrix is too small for the threads of BLAS, so each thread makes its own.
        with ThreadPoolExecutor(native.threads()) as pool:
            for first in range(0, len(panels), _GRAMS_AT_A_TIME):
                self.problem.watch.check()
                some, out = panels[first : first + _GRAMS_AT_A_TIME], grams[first : first + _GRAMS_AT_A_TIME]
                for index, gram, own in zip(some, out, pool.map(self._own_gram, some), strict=True):
                    gram[: len(index), : len(index)] = (
                        own if len(self.holders(index)) == 1 else self._shared_gram(index)
                    )
                out[:] = self.problem.world.sum(out)
                for index, gram in zip(some, out, strict=True):
                    gram, loadings = gram[: len(index), : len(index)], self.loadings[index]
                    gram -= loadings @ loadings.T
                    gram *= np.outer(self.scale[index], self.scale[index])
        return grams

    def _held(self, index: Array) -> tuple[Array, Array]:
        """Which of those columns this rank has, and their places here."""
        own = self.problem.columns.own
        held = (own.start <= index) & (index < own.stop)
        return held, index[held] - own.start

    def _own_gram(self, index: Array) -> Array | float:
        """This rank's term of A^T W A, if it has all those columns. Not collective."""
        held, places = self._held(index)
        return self.store.gram(places, self.weights) if held.all() else 0.0

    def _shared_gram(self, index: Array) -> Array:
        """The same, if they lie on several ranks."""
        (held, places), lines = self._held(index), np.zeros((len(index), self.store.shape[0]))
        lines[held] = self.store.lines(np.arange(self.store.shape[0]), places)
        return np.asarray(
            (lines if self.weights is None else lines * self.weights) @ self.problem.columns.sum(lines).T
        )
