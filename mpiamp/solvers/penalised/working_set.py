"""The elastic net on a working set of columns, for every member of a cross-validation stack at once.

Member f minimises ||y - A x||^2 / 2 + sum of l1[f, j] |x_j| + l2 ||x||^2 / 2 on its own rows.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.gram import gram_without, grams_without_each
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import side_by_side
from mpiamp.parallel.partition import own_range
from mpiamp.problem.folds import Folds
from mpiamp.problem.masked import MaskedProblem
from mpiamp.solvers.penalised.proximal import Accelerated, Point, soft_threshold
from mpiamp.solvers.selection import strongest

ROUNDS = 40
"""The most rounds of coordinate descent for one penalty. The next penalty makes up for what is left."""
PROXIMAL_LIMIT = 400
"""The same limit for proximal steps, each of which gains less."""
_GROWTHS = 8
"""A member's own set grows at most so often for one penalty. It can double each time."""
_SHARED_WIDTH = 600
"""Beyond this many columns the members have few in common, and are quicker on Gram matrices of their own."""
_ENTRIES_UNWATCHED = 1 << 22
"""Gram matrices of so many entries are solved quickly enough for one look at the clock to serve them."""
FEWEST_NEW = 100
"""A working set grows to twice its size, or by so many columns."""
KKT_SLACK = 1.02
"""A column joins the set once its gradient is this multiple of its penalty. Below that it would be tiny."""
_PROXIMAL_SLACK = 10
"""FISTA spends most of its time on the last digit of the tolerance, which no held-out row notices."""


class WorkingSet(ABC):
    """Making one is collective. Stacks here have one entry per local column of the set."""

    def __init__(self, folds: Folds, index: Array, nonnegative: bool) -> None:
        self.folds, self.index, self.nonnegative = folds, index, nonnegative
        self.problem = folds.problem

    @abstractmethod
    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        """From x, where A^H (y - A x) is `gradient`, until that is optimal to `tolerance`. Collective."""

    def _joined(self, stack: Array) -> Array:
        """A new stack or vector over the columns of all ranks."""
        return np.array(self.problem.columns.gather(stack.T).T, order="C")


def gram_capacity(folds: Folds, copies: int) -> int:
    """The most columns for which that many Gram matrices fit the workspace."""
    return math.isqrt(folds.problem.workspace_bytes // (copies * folds.problem.y.itemsize))


def working_set(folds: Folds, index: Array, nonnegative: bool) -> WorkingSet:
    """The fastest kind that fits. Collective."""
    problem = folds.problem
    width = problem.columns.count(index)
    if problem.private or problem.large_operator or (width > _SHARED_WIDTH and problem.thin):
        return ByProducts(folds, index, nonnegative)
    # A set of all columns never changes, so its Gram matrices are made once.
    shared = width <= gram_capacity(folds, folds.count + 3) and (width <= _SHARED_WIDTH or takes_all(folds))
    return (BySharedGrams if shared else ByOwnGrams)(folds, index, nonnegative)


def takes_all(folds: Folds) -> bool:
    """Whether A is tall and narrow enough for all its columns to be the working set from the start."""
    rows, columns = folds.problem.shape
    return columns <= min(rows, gram_capacity(folds, folds.count + 3))


class BySharedGrams(WorkingSet):
    """Native coordinate descent on each member's Gram matrix of the whole set, dealt out among the ranks
    and their threads."""

    def __init__(self, folds: Folds, index: Array, nonnegative: bool) -> None:
        super().__init__(folds, index, nonnegative)
        self._grams = grams_without_each(self.problem, index, folds.all_labels, folds.count)

    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        world = self.problem.world
        x, gradient, l1 = map(self._joined, (x, gradient, l1))
        own = own_range(len(x), world.rank, world.size)
        step = max(native.threads(), _ENTRIES_UNWATCHED // max(self._grams[0].size, 1))
        x[: own.start] = x[own.stop :] = 0
        for first in range(own.start, own.stop, step):
            if not self.problem.watch.overdue():
                f = slice(first, min(first + step, own.stop))
                native.descend(
                    self._grams[f], l1[f], l2, self.nonnegative, x[f], gradient[f], tolerance, ROUNDS
                )
        self.problem.watch.check()
        return world.sum(x)[:, self.problem.columns.place(len(self.index))]


class ByProducts(WorkingSet):
    """FISTA with restarts. It needs only products with A, which the members share."""

    def __init__(self, folds: Folds, index: Array, nonnegative: bool) -> None:
        super().__init__(folds, index, nonnegative)
        part = self.problem.restricted(index)
        self._rows = MaskedProblem(part, folds.stack.mask)
        self._cover = np.isin(index, self.problem.cover())
        self._y = self._rows.project(np.tile(self.problem.y, (folds.count + 1, 1)))

    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        problem = self._rows.problem
        stepper = Accelerated(problem, self._evaluate, Point(x, self._y - self._rows.forward(x), gradient))
        shrink = soft_threshold(problem, l1, l2, self.nonnegative, self._cover)
        return stepper.settle(shrink, _PROXIMAL_SLACK * tolerance, PROXIMAL_LIMIT)

    def _evaluate(self, x: Array) -> tuple[Array, Array]:
        r = self._y - self._rows.forward(x)
        return r, self._rows.problem.adjoint(r)


class ByOwnGrams(ByProducts):
    """Coordinate descent on the columns that each member needs, while their Gram matrix fits."""

    def minimise(self, x: Array, gradient: Array, l1: Array, l2: float, tolerance: float) -> Array:
        problem = self.problem
        for growth in range(_GROWTHS):
            ratio = (gradient.real if self.nonnegative else np.abs(gradient)) / l1
            if growth and not problem.columns.total(np.count_nonzero((x == 0) & (ratio > KKT_SLACK))):
                break
            chosen = [self._needed(*pair) for pair in zip(x, ratio, strict=True)]
            if problem.columns.total([len(each) for each in chosen]).max() > gram_capacity(self.folds, 4):
                return super().minimise(x, gradient, l1, l2, tolerance)
            x = self._descended(chosen, x, gradient, l1, l2, tolerance)
            gradient = self._evaluate(x)[1]
        return x

    def _needed(self, x: Array, ratio: Array) -> Array:
        """The nonzeros, and up to as many again whose gradient is largest beside their penalty."""
        used = x != 0
        count = FEWEST_NEW + int(self.problem.columns.total(used.sum()))
        return np.flatnonzero(used | strongest(self.problem, ratio, ~used & (ratio > 0.85), count))

    def _descended(
        self, chosen: list[Array], x: Array, gradient: Array, l1: Array, l2: float, tolerance: float
    ) -> Array:
        """All ranks build each member's Gram matrix, and one of their threads solves it."""
        problem, ends = self.problem, np.cumsum([0, *map(self.problem.columns.count, chosen)])
        solutions, x = np.zeros(ends[-1], x.dtype), x.copy()

        def prepare(f: int) -> tuple[Array, ...]:
            gram = gram_without(problem, self.index[chosen[f]], self.folds.all_labels == f)
            joined = (self._joined(stack[f, chosen[f]]) for stack in (x, gradient, l1))
            return solutions[ends[f] : ends[f + 1]], gram, *joined

        def descend(solution: Array, gram: Array, start: Array, slope: Array, penalties: Array) -> None:
            solution[:] = start
            native.descend(
                gram[np.newaxis], penalties, l2, self.nonnegative, solution, slope, tolerance, ROUNDS
            )

        most = (gram_capacity(self.folds, 4) / max(np.diff(ends).max(), 1)) ** 2
        side_by_side(descend, self.folds.dealt(prepare), int(most))
        for f, solution in enumerate(np.split(problem.world.sum(solutions), ends[1:-1])):
            x[f, chosen[f]] = solution[problem.columns.place(len(chosen[f]))]
        return x
