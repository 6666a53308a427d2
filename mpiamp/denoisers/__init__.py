"""Models of x, and the one that a solve's settings ask for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpiamp.denoisers.base import Denoiser
from mpiamp.denoisers.mixture import Learned, Mixture
from mpiamp.denoisers.soft import SoftThreshold
from mpiamp.theory.soft_threshold import minimax

if TYPE_CHECKING:
    from mpiamp.problem import Problem
    from mpiamp.settings import Settings

_MIXTURE_SPREAD = (0.25, 0.75, 2.0)
"""The first variances of the mixture's Gaussians, over their average."""


def build(problem: Problem, settings: Settings) -> Denoiser:
    """The denoiser before any learning, in the problem's units. Collective."""
    m, n = problem.shape
    is_complex = problem.y.dtype.kind == "c"
    densest, alpha = minimax(m / n, is_complex)
    if settings.denoiser == "soft":
        return SoftThreshold(alpha)
    given_rate = settings.rate or (settings.sparsity and settings.sparsity / n)
    rate = given_rate or min(0.5, densest * m / n)
    if settings.variance is not None:
        variance = settings.variance / problem.x_unit**2
        return Mixture(rate, [variance], is_complex, Learned(not given_rate, variances=False, means=False))
    # With unit columns ||x||^2 is about ||y||^2, which is m.
    variance = m / (n * rate)
    if settings.denoiser == "bernoulli-gaussian":
        return Mixture(rate, [variance], is_complex, Learned(not given_rate, means=False))
    return Mixture(
        rate, [variance * factor for factor in _MIXTURE_SPREAD], is_complex, Learned(not given_rate)
    )
