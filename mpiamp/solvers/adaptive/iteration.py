"""A series of fits, each under variances that are learned from the one before. The best score wins.

With u = |x| of the last fit, and N(u) its mean over each entry's neighbours:

ridge    equal variances, which suit a smooth x
local    variances sqrt(u N(u)), which suit edges and layers
sparse   variances u^1.5, again and again while x gets sparser
lasso    a path of falling penalties, lower where the best fit so far is large

An iteration is one fit, or one penalty of the path.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.adaptive.krylov import deviance, ridge_fit
from mpiamp.solvers.adaptive.perturbed import PerturbedPair, Scored, own_and_difference
from mpiamp.solvers.finish import Clue, Trigger
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.neighbours import neighbourhood
from mpiamp.solvers.penalised.proximal import Accelerated, Point, magnitudes, soft_threshold
from mpiamp.solvers.traits import typical_if_uneven

_RIDGE, _LOCAL, _SPARSE, _LASSO, _LONG_RIDGE, _DONE = range(6)
_NAMES = ("ridge", "local variances", "sparse variances", "weighted lasso", "ridge", "zero")
_STEPS = 30
"""So many Golub-Kahan steps make a fit that is good enough to give the next its variances."""
_LONG_STEPS = 100
"""A last ridge fit takes up to so many, since nothing will refine it."""
_SMOOTH = 2.0
"""If ridge scores this many times better than local variances, x is smooth, and sparse fits are skipped."""
_EVIDENCE_STEPS = 20
"""So many steps of quadrature suffice to compare the marginal likelihoods of the two units."""
_CLEAR_EVIDENCE = 0.03
"""Unit columns must lower the deviance per row by so much, since a tie goes to the user's units."""
_FLOOR = 0.02
"""This share of the mean of u is added to it, so that no entry is ruled out for good."""
_GAIN = 0.97
"""A later fit must lower the score to this share, since a smaller gain can be the probe's own noise."""
_LOCAL_ROUNDS = 2
"""Fits under local variances. The second learns from edges that the first has sharpened."""
_SPARSE_ROUNDS = 7
"""The most fits under sparse variances, after which the lasso sharpens x more cheaply."""
_DIP = 1.3
"""Sparse fits go on through a score this many times the best, since it can rise before the support is
found."""
_SPARSER = 0.02
"""Each such fit must shed degrees of freedom by this share of the rows, or no support is emerging."""
_TRULY_SPARSE = 0.7
"""A fit whose degrees of freedom leave less than this share of the rows is no guide to a support."""
_FIRST_PENALTY = 16
"""The path starts at this multiple of the predicted error's root, which is well above the best penalty."""
_RATIO = 0.5
"""Each penalty is this share of the last. The score is flat enough for so coarse a grid."""
_PATIENCE = 2
"""The path ends after so many penalties without a gain, since one can be chance."""
_LEAST_SPARE = 0.2
"""A fit that leaves less than this share of the rows is near interpolation, where scores are too hopeful."""
_STAGE_STEPS = 20
"""The most proximal steps for one penalty. The next starts from its answer, and makes up the rest."""
_SPARSE_STAGE_STEPS = 60
"""Correlated columns take longer than that to separate, but only a sparse x gains by it."""
_PATH_STEPS = 240
"""The most steps for the whole path, which keeps its cost near that of the ridge fits."""
_FEWEST_STEPS = 7
"""New columns need so many steps to enter, before optimality on the support means anything."""
_TOLERANCE = 0.03
"""At the default `tol`, the optimality conditions must hold to this share of the penalty, in root mean
square."""


@dataclass(frozen=True)
class AdaptiveIterate(Iterate):
    """x is the best fit's, in the units of the standardised problem. The fits are in the chosen units."""

    best: Scored
    guide: Scored
    """The best fit with learned variances."""
    last: Scored
    unit_columns: bool
    stage: int = _RIDGE
    winner: int = _DONE
    rounds: int = 0
    """Fits in this stage. On the path, those since the last gain."""
    sparse: bool = False
    penalty: float = 0.0
    curvature: float = 1.0
    spent: int = 0
    path_score: float = math.inf
    sure_score: float = math.inf
    """The least of the fits that are far from interpolation. Near it a score is too hopeful to report."""


class Adaptive(Iteration[AdaptiveIterate]):
    """It knows its error in A x, but not along what A barely measures, so it gives no estimate for x."""

    name, trigger = "adaptive", Trigger(first=1e-8, last=1e-8)

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem := problem.with_column_means(), settings)
        self.y_norm, self._gain = problem.norm(problem.y), min(_GAIN, 1 - settings.tol)
        self._pair = cache(
            lambda unit: PerturbedPair(problem if unit else problem.in_given_units(), settings)
        )

    def first(self) -> AdaptiveIterate:
        pair = self._pair(True)
        zero = pair.scored(pair.zeros(), pair.y)
        return AdaptiveIterate(zero.x[0], zero.residual, math.inf, math.inf, zero, zero, zero, True)

    def advance(self, old: AdaptiveIterate, damping: float) -> AdaptiveIterate:
        if old.stage == _RIDGE:
            old = replace(old, unit_columns=self._prefers_unit_columns())
        pair = self._pair(old.unit_columns)
        now = self._on_the_path(pair, old) if old.stage == _LASSO else self._by_ridge(pair, old)
        if now.last.score < _GAIN * old.best.score:
            x = self.problem.from_user(pair.problem.to_user(now.last.x[0]))
            now = replace(
                now, x=x, residual=now.last.residual, merit=now.last.score, best=now.last, winner=old.stage
            )
        if now.last.spare >= _LEAST_SPARE:
            now = replace(now, sure_score=min(now.sure_score, now.last.score))
        return replace(now, step=0.0 if now.stage == _DONE else math.inf)

    def clue(self, now: AdaptiveIterate) -> Clue | None:
        """A pursuit on a large support would cost more than all the fits, and find nothing."""
        score = now.best.score
        large = self.problem.columns.total(np.count_nonzero(np.abs(now.x) ** 2 > score))
        sparse = now.x.ndim == 1 and large < (1 - _TRULY_SPARSE) * self.problem.shape[0]
        return Clue(score, now.x, now.x, score) if sparse else None

    def outcome(self, now: AdaptiveIterate, status: Status) -> Outcome:
        best, count = now.best, self._pair(True).count
        spare, unit = min(max(best.spare, 1 / count), 1), self.problem.y_unit**2
        predicted = min(now.sure_score, self.y_norm**2 / count)
        details: dict[str, Any] = {
            "fit": _NAMES[now.winner],
            "scale_columns": now.unit_columns,
            "degrees_of_freedom": (1 - spare) * self.problem.shape[0],
            "predicted_mse": predicted * unit,
        }
        return Outcome(self.name, status, now.x, None, best.residual**2 / (count * spare), predicted, details)

    def _prefers_unit_columns(self) -> bool:
        """By the marginal likelihood. Predictions cannot tell: unit columns fit a blurred picture better, and
        turn it into a checkerboard."""
        if self.settings.scale_columns is not None:
            return self.settings.scale_columns
        if not typical_if_uneven(self.problem, self.problem.block.scale):
            return False
        unit, given = (deviance(self._pair(each), np.ones(1), _EVIDENCE_STEPS) for each in (True, False))
        return unit < given - _CLEAR_EVIDENCE

    def _by_ridge(self, pair: PerturbedPair, old: AdaptiveIterate) -> AdaptiveIterate:
        problem, stage, s, steps = pair.problem, old.stage, np.ones(1), _STEPS
        if stage in (_LOCAL, _SPARSE):
            u = self._sizes(old.last.x) + _FLOOR
            s = (u * neighbourhood(problem, u)) ** 0.25 if stage == _LOCAL else u**0.75
        elif stage == _RIDGE and self.settings.start is not None:
            start = problem.from_user(np.transpose(self.settings.start))
            s = np.sqrt(1 + self._sizes(np.array([start, start])))
        elif stage == _LONG_RIDGE:
            step_bytes = 2 * old.x.itemsize * pair.count // problem.shape[0] * max(problem.columns.lengths)
            steps = min(max(problem.workspace_bytes // step_bytes, _STEPS), _LONG_STEPS)
        x = ridge_fit(pair, s, steps)
        fit = pair.scored(np.maximum(x, 0) if self.settings.nonnegative else x)
        now, gained = replace(old, last=fit, rounds=old.rounds + 1), fit.score < self._gain * old.guide.score
        if stage == _RIDGE:
            return replace(now, stage=_LOCAL, rounds=0)
        if stage == _LONG_RIDGE:
            return replace(now, stage=_DONE)
        if stage == _LOCAL:
            if old.winner == _RIDGE and _SMOOTH * old.best.score < fit.score < math.inf:
                return replace(now, stage=_LONG_RIDGE)
            return now if now.rounds < _LOCAL_ROUNDS else replace(now, guide=fit, stage=_SPARSE, rounds=0)
        if gained:
            now = replace(now, guide=fit, sparse=fit.spare > _TRULY_SPARSE)
        hopeful = fit.score < _DIP * old.guide.score and fit.spare > old.last.spare + _SPARSER
        if (gained or hopeful) and now.rounds < _SPARSE_ROUNDS:
            return now
        return replace(now, stage=_LASSO, rounds=0)

    def _on_the_path(self, pair: PerturbedPair, old: AdaptiveIterate) -> AdaptiveIterate:
        problem, u, sides = pair.problem, self._sizes(old.guide.x), pair.count / self.problem.shape[0]
        if old.sparse:
            weights, ridge = 1 / (1 + u), np.zeros(1)
        else:
            # A little ridge keeps correlated columns of a picture together.
            v = 1 + (u + neighbourhood(problem, u)) / 2
            weights, ridge = v**-0.5, 1 / (4 * v * self._mean_size(magnitudes(problem, old.guide.x)))
        penalty, x = old.penalty, old.last.x
        if not penalty:
            gradient = magnitudes(problem, problem.correlation) / weights[0]
            top = max(problem.world.each(float(gradient.max(initial=0))))
            penalty, x = min(top, _FIRST_PENALTY * math.sqrt(sides * old.guide.score)), old.guide.x
        l1, cover = _RATIO * penalty * weights, np.isin(np.arange(u.shape[-1]), problem.cover())
        shrink = soft_threshold(problem, l1, l1 * ridge, self.settings.nonnegative, cover)
        evaluate, tolerance = pair.residual_and_gradient, _TOLERANCE * self.settings.tol / DEFAULT_TOL
        stepper = Accelerated(
            problem, evaluate, Point(x, *evaluate(x)), old.curvature, 1.0, own_and_difference
        )
        for steps in range(1, 1 + (_SPARSE_STAGE_STEPS if old.sparse else _STAGE_STEPS)):
            problem.watch.check()
            violation = stepper.step(shrink)[0] / (l1[0] + 1e-300)
            loose, used = problem.columns.total([energy(violation), np.count_nonzero(stepper.now.x[0])])
            if steps >= _FEWEST_STEPS and loose <= tolerance**2 * used / sides:
                break
        fit = pair.scored(stepper.now.x, stepper.now.r)
        gained, spent = fit.score < self._gain * old.path_score, old.spent + steps
        idle = 0 if gained else old.rounds + 1
        over = idle >= _PATIENCE or spent >= _PATH_STEPS or fit.spare < _LEAST_SPARE
        return replace(
            old,
            stage=_DONE if over else _LASSO,
            last=fit,
            rounds=idle,
            penalty=_RATIO * penalty,
            curvature=stepper.curvature,
            spent=spent,
            path_score=fit.score if gained else old.path_score,
        )

    def _sizes(self, x: Array) -> Array:
        """|x| over its mean, for each fit of the step_bytes."""
        sizes = magnitudes(self.problem, x)
        return sizes / self._mean_size(sizes)

    def _mean_size(self, sizes: Array) -> Array:
        return self.problem.columns.total(sizes.sum(-1, keepdims=True)) / self.problem.shape[1] + 1e-150
