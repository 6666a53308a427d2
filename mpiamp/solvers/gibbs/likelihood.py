"""How y depends on the fit: through Gaussian noise, or as one of two classes. Everything is collective.

The samplers know only Gaussian noise, so a likelihood gives them a response that has it.
"""

import math
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.gibbs.factors import Factors

_LEAST_NOISE = 1e-9
"""Below it the rounding of the Gram matrices would pass for signal. Least squares takes over long before."""
_WIDE_PRIOR = 5.0
"""The deviation, in probits, of each unpenalised term. It matters only if that term separates the classes."""
_LEAST_CURVATURE = 0.1
"""Of that at x = 0. As classes come apart it goes to 0, and the response would leap."""
_NEWTON_STEPS = 12
"""They are ample for a convex function of two numbers."""


class Scale(NamedTuple):
    """What turns a sampler's fit into the answer."""

    factor: float = 1.0
    coordinates: list[float] | None = None
    residual: float | None = None


class Gaussian:
    first_noise = 1.0
    """The variance of the response at x = 0."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._y = problem, np.atleast_2d(problem.y)
        self._given = (settings.noise_variance or 0) / problem.y_unit**2
        self.least_noise = max(self._given, _LEAST_NOISE)
        self.first_offset = np.zeros_like(self._y)
        self.precisions: Array | float = 1.0
        """What each row counts for in the variance of a gradient."""

    def with_covariates(self, factors: Factors) -> Factors:
        """Those that the response has not had projected out."""
        return factors

    def expected_response(self, cavity: Array, variance: float) -> Array:
        """For a fit of that mean and variance, which each row has had no say in."""
        return self._y

    def error(self, cavity: Array, variance: float, noise: float) -> float:
        """What such a fit should leave of new rows, over what x = 0 does. `noise` is that of the response."""
        return noise

    def residual(self, residual: Array, error: float) -> float:
        """The figure that shows progress, from that of the response and from the `error`."""
        return self._problem.norm(residual)

    def drawn_response(self, fit: Array, random: np.random.Generator) -> Array:
        return self._y

    def drawn_noise(self, misfits: Array, random: np.random.Generator) -> Array:
        """For each chain. The variance has a flat prior: Jeffreys' lets it collapse to 0 when A is wide."""
        parts = self._y.itemsize // 8
        degrees = max(
            parts * len(self._y) * (self._problem.shape[0] - (self._problem.means is not None)) - 2, 1
        )
        drawn = np.clip(parts * misfits / random.chisquare(degrees, len(misfits)), _LEAST_NOISE, 1)
        return np.full(len(misfits), self.least_noise) if self._given else drawn

    def scale(self, fit: Array, variance: float) -> Scale:
        """From the posterior mean of the fit, and its variance in a new row."""
        return Scale()


class Probit(Gaussian):
    """y is the sign of the fit plus standard noise. A row's weight is the exponent of its likelihood."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        from scipy.special import ndtri

        super().__init__(problem, settings)
        assert problem.fixed is not None
        self._signs, self._basis, self._roots = (
            problem.given_y,
            problem.fixed.basis,
            problem.fixed.weighting.factor,
        )
        self._total_weight = float(problem.rows.total(energy(self._roots)))
        self.precisions = self._roots**2 * (problem.shape[0] / self._total_weight)
        self._has_intercept = bool(problem.fixed.to_basis[0].any())
        share = self._average(self._signs > 0) if self._has_intercept else 0.5
        self.first_noise = share * (1 - share) * 2 * math.pi * math.exp(ndtri(share) ** 2)
        self.first_offset = ndtri(share) * self._roots[np.newaxis]

    def with_covariates(self, factors: Factors) -> Factors:
        return factors.with_free(self._basis.T, 1 - 1 / (1 + self._total_weight * _WIDE_PRIOR**2))

    def expected_response(self, cavity: Array, variance: float) -> Array:
        """By expectation propagation, with one variance for all rows."""
        spread = self._spread(variance)
        margin = self._signs * cavity[0] / (self._roots * spread)
        score = _score(margin)
        curvature = max(self._average(score * (score + margin)), _LEAST_CURVATURE / self.first_noise)
        return np.asarray(cavity + self._roots * self._signs * score * (spread / curvature))

    def error(self, cavity: Array, variance: float, noise: float) -> float:
        from scipy.special import log_ndtr

        fits = cavity[0] / self._spread(variance), self.first_offset[0]
        own, without = (self._average(log_ndtr(self._signs * fit / self._roots)) for fit in fits)
        return own / without

    def residual(self, residual: Array, error: float) -> float:
        return math.sqrt(self._problem.shape[0] * min(error, 1))

    def drawn_response(self, fit: Array, random: np.random.Generator) -> Array:
        """The latent values of Albert and Chib."""
        from scipy.special import log_ndtr, ndtri_exp

        margin = self._signs * fit / self._roots
        uniform = random.standard_exponential((*fit.shape[:-1], self._problem.shape[0]))[
            ..., self._problem.rows.own
        ]
        drawn, score = -ndtri_exp(log_ndtr(margin) - uniform), _score(margin)
        # A row of weight w stands for the mean of w draws, which scatters less about the same value.
        return np.asarray(self._signs * (self._roots * (margin + score) + drawn - score))

    def drawn_noise(self, misfits: Array, random: np.random.Generator) -> Array:
        return np.ones(len(misfits))

    def scale(self, fit: Array, variance: float) -> Scale:
        """The logistic curve that is nearest to the predicted probabilities puts x in log odds."""
        from scipy.special import expit, ndtr

        problem, spread = self._problem, self._spread(variance)
        probits = fit[0] / (self._roots * spread)
        terms, curve = np.array([probits, np.full(len(probits), self._has_intercept)]), np.array([1.6, 0.0])
        for _ in range(_NEWTON_STEPS):
            chances, weighted = expit(curve @ terms), terms * self.precisions
            hessian, slope = (
                weighted * chances * (1 - chances) @ terms.T,
                weighted @ (ndtr(probits) - chances),
            )
            system = problem.rows.total(np.column_stack([hessian, slope]))
            curve += np.linalg.lstsq(system[:, :2], system[:, 2])[0]
        log_odds = curve @ terms
        coordinates = problem.rows.total(self._roots * log_odds @ self._basis)
        residual = problem.norm(self._roots * ((self._signs > 0) - expit(log_odds)))
        return Scale(curve[0] / spread / problem.y_unit, coordinates.tolist(), residual / problem.y_unit)

    def _spread(self, variance: float) -> float:
        """The deviation of a latent value about a fit that has that variance in an average weighted row."""
        return math.sqrt(1 + variance * self._problem.shape[0] / self._total_weight)

    def _average(self, values: Array) -> float:
        return float(self._problem.rows.total(np.sum(self.precisions * values))) / self._problem.shape[0]


def _score(margin: Array) -> Array:
    """The derivative of log Phi."""
    from scipy.special import erfcx

    return np.asarray(math.sqrt(2 / math.pi) / erfcx(-margin / math.sqrt(2)))
