"""Ways to bring a point nearer to the lasso's minimum. Everything is collective.

A stored matrix is solved on a working set of columns, and one pass finds those to add. An operator's columns
cost as much as all of it, so it takes accelerated proximal steps.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.gram import GrowingGram
from mpiamp.machine.kernels import native
from mpiamp.problem.problem import Problem
from mpiamp.solvers.penalised.objective import Objective, Standing
from mpiamp.solvers.penalised.proximal import Accelerated, Point, magnitudes
from mpiamp.solvers.penalised.working_set import FEWEST_NEW, PROXIMAL_LIMIT, ROUNDS, strongest

_STEPS, _DARING = 10, 0.9
"""Proximal steps between two looks at the gap. Sparse moves meet far less than the largest curvature, so each
step tries to be longer than the last."""
_CONTINUATION = 0.4
"""Steps use a penalty of at least this share of the largest pull. Under a far smaller one, x would fill the
null space of A and leave it only slowly."""
_NEARLY = 0.9
"""Columns whose pull is this share of their penalty join the set too, which saves passes over A."""
_BY_GRAM, _BY_SWEEPS = 1e-3, 0.03
"""The breach of optimality that may be left in a working set, over the penalty and the present gap. With a
Gram matrix accuracy is cheap beside another pass."""
_SWEEPS = 300


class ByProximalSteps:
    """Keeps its momentum while it is given its own last point, under the same loss."""

    limit = 5000

    def __init__(self, problem: Problem) -> None:
        self._stepper: Accelerated | None = None
        self._last: tuple[Point, Objective] | None = None

    def improve(self, point: Point, objective: Objective, standing: Standing, tol: float) -> Point:
        stepper, last = self._stepper, self._last
        if not (stepper and last and last[0] is point and last[1].y is objective.y):
            stepper = self._stepper = objective.stepper(point, stepper.curvature if stepper else 1.0, _DARING)
        shrink = replace(objective, penalty=max(objective.penalty, _CONTINUATION * standing.pull)).shrink
        for _ in range(_STEPS):
            objective.problem.watch.check()
            stepper.step(shrink)
        point = stepper.now if objective.squared else objective.at(stepper.now.x, stepper.now.r)
        self._last = point, objective
        return point


class ByWorkingSets:
    """Coordinate descent on sparse columns or on a Gram matrix, or else proximal steps on the set."""

    limit = 1000

    def __init__(self, problem: Problem) -> None:
        self._gram, self._curvature = GrowingGram(problem), 1.0

    def improve(self, point: Point, objective: Objective, standing: Standing, tol: float) -> Point:
        problem, l1 = objective.problem, objective.l1
        used, pulls = magnitudes(problem, point.x) > 0, objective.pulls(point.g)
        eligible = ~used & (pulls > _NEARLY * l1)
        new = strongest(problem, pulls - l1, eligible, max(FEWEST_NEW, standing.used))
        index = problem.columns.agree(np.flatnonzero(used | new))
        least = min(problem.world.share(float(np.min(l1[index], where=l1[index] > 0, initial=np.inf))))
        if standing.drift or least == math.inf:
            least = min(least, standing.value / math.sqrt(problem.shape[0]))
        scale = least * max(standing.gap, tol)

        if objective.squared and problem.y.ndim == 1 and not problem.private:
            whole = problem.world.size == 1 and problem.y.dtype.kind != "c"
            if whole and (columns := problem.block.compressed(index)) is not None:
                return self._on_sparse_columns(point, objective, index, *columns, _BY_SWEEPS * scale)
            if self._gram.hold(index):
                return self._on_gram(point, objective, _BY_GRAM * scale)
        part = replace(objective, problem=problem.restricted(index), weights=objective.weights[index])
        stepper = part.stepper(
            Point(point.x[..., index], point.r, point.g[..., index]), self._curvature, _DARING
        )
        x = problem.zeros()
        x[..., index] = stepper.settle(part.shrink, _BY_SWEEPS * scale, PROXIMAL_LIMIT)
        self._curvature = stepper.curvature
        return objective.at(x, stepper.now.r)

    def _on_gram(self, point: Point, objective: Objective, tolerance: float) -> Point:
        gram, world = self._gram, objective.problem.world
        x, g, l1 = map(gram.collect, (point.x, point.g, objective.l1))
        if world.rank == 0:
            native.descend(gram.matrix, l1, 0.0, objective.nonnegative, x, g, tolerance, ROUNDS)
        x = world.broadcast(x)
        return objective.at(gram.scatter(x), objective.y - gram.forward(x))

    @staticmethod
    def _on_sparse_columns(
        point: Point, objective: Objective, index: Array, columns: Any, means: Array, tolerance: float
    ) -> Point:
        from mpiamp.operators.sparse import parts_of

        x, values, r = objective.problem.zeros(), point.x[index], point.r.copy()
        terms = means, objective.l1[index], objective.nonnegative
        native.descend_sparse(*parts_of(columns), *terms, values, r, tolerance, _SWEEPS)
        x[index] = values
        return objective.at(x, objective.y - columns @ values + means @ values)


Minimiser = ByProximalSteps | ByWorkingSets


def minimiser_for(problem: Problem) -> Minimiser:
    return ByWorkingSets(problem) if problem.explicit else ByProximalSteps(problem)
