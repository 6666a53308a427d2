"""How y depends on the fit B x: through Gaussian noise, or as one of two classes. Everything is
collective."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeY
from mpiamp.settings import Settings
from mpiamp.solvers.gibbs.design import Design

_LEAST_NOISE = 1e-14
"""Below it the rounding of products with A would pass for signal."""
_WIDE_PRIOR = 5.0
"""The deviation, in probits, of each unpenalised term. It matters only if that term separates the classes."""
_PACE = 0.15
"""Of the running moments and of the sites. They settle within the burn-in, and average over a dozen draws."""
_LEAST_CURVATURE = 0.25
"""Of that at x = 0. As classes come apart it goes to 0, and the sites would leap."""
_CURVE_STEPS = 12
"""Of Newton's method, on a convex function of two numbers."""


@dataclass(frozen=True)
class Target:
    """What B x is to explain in a sweep."""

    values: LikeY
    noise: float
    coordinates: Array
    """Of the unpenalised part in U, where a likelihood draws them."""
    sites: LikeY
    """Rows of whatever else a likelihood carries from sweep to sweep."""


class Summary(NamedTuple):
    """What the draws say of y, in the units of the problem."""

    residual: float
    factor: float = 1.0
    """Turns the chain's x into the answer."""
    coordinates: list[float] | None = None
    unexplained: float | None = None


class Gaussian:
    """y = B x + noise, whose variance has a flat prior: Jeffreys' lets it collapse to 0 when A is wide."""

    unit = 1.0
    """The variance of the fit that a row tells, if x is 0."""

    def __init__(self, problem: Problem, design: Design, settings: Settings) -> None:
        self._problem = problem
        given, m = settings.noise_variance, problem.shape[0]
        self._given = None if given is None else max(given / problem.y_unit**2, _LEAST_NOISE)
        self.y_norm = problem.norm(problem.y)
        self._dof = max(m - design.basis.shape[1] - 2, 1)
        self.first = Target(problem.y, self._given or 0.5, np.zeros(0), np.zeros((1, len(problem.y))))

    def target(self, last: Target, fit: Array, random: np.random.Generator) -> Target:
        """For the next sweep."""
        return last

    def noise(self, misfit: float, last: float, random: np.random.Generator) -> float:
        """A draw, given ||target - B x||^2."""
        drawn = min(misfit / random.chisquare(self._dof), self.y_norm**2 / self._dof)
        return self._given or max(drawn, _LEAST_NOISE)

    def tracked(self, fit: Array, coordinates: Array) -> Array:
        """What is averaged for each row. Small residuals keep their variance better than the fit does."""
        return self._problem.y - fit

    def scatter(self, means: Array, noise: float, variance: float) -> float:
        """The variance among predictions from a stack of means of `tracked`, over a prediction's error."""
        scatter = float(self._problem.rows.total(means.var(axis=0, ddof=1).sum()))
        return scatter / self._problem.shape[0] / (noise + variance)

    def summary(self, mean: Array, variance: float, noise: float, coordinates: Array) -> Summary:
        """From the mean of `tracked`, its variance in an average row, and the means of the other two."""
        # A row pins down its own fit. Leaving it out turns the variance v there into v / (1 - v / noise).
        return Summary(self._problem.norm(mean), unexplained=noise / max(1 - variance / noise, noise, 1e-300))


class Probit(Gaussian):
    """y is the sign of B x + U q + standard noise. That sum is drawn for each row (Albert and Chib), which
    keeps the Gram matrices fixed."""

    def __init__(self, problem: Problem, order: Array) -> None:
        from scipy.special import ndtri

        self._problem = problem
        assert problem.fixed is not None
        self._basis, self._order, self._signs = problem.fixed.basis, order, problem.given_y
        self._factor, self._to_intercept = problem.fixed.weighting.factor, problem.fixed.to_basis[0]
        self.y_norm = problem.norm(self._factor) / problem.y_unit
        self._weights = self._factor**2 / problem.rows.total(energy(self._factor))
        self._ones = problem.rows.total(self._factor @ self._basis) * self._to_intercept.any()
        """The coordinates of the intercept."""
        share = self._average(self._signs > 0)
        self.unit = share * (1 - share) * 2 * math.pi * math.exp(ndtri(share) ** 2)
        self.first = Target(problem.y, 1.0, ndtri(share) * self._ones, np.zeros((1, len(problem.y))))

    def target(self, last: Target, fit: Array, random: np.random.Generator) -> Target:
        from scipy.special import log_ndtr, ndtri_exp

        margin = self._signs * self.tracked(fit, last.coordinates)
        drawn = -ndtri_exp(
            log_ndtr(margin) - random.standard_exponential(self._problem.shape[0])[self._order]
        )
        # A row of weight w stands for the mean of w draws, which scatters less about the same value.
        score = _score(margin)
        latent = self._signs * (self._factor * (margin + score) + drawn - score)
        return self._projected(latent, 1.0, last.sites, random)

    def _projected(self, latent: Array, noise: float, sites: Array, random: np.random.Generator) -> Target:
        along = self._problem.rows.total(latent @ self._basis)
        gain = 1 - noise / (noise + (self.y_norm * _WIDE_PRIOR) ** 2)
        return Target(
            latent - self._basis @ along, noise, random.normal(gain * along, math.sqrt(gain * noise)), sites
        )

    def noise(self, misfit: float, last: float, random: np.random.Generator) -> float:
        return last

    def tracked(self, fit: Array, coordinates: Array) -> Array:
        return (fit + self._basis @ coordinates) / self._factor

    def summary(self, mean: Array, variance: float, noise: float, coordinates: Array) -> Summary:
        from scipy.special import expit, log_ndtr, ndtr

        # A new row's chance averages over the draws, whose variance there is more than in a row that was
        # fitted.
        new = variance
        for _ in range(_CURVE_STEPS):
            score = mean / math.sqrt(1 + new)
            information = self._average(np.exp(-(score**2) - log_ndtr(score) - log_ndtr(-score))) / (
                2 * math.pi
            )
            new = variance + new**2 * information / (1 + new)
        # The logistic curve that is nearest to those chances puts x on the scale of log odds.
        chances, terms = ndtr(score), np.array([score, np.full(len(score), self._to_intercept.any())])
        curve = np.array([math.sqrt(8 / math.pi), 0.0])
        for _ in range(_CURVE_STEPS):
            fitted = expit(curve @ terms)
            weighted = terms * self._weights
            system = np.column_stack(
                [weighted * fitted * (1 - fitted) @ terms.T, weighted @ (chances - fitted)]
            )
            system = self._problem.rows.total(system)
            curve += np.linalg.lstsq(system[:, :2], system[:, 2], rcond=1e-9)[0]
        slope = curve[0] / math.sqrt(1 + new)
        residual = self._problem.norm(self._factor * ((self._signs > 0) - expit(curve @ terms)))
        unit = self._problem.y_unit
        return Summary(residual / unit, slope / unit, (slope * coordinates + curve[1] * self._ones).tolist())

    def scatter(self, means: Array, noise: float, variance: float) -> float:
        from scipy.special import ndtr

        # Far from the boundary the latent values wander, and no probability changes.
        share = self._average(self._signs > 0)
        return self._average(ndtr(means / math.sqrt(1 + variance)).var(axis=0, ddof=1)) / (
            share * (1 - share)
        )

    def _average(self, values: Array) -> float:
        return float(self._problem.rows.total(self._weights @ values))


class ProbitSites(Probit):
    """The same by expectation propagation, with one variance for all rows.

    A drawn latent value tells far more than its row does, most of all if a class is rare, and the chain
    crawls.
    Here each row is a Gaussian site, which changes the mean and, on average, the variance of the row's fit
    as its class would. The sites follow running moments of the chain, which mixes as under a squared loss.
    """

    def __init__(self, problem: Problem, order: Array) -> None:
        super().__init__(problem, order)
        mean = self.tracked(0 * problem.y, self.first.coordinates)
        self.first = replace(
            self.first, noise=self.unit, sites=np.array([self._sites(mean, 0), mean, 0 * mean])
        )

    def target(self, last: Target, fit: Array, random: np.random.Generator) -> Target:
        (values, mean, variances), noise = last.sites, last.noise
        step = self.tracked(fit, last.coordinates) - mean
        mean, variances = mean + _PACE * step, (1 - _PACE) * (variances + _PACE * step**2)
        # Without its own site a row's fit has this variance, in units of the noise. No site pins it down
        # fully.
        share = min(self._average(variances) / noise, 0.9)
        cavity = share / (1 - share)
        values = values + _PACE * (self._sites(mean - cavity * (values - mean), cavity * noise) - values)
        return self._projected(self._factor * values, noise, np.array([values, mean, variances]), random)

    def noise(self, misfit: float, last: float, random: np.random.Generator) -> float:
        """Theory gives it too, but the signal would then be a small difference of two estimates."""
        return max(misfit / random.chisquare(self._problem.shape[0]), 1.0)

    def _sites(self, mean: Array, variance: float) -> Array:
        """Their values, for fits of that mean and variance."""
        spread = math.sqrt(1 + variance)
        margin = self._signs * mean / spread
        score = _score(margin)
        curvature = max(self._average(score * (score + margin)), _LEAST_CURVATURE / self.unit) / spread**2
        return mean + self._signs * score / (spread * curvature)


def _score(margin: Array) -> Array:
    """The derivative of log Phi."""
    from scipy.special import erfcx

    return np.asarray(math.sqrt(2 / math.pi) / erfcx(-margin / math.sqrt(2)))
