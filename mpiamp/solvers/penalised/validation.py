"""Fits with their errors on held-out rows. Everything is collective."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.folds import Folds
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY

CLEAR_LEAD = 2.0
"""A lead of so many standard errors is rarely chance."""
FAIR_LEAD = 1.0
"""Within so many standard errors the simpler fit is preferred, as by the one-standard-error rule."""


@dataclass(frozen=True)
class Candidate:
    """A fit, and the evidence for it."""

    x: LikeX
    errors: LikeY
    """Each local row's residual when it was held out."""
    error: float
    """Their mean square over all rows."""
    typical: float
    """The same, but with no row's share above `row_cap`."""
    penalty: float = 0.0

    @classmethod
    def of(cls, folds: Folds, x: Array, errors: Array, penalty: float) -> Candidate:
        """From a stack of fits."""
        problem, mean, squares = folds.problem, x[:-1].mean(axis=0), np.abs(errors) ** 2
        sums = [squares.sum(), np.minimum(squares, row_cap(problem, squares)).sum()]
        error, typical = (problem.rows.total(sums) / problem.shape[0]).tolist()
        if typical < error / 2:  # Some rows are indispensable, and the folds that lack them mislead.
            return cls(x[-1].copy(), errors, error, typical, penalty)
        # The folds' mean is steadier than the fit on all rows, and gets half the say.
        return cls((mean + x[-1]) / 2, errors, error, typical, penalty)

    def beats(self, problem: Problem, other: Candidate) -> bool:
        """Whether this is the better fit. Unless the mean square is clear, the typical row has a say."""
        if abs(ahead := lead(problem, self.errors, other.errors)) > CLEAR_LEAD:
            return ahead > 0 and self.error < (1 - 1e-6) * other.error
        return self.error * self.typical < (1 - 1e-6) * other.error * other.typical


def lead(problem: Problem, errors: Array, others: Array) -> float:
    """By how many standard errors `errors` are smaller than `others`, row for row."""
    gain = np.abs(others) ** 2 - np.abs(errors) ** 2
    total, squares, count = problem.rows.total([gain.sum(), energy(gain), len(gain)])
    return float(total / math.sqrt(max(squares - total**2 / max(count, 1), 1e-300)))


def row_cap(problem: Problem, squares: Array) -> float:
    """The squared error at which a row must be capped, so that a few rows cannot outvote all the others.

    Rows above it are outliers, or alone carry a rare column or a low frequency.
    """
    share, cap = max(0.03, 10 / problem.shape[0]), math.inf
    for _ in range(60):
        total = float(problem.rows.total(np.minimum(squares, cap).sum()))
        previous, cap = cap, share * total + 1e-24
        if cap > 0.99 * previous:
            break
    return cap


def mean_square(problem: Problem, errors: Array) -> float:
    return float(problem.rows.total(energy(errors))) / problem.shape[0]


@dataclass
class EarlyStopping:
    """Watches the held-out error along a path of falling penalties, to tell when to stop."""

    rows: float
    least: float = math.inf
    least_typical: float = math.inf
    since: float = 0

    def enough(self, error: float, typical: float, costly: bool = False) -> bool:
        # A gain is slight beside the error that is left, or beside the gains so far if those are smaller.
        slight = 0.01 * min(1, max(1 - error, 0) / (error + 1e-300))
        if costly and error > (1 - slight) * self.least and typical > (1 - slight) * self.least_typical:
            return True
        progress = error < 0.998 * self.least or typical < 0.98 * self.least_typical
        self.since = 0 if progress else self.since + 1
        self.least, self.least_typical = min(self.least, error), min(self.least_typical, typical)
        rise = min(error / self.least, typical / self.least_typical) if typical else 1.0
        # On spectra the error can rest for a decade of penalties and then fall again.
        return self.since >= 10 or (self.since >= 3 and rise > 1 + min(0.08, 40 / self.rows))
