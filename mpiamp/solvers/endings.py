"""What the message-passing solvers do with their last iterate. Everything here is collective."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem


def exact(method: str, x: Array, bayesian: bool) -> Outcome:
    """For a sparse x that explains y to rounding."""
    posterior = Posterior(np.zeros(len(x)), (x != 0).astype(float)) if bayesian else None
    return Outcome(method, "converged", x, posterior, 0.0, 0.0, exact=True)


def squared_error(
    problem: Problem, x: Array, f: Array, tau2: float, derivatives: float, posterior: Posterior | None
) -> float:
    """||x - true x||^2 for x = eta(f; tau2): the posterior's variance, or else Stein's unbiased estimate."""
    variance = float(derivatives) * tau2
    if posterior is not None:
        return variance
    # Zero columns measure nothing, so their entries of f carry no noise.
    misfit, live = problem.columns.total([energy(x - f), np.count_nonzero(problem.block.scale)])
    return max(float(misfit + 2 * variance - live * tau2), 0.0)


def with_mean(problem: Problem, outcome: Outcome, nonnegative: bool) -> Outcome:
    """After a Kalman step on the mean of y, which is known far better than its shrunken weight says."""
    x, m, kept = outcome.x, problem.shape[0], problem.mean_kept
    if outcome.status != "converged" or problem.block.shift is None or kept == 0:
        return outcome
    noise = outcome.noise_variance or 0.0
    variance = outcome.posterior.variance if outcome.posterior else noise * (x != 0)
    row = problem.block.shift * problem.block.scale / (1 - kept)
    unexplained = problem.rows.total(problem.y.sum()) / (m * kept) - problem.columns.total(row @ x)
    doubt = problem.columns.total(variance @ np.abs(row) ** 2) + noise / m
    x = x + variance * row.conj() * (unexplained / doubt if doubt > 0 else 0)
    return replace(outcome, x=np.maximum(x, 0) if nonnegative else x)
