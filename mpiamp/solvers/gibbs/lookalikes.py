"""Which columns resemble each other, judged on a sample of the rows. Everything is collective."""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.design import Design

ALIKE = 0.5
"""The least correlation, of either sign, between columns that may stand in for each other."""
_SAME_GROUP = 0.9
"""A column this close to an earlier one has the same look-alikes."""
_FEWEST_ROWS, _SAMPLE_ENTRIES = 256, 1 << 21
"""So many rows give a correlation to within 0.06. A narrow A can afford more."""
_COLUMNS_AT_A_TIME = 512


def row_order(problem: Problem) -> Array:
    """Each local row's place among all rows, sorted by their content.

    Whatever is keyed by this depends neither on the split nor on the order in which the rows were given.
    """
    probe = np.random.default_rng(0).standard_normal(problem.shape[1])[problem.columns.own]
    marks = problem.rows.gather_product(problem.forward(probe) + problem.y)
    return np.argsort(np.argsort(marks, kind="stable"))[problem.rows.own]


class Sample:
    """Some rows of the design."""

    def __init__(self, design: Design, order: Array) -> None:
        self._design, self._problem, (m, n) = design, design.problem, design.problem.shape
        self._rows = np.flatnonzero(order % max(m // max(_FEWEST_ROWS, _SAMPLE_ENTRIES // n), 1) == 0)

    def unit_lines(self, index: Array) -> Array:
        """Those columns on this rank's sampled rows, with norm 1 over all ranks' rows."""
        return self._normalised(self._problem.columns.sum(self._design.lines(self._rows, index)))

    def likeness(self, lines: Array, others: Array) -> Array:
        """The sizes of the correlations, rounded so that equal columns tie on any number of ranks."""
        return np.abs(self._problem.rows.sum(lines @ others.T).astype(np.float32))

    def groups(self, anchors: Array, width: int) -> list[Array]:
        """For each anchor, up to `width` of its look-alikes, unless they lie in one panel of that width."""
        problem, lines = self._problem, self.unit_lines(anchors)
        distinct = ~np.tril(self.likeness(lines, lines) >= _SAME_GROUP, -1).any(axis=1)
        lines, own, found = lines[distinct], problem.columns.own, [np.empty((0, 3))]
        for first in range(0, max(problem.columns.lengths), _COLUMNS_AT_A_TIME):
            problem.watch.check()
            index = np.arange(own.start + first, min(own.start + first + _COLUMNS_AT_A_TIME, own.stop))
            likeness = self.likeness(lines, self._normalised(self._design.lines(self._rows, index)))
            anchor, place = np.nonzero(likeness >= ALIKE)
            found.append(np.column_stack([anchor, -likeness[anchor, place], index[place]]))
        pairs = problem.columns.gather(np.concatenate(found))
        pairs = pairs[np.lexsort(pairs.T[::-1])].astype(np.int64)
        groups = (np.sort(pairs[pairs[:, 0] == anchor, 2][:width]) for anchor in range(len(lines)))
        return problem.world.settled(
            [group for group in groups if len(group) and group[0] // width < group[-1] // width]
        )

    def _normalised(self, lines: Array) -> Array:
        norms = np.sqrt(self._problem.rows.sum(np.vecdot(lines, lines)))
        lines /= np.where(norms > 0, norms, 1)[:, np.newaxis]
        return lines
