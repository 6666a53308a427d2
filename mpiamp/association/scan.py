"""A mixed-model test that leaves one chromosome out, from a fit x on all of them. Everything is collective.

With V the covariance of y under the other chromosomes' effects, variant a has

    score = a' V^-1 t,  effect = score / (a' V^-1 a),  t = y less the other chromosomes' clear effects.

V is fitted and inverted along the leading eigenvectors of the kinship matrix, which hold ancestry and
families. In all other directions the fit has done that work, so that noise V^-1 t = y - A x + kept A_c x_c.
There c is the chromosome, and `kept` is the share of a new direction that the fit would leave unexplained.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtr

from mpiamp.arrays import Array
from mpiamp.association.kinship import Genome, Kinship
from mpiamp.association.saddlepoint import Saddlepoint

CLEAR = 0.05
"""The probability from which an effect is subtracted, and not left to the kinship matrix."""
_FEWEST_DIRECTIONS = 20
"""Of the kinship matrix. They hold the ancestry of a few populations."""
_CHEAP_WORK = 10**9
"""Entries times directions that take a fraction of a second, so that a small cohort can have more."""
_MOST_CHEAP_DIRECTIONS = 256
"""With more, each chromosome's eigendecomposition would cost more than that."""
_DIRECTIONS_PER_FACTOR = 2
"""A cohort in which the fit has found many common factors has relatives, and a long tail of eigenvalues."""
_ROWS_PER_DIRECTION = 3
"""Enough rows must be left to tell how much the fit has kept."""
_LEAST_KEPT = 0.1
"""A fit that keeps less all but interpolates, and its noise cannot be trusted."""
_HERITABLE = np.geomspace(1e-4, 1e4, 161)
"""The ratios of the kinship matrix's variance to the noise that are tried."""
_PLAUSIBLE = 3.84
"""The deviance at the ends of a likelihood interval of 95%."""
_ROUNDING = 1e-26
"""A noise of this share of the power of y leaves nothing to test, as where the trait is constant."""
_GAUSSIAN_WITHIN = 2.0
"""Standard deviations. Nearer to 0, a score's p-value needs no saddlepoint."""
_BINS = 1024
"""Of the residuals' histogram."""
_NEWTON_STEPS = 12
"""For the intercept of two classes, which starts near its value."""


class FittedTrait(NamedTuple):
    """Arrays hold this rank's rows or columns."""

    y: Array
    two_classes: bool
    precisions: Array
    """0 for a row that is not used."""
    counts: Array
    x: Array
    probability: Array
    fixed: Array
    """What the intercept and the covariates add to A x."""
    noise_variance: float | None
    factors: int
    """The common factors that the fit has found."""


class Scan:
    """Traits that follow each other and have the same weights share their kinship matrix."""

    def __init__(self, genome: Genome, covariates: Array) -> None:
        self._genome, self._covariates = genome, covariates
        self._kinship: Kinship | None = None

    def tested(self, trait: FittedTrait) -> Array:
        """The effect, its standard error and the p-value of each local variant. NaN if it does not vary."""
        genome, (block, rows, columns, *_) = self._genome, self._genome
        counts = trait.counts * (trait.precisions > 0)
        samples = float(rows.total(counts.sum()))
        precisions = trait.precisions * samples / rows.total(counts @ trait.precisions)
        frequency = rows.sum(block.adjoint(counts)) / (2 * samples)

        def expected(linear: Array) -> Array:
            return self._probabilities(linear, trait.y, counts * precisions) if trait.two_classes else linear

        clear = trait.x * (trait.probability >= CLEAR)
        linear = baseline = trait.fixed + columns.sum(block.forward(trait.x))
        if trait.two_classes:  # As in a score test, the effects that are in question do not set the weights.
            baseline = expected(linear - columns.sum(block.forward(clear)))
        slope = np.maximum(baseline * (1 - baseline), np.finfo(float).eps) if trait.two_classes else 1.0
        precisions = precisions * slope
        kinship = self._kinship_for(counts * precisions, trait.factors)
        dimensions = samples - len(kinship.fixed)

        def squares(residual: Array) -> float:
            """Weighted as in the variance of a score, so that it holds for wrong precisions too."""
            return float(samples * rows.total(precisions @ residual**2) / rows.total(counts @ precisions))

        fitted = expected(linear)
        unexplained, residual = kinship.parted(kinship.factor * (trait.y - fitted) / slope)
        unexplained = unexplained + columns.total(kinship.loadings @ (trait.x - clear))
        left = squares(residual) / max(dimensions - len(kinship.basis), 1)
        noise = 1.0 if trait.two_classes else trait.noise_variance or left
        noise = float(np.clip(noise, left, left / _LEAST_KEPT))
        found = np.full((3, block.shape[1]), np.nan)
        if dimensions < 2 or noise <= _ROUNDING * rows.total(counts @ trait.y**2) / samples:
            return found
        kept = left / noise

        for index, others in zip(genome.chromosomes, kinship.left_out, strict=True):
            own, loadings = block.columns(index), others.vectors.T @ kinship.loadings[:, index]
            without = expected(linear - columns.sum(own.forward(trait.x[index])))
            rest = residual + kept * kinship.parted(kinship.factor * (fitted - without) / slope)[1]
            coordinates = unexplained @ others.vectors
            inverse = _inverse_variances(coordinates, others.values, noise)
            target = coordinates + columns.total(loadings @ clear[index])
            solved = rest / noise + (others.vectors @ (inverse * target)) @ kinship.basis
            total = inverse @ target**2 + squares(rest) / left

            energy, along = kinship.energy[index], loadings**2
            information = inverse @ along + kept / noise * np.maximum(energy - along.sum(axis=0), 0)
            information[energy == 0] = np.nan
            effect = rows.sum(own.adjoint(kinship.factor * solved)) / information
            explained = effect**2 * information
            error = np.sqrt(np.maximum(total - explained, total / samples) / (dimensions - 1) / information)

            z = np.sign(effect) * np.sqrt(explained * dimensions / total)
            far = np.abs(z) > _GAUSSIAN_WITHIN
            histogram = self._histogram(kinship.factor * solved / np.maximum(counts, 1e-300), counts)
            deviate, tilt = Saddlepoint(*histogram).solved(z[far], frequency[index][far]) / np.abs(z[far])
            error[far] /= np.clip(deviate, 1 / np.abs(z[far]), 1)
            if (
                trait.two_classes
            ):  # The saddlepoint is the likeliest log odds ratio, of which a step was made.
                effect[far], error[far] = effect[far] * tilt, error[far] * tilt
            found[:, index] = effect, error, 2 * stdtr(dimensions - 1, -np.abs(effect / error))
        found[2] = np.maximum(found[2], np.finfo(float).tiny)
        return found

    def _kinship_for(self, weights: Array, factors: int) -> Kinship:
        genome, last = self._genome, self._kinship
        if last is None or genome.world.any(not np.array_equal(last.weights, weights)):
            cheap = min(_CHEAP_WORK // (genome.rows.length * genome.columns.length), _MOST_CHEAP_DIRECTIONS)
            most = int(genome.rows.total(np.count_nonzero(weights))) // _ROWS_PER_DIRECTION
            rank = min(max(_DIRECTIONS_PER_FACTOR * factors, cheap, _FEWEST_DIRECTIONS), most)
            last = self._kinship = Kinship(genome, weights, self._covariates, rank)
        return last

    def _probabilities(self, log_odds: Array, y: Array, weights: Array) -> Array:
        """With the intercept at which they add up to the cases."""
        for _ in range(_NEWTON_STEPS):
            p = expit(log_odds)
            excess, slope = self._genome.rows.total([weights @ (y - p), weights @ (p * (1 - p))])
            log_odds = log_odds + excess / max(slope, abs(excess) / 2, np.finfo(float).tiny)
        return expit(log_odds)

    def _histogram(self, values: Array, counts: Array) -> tuple[Array, Array]:
        """The mean and the count in each bin that is not empty."""
        largest = max(self._genome.world.each(float(np.abs(values).max(initial=0))))
        bins = np.rint((values / largest + 1) * (_BINS / 2)).astype(int)
        sums, sizes = self._genome.rows.total(
            [np.bincount(bins, each, _BINS + 1) for each in (counts * values, counts)]
        )
        return sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]


def _inverse_variances(coordinates: Array, eigenvalues: Array, noise: float) -> Array:
    """The eigenvalues of V^-1. Subtracting fitted effects hides some of the kinship matrix's variance, so
    that is taken at the top of its likelihood interval."""
    variances = noise * (1 + np.outer(_HERITABLE, np.maximum(eigenvalues, 0)))
    deviance = np.sum(np.log(variances) + coordinates**2 / variances, axis=1)
    return 1 / variances[deviance <= deviance.min() + _PLAUSIBLE][-1]
