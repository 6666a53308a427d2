"""Models of x, and the one that a solve's settings ask for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mpiamp.denoisers import grouping
from mpiamp.denoisers.base import Denoiser
from mpiamp.denoisers.grouped import Grouped
from mpiamp.denoisers.mixture import Learned, Mixture
from mpiamp.denoisers.nonnegative import NonNegativeMixture, NonNegativeSoftThreshold
from mpiamp.denoisers.soft import SoftThreshold
from mpiamp.errors import InputError
from mpiamp.theory.soft_threshold import minimax

if TYPE_CHECKING:
    from mpiamp.problem import Problem
    from mpiamp.settings import Settings

_MIXTURE_SPREAD = (0.25, 0.75, 2.0)
"""The first variances of the mixture's Gaussians, over their average."""


def check(problem: Problem, settings: Settings) -> None:
    """Refuse a prior that does not suit the problem, even if the method would not build it. Collective."""
    grouping.from_labels(problem, settings.groups)
    if problem.y.dtype.kind == "c" and (settings.nonnegative or callable(settings.denoiser)):
        with problem.world.together():
            what = "nonnegative" if settings.nonnegative else "your own denoiser"
            raise InputError(
                f"{what} needs a real x, but A or y is complex. If x is real, stack the real parts of A and "
                "of y above their imaginary parts"
            )
    if callable(settings.denoiser) and problem.x_unit:
        build(problem, settings)


def build(problem: Problem, settings: Settings) -> Denoiser:
    """The denoiser before any learning, in the problem's units. Collective."""
    if callable(settings.denoiser):
        from mpiamp.denoisers.custom import Custom

        with problem.world.together():
            return Custom(settings.denoiser, problem.block.scale * problem.y_unit, problem.x_unit)

    m, n = problem.shape
    densest, alpha = minimax(m / n, problem.y.dtype.kind == "c")
    if settings.denoiser == "soft":
        return (
            NonNegativeSoftThreshold(SoftThreshold(alpha)) if settings.nonnegative else SoftThreshold(alpha)
        )

    groups = _grouping(problem, settings)
    # A count of all the nonzeros says nothing about any one group's, so there it is only a start.
    counted = settings.sparsity and settings.sparsity / n
    learn_rate = not (settings.rate or (counted and groups is None))
    rate = settings.rate or counted or min(0.5, densest * m / n)

    def make() -> Denoiser:
        mixture = _mixture(problem, settings, rate, learn_rate)
        return NonNegativeMixture(mixture) if settings.nonnegative else mixture

    return make() if groups is None else Grouped(groups, make, learn_rate)


def _mixture(problem: Problem, settings: Settings, rate: float, learn_rate: bool) -> Mixture:
    m, n = problem.shape
    is_complex = problem.y.dtype.kind == "c"
    if settings.variance is not None:
        variance = settings.variance / problem.x_unit**2
        return Mixture(rate, [variance], is_complex, Learned(learn_rate, variances=False, means=False))
    # With unit columns ||x||^2 is about ||y||^2, which is m.
    variance = m / (n * rate)
    if settings.denoiser == "bernoulli-gaussian":
        return Mixture(rate, [variance], is_complex, Learned(learn_rate, means=False))
    return Mixture(rate, [variance * factor for factor in _MIXTURE_SPREAD], is_complex, Learned(learn_rate))


def _grouping(problem: Problem, settings: Settings) -> grouping.Grouping | None:
    """The user's groups. Failing those an operator's, unless the user has stated the prior. Collective."""
    raw = problem.block.raw
    groups = grouping.from_labels(problem, settings.groups)
    stated = settings.rate or settings.sparsity or settings.variance
    if groups is None and not stated and not all(problem.world.share(raw.explicit)):
        groups = grouping.from_labels(problem, raw.groups) or grouping.from_data(problem)
    return groups if groups and len(groups.labels) > 1 else None
