"""Rows held out in turn, the same ones on any number of ranks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.operators.standardised import Standardised
from mpiamp.problem import Problem

_LARGEST_MEAN = 1e9
"""The energy of the column means up to which a Gram matrix still resolves everything else."""


def with_means(problem: Problem) -> Problem:
    """The problem with the column means that were shrunk for AMP's sake put back. Collective.

    Shrinking mixes the rows, so that none can be held out, and lets a fit neglect the mean of y. The
    units stay, so y may now have a mean square above 1.
    """
    block, rows = problem.block, problem.shape[0]
    if block.shift is None or problem.means is not None:
        return problem
    mean = problem.add_row_parts(block.raw.adjoint(np.ones_like(problem.y))).conj() / rows
    removed = 1 - min(1, np.sqrt(_LARGEST_MEAN / (rows * problem.over_columns(energy(mean * block.scale)))))
    y = problem.given_y - removed * problem.add_row_parts(np.asarray(problem.given_y.sum())) / rows
    block = Standardised(block.raw, block.scale, removed * mean if removed else None)
    return replace(problem, block=block, compact=None, y=y / problem.y_unit)


@dataclass(frozen=True)
class Rows:
    """The problem on some of its rows. Vectors like y keep their length, and are 0 in the other rows.

    With a stack of masks, each method takes a stack of vectors and treats each with its own mask.
    """

    problem: Problem
    mask: Array | None = None
    """True for the local rows in use. None is all rows."""

    @cached_property
    def count(self) -> int:
        """How many rows a single mask uses. Collective."""
        return self.problem.shape[0] if self.mask is None else int(self.problem.over_rows(self.mask.sum()))

    def centre(self, z: Array) -> Array:
        """z less its mean over the rows in use, if the problem was centred. Collective.

        Centred columns sum to zero, so without a fresh mean the rows in use would betray the others.
        """
        if self.problem.means is None:
            return z
        mask = np.broadcast_to(True if self.mask is None else self.mask, z.shape)
        total, count = self.problem.add_row_parts(np.array([z.sum(-1, where=mask), mask.sum(-1)]))
        return z - (total / count)[..., np.newaxis]

    def project(self, z: Array) -> Array:
        """What a fit sees of z. Collective."""
        return z if self.mask is None else self.centre(z) * self.mask

    def forward(self, x: Array) -> Array:
        """A x on the rows in use. Collective."""
        return self.project(self.problem.forward(x))


class Folds:
    """K-fold cross-validation. Making one is collective.

    A stack has K + 1 members: member f leaves out fold f, and the last uses every row.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem = problem
        random = np.random.default_rng(seed)
        kinds = _kinds_of_row(problem, random)
        distinct = int(kinds.max()) + 1
        # Few rows can spare fewer, and are cheap to fit more often.
        self.count = min(distinct, 10 if distinct <= 300 else 5)
        self.all_labels = (random.permutation(distinct) % self.count)[kinds]
        self.labels = self.all_labels[problem.rows]
        """The fold of each local row."""
        self.sizes = problem.shape[0] - np.bincount(self.all_labels, minlength=self.count + 1)
        """The number of rows that each member uses."""
        self.stack = Rows(problem, self.labels != np.arange(self.count + 1)[:, np.newaxis])

    def member(self, index: int) -> Rows:
        """The rows of one member of a stack."""
        return Rows(self.problem, self.labels != index if index < self.count else None)

    def held_out(self, residuals: Array) -> Array:
        """From a stack of residuals, each row's residual under the fit that left it out."""
        return residuals[self.labels, np.arange(len(self.labels))]


def _kinds_of_row(problem: Problem, random: np.random.Generator) -> Array:
    """Numbers all m rows from 0, with one number for the copies of a repeated equation. Collective.

    A copy left among the rows in use would reward a fit for learning the noise by heart. That takes as
    many columns as there are distinct rows; with fewer, equal rows are taken as independent samples.
    """
    rows, columns = problem.shape
    mark = (
        problem.forward(random.standard_normal(columns)[problem.columns] + problem.zeros()) + problem.y
    ).real
    mark = problem.world.concatenate(mark) if problem.split == "rows" else problem.world.broadcast(mark)
    order = np.argsort(mark)
    kinds = np.empty(rows, int)
    kinds[order] = np.cumsum(np.diff(mark[order], prepend=mark[order[0]]) > 1e-11 * np.abs(mark).max())
    return kinds if 3 <= kinds.max() < min(columns, rows - 1) else np.arange(rows)
