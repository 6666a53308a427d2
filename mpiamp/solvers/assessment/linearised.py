"""The error of x under a Gaussian prior whose variances follow the answer. Everything is collective.

It serves where supports cannot be sampled: for pictures, for many nonzeros, and for a private A. An x is
drawn from that prior, measured with noise and recovered by ridge regression, and so its error is known.
"""

import math

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.linalg import cg
from mpiamp.operators.matrix_free_probes import gaussian
from mpiamp.problem.outcome import Outcome, Reference, Stationary
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.duplicates import ambiguous, movable
from mpiamp.solvers.neighbours import innovation
from mpiamp.solvers.traits import DETECTABLE, is_instrument

_IDENTIFIABLE = 1 / 3
"""The rows can determine about this share of their number of entries of x."""
_UNSEEN = 2.0
"""The answer shrinks the other entries, so the true x has this many times its energy in them."""
_DENSE_TAIL = 0.1
"""x is not sparse if that rest is this share of the error that noise causes."""
_CANCELLING = 100
"""An x with this many times the energy of y lies mostly where A barely measures."""
_MISSED = 0.5
"""Of the energy in the entries that barely stand out, this share again lies in those that do not."""
_SPARSE_EFFORT = (0.01, 100)
"""The tolerance and the most steps of conjugate gradients on a support, where steps are cheap."""
_DENSE_EFFORT = (1e-7, 30)
"""On all columns the steps are what ends it, and stopping early only overstates the error."""
_QUICK_EFFORT = (1e-7, 15)
"""A lasso whose penalty is given is quick, and its assessment should not take longer."""
_DRAWN = 100
"""So many entries are drawn, so that their mean squared error scatters little."""
_MOST_DRAWS = 8
"""They are drawn in at most so many vectors, since each costs a ridge regression."""
_FEW = 20
"""Among so few entries, one on a wrong column can add as much error as the fit has."""
_SPREAD = 4
"""The error can be this many times its estimate, since this prior is only a guess."""


def of_any_answer(problem: Problem, outcome: Outcome, settings: Settings) -> Reference:
    problem, x, m = problem.with_column_means(), outcome.x, problem.shape[0]
    sizes, left = _sizes(x), problem.residual(x) ** 2 / len(np.atleast_2d(x))
    count = int(problem.columns.total(np.count_nonzero(sizes > left / m)))
    noise = max(
        outcome.noise_variance or 0,
        left / max(m - count, m / 10),
        problem.least_noise(settings.noise_variance),
    )
    # A picture is even in its own units. A table's columns have none in common.
    even = problem if problem.has_fixed_effects else problem.in_given_units()
    picture = even.from_user(problem.to_user(x))
    if problem.columns.total(energy(picture)) > _CANCELLING * problem.norm(problem.y) ** 2:
        return Reference(
            x, math.nan, math.inf, math.inf, cause="Its entries nearly cancel, so that y shows little of them"
        )
    dense = _tail(even, _sizes(picture)) > _DENSE_TAIL * noise * count
    if dense or (not problem.explicit and problem.once(is_instrument)):
        cause = (
            "x is not sparse, and " * bool(dense) + "y does not show the parts of x that A barely measures"
        )
        return _of_dense(even, picture, noise, settings)._replace(x=x, cause=cause)
    return _of_sparse(problem, outcome, sizes, noise, settings)


def _sizes(x: Array) -> Array:
    return squares(x) if x.ndim == 1 else np.asarray(squares(x).mean(axis=0))


def _tail(problem: Problem, sizes: Array) -> float:
    """The energy of the entries that are smaller than the rows could pin down."""
    sizes = sizes[sizes > 0]
    octaves = np.clip(4 * np.log2(sizes + 1e-30) + 400, 0, 799).astype(int)
    counts, energies = problem.columns.total([np.bincount(octaves, each, 800) for each in (None, sizes)])
    return float(energies[np.cumsum(counts[::-1])[::-1] > _IDENTIFIABLE * problem.shape[0]].sum())


def _missed(sizes: Array, noise: float | Array) -> Array:
    return _MISSED * sizes * (sizes < 4 * DETECTABLE * noise)


def _of_sparse(
    problem: Problem, outcome: Outcome, sizes: Array, noise: float, settings: Settings
) -> Reference:
    """On the support, with a refit that also shows how far the answer is shrunk or unfinished."""
    x, index = outcome.x, problem.covered(np.flatnonzero(sizes > noise / DETECTABLE))
    if not (count := problem.columns.count(index)):
        return Reference(x, 1.0, 1.0, noise)
    part, sides, y = problem.restricted(index), np.atleast_2d(x[..., index]), np.atleast_2d(problem.y)
    ridges, losses, refit = noise / (sizes[index] + noise), np.zeros(len(sizes)), np.zeros_like(x)
    r = y - part.forward(sides)
    drawn, noises = _drawn(part, noise / ridges, noise, min(-(-_DRAWN // count), _MOST_DRAWS), settings.seed)
    # The same system gives the step from the answer to the refit, and the errors of the drawn x.
    targets = part.adjoint(np.concatenate([r, noises])) - ridges * np.concatenate([sides, drawn])
    steps, errors = np.split(
        _ridge(part, ridges, targets, _SPARSE_EFFORT, (1 + ridges) ** -0.5), [len(sides)]
    )
    np.atleast_2d(refit)[:, index] = sides + steps
    # What the answer's shrinkage had left in the residual was not noise.
    left = problem.norm(r - part.forward(steps)) ** 2 / len(sides) / max(problem.shape[0] - count, count / 10)
    share = min(max(left, problem.least_noise(settings.noise_variance)) / noise, 1)
    losses[index], noise, sizes = share * _sizes(errors), share * noise, _sizes(refit)
    gradient = None
    if isinstance(evidence := outcome.evidence, Stationary):
        gradient = problem.adjoint(r[0]) if evidence.gradient is None else np.atleast_2d(evidence.gradient)[0]
    pairs, apart = ambiguous(problem, refit, noise, gradient)
    used, apart = sizes[index], np.maximum(apart[index], 1e-12)
    losses[index] += np.maximum(movable(used, apart, noise), _missed(used, noise / apart))
    nmse = problem.relative_error(len(sides) * losses, refit, unseen=False)
    return Reference(refit, (1 + min(_FEW / count, 1)) * nmse, _SPREAD * nmse, noise, duplicates=pairs)


def _of_dense(problem: Problem, x: Array, noise: float, settings: Settings) -> Reference:
    """A picture's entries vary about what their neighbours predict, not about zero."""
    stack = np.atleast_2d(x)
    sizes = _sizes(innovation(problem, stack))
    unseen = _UNSEEN * _tail(problem, sizes) + problem.columns.total(_missed(sizes, noise).sum())
    variances = sizes + unseen / problem.shape[1] + 1e-24
    drawn, noises = _drawn(problem, variances, noise, 1, settings.seed)
    # From zero and with this preconditioner each step is a cautious estimate, so that stopping early
    # overstates the error.
    effort = _QUICK_EFFORT if settings.states_objective else _DENSE_EFFORT
    solved = _ridge(
        problem,
        noise / variances,
        problem.adjoint(problem.forward(drawn) + noises),
        effort,
        np.sqrt(variances),
    )
    errors = _sizes(solved - drawn), _beyond_band(problem, stack, solved - drawn, drawn)
    nmse = max(problem.relative_error(len(stack) * each, x, unseen=False) for each in errors)
    return Reference(x, nmse, _SPREAD * nmse, math.inf)


def _beyond_band(problem: Problem, stack: Array, error: Array, drawn: Array) -> Array:
    """The squared errors of a smooth answer, which has lost the very innovations that would show them.

    If y shows the lowest share s of the frequencies, and the spectrum of x falls as their square, the others
    hold (1 - s) / (pi s)^2 times the energy of the answer's steps.
    """
    lost, whole = problem.columns.total([energy(error), energy(drawn)])
    seen = max(1 - lost / whole, 1 / math.pi**2)
    steps = _sizes(np.diff(stack, prepend=stack[:, :1]))
    return np.asarray(np.minimum(steps * (1 - seen) / (math.pi * seen) ** 2, _sizes(stack)))


def _drawn(problem: Problem, variances: Array, noise: float, draws: int, seed: int) -> tuple[Array, Array]:
    """A stack of x with those variances, and one of noise."""
    random, dtype = np.random.default_rng(seed), problem.y.dtype
    own, count = problem.columns.place(len(variances)), problem.columns.count(variances)
    x = gaussian(random, (draws, count), dtype)[:, own] * np.sqrt(variances)
    return x, math.sqrt(noise) * problem.rows.gaussian(random, dtype, draws)


def _ridge(
    problem: Problem, ridges: Array, targets: Array, effort: tuple[float, int], balance: Array
) -> Array:
    """(A^H A + ridges)^-1 of each target, with the preconditioner balance^2."""
    nothing = np.zeros((len(targets), len(problem.y.T)), targets.dtype)

    def times(v: Array) -> Array:
        return balance * (ridges * balance * v - problem.residual_and_gradient(balance * v, nothing)[1])

    return balance * cg.solve_positive(
        problem, problem.columns, times, balance * targets, balance * targets, *effort
    )
