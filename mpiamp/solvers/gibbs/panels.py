"""The columns in panels, and a sweep through them that is the same on any number of ranks.

A panel's products with the residual are taken at once, and summed over ranks. Its effects are then drawn in
order, by every rank alike, while its Gram matrix keeps the products current. No rank ever draws against a
stale residual. Everything is collective.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.solvers.gibbs.design import Design
from mpiamp.solvers.gibbs.prior import Mixture

_WIDEST, _NARROWEST = 128, 16
"""Columns in a panel. Wider ones mean fewer messages and longer jumps, but dearer Gram matrices."""
_TALL, _FEW_COLUMNS = 4096, 4096
"""With fewer rows the widest Gram matrices outweigh a packed A, which matters with more columns than this."""
_GRAM_BITS_PER_ENTRY = 0.5
"""Of A, which the Gram matrices may take if that is more than the workspace."""
_ENTRIES_BETWEEN_CHECKS = 1 << 28


class Draw(NamedTuple):
    """What a sweep leaves."""

    x: Array
    classes: Array
    product: Array
    """The design's `given_product` of x."""
    moments: Array
    """Each effect's mean, mean square and chance to be nonzero, given the others when it was drawn."""


class Panels:
    """Consecutive panels hold each column once. After them come those that `extend` adds."""

    def __init__(self, design: Design) -> None:
        self._design, (m, n) = design, design.problem.shape
        room = max(design.problem.workspace_bytes, m * n * _GRAM_BITS_PER_ENTRY / 8)
        self.width = _WIDEST // 2 if m < _TALL and n > _FEW_COLUMNS else _WIDEST
        while self.width > _NARROWEST and 8 * n * self.width > room:
            self.width //= 2
        self.width = min(self.width, n)
        self._homes = np.split(np.arange(n), range(self.width, n, self.width))
        self._grams = design.grams(self._homes, self.width)
        energies = np.diagonal(self._grams, axis1=1, axis2=2).ravel()[:n]
        # The kernel shares its logarithms among columns of exactly equal energy.
        self.energies = np.where(np.abs(energies - 1) < 1e-7, 1, np.maximum(energies, 0))
        self.extend([])

    def extend(self, more: list[Array]) -> None:
        """Replaces the further panels."""
        self._more_grams, panels = self._design.grams(more, self.width), self._homes + more
        self._columns, self._starts = np.concatenate(panels), np.cumsum([0, *map(len, panels)])
        # Under a column split a rank's residual lacks the others' changes, which it needs only when its
        # turn comes.
        self._meets = np.zeros(len(panels), bool)
        if len(self._design.problem.columns.lengths) > 1:
            holders = [self._design.holders(index).tolist() for index in panels]
            self._meets[1:] = [len(now) > 1 or now != last for last, now in pairwise(holders)]

    def sweep(self, old: Draw, target: Array, prior: Mixture, noise: float, key: int) -> Draw:
        """Draws each effect anew, for target = B x + noise. The target must be orthogonal to U."""
        design, problem = self._design, self._design.problem
        base = design.weighting.adjoint(target)
        x, classes, residual = old.x.copy(), old.classes.copy(), base - old.product
        moments, products, known = np.zeros((3, len(x))), np.zeros(self.width), residual.copy()
        sweep = native.GibbsSweep(
            *(design.store.kernel, problem.columns.own.start, self._columns, self._starts),
            *(self._grams, self._more_grams, design.scale, self.energies, design.loadings),
            weights=design.weights,
            shares=prior.shares,
            variances=prior.variances,
            noise=noise,
            key=key,
            x=x,
            classes=classes,
            residual=residual,
            along=design.along(x),
            moments=moments,
        )

        def meet() -> None:
            residual[:] = known[:] = known + problem.columns.sum(residual - known)

        count, step = len(self._meets), max(_ENTRIES_BETWEEN_CHECKS // (problem.shape[0] * self.width), 1)
        for first in range(0, count, step):
            if first:
                problem.watch.check()
            if problem.world.size == 1:
                sweep.run(first, min(first + step, count))
                continue
            for panel in range(first, min(first + step, count)):
                if self._meets[panel]:
                    meet()
                sweep.dots(panel, products)
                sweep.sample(panel, problem.world.sum(products))
        if len(problem.columns.lengths) > 1:
            meet()
        return Draw(x, classes, base - residual, moments)
