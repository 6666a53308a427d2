"""Scores a fit without folds, by running it on y and on a perturbed y. All is collective.

For random signs b, the change of the residual under y + eps b gives the share of the rows that the fit's
degrees of freedom leave: spare = <b, r' - r> / (eps m) (Girard; Ramani, Blu and Unser). That counts
everything that the fit has learned from y. Arrays here have a first axis of length 2, for those two.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX
from mpiamp.settings import Settings
from mpiamp.solvers.control import gcv

EPSILON = 1e-4
"""For y of unit power, this is too small to change a fit, and large beside single precision's rounding."""


@dataclass(frozen=True)
class Scored:
    x: LikeX
    residual: float
    spare: float
    score: float
    """The estimated mean square error on new noise."""


class PerturbedPair:
    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.problem, y = problem, problem.y
        shape = (2, *y.shape[:-1], problem.shape[0])
        real, imaginary = np.random.default_rng(settings.seed).choice([-1.0, 1.0], shape)[
            ..., problem.rows.own
        ]
        self.signs = (real + 1j * imaginary) / math.sqrt(2) if y.dtype.kind == "c" else real
        self.y = np.array([y, y + EPSILON * self.signs])
        self.count = math.prod(shape[1:])
        """Of the entries of y, over all ranks."""
        given = settings.noise_variance
        self.noise = None if given is None else given / problem.y_unit**2

    def zeros(self) -> Array:
        return np.array([self.problem.zeros()] * 2)

    def forward(self, x: Array) -> Array:
        return self.problem.forward(stacked(x)).reshape(self.y.shape)

    def adjoint(self, z: Array) -> Array:
        return self.problem.adjoint(stacked(z)).reshape(*z.shape[:-1], self.problem.block.shape[1])

    def residual_and_gradient(self, x: Array) -> tuple[Array, Array]:
        r, g = self.problem.residual_and_gradient(stacked(x), stacked(self.y))
        return r.reshape(self.y.shape), g.reshape(x.shape)

    def scored(self, x: Array, r: Array | None = None) -> Scored:
        r = self.y - self.forward(x) if r is None else r
        change = (r[1] - r[0]) / EPSILON
        sums = self.problem.rows.total([energy(r[0]), np.vdot(self.signs, change).real, energy(change)])
        square, spare, response = (sums / self.count).tolist()
        # The standard error of one probe. It is large if the two fits have drifted apart.
        doubt = math.sqrt(2 * max(response - spare**2, 0) / self.count)
        return Scored(x, math.sqrt(sums[0]), spare, self.score(square, spare, doubt))

    def score(self, square: float, spare: float, doubt: float | None) -> float:
        """GCV, or Mallows' Cp if the noise is known. Not collective."""
        if self.noise is None:
            return gcv(square, spare, self.count, doubt)
        return square + 2 * self.noise * (1 - min(spare, 1) + (doubt or 0))


def flat(pair: Array) -> Array:
    """With one row for each of the two."""
    return pair.reshape(2, pair[0].size)


def own_and_difference(pair: Array) -> Array:
    """A step must be safe for the difference too, or that would grow unseen."""
    own, perturbed = flat(pair)
    return np.array([own, perturbed - own])


def stacked(pair: Array) -> Array:
    return pair.reshape(math.prod(pair.shape[:-1]), pair.shape[-1])
