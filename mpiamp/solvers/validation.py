"""Fits with their errors on held-out rows, and how to choose among them. Everything is collective."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem import Problem
from mpiamp.solvers.folds import Folds
from mpiamp.solvers.state import State

_PRIOR_ROWS = 20
"""The pull towards equal weights, in rows. Weights fitted freely to a few dozen rows are mostly noise."""
_LEAST_WEIGHT = 0.05


@dataclass(frozen=True)
class Candidate:
    """A fit, and the evidence for it."""

    x: Array
    errors: Array
    """Each local row's residual when it was held out."""
    error: float
    """Their mean square over all rows."""
    scatter: float = 0.0
    """The jackknife estimate of the variance of x, summed over its entries."""
    penalty: float = 0.0

    @classmethod
    def of(cls, folds: Folds, x: Array, errors: Array, penalty: float) -> Candidate:
        """From a stack of fits. The folds' mean is steadier than the full fit, and gets half the say."""
        problem, mean = folds.problem, x[:-1].mean(axis=0)
        scatter = float(problem.over_columns(energy(x[:-1] - mean))) * (folds.count - 1) / folds.count
        return cls((mean + x[-1]) / 2, errors, mean_square(problem, errors), scatter, penalty)

    def save(self, name: str, state: State) -> None:
        state.like_x[f"fit_{name}"], state.like_y[f"errors_{name}"] = self.x, self.errors
        state.replicated[f"candidate_{name}"] = np.array([self.error, self.scatter, self.penalty])

    @classmethod
    def restore_all(cls, state: State) -> dict[str, Candidate]:
        names = (key.removeprefix("candidate_") for key in state.replicated if key.startswith("candidate_"))
        return {
            name: cls(
                state.like_x[f"fit_{name}"],
                state.like_y[f"errors_{name}"],
                *state.replicated[f"candidate_{name}"].tolist(),
            )
            for name in names
        }


def mean_square(problem: Problem, errors: Array) -> float:
    return float(problem.over_rows(energy(errors))) / problem.shape[0]


def lead(problem: Problem, errors: Array, others: Array) -> float:
    """By how many standard errors `errors` are smaller than `others`, row for row."""
    gain = np.abs(others) ** 2 - np.abs(errors) ** 2
    total, squares, count = problem.over_rows([gain.sum(), energy(gain), len(gain)])
    return float(total / math.sqrt(max(squares - total**2 / max(count, 1), 1e-300)))


def stacking_weights(problem: Problem, candidates: Sequence[Candidate]) -> Array:
    """The non-negative weights of sum 1 with which the candidates best predict held-out rows."""
    errors = np.array([candidate.errors for candidate in candidates])
    cost = problem.over_rows((errors.conj() @ errors.T).real)
    cost = cost + np.diag(cost.diagonal() * (_PRIOR_ROWS / problem.shape[0] + 1e-9) + 1e-300)
    best, least = np.zeros(len(cost)), math.inf
    for size in range(1, len(cost) + 1):  # So few that every subset can be tried.
        for subset in map(list, combinations(range(len(cost)), size)):
            weights = np.zeros(len(cost))
            weights[subset] = np.linalg.solve(cost[np.ix_(subset, subset)] / cost.max(), np.ones(size))
            weights /= weights.sum()
            if weights[subset].min() >= _LEAST_WEIGHT and weights @ cost @ weights < least:
                best, least = weights, weights @ cost @ weights
    return problem.world.broadcast(best)


def blend(problem: Problem, candidates: Sequence[Candidate], weights: Array) -> Candidate:
    errors = weights @ np.array([candidate.errors for candidate in candidates])
    scatter = float(weights @ np.sqrt([candidate.scatter for candidate in candidates])) ** 2
    x = weights @ np.array([candidate.x for candidate in candidates])
    return Candidate(x, errors, mean_square(problem, errors), scatter)


@dataclass
class Lookout:
    """Watches the held-out error along a path of falling penalties, to tell when to stop."""

    least: float = math.inf
    since: float = 0

    def enough(self, error: float, costly: bool = False) -> bool:
        self.since = 0 if error < 0.998 * self.least else self.since + 1
        self.least = min(self.least, error)
        if costly:
            return self.since >= 2 or error > 1.005 * self.least
        # On spectra the error can rest for a decade of penalties and then fall again.
        return self.since >= 10 or (self.since >= 3 and error > 1.08 * self.least)
