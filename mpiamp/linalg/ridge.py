"""Ridge regression of a residual on A, with the ridge learned from that residual: VAMP's linear step.

The model is e = A d + w, where d has variance `variance` per entry and w has variance `noise`. With
ridge = noise / variance, the step estimates d as (A^H A + ridge I)^-1 A^H e.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.linalg import cg
from mpiamp.linalg.gram import ShortGram, eigenpairs
from mpiamp.problem.masked import MaskedProblem
from mpiamp.problem.state import LikeX, LikeY

_RIDGES = np.geomspace(1e-14, 1e10, 49)
"""From below rounding error to where x is all but zero, two to a decade."""
_EIGHTHS = np.linspace(0, 1, 9)
_TRUST = 0.1
"""The weight of the denoiser's own error estimate against the residual's, per eigenvalue."""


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

    def __init__(self, rows: MaskedProblem) -> None:
        self.rows, self.problem = rows, rows.problem

    @abstractmethod
    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        """The step for the residual e, from first guesses at the two variances. Collective."""


def choose_step(rows: MaskedProblem, seed: int) -> LinearStep:
    """The cheapest step that suits the matrix. Collective."""
    problem, gram = rows.problem, ShortGram(rows.problem)
    if problem.row_energy and problem.block.shift is None and gram.wide:
        return OrthogonalStep(rows)
    return DirectStep(rows) if gram.affordable(copies=3) else IterativeStep(rows, seed)


class OrthogonalStep(LinearStep):
    """For A A^H = c I."""

    name, flat = "closed form", True

    def __init__(self, rows: MaskedProblem) -> None:
        super().__init__(rows)
        problem, block = self.problem, self.problem.block
        self._value = float(
            (problem.row_energy or 0) * problem.columns.total(energy(block.scale)) / problem.shape[1]
        )

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        spectrum = np.array([[self._value], [self.rows.count], [self.problem.rows.total(energy(e))]])
        variance, noise = _fit_variances(spectrum, variance, None if learn_noise else noise)
        weight = 1 / (self._value + noise / variance)
        gain = self._value * weight
        return Correction(
            self.problem.adjoint(weight * e), gain * e, float(gain * self.rows.count), variance, noise
        )


class DirectStep(LinearStep):
    """From the eigenvectors of the Gram matrix of the short side, which every rank holds."""

    name = "eigenvectors"

    def __init__(self, rows: MaskedProblem) -> None:
        super().__init__(rows)
        gram = ShortGram(self.problem)
        problem, self._gram, self._wide = self.problem, gram, gram.wide
        matrix, self._places = gram.on(rows)
        self.values, self._vectors = eigenpairs(problem, matrix)
        full = len(self.values) >= len(matrix) - 1 and len(self.values) > 0
        self.flat = bool(full and self.values[-1] < 1.5 * self.values[min(1, len(self.values) - 1)])
        self._beyond: Array | None = None

    def analyse(self, e: Array) -> Array:
        """e along the left singular vectors of A. Collective."""
        short = e if self._wide else self.problem.adjoint(e)
        along = (self._vectors @ self._gram.axis.gather(short)[self._places].conj()).conj()
        return along if self._wide else along / np.sqrt(self.values)

    def regress(self, along: Array, ridge: float) -> Array:
        """The ridge regression of an analysed vector, as `ShortGram.to_x` takes it; replicated."""
        return self._combine(along * (1 if self._wide else np.sqrt(self.values)) / (self.values + ridge))

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        along = self.analyse(e)
        self._beyond = self._unexplained() if self._beyond is None else self._beyond
        spectrum = np.column_stack(
            [np.array([self.values, np.ones(len(along)), np.abs(along) ** 2]), self._beyond]
        )
        least = self.caution * variance
        fit = _fit_variances(spectrum, variance, None if learn_noise else noise)
        variance, noise = self.problem.world.settled(np.array(fit)).tolist()
        variance = max(variance, least)
        gain = self.values / (self.values + noise / variance)
        d = self._gram.to_x(self.regress(along, noise / variance))
        fitted = self._combine(gain * along)[self.problem.rows.own] if self._wide else self.rows.forward(d)
        return Correction(d, fitted, float(gain.sum()), variance, noise)

    def _unexplained(self) -> Array:
        """The eigenvalue 0, and the dimension and energy of the part of y that no x can explain."""
        problem, rows = self.problem, self.rows
        dimension = rows.count - (problem.means is not None) - len(self.values)
        if dimension <= 0:
            return np.zeros(3)
        y = rows.project(problem.y)
        left = problem.rows.total(
            energy(y - rows.forward(self._gram.to_x(self.regress(self.analyse(y), 0.0))))
        )
        live = problem.columns.total(np.count_nonzero(problem.block.scale))
        if left <= max(problem.precision, 1e-7) ** 2 * rows.count and len(self.values) < 0.9 * live:
            return np.zeros(3)  # Repeated equations agree with each other however noisy they are.
        return np.array([0, dimension, left])

    def _combine(self, weights: Array) -> Array:
        short = np.zeros(min(self.problem.shape), self.problem.y.dtype)
        short[self._places] = weights @ self._vectors
        return short


class IterativeStep(LinearStep):
    """By conjugate gradients on the short side. A random probe, solved alongside, gives the trace."""

    name = "conjugate gradients"

    def __init__(self, rows: MaskedProblem, seed: int) -> None:
        super().__init__(rows)
        problem = self.problem
        self._wide = problem.shape[0] <= problem.shape[1]
        self._axis = problem.rows if self._wide else problem.columns
        signs = np.random.default_rng(seed).choice([-1.0, 1.0], min(problem.shape))
        if self._wide:
            self._probe = rows.project(rows.centre(signs[problem.rows.own]))
        else:
            self._probe = signs[problem.columns.own] * (problem.block.scale != 0)

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        problem = self.problem
        # A smaller ridge would act only on directions that conjugate gradients does not reach.
        least, variance = self.caution * variance, max(self.caution, 1) * variance
        ridge = max(noise / variance, 1e-8)
        w, probed = self._solve(np.array([e if self._wide else problem.adjoint(e), self._probe]), ridge)
        d = problem.adjoint(w) if self._wide else w
        fitted = self.rows.forward(d)
        size, overlap = self._axis.total([energy(self._probe), np.vdot(self._probe, probed).real])
        freedom = float(max(size - ridge * overlap, 1e-3 * size / (1 + ridge)))
        # MacKay's updates, whose fixed point is that of `_fit_variances`.
        if learn_noise:
            noise = float(problem.rows.total(energy(e - fitted))) / max(
                self.rows.count - freedom, ridge * overlap
            )
        trust = _TRUST * size
        seen = float((problem.columns.total(energy(d)) + trust * variance) / (freedom + trust))
        return Correction(d, fitted, freedom, max(seen, least), noise)

    def _solve(self, targets: Array, ridge: float) -> Array:
        def apply(v: Array) -> Array:
            rows, adjoint = self.rows, self.problem.adjoint
            return ridge * v + (rows.forward(adjoint(v)) if self._wide else adjoint(rows.forward(v)))

        start = self.starts.like_y if self._wide else self.starts.like_x
        solutions = cg.solve_positive(
            self.problem, self._axis, apply, targets, 0 * targets if start is None else start
        )
        self.starts = Starts(None, solutions) if self._wide else Starts(solutions, None)
        return solutions


def _fit_variances(spectrum: Array, guess: float, noise: float | None) -> tuple[float, float]:
    """The most likely variance and noise, given each eigenspace's value, dimension and share of e's energy.

    Each component of e in an eigenspace of A A^H has variance `variance * value + noise`. A flat
    spectrum cannot tell the two terms apart, so the denoiser's `guess` at the variance counts as evidence.
    """
    values, counts, energies = spectrum
    trust = _TRUST * counts[values > 0].sum()
    weight = counts.sum() + trust

    def judge(ridges: Array) -> tuple[Array, Array, Array, Array]:
        """For each ridge the variance, the slope of the negative log-likelihood in log ridge, and two of
        its parts."""
        inverse = 1 / (values + ridges[:, np.newaxis])
        misfit = inverse @ energies + trust * guess
        variance = misfit / weight if noise is None else noise / ridges
        slope = ridges * (inverse @ counts - inverse**2 @ energies / variance) + misfit / variance - weight
        return variance, slope, misfit, inverse

    # The slope's root is found, not the cost's minimum, so that the answer is exact to rounding.
    variances, slope, misfit, inverse = judge(_RIDGES)
    cost = weight * np.log(variances) - np.log(inverse) @ counts + misfit / variances
    near = np.log(_RIDGES)
    best = int(np.argmax(cost <= cost.min() + 1e-9 * weight))
    low = best - 1 if slope[best] > 0 else best
    if not (0 <= low < len(near) - 1 and slope[low] <= 0 < slope[low + 1]):
        root = near[best]
    else:
        for _ in range(4):
            near = near[low] + (near[low + 1] - near[low]) * _EIGHTHS
            slope = judge(np.exp(near))[1]
            low = max(int((slope > 0).argmax()) - 1, 0) if slope[-1] > 0 else 7
        root = np.interp(0, slope[low : low + 2], near[low : low + 2])
    variance = float(judge(np.exp([root]))[0][0])
    return variance, variance * float(np.exp(root))
