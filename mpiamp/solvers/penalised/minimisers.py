"""Ways to bring a point nearer to the lasso's minimum. Everything is collective.

A stored matrix is solved on a working set of columns, and one pass finds those to add. An operator's columns
cost as much as all of it, so it takes accelerated proximal steps.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.linalg.gram import GrowingGram
from mpiamp.machine.kernels import native
from mpiamp.problem.problem import Problem
from mpiamp.solvers.penalised.discrepancy import LONGEST_STRIDE, Discrepancy, Feedback
from mpiamp.solvers.penalised.objective import Objective, Standing
from mpiamp.solvers.penalised.proximal import Accelerated, Point, magnitudes
from mpiamp.solvers.penalised.working_set import FEWEST_NEW, PROXIMAL_LIMIT, ROUNDS
from mpiamp.solvers.selection import strongest
from mpiamp.solvers.traits import is_large
from mpiamp.theory.cost import MANY_RANKS

_FEWEST_STEPS = 3
"""Proximal steps between two looks at the gap, while the penalty is new and may soon change."""
_MOST_STEPS = 10
"""They grow to so many while the penalty stays, since each look costs collectives."""
_CONTINUATION = 0.3
"""Steps use a penalty of at least this share of the gradient's dual norm. Under a far smaller one, x would
fill the null space of A and leave it only slowly."""
_NEARLY = 0.9
"""Columns whose gradient is this share of their penalty join the set too, which saves passes over A."""
_BY_SWEEPS = 0.03
"""A working set is solved until its optimality conditions hold to this share of the penalty times the gap."""
_BY_GRAM = 0.005
"""With a Gram matrix the share is at most this, since accuracy is then cheap beside another pass."""
_ROUGH_SETS = 15
"""A run that needs more working sets has met eigenvalues that single precision cannot resolve."""
_SWEEPS = 300
"""The most sparse sweeps for one penalty. The next working set makes up for what is left."""
_FITS = 12
"""The most penalties that a search tries on one working set, which may lack columns that it needs."""
_GRAM_PER_PASS = 10
"""A pass over N dense columns costs this many times N entries of a Gram matrix, so a set grows by as many."""
_THIN_SHARE = 100
"""A pass over sparse columns costs as much as fitting one in so many, so a set grows by as many."""
_SERIAL_OPERATIONS = 1400
"""For each entry of a Gram matrix, what summing it and descending on it are worth in operations of BLAS."""
_STEP_OPERATIONS = 20
"""The same for a proximal step, for each entry of its columns."""
_STEP_OVERHEAD = 1e7
"""The same for its vectors and its messages."""

Fitter = Callable[[float, float], tuple[Array, Array]]
"""From a penalty, and the violation of optimality that the last point had, to x and its residual."""


class ByProximalSteps:
    """Keeps its momentum while it is given its own last point, under the same loss.

    A penalty that depends on the fit moves with every step.
    """

    limit = 5000

    def __init__(self) -> None:
        self._stepper: Accelerated | None = None
        self._count, self._feedback = 0, Feedback()
        self._last: tuple[Point, Objective] | None = None

    def improve(
        self, point: Point, objective: Objective, standing: Standing, tol: float, seek: Discrepancy | None
    ) -> tuple[Point, float]:
        stepper, last = self._stepper, self._last
        if not (stepper and last and last[0] is point and last[1].y is objective.y):
            stepper = self._stepper = objective.stepper(point, stepper.curvature if stepper else 1.0)
        problem, penalty, lowest = objective.problem, objective.penalty, _CONTINUATION * standing.dual_norm
        self._count = self._count + 1 if last and (seek or last[1].penalty == penalty) else 1
        if seek:
            in_use = float(problem.columns.total(energy(objective.weights[magnitudes(problem, point.x) > 0])))
        shrink = replace(objective, penalty=max(penalty, lowest)).shrink
        for _ in range(_FEWEST_STEPS if lowest > penalty else min(_FEWEST_STEPS + self._count, _MOST_STEPS)):
            problem.watch.check()
            stepper.step(shrink)
            if seek:
                lowest = min(penalty, _CONTINUATION * objective.dual_norm(stepper.now.g))
                residual = problem.norm(stepper.now.r)
                # On orthonormal columns this share of ||r||^2 is due to the penalty.
                elasticity = in_use * (penalty / (residual or seek.sigma)) ** 2
                penalty = max(self._feedback.nudged(penalty, residual / seek.sigma, elasticity), lowest)
                shrink = replace(objective, penalty=penalty).shrink
        point = stepper.now if objective.squared else objective.at(stepper.now.x, stepper.now.r)
        self._last = point, objective
        return point, penalty


class ByWorkingSets:
    """Coordinate descent on sparse columns or on a Gram matrix, or else proximal steps on the set.

    A penalty that depends on the fit is sought within the set, where a fit costs no pass.
    """

    limit = 1000

    def __init__(self, problem: Problem) -> None:
        self._gram, self._curvature = GrowingGram(problem, rough=is_large(problem)), 1.0
        self._sets = 0
        self._steps = 0
        """Proximal steps so far."""

    def improve(
        self, point: Point, objective: Objective, standing: Standing, tol: float, seek: Discrepancy | None
    ) -> tuple[Point, float]:
        problem, weights, penalty = objective.problem, objective.weights, objective.penalty
        lowest = min(penalty, LONGEST_STRIDE * standing.dual_norm)
        falling = seek is not None and seek.secant(penalty, standing.residual) < penalty
        index = self._chosen(point, objective, standing.used, _NEARLY * (lowest if falling else penalty))
        self._sets += 1
        if self._gram.rough and self._sets > _ROUGH_SETS:
            self._gram = GrowingGram(problem)
        least = min(
            problem.world.each(float(np.min(weights[index], where=weights[index] > 0, initial=np.inf)))
        )
        ceiling = (
            standing.value / math.sqrt(problem.shape[0]) if standing.drift or least == math.inf else math.inf
        )
        share = max(standing.gap, tol)
        fit, last = self._fitter(point, objective, index, share), (0.0, 0.0)
        for _ in range(_FITS):
            x, r = fit(penalty, share * min(least * penalty or math.inf, ceiling))
            residual = problem.norm(r) if seek else 0.0
            if seek is None or (new := max(seek.secant(penalty, residual, *last), lowest)) == penalty:
                break
            last, penalty = (penalty, residual), new
        else:
            penalty = last[0]
        return objective.at(x, r), penalty

    @staticmethod
    def _chosen(point: Point, objective: Objective, used: int, penalty: float) -> Array:
        """The nonzeros, and the columns that are furthest beyond that penalty."""
        problem = objective.problem
        nonzero, excess = (
            magnitudes(problem, point.x) > 0,
            objective.gradient_sizes(point.g) - penalty * objective.weights,
        )
        n = problem.shape[1]
        worth_a_pass = (
            max(n // _THIN_SHARE, 3 * used) if problem.thin else math.isqrt(_GRAM_PER_PASS * n) - used
        )
        count = max(FEWEST_NEW, used // 2, worth_a_pass)
        return problem.columns.agree(
            np.flatnonzero(nonzero | strongest(problem, excess, ~nonzero & (excess > 0), count))
        )

    def _fitter(self, point: Point, objective: Objective, index: Array, share: float) -> Fitter:
        problem, limit = objective.problem, PROXIMAL_LIMIT
        if objective.squared and problem.y.ndim == 1 and not problem.private:
            whole = problem.world.size == 1 and problem.y.dtype.kind != "c"
            if whole and (columns := problem.block.compressed(index)) is not None:
                return _on_sparse_columns(point, objective, index, *columns)
            if (left := _steps_worth_a_gram(problem, index) - self._steps) > 0:
                limit = min(left, limit)
            elif self._gram.hold(index):
                return _on_gram(point, objective, self._gram, min(share, _BY_GRAM))
        part = replace(objective, problem=problem.restricted(index), weights=objective.weights[index])
        start = Point(point.x[..., index], point.r, point.g[..., index])
        stepper, taken = part.stepper(start, self._curvature), self._steps

        def fit(penalty: float, violation: float) -> tuple[Array, Array]:
            x, shrink = problem.zeros(), replace(part, penalty=penalty).shrink
            x[..., index] = stepper.settle(shrink, _BY_SWEEPS * violation, limit)
            self._curvature, self._steps = stepper.curvature, taken + stepper.steps
            return x, stepper.now.r

        return fit


def _steps_worth_a_gram(problem: Problem, index: Array) -> int:
    """Proximal steps share out all their work, and on well-conditioned columns few are needed. So many ranks
    take as many as the Gram matrix would cost, before they make it. Then at most half the time is lost."""
    if problem.world.size < MANY_RANKS:
        return 0
    size, rows = problem.columns.count(index), problem.shape[0] / problem.world.size
    gram = size**2 * (rows + _SERIAL_OPERATIONS)
    return int(gram / (_STEP_OPERATIONS * rows * size + _STEP_OVERHEAD))


def _on_gram(point: Point, objective: Objective, gram: GrowingGram, accuracy: float) -> Fitter:
    world = objective.problem.world
    values, g, weights = map(gram.collect, (point.x, point.g, objective.weights))

    def fit(penalty: float, violation: float) -> tuple[Array, Array]:
        if world.rank == 0:
            terms = penalty * weights, 0.0, objective.nonnegative
            native.descend(gram.matrix[np.newaxis], *terms, values, g, accuracy * violation, ROUNDS)
        agreed = world.broadcast(values)
        return gram.scatter(agreed), objective.y - gram.forward(agreed)

    return fit


def _on_sparse_columns(
    point: Point, objective: Objective, index: Array, columns: Any, means: Array
) -> Fitter:
    from mpiamp.operators.sparse import parts_of

    values, r = point.x[index], point.r.copy()

    def fit(penalty: float, violation: float) -> tuple[Array, Array]:
        x, terms = (
            objective.problem.zeros(),
            (means, penalty * objective.weights[index], objective.nonnegative),
        )
        native.descend_sparse(*parts_of(columns), *terms, values, r, _BY_SWEEPS * violation, _SWEEPS)
        x[index] = values
        return x, objective.y - columns @ values + means @ values

    return fit


Minimiser = ByProximalSteps | ByWorkingSets


def minimiser_for(problem: Problem) -> Minimiser:
    return ByWorkingSets(problem) if problem.explicit else ByProximalSteps()
