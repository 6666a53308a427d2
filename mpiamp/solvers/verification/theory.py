"""Errors on a matrix like a random one, where f = x + Gaussian noise. Everything is collective."""

from __future__ import annotations

import math

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem import prior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.control import Prior, Schedule
from mpiamp.solvers.structure import correlated, probed
from mpiamp.solvers.verification.finding import DETECTABLE, Finding, least_noise, relative
from mpiamp.solvers.verification.look_alikes import ambiguous, movable

FEWEST = 100
"""Rows, and columns."""
_SKETCH_ROWS, _SKETCH_COLUMNS, _MARKS = 32, 256, 32
"""The entries that are looked at, and the columns that are compared across ranks."""
_KURTOSIS, _ALIKE = 4.0, 0.5
"""Gaussian entries have 3. And a squared cosine that unlike columns of so few rows stay below."""
_STARVED, _SPREAD = 5, 1.2
"""An error this many times what all the noise could cause is one of too few rows, and varies widely.
Otherwise its tail is this many times its mean."""
_SURELY_RIGHT, _TWIN = 0.01, 0.1
"""An NMSE; and the share of a column that its look-alike does not mimic."""
_NO_ERROR = 1e-6
_MOST_USED, _SCHEDULE = 0.7, Schedule(first_steps=8, steps=0, iterations=0)
"""Of the rows, by a sparse answer's nonzeros."""


def holds(problem: Problem, outcome: Outcome, settings: Settings) -> bool:
    """A screen that costs no pass over a stored matrix: y has probed its spectrum, and a few of its entries
    show uneven rows, blocks and look-alikes among the columns that matter."""
    m = problem.shape[0]
    if min(problem.shape) < FEWEST or outcome.x.ndim > 1 or problem.thin or problem.known.get("flaw"):
        return False
    if not problem.explicit:
        return not (
            problem.watch.stop or correlated(problem, problem.correlation, m) or probed(problem, settings)
        )
    if problem.known.get("structured") or correlated(problem, problem.correlation, m):
        return False
    # A column that y points to matters even if the answer has left it out.
    sizes, pointed = np.abs(outcome.x), np.abs(problem.correlation) > DETECTABLE**0.5
    index = np.flatnonzero((sizes > (DETECTABLE * (outcome.noise_variance or 0)) ** 0.5) | pointed)
    sizes[pointed] += DETECTABLE**0.5
    if len(index) > _SKETCH_COLUMNS:
        index = index[np.argpartition(-sizes[index], _SKETCH_COLUMNS)[:_SKETCH_COLUMNS]]
    rows, columns, kurtosis, likeness = problem.block.sketch(index, _SKETCH_ROWS)
    uneven = kurtosis > _KURTOSIS + 4 * math.sqrt(24 / (rows * columns or 1))
    by_chance = 1 - (1e-4 / (columns**2 or 1)) ** (2 / max(rows - 1, 1))
    flawed = problem.world.sum(np.array(float(uneven or likeness > max(_ALIKE, by_chance))))
    return not (flawed or (len(problem.columns.lengths) > 1 and _twins_across_ranks(problem, index, sizes)))


def _twins_across_ranks(problem: Problem, index: Array, sizes: Array) -> bool:
    own = np.full(max(_MARKS // problem.world.size, 2), np.nan)
    largest = index[np.argsort(-sizes[index])[: len(own)]]
    own[: len(largest)] = np.abs(problem.correlation[largest])
    marks = np.sort(problem.world.stack(own), axis=None)
    return bool(np.any(np.diff(marks) <= 1e-9 * marks[1:]))


def interpolates(problem: Problem, outcome: Outcome) -> bool:
    """Whether it is sure of more nonzeros than there are rows, as AMP can be once z has vanished."""
    if outcome.posterior is None or (outcome.squared_error or 0) > _NO_ERROR * problem.shape[0]:
        return False
    return bool(problem.columns.total(outcome.posterior.support_probability.sum()) > problem.shape[0])


def of_message_passing(problem: Problem, outcome: Outcome) -> Finding:
    """From the variance that such a method carries along."""
    error, noise, posterior = outcome.squared_error or 0.0, outcome.noise_variance or 0.0, outcome.posterior
    squares = posterior.variance if posterior else np.full(len(outcome.x), error / problem.shape[1])
    nmse = relative(problem, squares, outcome.x)
    starved = error > _STARVED * problem.shape[0] * noise
    return Finding(outcome.x, nmse, nmse * (_STARVED if starved else _SPREAD), noise, posterior)


def of_sparse_answer(problem: Problem, outcome: Outcome, settings: Settings) -> Finding | None:
    """The lasso and least squares on a support are debiased into such an f (Javanmard and Montanari), from
    which a prior is learned. One pass, and one more for look-alikes, of which such an answer takes only
    one."""
    m = problem.shape[0]
    spare = 1 - float(problem.columns.total(np.count_nonzero(outcome.x))) / m
    if spare < 1 - _MOST_USED:
        return None
    r, back = problem.residual_and_gradient(outcome.x, problem.y)
    f, tau2 = (
        outcome.x + back / spare,
        max(float(problem.rows.total(energy(r))) / m / spare**2, least_noise(problem, settings)),
    )
    model = Prior(prior.build(problem, Settings()), _SCHEDULE, problem.columns.total)
    model.learn(f, tau2, _SCHEDULE.first_steps)
    posterior = model.denoiser.posterior(f, tau2)
    assert posterior is not None
    x = model.denoise(f, tau2)[0]
    pulls = np.abs(back) if outcome.method == "lasso" else None
    # An operator's probes have shown that its columns are unlike.
    alike, apart = ambiguous(problem, x, tau2, pulls) if problem.explicit else ((), np.ones(len(x)))
    nmse = relative(problem, posterior.variance + movable(np.abs(x) ** 2, apart, tau2), x)
    # Least squares on a wrong support leaves no such f, and a wrong twin's residual passes for noise.
    if outcome.method != "lasso" and (
        nmse > _SURELY_RIGHT or problem.columns.total(np.count_nonzero(apart < _TWIN))
    ):
        return None
    return Finding(x, nmse, _SPREAD * nmse, tau2, None if alike else posterior, alike)
