"""The posterior mean over supports as a candidate of `descent`, on a gatherable A. Collective."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.products import inner_products
from mpiamp.machine.threads import side_by_side
from mpiamp.problem.folds import Folds
from mpiamp.settings import Settings
from mpiamp.solvers.penalised.validation import Candidate
from mpiamp.solvers.supports.chains import Design, Draws, Sampler
from mpiamp.solvers.supports.gathered import Gathered

_BACKGROUND = 0.05
"""Beside its few large effects, every column has a small one with this share of ridge regression's
variance."""
_COPIES = 4
"""A fold holds so many copies of A at once, which limits how many run side by side."""
_KEPT = 8
"""So few sweeps are kept of each fold's chain, since the folds are averaged."""


def sampled(folds: Folds, ridge: float, settings: Settings) -> Candidate | None:
    """A sparse linear mixed model (Zhou, Carbonetto and Stephens). None if x has too many large effects."""
    problem = folds.problem
    gathered = problem.once(Gathered)
    design, y, centre = gathered.design, gathered.sides([problem])[0, 0], problem.means is not None

    world, whole = problem.world, np.zeros((folds.count + 1, design.A.shape[1]), y.dtype)

    def fit(member: int) -> None:
        if not np.isnan(whole[:, 0]).any():
            rows = np.c_[design.A, y][folds.all_labels != member]
            rows -= centre * rows.mean(axis=0)
            seed = settings.seed + member
            x = _fit(design, rows, len(rows) - centre, _BACKGROUND / ridge, seed, problem.watch.overdue)
            whole[member] = np.nan if x is None else x

    held = _COPIES * design.A.nbytes + design.rows.nbytes
    side_by_side(fit, zip(range(world.rank, folds.count + 1, world.size)), problem.workspace_bytes // held)
    if np.isnan(whole := world.sum(whole)).any():
        return None
    x = gathered.own(whole)
    return Candidate.of(folds, x, folds.held_out(folds.stack.centre(problem.y - problem.forward(x))), 0.0)


def _fit(
    design: Design, rows: Array, degrees: int, variance: float, seed: int, overdue: Callable[[], bool]
) -> Array | None:
    """`rows` has y as its last column. The small effects are integrated out, by whitening the rows."""
    from scipy.linalg import solve_triangular

    if len(rows) > rows.shape[1]:
        rows = np.asarray(np.linalg.qr(rows, "r"))
    lines = rows[:, :-1].conj()
    root = np.linalg.cholesky(np.eye(len(rows)) + variance * inner_products(lines, lines))
    rows = solve_triangular(root, rows, lower=True, check_finite=False)
    A, y = rows[:, :-1], rows[:, -1]
    norms = np.linalg.norm(A, axis=0)
    factors = np.divide(1, norms, np.zeros_like(norms), where=norms > 1e-6 * norms.max())
    white = design.like(np.asfortranarray(A * factors), degrees)
    draws = Draws(
        white,
        Sampler(
            white, y[np.newaxis, np.newaxis], np.zeros(1), Settings(seed=seed, scale_columns=True), overdue
        ).chains([None], _KEPT),
    )
    x = draws.mean[0, 0] * factors
    return x + variance * ((y - A @ x).conj() @ A).conj() if np.isfinite(draws.score[0]) else None
