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
from mpiamp.linalg.gram import ShortGram
from mpiamp.problem.masked import MaskedProblem
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY

_RIDGES = np.geomspace(1e-14, 1e10, 49)
"""From below rounding error to where x is all but zero, two to a decade."""
_EIGHTHS = np.linspace(0, 1, 9)
"""A bracket of the root is cut into eight, since NumPy takes hardly longer for nine points than for one."""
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
    return DirectStep(problem) if gram.affordable(copies=3) else IterativeStep(problem, seed)


class OrthogonalStep(LinearStep):
    """For A A^H = c I."""

    name, flat = "closed form", True

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._value = float(
            (problem.row_energy or 0) * problem.columns.total(energy(problem.block.scale)) / problem.shape[1]
        )

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        spectrum = np.array([[self._value], [self.problem.shape[0]], [self.problem.rows.total(energy(e))]])
        variance, noise = _fit_variances(spectrum, variance, None if learn_noise else noise)
        weight = 1 / (self._value + noise / variance)
        gain = self._value * weight
        return Correction(
            self.problem.adjoint(weight * e), gain * e, float(gain * self.problem.shape[0]), variance, noise
        )


class DirectStep(LinearStep):
    """From the eigenvectors of the Gram matrix of the short side, which every rank holds."""

    name = "eigenvectors"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._gram = gram = ShortGram(problem)
        self._wide, (self.values, self._vectors) = gram.wide, gram.eigenpairs()
        full = len(self.values) >= gram.axis.length - 1 and len(self.values) > 0
        self.flat = bool(full and self.values[-1] < 1.5 * self.values[min(1, len(self.values) - 1)])
        self._beyond: Array | None = None

    def _analyse(self, e: Array) -> Array:
        """e along the left singular vectors of A. Collective."""
        short = e if self._wide else self.problem.adjoint(e)
        along = (self._vectors @ self._gram.axis.gather(short).conj()).conj()
        return along if self._wide else along / np.sqrt(self.values)

    def _regress(self, along: Array, ridge: float) -> Array:
        """The ridge regression of an analysed vector, as `ShortGram.to_x` takes it; replicated."""
        weights = along * (1 if self._wide else np.sqrt(self.values)) / (self.values + ridge)
        return np.asarray(weights @ self._vectors)

    def correct(self, e: Array, variance: float, noise: float, learn_noise: bool) -> Correction:
        along = self._analyse(e)
        least = self.caution * variance
        fit = _fit_variances(self._spectrum(along), variance, None if learn_noise else noise)
        variance, noise = self.problem.world.settled(np.array(fit)).tolist()
        variance = max(variance, least)
        gain = self.values / (self.values + noise / variance)
        d = self._gram.to_x(self._regress(along, noise / variance))
        fitted = (
            (gain * along @ self._vectors)[self.problem.rows.own] if self._wide else self.problem.forward(d)
        )
        return Correction(d, fitted, float(gain.sum()), variance, noise)

    def fits(self) -> tuple[Array, Array]:
        """For each of many ridges, the mean square residual of y, and the share of the rows that it keeps."""
        values, counts, energies = self._spectrum(self._analyse(self.problem.y))
        left = _RIDGES[:, np.newaxis] / (values + _RIDGES[:, np.newaxis])
        return left**2 @ energies / self.problem.shape[0], left @ counts / self.problem.shape[0]

    def _spectrum(self, along: Array) -> Array:
        self._beyond = self._unexplained() if self._beyond is None else self._beyond
        return np.column_stack([[self.values, np.ones(len(along)), np.abs(along) ** 2], self._beyond])

    def _unexplained(self) -> Array:
        """The eigenvalue 0, and the dimension and energy of the part of y that no x can explain."""
        problem, y, m = self.problem, self.problem.y, self.problem.shape[0]
        dimension = m - (problem.means is not None) - len(self.values)
        if dimension <= 0:
            return np.zeros(3)
        left = problem.rows.total(
            energy(y - problem.forward(self._gram.to_x(self._regress(self._analyse(y), 0.0))))
        )
        live = problem.columns.total(np.count_nonzero(problem.block.scale))
        if left <= max(problem.precision, 1e-7) ** 2 * m and len(self.values) < 0.9 * live:
            return np.zeros(3)  # Repeated equations agree with each other however noisy they are.
        return np.array([0, dimension, left])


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
