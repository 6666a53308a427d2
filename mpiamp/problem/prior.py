"""The model of x that a solve's settings ask for."""

import numpy as np

from mpiamp.denoisers.base import Denoiser
from mpiamp.denoisers.grouped import Grouped, Grouping
from mpiamp.denoisers.mixture import Learned, Mixture
from mpiamp.denoisers.nonnegative import NonNegativeMixture, NonNegativeSoftThreshold
from mpiamp.denoisers.soft import SoftThreshold
from mpiamp.parallel.guard import unguarded
from mpiamp.problem import grouping
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.theory.soft_threshold import best_threshold, minimax

_MIXTURE_SPREAD = (0.25, 0.75, 2.0)
"""The first variances of the mixture's Gaussians, over their average."""
_LARGEST_RATIO = 1e30
"""Of a given variance to that which the data suggest, either way. Beyond it the densities overflow."""


def check(problem: Problem, settings: Settings) -> None:
    """Refuse a prior that does not suit the problem, even if the method would not build it. Collective."""
    refuse = problem.world.refuse
    if (settings.sparsity or 0) > problem.shape[1]:
        refuse(f"sparsity is {settings.sparsity}, but A has only {problem.shape[1]} columns")
    if settings.groups is not None:
        grouping.from_labels(problem, settings.groups)
    if problem.y.dtype.kind == "c" and (settings.nonnegative or callable(settings.denoiser)):
        refuse(
            f"{'nonnegative' if settings.nonnegative else 'your own denoiser'} needs a real x, but A or y is "
            "complex. If x is real, stack the real parts of A and of y above their imaginary parts"
        )
    if not problem.x_unit:
        return
    if settings.variance and not 1 / _LARGEST_RATIO < settings.variance / problem.x_unit**2 < _LARGEST_RATIO:
        refuse(f"variance is {settings.variance:g}, but A and y call for an x of about {problem.x_unit:.0e}")
    if (settings.noise_variance or 0) / problem.y_unit**2 > _LARGEST_RATIO:
        refuse(f"noise_variance is {settings.noise_variance:g}, but y is only about {problem.y_unit:.0e}")
    if callable(settings.denoiser):
        from mpiamp.denoisers.custom import Custom

        with problem.world.together():
            curve = Custom(settings.denoiser, np.empty(0), problem.x_unit).curve
        if not all(np.allclose(curve, other) for other in unguarded(problem.world).share(curve)):
            refuse("all ranks must pass the same denoiser, but their functions give different values")


def build(problem: Problem, settings: Settings) -> Denoiser:
    """The denoiser before any learning, in the problem's units. Collective."""
    if callable(settings.denoiser):
        from mpiamp.denoisers.custom import Custom

        with problem.world.together():
            return Custom(settings.denoiser, problem.block.scale * problem.y_unit, problem.x_unit)

    m, n = problem.shape
    densest, alpha = minimax(m / n, problem.y.dtype.kind == "c")
    if settings.denoiser == "soft":
        if settings.sparsity:
            alpha = best_threshold(settings.sparsity / n, m / n, problem.y.dtype.kind == "c")
        soft = SoftThreshold(alpha)
        return NonNegativeSoftThreshold(soft) if settings.nonnegative else soft

    groups = _grouping(problem, settings)
    # A count of all the nonzeros says nothing about any one group's, so there it is only a start.
    counted = settings.sparsity and settings.sparsity / n
    learn_rate = not (settings.rate or (counted and groups is None))
    rate = settings.rate or counted or min(0.5, densest * m / n)

    def make() -> Denoiser:
        mixture = _mixture(problem, settings, rate, learn_rate)
        return NonNegativeMixture(mixture) if settings.nonnegative else mixture

    context = problem.block.context
    if not (settings.has_prior or problem.explicit) and not problem.world.any(not context) and context:
        from mpiamp.denoisers.contextual import Contextual

        return Contextual(context, n, make)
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


def _grouping(problem: Problem, settings: Settings) -> Grouping | None:
    """The user's groups. Failing those an operator's, unless the user has stated the prior. Collective."""
    groups = None if settings.groups is None else grouping.from_labels(problem, settings.groups)
    stated = settings.rate or settings.sparsity or settings.variance
    if groups is None and not stated and not problem.explicit:
        groups = grouping.from_labels(problem, problem.block.groups) or grouping.from_data(problem)
    return groups if groups and len(groups.labels) > 1 else None
