"""Cross-validated paths of falling penalties: lasso, elastic net and ridge. Everything is collective."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.gram import ShortGram
from mpiamp.linalg.tridiagonal import Tridiagonal, copies_held
from mpiamp.machine.threads import side_by_side
from mpiamp.parallel.world import World
from mpiamp.problem.folds import Folds
from mpiamp.problem.state import LikeX
from mpiamp.problem.watch import Stopped
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.penalised.validation import Candidate, EarlyStopping, mean_square
from mpiamp.solvers.penalised.working_set import FEWEST_NEW, KKT_SLACK, WorkingSet, takes_all, working_set
from mpiamp.solvers.selection import strongest

_RATIO = 0.75
"""Each penalty is this share of the last, so that each fit starts near its answer."""
_STEPS = 50
"""So many penalties reach a millionth of the first, where the fit is all but least squares."""
_TOLERANCE = 1e-3
"""At the default `tol`, the optimality conditions hold in the working set to this share of the penalty."""
_GROWTHS = 12
"""The working set grows at most so often for one penalty."""
_LIKE_RIDGE = 5
"""With so many columns in use for each row, an elastic net is a slow way to ridge regression."""
_COSTLY = 500
"""Columns in use from which a path is not followed in the mere hope of a gain."""


@dataclass(frozen=True)
class PathState:
    x: LikeX
    in_set: LikeX
    step: int
    finished: bool
    stopping: EarlyStopping


@dataclass(frozen=True)
class _Fits:
    """A stack of fits for one penalty."""

    x: Array
    residuals: Array
    """On all rows, each member with its own intercept."""


class NetPath:
    """Elastic nets whose l2 penalty is `ridge_share` times the l1 penalty, with y and columns of unit power.

    Only a working set of columns is optimised. One pass over A, shared by the folds, finds those to add.
    """

    def __init__(
        self, folds: Folds, ridge_share: float, settings: Settings, stored: PathState | None = None
    ) -> None:
        self.folds, self.problem = folds, (problem := folds.problem)
        self._ridge_share, self._nonnegative = ridge_share, settings.nonnegative
        self._tolerance = min(max(_TOLERANCE * settings.tol / DEFAULT_TOL, 1e-10), 0.5)
        self._noise = (settings.noise_variance or 0) / problem.y_unit**2
        self._top = max(problem.world.each(float(np.abs(problem.correlation).max(initial=0)))) or 1.0
        # Noise in a gradient grows with the root of the number of rows, and the penalty should too.
        self._fold_factor = np.sqrt(folds.sizes / problem.shape[0])[:, np.newaxis]
        nothing = np.tile(problem.zeros(), (folds.count + 1, 1))
        stored = stored or PathState(nothing, nothing[0], 0, False, EarlyStopping(problem.shape[0]))
        self._step, self.finished, self._stopping = stored.step, stored.finished, stored.stopping
        self._index, self.point = np.flatnonzero(stored.in_set), self._point(stored.x)
        self._gradient = problem.adjoint(self.point.residuals * folds.stack.mask)
        self._set: WorkingSet | None = None

    @property
    def penalty(self) -> float:
        return self._top * _RATIO**self._step

    def advance(self) -> Candidate:
        """Fit the next penalty."""
        problem, penalty = self.problem, self.penalty * _RATIO
        point, gradient, index = self.point, self._gradient, self._index
        for growth in range(_GROWTHS):
            wider = self._widened(index, point.x, gradient, penalty)
            if wider is None and growth:
                break
            if wider is not None or self._set is None:
                self._set, index = None, index if wider is None else wider  # Frees the Gram matrices first.
                self._set = working_set(self.folds, index, self._nonnegative)
            point = self._minimise(point, gradient, penalty, np.ones((1, len(index))))
            gradient = problem.adjoint(point.residuals * self.folds.stack.mask)
        self.point, self._gradient, self._index = point, gradient, index
        self._step += 1
        candidate = self._candidate(point)
        # No fit truly predicts better than the noise allows.
        interpolates = (
            candidate.error < self._noise
            or mean_square(problem, point.residuals[-1]) < 1e-3 * candidate.typical
        )
        used, own = problem.columns.total([np.any(point.x != 0, axis=0).sum(), np.count_nonzero(point.x[-1])])
        costly = used > _COSTLY and not takes_all(self.folds)
        self.finished = (
            self._stopping.enough(candidate.error, candidate.typical, costly)
            or interpolates
            or own > max(_LIKE_RIDGE * problem.shape[0], FEWEST_NEW)
            or self._step >= _STEPS
        )
        return candidate

    def relaxed(self) -> Candidate:
        """The last fit with less penalty on its large entries: one step towards a logarithmic penalty."""
        assert self._set is not None
        weights = self.penalty / (self.penalty + np.abs(self.point.x[:, self._set.index]))
        return self._candidate(self._minimise(self.point, self._gradient, self.penalty, weights))

    def state(self) -> PathState:
        in_set = np.zeros(self.problem.block.shape[1])
        in_set[self._index] = 1
        return PathState(self.point.x, in_set, self._step, self.finished, replace(self._stopping))

    def _point(self, x: Array) -> _Fits:
        return _Fits(x, self.folds.stack.centre(self.problem.y - self.problem.forward(x)))

    def _candidate(self, point: _Fits) -> Candidate:
        return Candidate.of(self.folds, point.x, self.folds.held_out(point.residuals), self.penalty)

    def _minimise(self, point: _Fits, gradient: Array, penalty: float, weights: Array) -> _Fits:
        assert self._set is not None
        index, x = self._set.index, np.zeros_like(point.x)
        l1 = penalty * self._fold_factor * weights
        l2 = self._ridge_share * penalty / math.sqrt(self.problem.shape[0])
        x[:, index] = self._set.minimise(
            point.x[:, index], gradient[:, index], l1, l2, self._tolerance * penalty
        )
        return self._point(x)

    def _widened(self, index: Array, x: Array, gradient: Array, penalty: float) -> Array | None:
        """A new working set, unless every column outside the old one is content to be zero."""
        problem = self.problem
        slope = np.max((gradient.real if self._nonnegative else np.abs(gradient)) / self._fold_factor, axis=0)
        used, outside = np.any(x != 0, axis=0), np.ones(len(slope), bool)
        outside[index] = False
        urgent, size = problem.columns.total(
            [np.count_nonzero(slope[outside] > KKT_SLACK * penalty), used.sum()]
        )
        if not urgent:
            return None
        used[problem.cover()] = True
        # Spare columns save passes over A.
        extra = problem.shape[1] if takes_all(self.folds) else max(FEWEST_NEW, int(size))
        return np.flatnonzero(used | strongest(problem, slope, ~used & (problem.block.scale != 0), extra))


def best_ridge(folds: Folds) -> Candidate:
    """Ridge regression at the best of a path of penalties, from each fold's Gram matrix."""
    problem, gram = folds.problem, ShortGram(folds.problem)
    ridges = 4 * problem.shape[1] * 0.5 ** np.arange(_STEPS)
    fits = _ridge_paths(folds, gram, ridges)
    stopping, best = EarlyStopping(problem.shape[0]), (math.inf, 0.0, problem.y, problem.y)
    for ridge, stack in zip(ridges.tolist(), fits, strict=True):
        errors = folds.held_out(folds.stack.centre(problem.y - gram.to_y(stack)))
        error = mean_square(problem, errors)
        if error < (1 - 1e-6) * best[0]:
            best = (error, ridge, stack, errors)
        if stopping.enough(error, error) and stopping.least < 0.9:
            break
    _, ridge, stack, errors = best
    return Candidate.of(folds, gram.to_x(stack), errors, ridge)


def _ridge_paths(folds: Folds, gram: ShortGram, ridges: Array) -> Array:
    """By ridge and then by member, as `ShortGram.to_x` takes them. The ranks share out the members."""
    problem = folds.problem
    fits = np.zeros((len(ridges), folds.count + 1, gram.axis.length), problem.y.dtype)

    def prepare(member: int) -> tuple[int, Array, Array | slice, Array]:
        y = (rows := folds.member(member)).project(problem.y)
        matrix, places = gram.on(rows)
        return member, matrix, places, gram.axis.gather(y if gram.wide else problem.adjoint(y))[places]

    def fit(member: int, matrix: Array, places: Array | slice, short: Array) -> None:
        with suppress(Stopped):  # All ranks learn of it below.
            form = Tridiagonal(alone := World(), matrix, problem.watch.of(alone))
            fits[:, member, places] = form.synthesise(form.solve(form.analyse(short), ridges))

    side_by_side(
        fit,
        folds.dealt(prepare),
        int(problem.workspace_bytes / (copies_held(gram.axis.length, 1) * gram.whole().nbytes)),
    )
    problem.watch.check()
    return problem.world.sum(fits)
