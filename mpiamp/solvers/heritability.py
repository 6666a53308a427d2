"""The share of the variance of y that A x explains, after the intercept and covariates. Collective.

A sparse prior takes some of the faintest effects for noise. So only the effects that the posterior has
located are taken from it. The others have one variance v, so that the rest of y has the variance
noise + v lambda along an eigenvector of A A^H. That line is fitted by weighted least squares, which is
Rao's MINQUE, with the sums over the spectrum from Gauss quadrature.
"""

import math
from dataclasses import replace
from itertools import chain

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem

_NORMAL_QUANTILE = 1.96
"""The standard errors on either side of an interval of 95%."""
_NODES = 5
"""Of the quadrature: two for the large eigenvalues that relatives bring, and three for the others."""
_PROBES = 2
"""Random vectors that measure the spectrum. Few will do, since its mean is known."""


def with_heritability(problem: Problem, outcome: Outcome) -> Outcome:
    """With it among the details, if there is a posterior for one quantitative y."""
    reference, m = outcome.evidence, problem.shape[0]
    if not (isinstance(reference, Reference) and reference.posterior and reference.noise):
        return outcome
    if not problem.has_fixed_effects or outcome.x.ndim > 1 or outcome.coordinates or problem.watch.stop:
        return outcome
    in_sets = np.isin(
        np.arange(problem.shape[1])[problem.columns.own], list(chain(*reference.credible_sets or ()))
    )
    large = problem.covered(np.flatnonzero(in_sets | (reference.posterior.support_probability > 0.5)))
    rest = problem.y - problem.forward(reference.x * np.isin(np.arange(len(in_sets)), large))
    noise, variance = _noise(problem, rest)
    mean = 1 - min(max(noise, 0.0), problem.norm(rest) ** 2 / m, 1.0)
    margin = _NORMAL_QUANTILE * math.sqrt(variance + 4 * mean * (1 - mean) ** 2 / m)
    figures = {"mean": mean, "low": max(mean - margin, 0.0), "high": min(mean + margin, 1.0)}
    return replace(outcome, details=outcome.details | {"heritability": figures})


def _noise(problem: Problem, y: Array) -> tuple[float, float]:
    """Its variance, and that of this estimate."""
    m, (nodes, weights), (own, energies) = problem.shape[0], problem.once(_spectrum), _quadrature(problem, y)
    lines, energies = np.vander(nodes, 2, True), energies * problem.norm(y) ** 2 / m
    # These weights are the best where half of y is noise. The quadrature is exact for the polynomials that
    # interpolate them, so the fit has no bias.
    weighted = lines.T / (1 + nodes) ** 2
    influences = np.linalg.pinv(weighted * weights @ lines) @ weighted
    influences = influences @ np.linalg.lstsq(np.vander(nodes).T, np.vander(own).T)[0]
    fit = influences @ energies
    spread = influences[0] ** 2 * (np.vander(own, 2, True) @ np.maximum(fit, 0)) @ energies
    return float(fit[0]), float(2 * (1 + 1 / _PROBES) * spread / m)


def _spectrum(problem: Problem) -> tuple[Array, Array]:
    signs = np.sign(problem.rows.gaussian(np.random.default_rng(0), problem.y.dtype, _PROBES))
    nodes, weights = _quadrature(problem, signs)
    apart = nodes - nodes @ weights
    return nodes, weights * (1 + (1 - nodes @ weights) * apart / (apart**2 @ weights or 1))


def _quadrature(problem: Problem, vectors: Array) -> tuple[Array, Array]:
    """Eigenvalues of A A^H over their mean, and the energy of the vectors on each (Golub and Kahan)."""
    rough, factor, v = problem.roughly(), np.zeros((_NODES, _NODES)), np.zeros(1)
    u, beta = vectors / (problem.norm(vectors) or 1), 0.0
    for step in range(_NODES):
        v = rough.adjoint(u) - beta * v
        factor[step, step] = alpha = math.sqrt(problem.columns.total(energy(v)))
        if step + 1 < _NODES:
            u = rough.forward(v := v / (alpha or 1)) - alpha * u
            factor[step + 1, step] = beta = problem.norm(u)
            u /= beta or 1
    left, singular, _ = np.linalg.svd(factor)
    live = problem.columns.total(np.count_nonzero(problem.block.scale))
    return singular**2 * (problem.shape[0] / live), left[0] ** 2
