"""What a solver hands back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Denoiser, Posterior
from mpiamp.problem.problem import Problem
from mpiamp.result import Status


@dataclass
class Outcome:
    """In the units of the standardised Problem. All but the arrays and `rank_facts` is replicated."""

    method: str
    status: Status
    x: Array
    posterior: Posterior | None = None
    noise_variance: float | None = None
    squared_error: float | None = None
    """The solver's estimate of ||x - true x||^2, over all of x."""
    exact: bool = False
    """x is sparse and explains y to rounding, as checked on the exact matrix."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values in the user's units, for `Result.details`."""
    rank_facts: dict[str, float] = field(default_factory=dict)
    """This rank's entries for `Result.per_rank`, under the same keys on every rank."""
    residual: float | None = None
    """||y - A x|| on the exact matrix, if the solver has it. Saves the final check a pass."""
    unexplained: float | None = None
    """The mean square error in predicting new rows, if that is not the noise plus the error of x over m."""
    orthogonal: bool = False
    """Whether the method found the rows of A, or its columns, orthogonal and of one length."""
    remark: str = ""
    """A clause on how the answer came about."""
    offset: Any = 0.0
    """What a robust loss adds to the intercept of least squares."""
    credible_sets: list[list[int]] | None = None
    coordinates: list[Any] | None = None
    """Of the unpenalised part of the fit in the basis of `Fixed`, under a loss that is not least squares."""

    settled: bool = False
    """No other method could do better, however large the error."""
    rival: Array | None = None
    """Another x that fits y well, ..."""
    belief: Any = None
    crowded: bool = False
    """... and the posterior over supports, or that chains from nothing do not reach it, if the method knows.
    They serve the verification, ..."""
    nmse: float | None = None
    uncertain: bool | None = None
    doubts: list[str] = field(default_factory=list)
    """... which alone sets these: the estimated error in the user's units, and sentences about it."""

    def __post_init__(self) -> None:
        if isinstance(self.offset, str):  # A complex number, as a checkpoint holds it.
            self.offset = complex(self.offset)
        if self.coordinates:
            self.coordinates = [complex(each) if isinstance(each, str) else each for each in self.coordinates]

    def own_nmse(self, problem: Problem) -> float | None:
        """By the method's own account. Collective."""
        if self.squared_error is None:
            return None
        size = float(problem.columns.total(energy(self.x))) + self.squared_error
        return self.squared_error / size if size else 1.0


def denoised_error(
    problem: Problem, denoiser: Denoiser, x: Array, f: Array, tau2: float, variance: float
) -> float:
    """||x - true x||^2 for x = eta(f; tau2), where `variance` is tau2 times the sum of eta'. Collective.

    That is the posterior's variance if there is a posterior. Otherwise this is Stein's unbiased estimate.
    """
    if denoiser.bayesian:
        return float(variance)
    # Zero columns measure nothing, so their entries of f carry no noise.
    misfit, noise = problem.columns.total([energy(x - f), tau2 * np.count_nonzero(problem.block.scale)])
    return max(float(misfit + 2 * variance - noise), 0.0)
