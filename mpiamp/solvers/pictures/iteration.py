"""Recovers a picture under a Gaussian prior that is learned with it, by variational Bayes. Each round

1. takes the prior's precision matrix Q / noise from the last estimate x and a draw u of its error,
2. moves x towards the solution of (A^H A + Q) x = A^H y, and u towards that for a random right-hand side
   whose covariance is the noise times this matrix (Papandreou and Yuille),
3. estimates the noise from the residual, and from the degrees of freedom ||A u||^2 / noise.

Variances are those of a real or an imaginary part. Everything is collective.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.pictures.prior import LocalCovariances
from mpiamp.solvers.pictures.quadratic import Descent, LeastSquares, Penalty, Point
from mpiamp.solvers.poisson import count_precisions
from mpiamp.solvers.traits import is_filled

STEPS = 25
"""The most of conjugate gradients on x in a round. With fewer, the prior would lock in the blur of a scan
that lacks some angles."""
LEAST_STEP = 3e-4
"""They end after one whose energy is this share of the noise in the fit."""
ERROR_STEPS = 4
"""Those on the draw of the error, of which only the size matters."""
FIRST_WEIGHT = 2.0
"""Of the stationary prior of the first rounds, beside A^H A. It is high, so that the noise is overestimated
at first: an estimate that starts too low takes the noise for texture, and never recovers."""
ABOVE_EVIDENCE = 1.5
"""The second round takes this multiple of the weight that the evidence asks for, if that is higher still."""
SPREAD_POWER = 1.5
"""Under a random A texture looks just like noise, and the first weight is lowered by this power of m / N."""
FALL = 3.0
"""The noise falls by at most this factor in a round, so that x can keep up with it."""
RISE = 1.3
"""It rises to at most this multiple of its least value. Beyond that, texture is being taken for noise."""
ADAPTATION = 0.1
"""The noise is raised by this share of the degrees of freedom per row, for what learning the prior fits."""
MOST_FREEDOM = 0.98
"""The degrees of freedom are taken to be at most this share of the rows."""
PIXEL_WEIGHT = 0.1
"""The weight of a prior on the pixels themselves, which keeps an empty background empty."""
BARRIER = 10.0
"""Under `nonnegative`, a negative pixel is held at 0 by this multiple of all other forces on it."""
SETTLED = 0.003
"""The run ends once a round changes x by this share of the energy of its error."""
SLOW = 0.05
"""Below this share it also ends once GCV ceases to fall, since later rounds would flatten texture."""
LEAST_GAIN = 0.01
"""GCV must fall by this share of the degrees of freedom per row."""
FEWEST_ROUNDS = 5
"""The prior needs so many before those tests mean anything."""
MOST_STEPS = 345
"""No round starts after so many steps, at the default `tol`. That keeps a solve under 800 products."""
GOOD_START = 2.0
"""The user's start is taken if its residual is within this factor of that of the first rounds."""
ROUGH = 1.0
"""A picture that fills its frame is like noise above this roughness: a lag-1 autocorrelation of a half."""
POINT_ROUGHNESS = 0.6
"""Above this roughness of its magnitudes, a picture consists of points. Isolated ones have 2."""
SCORE_POWER = 1.6
"""In place of the 2 of GCV, when a sparse prior is the rival. Such a prior predicts y almost as well with
a picture that is broken into points, so it must be clearly ahead."""
POINT_PENALTY = 2.5
"""The score of a picture that consists of points is raised by this factor: it is no match for a sparse x."""
ERROR_FACTOR = 0.55
"""The error's energy is estimated at this multiple of the draw's, times the growth below."""
ERROR_GROWTH = 1.15
"""Each round makes the prior surer by about this factor than the data warrant, since it is fitted to x."""
MOST_GROWTH = 30.0
"""By then the prior has ceased to change."""
TAIL = 3.0
"""It is rarely over this multiple of that estimate."""


@dataclass(frozen=True)
class PictureIterate(Iterate):
    """x obeys `nonnegative`, and `merit` is the score of generalised cross-validation."""

    estimate: LikeX
    fit: LikeY
    error: LikeX
    error_fit: LikeY
    noise: float = 1.0
    least_noise: float = math.inf
    freedom: float = 0.0
    """The degrees of freedom per row."""
    weight: float = FIRST_WEIGHT
    rounds: int = 0
    steps: int = 0


class Picture(Iteration[PictureIterate]):
    name = "adaptive-picture"

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.system = system = LeastSquares(problem, settings)
        self._prior, self.y = LocalCovariances(system), system.problem.y
        self._row_signs, self._pixel_signs = system.signs_like_y(), system.signs(system.size, system.dtype)
        self.y_norm, self._parts = system.problem.norm(self.y), self.y.itemsize // 8
        self._given_noise = settings.noise_variance
        if settings.loss == "poisson":
            counts = system.problem.given_y + settings.background
            total, fractions = problem.rows.total([counts.sum(), np.sum(abs(counts - counts.round()) > 1e-6)])
            # Counts that have been scaled still have a variance in proportion to their mean.
            self._given_noise = None if fractions else total / problem.shape[0]

    def first(self) -> PictureIterate:
        x, fit = self.problem.zeros(), 0 * self.y
        weight = FIRST_WEIGHT * min(self.problem.shape[0] / self.problem.shape[1], 1) ** (
            SPREAD_POWER * self.system.white
        )
        return PictureIterate(x, self.y_norm, math.inf, math.inf, x, fit, x, fit, weight=weight)

    def advance(self, old: PictureIterate, damping: float) -> PictureIterate:
        system, stationary = self.system, old.rounds < 2
        before = Point(system.picture(old.estimate), old.fit)
        error = Point(system.picture(old.error), old.error_fit)
        if old.rounds == 2 and self.settings.start is not None:
            start = self.allowed(system.picture(self.problem.from_user(np.asarray(self.settings.start))))
            fit = system.forward(start)
            before = (
                Point(start, fit) if self.problem.norm(self.y - fit) < GOOD_START * old.residual else before
            )
        penalty, draw = (
            self._prior.stationary(old.weight) if stationary else self._learned(before, error, old)
        )
        precisions, deviation = self.precisions(old), math.sqrt(old.noise)
        descent = Descent(system, penalty, before, precisions)
        point = descent.towards(
            self.y, 0.0, STEPS, LEAST_STEP * old.noise * old.freedom * self.problem.shape[0]
        )
        noises = deviation / precisions**0.5 * self._row_signs
        error = Descent(system, penalty, error, precisions).towards(noises, deviation * draw, ERROR_STEPS)

        r, count = self.y - point.fit, self._parts * self.problem.shape[0]
        sums = [energy(r), np.sum(precisions * squares(r)), np.sum(precisions * squares(error.fit))]
        left, square, spread = self.problem.rows.total(sums).tolist()
        freedom = min(spread / old.noise / count, MOST_FREEDOM)
        noise = max((1 + ADAPTATION * freedom) * square / count / (1 - freedom), self.problem.precision**2)
        weight = old.weight
        if stationary:  # The draw scales with the noise, and MacKay's rule gives the weight.
            error = Point(*(math.sqrt(noise / old.noise) * each for each in error))
            own = np.vdot(point.picture, system.share(penalty, point.picture)).real
            roughness = float(system.world.sum(np.array(own))) + noise
            weight *= max(ABOVE_EVIDENCE * freedom * count * noise / roughness, 1)
        elif self._given_noise is None:
            noise = min(max(noise, old.noise / FALL), RISE * old.least_noise)
        else:
            noise = max(self._given_noise / self.problem.y_unit**2 / self._parts, old.noise / FALL)

        score, effort = square / count / (1 - freedom) ** 2, self.settings.tol / DEFAULT_TOL
        change = system.world.settled(energy(point.picture - before.picture) / (energy(error.picture) or 1))
        stalled = (
            change < SLOW * effort
            and freedom <= old.freedom
            and score > (1 - LEAST_GAIN * freedom) * old.merit
        )
        rounds, steps = old.rounds + 1, old.steps + descent.steps + ERROR_STEPS
        over = rounds >= FEWEST_ROUNDS and (
            stalled or change < SETTLED * effort or steps * effort**0.25 >= MOST_STEPS
        )
        return PictureIterate(
            x=system.x(self.allowed(point.picture)),
            residual=math.sqrt(left),
            step=0.0 if over else math.inf,
            merit=score,
            estimate=system.x(point.picture),
            fit=point.fit,
            error=system.x(error.picture),
            error_fit=error.fit,
            noise=noise,
            least_noise=noise if stationary else min(noise, old.least_noise),
            freedom=freedom,
            weight=weight,
            rounds=rounds,
            steps=steps,
        )

    def outcome(self, now: PictureIterate, status: Status) -> Outcome:
        if not now.rounds:
            return Outcome("adaptive", status, now.x)
        problem, m = self.problem, self.problem.shape[0]
        factor = ERROR_FACTOR * min(ERROR_GROWTH**now.rounds, MOST_GROWTH)
        nmse = problem.relative_error(factor * squares(now.error), now.x)
        cause = "y does not show the parts of the picture that A barely measures"
        picture = self.system.picture(now.x).reshape(self.system.shape)
        has_points = problem.world.any(_roughness(abs(picture)) > POINT_ROUGHNESS)
        noise = (
            self._parts * now.noise
            if self._may_be_sparse(picture, is_filled(problem, now.x), has_points)
            else math.inf
        )
        reference = Reference(now.x, nmse, TAIL * nmse, noise, duplicates=(), cause=cause)
        predicted = now.residual**2 / m / (1 - now.freedom) ** SCORE_POWER
        details = {
            "fit": "picture",
            "scale_columns": False,
            "degrees_of_freedom": now.freedom * m,
            "predicted_mse": predicted * problem.y_unit**2,
        }
        score = predicted * (POINT_PENALTY if has_points else 1)
        return Outcome("adaptive", status, now.x, reference, self._parts * now.noise, score, details)

    def allowed(self, picture: Array) -> Array:
        return np.maximum(picture, 0) if self.settings.nonnegative else picture

    def precisions(self, now: PictureIterate) -> Array | float:
        """Of the rows, beside one of the typical noise."""
        if self.settings.loss != "poisson" or not now.rounds:
            return 1.0
        return count_precisions(self.problem, now.fit * self.problem.y_unit + self.settings.background)

    def _may_be_sparse(self, picture: Array, filled: bool, has_points: bool) -> bool:
        """Whether the picture is like noise, or is mostly empty and may consist of points."""
        system = self.system
        if filled:
            sparse = _roughness(picture) > ROUGH
        else:  # A blur hides points, and on orthogonal rows the sparse prior costs little.
            sparse = has_points or system.peaked or bool(self.problem.row_energy)
        return not self.settings.picture_denoiser and system.world.any(sparse)

    def _learned(self, point: Point, error: Point, old: PictureIterate) -> tuple[Penalty, Array]:
        system = self.system
        penalty, draw = self._prior.learned(point.picture, error.picture, old.noise)
        light = squares(self.allowed(point.picture)).astype(np.float32)
        self._prior.smooth(light.reshape(1, *system.shape), 0.5)
        ridge = PIXEL_WEIGHT * old.noise * system.dtype.itemsize / 8 / (light + squares(error.picture).mean())
        if self.settings.nonnegative:
            ridge += BARRIER * (1 + penalty.degrees + ridge) * (point.picture < 0)
        return penalty._replace(ridge=ridge), draw + np.sqrt(ridge) * self._pixel_signs


def _roughness(picture: Array) -> float:
    """The energy of the differences along an axis, over its own. It is 2 for white noise."""
    return float(np.mean([energy(np.diff(picture, axis=axis)) for axis in range(picture.ndim)])) / (
        energy(picture) or 1
    )
