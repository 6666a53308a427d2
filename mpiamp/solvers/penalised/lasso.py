"""The lasso in the user's units: at a given penalty, along a path, within a residual, or as GCV chooses.

An iteration is one pass over a stored matrix, or a few proximal steps on an operator. Its `step` is the
relative duality gap, so that `tol` bounds that.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem.outcome import Outcome, Stationary
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers import driver
from mpiamp.solvers.control import gcv
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.outliers import HUBER, robust_deviation
from mpiamp.solvers.penalised.discrepancy import LONGEST_STRIDE, RESIDUAL_SHARE, Discrepancy
from mpiamp.solvers.penalised.minimisers import Minimiser, minimiser_for
from mpiamp.solvers.penalised.objective import Objective, Standing
from mpiamp.solvers.penalised.proximal import Point

_ROUGH = 0.03
"""A relative gap at which a fit is good enough to say how the penalty or the threshold should move."""
_STEADY_THRESHOLD = 0.01
"""A learned threshold stays once it would change by less than this share."""
_FIRST_THRESHOLDS = 30
"""A limit on the rounds that find the first threshold. Each but the last at least halves it."""
_SETTLED = 0.1
"""A residual that has moved by less than this share of its distance from sigma says how far that is."""
_PURSUIT_RATIO = 0.5
"""Basis pursuit lowers its penalty by this factor unless the residual has fallen as much."""
_PURSUIT_GAP = 100
"""Its fits may leave a gap of this multiple of the relative residual, since later ones correct them."""
_PURSUIT_RESIDUAL = 0.01
"""A residual of this share of `tol` ||y|| counts as none."""
_STATIONARY = 1e-9
"""A gradient this small beside the residual is that of least squares."""
_RATIO = 0.7
"""GCV's path falls by this factor at a time."""
_PATIENCE = 4
"""GCV's path ends once so many fits have not gained, since its score is not smooth."""
_CLEARLY = 2
"""Scores, or residuals, that differ by this factor do not do so by chance."""
_LEAP = 0.05
"""A threshold that is this share of the learned one clips nearly every row."""
_LEAP_GAIN = 4
"""A fit under it must score this many times better. Its many zero residuals flatter it by less."""
_LEAP_PENALTY = 2
"""The gradient over the threshold is then noisier, so the penalty over it starts this many times higher."""
_FALLING = 0.9
"""A learned threshold has not settled while it falls by more than this factor."""
_LEAST_RESIDUAL = 1e-7
"""GCV's path also ends once the residual is this share of y, both without their outliers."""


@dataclass(frozen=True)
class LassoIterate(Iterate):
    point: Point
    penalty: float
    threshold: float
    gap: float = 1.0
    target: LikeY | None = None
    """What basis pursuit fits in place of y."""
    last_penalty: float = 0.0
    last_value: float = math.inf
    """Of the search for a penalty: an earlier one, and its residual or its GCV score."""
    best: LikeX | None = None
    idle: int = 0
    """GCV's choice so far, and the fits since. -1 once the choice is final."""
    best_threshold: float = math.inf
    """That of GCV's choice."""
    leaping: bool = False
    """Whether GCV is trying a far lower threshold."""
    pace: float = 0.0
    """The share of its way that a learned threshold last went, with the sign of that move."""


class Lasso(Iteration[LassoIterate]):
    """At a given penalty. The subclasses move the penalty whenever the fit is good enough."""

    name = "lasso"

    def __init__(self, problem: Problem, settings: Settings, before: Lasso | None = None) -> None:
        norms = problem.given_norms() if settings.scale_columns else 1.0
        self._had_shrunk_means = problem.block.shift is not None and problem.means is None
        given = 1.0 if settings.penalty_weights is None else np.asarray(settings.penalty_weights, float)
        outer, problem = problem, before.problem if before else problem.with_column_means(math.inf)
        if settings.penalty_weights is not None and problem.world.any((shut := np.isinf(given)).any()):
            problem = problem if before else problem.rescaled(problem.block.scale * ~shut)
            given = np.where(shut, 1.0, given)
        super().__init__(problem, settings)
        self._is_as_given = problem is outer
        scale = problem.block.scale
        # Columns of zeros have no gradient, and any weight keeps them at zero.
        weights = np.where(scale > 0, norms * scale, scale.max(initial=0) or 1.0) * given
        self._objective = Objective(problem, problem.y, weights, settings.nonnegative, 1.0)
        self.minimiser: Minimiser = before.minimiser if before else minimiser_for(problem)
        self.last: LassoIterate | None = before.last if before else None
        self._judged: tuple[LassoIterate | None, Standing | None] = None, None
        self.y_norm, self.limit = problem.norm(problem.y), self.minimiser.limit
        self._learns_threshold = settings.loss == "huber" and settings.huber_threshold is None

    def first(self) -> LassoIterate:
        problem, settings = self.problem, self.settings
        if self.last:
            point, threshold = self.last.point, self.last.threshold
        else:
            x, r = problem.zeros(), problem.y
            if settings.start is not None:
                x = problem.from_user(np.asarray(settings.start).T)
                x = np.maximum(x, 0) if settings.nonnegative else x
                r = problem.y - problem.forward(x)
            threshold = (settings.huber_threshold or math.inf) / problem.y_unit
            threshold = self._first_threshold(r) if self._learns_threshold else threshold
            if self._had_shrunk_means or settings.start is not None or threshold < math.inf:
                point = replace(self._objective, threshold=threshold).at(x, r)
            else:
                point = Point(x, r, problem.correlation)
        penalty = self._first_penalty(point, threshold)
        return LassoIterate(point.x, problem.norm(point.r), math.inf, math.inf, point, penalty, threshold)

    def advance(self, old: LassoIterate, damping: float) -> LassoIterate:
        objective, (judged, standing) = self._objective_of(old), self._judged
        standing = standing if standing and judged is old else objective.judge(old.point)
        point, penalty = self.minimiser.improve(
            old.point, objective, standing, self.settings.tol, self._seek()
        )
        standing = replace(objective, penalty=penalty).judge(point)
        gap = standing.gap
        now = replace(
            old,
            x=point.x,
            residual=standing.residual,
            step=gap,
            merit=gap,
            point=point,
            penalty=penalty,
            gap=gap,
        )
        new = self._steer(now, standing, old)
        if self._learns_threshold and gap <= _ROUGH and new.idle >= 0 and not new.leaping:
            new = self._rethresholded(new if new.penalty == now.penalty else replace(new, pace=0.0), standing)
        self.last, self._judged = new, (now, standing)
        return new

    def yardstick(self, now: LassoIterate) -> float:
        return 1.0

    def outcome(self, now: LassoIterate, status: Status) -> Outcome:
        unit = self.problem.y_unit
        details: dict[str, Any] = {"penalty": now.penalty * unit, "duality_gap": now.gap}
        if now.threshold < math.inf:
            details["huber_threshold"] = now.threshold * unit
        objective, fixed = self._objective_of(now), self.problem.fixed
        is_plain = self._is_as_given and objective.squared and now.target is None
        evidence = Stationary(now.point.g if is_plain else None)
        found = Outcome(self.name, status, now.x, evidence, details=details, residual=now.residual)
        if objective.squared or not objective.basis.shape[1]:
            return found
        moves = objective.offset(now.point.r)
        if fixed is None or self.problem.means is not None:
            return replace(found, offset=moves.item() / math.sqrt(self.problem.shape[0]))
        coordinates = (fixed.coordinates + unit * moves).tolist()
        return replace(found, coordinates=coordinates, residual=math.sqrt(now.residual**2 + energy(moves)))

    def _first_penalty(self, point: Point, threshold: float) -> float:
        assert isinstance(self.settings.penalty, float | int)
        return self.settings.penalty / self.problem.y_unit

    def _steer(self, now: LassoIterate, standing: Standing, old: LassoIterate) -> LassoIterate:
        return now

    def _seek(self) -> Discrepancy | None:
        return None

    def _objective_of(self, now: LassoIterate) -> Objective:
        y = self.problem.y if now.target is None else now.target
        return replace(self._objective, y=y, penalty=now.penalty, threshold=now.threshold)

    def _first_threshold(self, r: LikeY) -> float:
        """Outliers have moved the covariates' effects, so each threshold frees r of more of that."""
        threshold = math.inf
        for _ in range(_FIRST_THRESHOLDS):
            last, threshold = threshold, self._threshold_for(r, 0, threshold)
            if threshold > last / 2:
                break
        return threshold

    def _threshold_for(self, r: LikeY, used: int, threshold: float) -> float:
        """For a fit under that threshold. It takes a share of the noise with it, which is put back."""
        objective, centred = replace(self._objective, threshold=threshold), self.problem.means is not None
        left = max(1 - (used + objective.basis.shape[1]) / self.problem.shape[0], 0.1)
        return HUBER * robust_deviation(self.problem, objective.misfit(r), centred) / math.sqrt(left)

    def _rethresholded(self, now: LassoIterate, standing: Standing) -> LassoIterate:
        """With the threshold moved towards that of its own residual.

        A lower threshold can let the penalty shrink x more, and so call for a higher one. The moves halve at
        each reversal, so that they cannot cycle.
        """
        way = math.log(self._threshold_for(now.point.r, standing.used, now.threshold) / now.threshold)
        share = (abs(now.pace) or 1.0) / (2 if way * now.pace < 0 else 1)
        if share * abs(way) <= _STEADY_THRESHOLD:
            return now
        now = replace(now, threshold=now.threshold * math.exp(share * way), pace=math.copysign(share, way))
        return replace(now, point=self._objective_of(now).at(now.x, now.point.r), step=math.inf)


class WithinResidual(Lasso):
    """The least norm with ||r|| <= sigma.

    For sigma = 0 the residual is added back to y, which is the method of multipliers, and ends at a penalty
    far above zero.
    """

    def _first_penalty(self, point: Point, threshold: float) -> float:
        share = max(self._sigma / (self.problem.norm(point.r) or 1), LONGEST_STRIDE)
        return min(share, 1) * self._objective.judge(point).dual_norm or 1.0

    @property
    def _sigma(self) -> float:
        return (self.settings.sigma or 0) / self.problem.y_unit

    def _steer(self, now: LassoIterate, standing: Standing, old: LassoIterate) -> LassoIterate:
        problem, sigma, z, tol = self.problem, self._sigma, now.point.r, self.settings.tol
        r = z if now.target is None else z - now.target + problem.y
        left, along = problem.rows.total([energy(r), np.vdot(problem.y, z).real]).tolist()
        residual, norm = math.sqrt(left), standing.norm
        bound = (along - sigma * standing.residual - standing.drift) / (standing.dual_norm or math.inf)
        gap = min(abs(norm - bound) / norm, 1.0) if norm else float(standing.gap > tol)
        allowed = sigma or max(_PURSUIT_RESIDUAL * tol, problem.precision) * self.y_norm
        miss = (
            abs(residual / allowed - 1) / RESIDUAL_SHARE if sigma and norm else max(residual / allowed - 1, 0)
        )
        now = replace(now, residual=residual, step=max(gap, miss), merit=max(gap, miss), gap=gap)
        if now.step <= tol:
            return now
        if (
            residual > allowed
            and max(now.penalty, standing.dual_norm) < _STATIONARY * residual / self._largest_weight()
        ):
            problem.world.refuse(
                f"no x comes within sigma = {self.settings.sigma:g} of y: the least residual is about "
                f"{residual * problem.y_unit:.6g}"
            )
        if not sigma:
            if standing.gap > min(_ROUGH, max(_PURSUIT_GAP * residual / self.y_norm, tol / 4)):
                return now
            ratio = _PURSUIT_RATIO if miss and residual > _PURSUIT_RATIO * now.last_value else 1.0
            now = replace(now, penalty=ratio * now.penalty, target=problem.y + ratio * z, last_value=residual)
            return replace(now, point=self._objective.at(now.x, r + ratio * z))
        settled = abs(residual - old.residual) < _SETTLED * abs(residual - sigma) and residual > 1.1 * sigma
        settled = settled and LONGEST_STRIDE * standing.dual_norm < now.penalty
        due = miss > tol and (settled or standing.gap <= min(_ROUGH, abs(residual / sigma - 1)))
        if not (due and problem.explicit):  # Proximal steps move the penalty themselves.
            return now
        penalty = Discrepancy(sigma, tol).secant(now.penalty, residual, now.last_penalty, now.last_value)
        return replace(now, penalty=penalty, last_penalty=now.penalty, last_value=residual)

    def _seek(self) -> Discrepancy | None:
        return Discrepancy(self._sigma, self.settings.tol) if self._sigma else None

    def _largest_weight(self) -> float:
        return max(self.problem.world.each(float(self._objective.weights.max(initial=0)))) or 1.0


class ByGcv(Lasso):
    """The degrees of freedom of a lasso are its nonzeros (Zou, Hastie and Tibshirani), so no folds are
    needed."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self._bulk = self.y_norm
        """The norm that y would have without its outliers."""
        if settings.loss == "huber":
            self._bulk = min(self.y_norm, self._first_threshold(self.problem.y) * math.sqrt(problem.shape[0]))

    def _first_penalty(self, point: Point, threshold: float) -> float:
        objective = replace(self._objective, threshold=threshold)
        return objective.judge(objective.at(self.problem.zeros(), self.problem.y)).dual_norm or 1.0

    def _steer(self, now: LassoIterate, standing: Standing, old: LassoIterate) -> LassoIterate:
        if now.idle < 0:
            return now
        now = replace(now, step=math.inf)
        if standing.gap > _ROUGH * max(self.settings.tol / DEFAULT_TOL, _ROUGH):
            return now
        score, clipped, own = self._scored(now, standing)
        # Fits under Huber's loss are dear once they use half as many columns as there are rows.
        dear = own < math.inf and standing.used > self.problem.shape[0] / 2
        if now.leaping and score < now.last_value / _LEAP_GAIN:
            penalty = now.penalty * own / now.threshold
            return replace(now, leaping=False, idle=0, last_value=math.inf, penalty=penalty)
        if now.leaping:
            now = replace(now, idle=now.idle + 1, penalty=_RATIO * now.penalty)
            return self._chosen(now) if dear or now.idle >= _PATIENCE else now
        # What a Huber fit selects depends on the penalty over the threshold. So the penalty follows a
        # threshold that rises, and falls only along with one that has yet to settle.
        change = own / now.threshold if self._learns_threshold else 1.0
        ratio = _RATIO * max(change, 1)
        if score < now.last_value:
            now = replace(now, best=now.x, idle=0, last_penalty=now.penalty, last_value=score)
            now = replace(now, best_threshold=now.threshold)
            ratio = change if change < _FALLING and not dear else ratio
        else:
            now = replace(now, idle=now.idle + 1)
        if clipped <= _LEAST_RESIDUAL * self._bulk or not standing.dual_norm:
            return self._chosen(now)
        if now.idle < _PATIENCE and not (dear and score > _CLEARLY * now.last_value):
            return replace(now, penalty=ratio * now.penalty)
        best = self._chosen(now)
        return self._leap(best) if self._learns_threshold and best.residual > _CLEARLY * clipped else best

    def _scored(self, now: LassoIterate, standing: Standing) -> tuple[float, float, float]:
        """The fit's score, the norm of its clipped residual, and the threshold that this calls for."""
        problem, own = self.problem, math.inf
        if now.threshold < math.inf:
            own = self._threshold_for(now.point.r, standing.used, now.threshold)
        # A threshold far below the residual's own would clip every row, and leave nothing to score.
        clip, m = max(now.threshold, own), problem.shape[0]
        z = replace(self._objective, threshold=clip).influence(now.point.r)
        sums = problem.rows.total([energy(z), np.count_nonzero(np.abs(z) < 0.999 * clip)])
        square, unclipped = sums / (m * math.prod(z.shape[:-1]))
        spare = unclipped - (standing.used + self._objective.basis.shape[1] * (own < math.inf)) / m
        return gcv(square, spare, m), math.sqrt(sums[0]), own

    def _chosen(self, now: LassoIterate) -> LassoIterate:
        """The best fit so far, as the final choice."""
        now = replace(now, x=now.x if now.best is None else now.best, penalty=now.last_penalty or now.penalty)
        now = replace(now, threshold=now.best_threshold if now.best_threshold < math.inf else now.threshold)
        point = self._objective_of(now).at(now.x)
        return replace(now, point=point, residual=self.problem.norm(point.r), best=None, idle=-1)

    def _leap(self, best: LassoIterate) -> LassoIterate:
        """From that choice to a few fits under a far lower threshold, which is all but a median regression.

        Outliers weigh as much as the threshold allows. The entries of x that this hides keep the residual,
        and with it the threshold, high. If the leap is clearly better, the path goes on from there.
        """
        threshold, penalty = _LEAP * best.threshold, _LEAP * _LEAP_PENALTY * best.penalty
        now = replace(best, best=best.x, idle=0, leaping=True, threshold=threshold, penalty=penalty)
        return replace(now, point=self._objective_of(now).at(now.x, now.point.r))


def solve(monitors: Sequence[Monitor]) -> list[Outcome]:
    """A path has a monitor for each penalty, all on one problem. The largest penalty comes first."""
    settings = monitors[0].settings
    if not isinstance(settings.penalty, list):
        kind = Lasso if settings.penalty is not None else ByGcv if settings.sigma is None else WithinResidual
        return driver.drive([(each, partial(kind, each.problem, each.settings)) for each in monitors])
    outcomes, before = {}, None
    for place in np.argsort(settings.penalty)[::-1].tolist():
        before = Lasso(monitors[place].problem, replace(settings, penalty=settings.penalty[place]), before)
        (outcomes[place],) = driver.drive([(monitors[place], partial(lambda made: made, before))])
    return [outcomes[place] for place in range(len(monitors))]
