"""Errors on a matrix like a random one, where f = x + Gaussian noise. Everything is collective."""

import numpy as np

from mpiamp.arrays import squares
from mpiamp.denoisers.base import Posterior
from mpiamp.problem import prior
from mpiamp.problem.outcome import Exact, GaussianView, Outcome, Reference, Stationary
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.control import Prior, Schedule
from mpiamp.solvers.duplicates import ambiguous, movable
from mpiamp.solvers.traits import is_random

_STARVED = 5
"""An error this many times what all the noise could cause is one of too few rows, and varies as widely."""
_TAIL = 1.2
"""Any other error exceeds this multiple of its estimate only rarely."""
_INTERPOLATED = 1e-6
"""A squared error for each row that is no more than the rounding of a fit through all of y."""
_NEARLY_SQUARE = 0.05
"""The share of the rows by which the columns must differ from them in number, for A not to be square."""
_MOST_USED = 0.7
"""The share of the rows that a sparse answer's nonzeros may use up, if it is to be debiased."""
_SURELY_RIGHT = 0.01
"""The NMSE below which least squares has the right support."""
_SCHEDULE = Schedule(first_steps=8, steps=0, iterations=0)


def own_reference(problem: Problem, outcome: Outcome) -> Reference | None:
    """The engine's own account of its error, if the theory behind that holds."""
    (m, n), x, view, noise = problem.shape, outcome.x, outcome.evidence, outcome.noise_variance or 0.0
    if not (isinstance(view, Exact | GaussianView) and is_random(problem, x, noise)):
        return None
    if isinstance(view, Exact):
        return Reference(x, 0.0, 0.0, 0.0, Posterior(np.zeros(len(x)), 1.0 * (x != 0)), duplicates=())
    error, posterior = view
    # Once z has vanished, AMP can be sure of more nonzeros than there are rows.
    if (
        posterior
        and error <= _INTERPOLATED * m
        and problem.columns.total(posterior.support_probability.sum()) > m
    ):
        return None
    nmse = problem.relative_error(posterior.variance if posterior else np.full(len(x), error / n), x)
    tail = nmse * (_STARVED if error > _STARVED * m * noise else _TAIL)
    # On a square A, message passing cannot tell a dense x from noise.
    optimal = bool(problem.row_energy) or abs(m - n) > _NEARLY_SQUARE * m
    return Reference(x, nmse, tail, noise, posterior, duplicates=(), optimal=optimal)


def of_sparse_answer(problem: Problem, outcome: Outcome, settings: Settings) -> Reference | None:
    """The lasso and least squares on a support are debiased into such an f (Javanmard and Montanari), from
    which a prior is learned. One pass, and one more for duplicates, of which such an answer takes
    only one."""
    m, stationary = problem.shape[0], isinstance(outcome.evidence, Stationary)
    spare = 1 - float(problem.columns.total(np.count_nonzero(outcome.x))) / m
    if spare < 1 - _MOST_USED:
        return None
    gradient, residual = (
        outcome.evidence.gradient if isinstance(outcome.evidence, Stationary) else None,
        outcome.residual,
    )
    if gradient is None or residual is None:
        r, gradient = problem.residual_and_gradient(outcome.x, problem.y)
        residual = problem.norm(r)
    f = outcome.x + gradient / spare
    tau2 = max(residual**2 / m / spare**2, problem.least_noise(settings.noise_variance))
    model = Prior(prior.build(problem, Settings()), _SCHEDULE, problem.columns.total)
    model.learn(f, tau2, _SCHEDULE.first_steps)
    x, posterior = model.denoise(f, tau2)[0], model.denoiser.posterior(f, tau2)
    assert posterior is not None
    # An operator's probe has shown that its columns are uncorrelated.
    pairs, own = (
        ambiguous(problem, x, tau2, gradient if stationary else None) if problem.explicit else ((), 1.0)
    )
    nmse = problem.relative_error(posterior.variance + movable(squares(x), own, tau2), x)
    # Least squares on a wrong support leaves no such f.
    if not stationary and (nmse > _SURELY_RIGHT or pairs):
        return None
    return Reference(x, nmse, _TAIL * nmse, tau2, None if pairs else posterior, duplicates=pairs)
