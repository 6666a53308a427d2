"""Ridge regression of a residual on A, with the ridge learned from that residual: VAMP's linear step.

The model is e = A d + w, where d has variance `variance` per entry and w has variance `noise`. With
ridge = noise / variance, the step estimates d as (A^H A + ridge I)^-1 A^H e.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from mpiamp.arrays import Array, energy
from mpiamp.linalg import cg
from mpiamp.linalg.gram import ShortGram
from mpiamp.problem.masked import MaskedProblem
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY

_RIDGES = np.geomspace(1e-14, 1e10, 49)
"""From below rounding error to where x is all but zero, two to a decade."""
_NODES = chebyshev.chebpts2(16)
_FINE = np.linspace(-1, 1, 1025)
_INTERPOLATION = chebyshev.chebvander(_FINE, 15) @ np.linalg.inv(chebyshev.chebvander(_NODES, 15))
"""Chebyshev interpolation in log ridge, from those nodes between two neighbouring ridges to a fine grid."""
_TRUST = 0.1
"""The weight of the denoiser's own error estimate against the residual's, per eigenvalue."""
_FLAT = 1.25
"""Eigenvalues within this factor of their mean count as equal."""

_Sums = Callable[[Array], Array]
"""For each ridge, with R = (A A^H + ridge I)^-1: -log det R, its trace, e^H R e and e^H R^2 e."""


@dataclass(frozen=True)
class Starts:
    """The last solutions of conjugate gradients, on whichever side is the short one."""

    like_x: LikeX | None
    like_y: LikeY | None


class Correction(NamedTuple):
    """The scalars are the same on every rank."""

    d: Array
    fitted: Array
    """A d."""
    freedom: float
    """The trace of the map from the true d to its estimate."""
    variance: float
    noise: float


class LinearStep(ABC):
    """Making one is collective."""

    name: str
    starts = Starts(None, None)
    flat = False
    """Whether the rows of A, or its columns, are orthogonal and of one length."""
    caution = 0.0
    """The variance is kept above this multiple of the first guess."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        """The step for the residual e, from first guesses at the two variances. Collective."""


def choose_step(problem: Problem, seed: int) -> LinearStep:
    """The cheapest step that suits the matrix. Collective."""
    gram = ShortGram(problem)
    if problem.row_energy and problem.block.shift is None and gram.wide:
        return OrthogonalStep(problem)
    return DirectStep(problem) if gram.affordable() else IterativeStep(problem, seed)


class OrthogonalStep(LinearStep):
    """For A A^H = c I."""

    name, flat = "closed form", True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._value = float(
            (problem.row_energy or 0) * problem.columns.total(energy(problem.block.scale)) / problem.shape[1]
        )

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        m = self.problem.shape[0]
        sums = partial(_eigenspace, self._value, m, float(self.problem.rows.total(energy(e))))
        variance, noise = _fit_variances(sums, m, m, variance, None if learn_noise else noise)
        weight = 1 / (self._value + noise / variance)
        gain = self._value * weight
        return Correction(self.problem.adjoint(weight * e), gain * e, gain * m, variance, noise)


class DirectStep(LinearStep):
    """From the tridiagonal form of the Gram matrix of the short side."""

    name = "direct"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._gram = gram = ShortGram(problem)
        self._wide, self._form = gram.wide, gram.tridiagonal()
        self.flat = problem.world.settled(self._has_flat_spectrum())
        self._null_dimension, self._null_energy = self._unexplained()

    def _has_flat_spectrum(self) -> bool:
        """An intercept takes one eigenvalue to 0, and may lower another."""
        form = self._form
        nullity, mean = form.length - form.rank, form.trace / max(form.rank, 1)
        too_small, not_too_large = form.count_below(mean * np.array([1 / _FLAT, _FLAT]))
        is_full = form.rank > 0 and nullity <= 1
        return bool(is_full and too_small <= nullity + 1 and not_too_large == form.length)

    def _analyse(self, e: Array) -> Array:
        """The right-hand side of the normal equations, in the basis of T. Collective."""
        return self._form.analyse(self._gram.axis.gather(e if self._wide else self.problem.adjoint(e)))

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        form, along, least = self._form, self._analyse(e), self.caution * variance
        dimension = form.rank + self._null_dimension
        fit = _fit_variances(
            self._sums(along), dimension, form.rank, variance, None if learn_noise else noise
        )
        variance, noise = self.problem.world.settled(np.array(fit)).tolist()
        variance = max(variance, least)
        ridge = noise / variance
        solution = form.solve(along, ridge)
        if self._wide:
            short, fitted = form.synthesise(np.array([solution, form.times(solution)]))
            d, fitted = self._gram.to_x(short), np.ascontiguousarray(fitted[self.problem.rows.own])
        else:
            fitted = self.problem.forward(d := self._gram.to_x(form.synthesise(solution)))
        return Correction(d, fitted, form.freedom(ridge), variance, noise)

    def fits(self) -> tuple[Array, Array]:
        """For each of many ridges, the mean square residual of y, and the share of the rows that it keeps."""
        _, trace, _, squared = self._sums(self._analyse(self.problem.y))(_RIDGES)
        return _RIDGES**2 * squared / self.problem.shape[0], _RIDGES * trace / self.problem.shape[0]

    def _sums(self, along: Array) -> _Sums:
        # A^H e has each component of e times its singular value, so the energies of e need T^-1.
        other = along if self._wide else self._form.solve(along, 0.0)
        null_space = partial(_eigenspace, 0, self._null_dimension, self._null_energy)
        return lambda ridges: self._form.sums(ridges, along, other) + null_space(ridges)

    def _unexplained(self) -> tuple[int, float]:
        """The dimension and the energy of the part of y that no x can explain. Collective."""
        problem, form, y, m = self.problem, self._form, self.problem.y, self.problem.shape[0]
        dimension = m - (problem.means is not None) - form.rank
        if dimension <= 0:
            return 0, 0.0
        x = self._gram.to_x(form.synthesise(form.solve(self._analyse(y), 0.0)))
        left = float(problem.rows.total(energy(y - problem.forward(x))))
        live = problem.columns.total(np.count_nonzero(problem.block.scale))
        if left <= max(problem.precision, 1e-7) ** 2 * m and form.rank < 0.9 * live:
            return 0, 0.0  # Repeated equations agree with each other however noisy they are.
        return dimension, left


class IterativeStep(LinearStep):
    """By conjugate gradients on the short side. A random probe, solved alongside, gives the trace."""

    name = "conjugate gradients"

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem)
        self._wide = problem.shape[0] <= problem.shape[1]
        self._axis = problem.rows if self._wide else problem.columns
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], min(problem.shape))
        if self._wide:
            self._probe = MaskedProblem(problem).centre(signs[problem.rows.own])
        else:
            self._probe = signs[problem.columns.own] * (problem.block.scale != 0)

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        problem = self.problem
        # A smaller ridge would act only on directions that conjugate gradients does not reach.
        least, variance = self.caution * variance, max(self.caution, 1) * variance
        ridge = max(noise / variance, 1e-8)
        w, probed = self._solve(np.array([e if self._wide else problem.adjoint(e), self._probe]), ridge)
        d = problem.adjoint(w) if self._wide else w
        fitted = self.problem.forward(d)
        size, overlap = self._axis.total([energy(self._probe), np.vdot(self._probe, probed).real])
        freedom = float(max(size - ridge * overlap, 1e-3 * size / (1 + ridge)))
        # MacKay's updates, whose fixed point is that of `_fit_variances`.
        if learn_noise:
            noise = float(problem.rows.total(energy(e - fitted))) / max(
                self.problem.shape[0] - freedom, ridge * overlap
            )
        trust = _TRUST * size
        seen = float((problem.columns.total(energy(d)) + trust * variance) / (freedom + trust))
        return Correction(d, fitted, freedom, max(seen, least), noise)

    def _solve(self, targets: Array, ridge: float) -> Array:
        def apply(v: Array) -> Array:
            forward, adjoint = self.problem.forward, self.problem.adjoint
            return ridge * v + (forward(adjoint(v)) if self._wide else adjoint(forward(v)))

        start = self.starts.like_y if self._wide else self.starts.like_x
        solutions = cg.solve_positive(
            self.problem, self._axis, apply, targets, 0 * targets if start is None else start
        )
        self.starts = Starts(None, solutions) if self._wide else Starts(solutions, None)
        return solutions


def _eigenspace(value: float, dimension: int, share: float, ridges: Array) -> Array:
    """The sums over one eigenspace of A A^H, which holds that share of e's energy."""
    inverse = 1 / (value + ridges)
    return np.array([-dimension * np.log(inverse), dimension * inverse, share * inverse, share * inverse**2])


def _fit_variances(
    sums: _Sums, dimension: int, rank: int, guess: float, noise: float | None
) -> tuple[float, float]:
    """The most likely variance and noise, for an e of that dimension and an A of that rank.

    Each component of e in an eigenspace of A A^H has variance `variance * value + noise`. A flat
    spectrum cannot tell the two terms apart, so the denoiser's `guess` at the variance counts as evidence.
    """
    trust = _TRUST * rank
    weight = dimension + trust

    def judge(ridges: Array) -> tuple[Array, Array, Array]:
        """For each ridge the variance, the negative log-likelihood, and its slope in log ridge."""
        log_determinant, trace, misfit, squared = sums(ridges)
        misfit = misfit + trust * guess
        variance = misfit / weight if noise is None else noise / ridges
        cost = weight * np.log(variance) + log_determinant + misfit / variance
        return variance, cost, ridges * (trace - squared / variance) + misfit / variance - weight

    # The slope's root is found, not the cost's minimum, which rounding errors would move far more.
    variances, cost, slope = judge(_RIDGES)
    best = int(np.argmax(cost <= cost.min() + 1e-9 * weight))
    low = best - 1 if slope[best] > 0 else best
    if not (0 <= low < len(_RIDGES) - 1 and slope[low] <= 0 < slope[low + 1]):
        return float(variances[best]), float(variances[best] * _RIDGES[best])
    ridges = _RIDGES[low] * (_RIDGES[1] / _RIDGES[0]) ** ((_NODES + 1) / 2)
    variances, _, slope = judge(ridges)
    slope = _INTERPOLATION @ slope
    low = max(int((slope > 0).argmax()) - 1, 0) if slope[-1] > 0 else len(slope) - 2
    logs = _INTERPOLATION[low : low + 2] @ np.log([variances, ridges]).T
    variance, ridge = (math.exp(np.interp(0, slope[low : low + 2], each)) for each in logs.T)
    return variance, (variance * ridge if noise is None else noise)
