"""Normalised iterative hard thresholding (Blumensath and Davies).

g = A^H (y - A x),  and g_S is g on the support of x
x = the s largest entries of x + mu g,  mu = ||g_S||^2 / ||A g_S||^2
"""

import math

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.solvers.iteration import Iterate, Iteration


class Iht(Iteration[Iterate]):
    name = "iht"

    def first(self) -> Iterate:
        return Iterate(self.problem.zeros(), residual=self.y_norm, step=math.inf, merit=math.inf)

    def advance(self, old: Iterate, damping: float) -> Iterate:
        problem = self.problem
        _, g = problem.residual_and_gradient(old.x, problem.y)
        along = g * (old.x != 0) if self.count else self.largest(g)
        mu = problem.columns.total(energy(along)) / (problem.norm(problem.forward(along)) ** 2 + 1e-300)
        x = self.largest(old.x + mu * g)
        residual, step = problem.residual(x), math.sqrt(problem.columns.total(energy(x - old.x)))
        return Iterate(x, residual, step, merit=residual)

    def largest(self, v: Array) -> Array:
        """v on its s largest entries, over all ranks."""
        s = self.settings.sparsity or 0
        tops = self.problem.columns.gather(np.sort(np.abs(v))[-s:])
        return v * (np.abs(v) >= np.sort(tops)[-s])
