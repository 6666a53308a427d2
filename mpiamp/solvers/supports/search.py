"""The search of `auto`: gathers a small A, and looks on rank 0 for a sparse x. Collective."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.finish import may_be_exact
from mpiamp.solvers.supports.exact import sparsest
from mpiamp.solvers.supports.greedy import Greedy, largest_support
from mpiamp.solvers.supports.sampler import sample
from mpiamp.solvers.supports.support import Dictionary, Support, squares

_ENTRIES, _PRODUCTS, _BEAM_WORK = 1 << 21, 1100, 1e8
"""The most that may be gathered, and spent on writing out an operator; and the m^2 N up to which the beam
search is quick."""
_TALL, _MODEL_ERROR = 10, 1e-6
"""With so many rows per column, a smooth residual below this share of y's energy is an error of the model,
such as that of a finite difference."""
_CHANCE, _KURTOSIS_ERROR = 4.0, math.sqrt(24)
"""The standard errors beyond which a residual is not white noise. Those of its neighbours' correlation and of
its kurtosis are 1 and that much, over the root of m."""
_MOSTLY_POSITIVE = 0.9
"""The share of x's energy from which non-negative least squares is a start worth its time."""
_SPARSEST = "the sparsest x that explains y"


class Rival(NamedTuple):
    """An earlier answer, which an inexact one must beat."""

    x: Array
    unexplained: float
    """The error on new rows that may be left, ..."""
    nmse: float
    """... and the estimated error of x."""


def searchable(problem: Problem) -> bool:
    """Whether A may be gathered on every rank, and searched in about a second."""
    cheap = problem.explicit or min(problem.shape) <= _PRODUCTS
    return math.prod(problem.shape) <= _ENTRIES and cheap and not problem.private


def search(problem: Problem, settings: Settings, exactly: bool, rival: Rival | None) -> Outcome | None:
    """A sparse x that explains y to rounding, if one is sought; or else a posterior that beats the rival."""
    m, n = problem.shape
    exactly = exactly and may_be_exact(settings) and m * n * min(m, n) <= _BEAM_WORK
    if not (exactly or rival) or problem.watch.poll():
        return None
    problem = problem.with_column_means()
    rows, columns = problem.rows, problem.columns
    A = problem.once(
        "entries", lambda: columns.gather(rows.gather(problem.block.panel(*[slice(None)] * 2)).T).T
    )
    y, scale = rows.gather(np.atleast_2d(problem.y).T), columns.gather(problem.block.scale)
    # Of equally good columns the longest before scaling comes first, and so wins.
    order = np.flatnonzero(scale)[np.argsort(scale[scale > 0].astype(np.float32), kind="stable")]
    rival = rival and rival._replace(x=columns.gather(np.atleast_2d(rival.x).T)[order])
    if problem.watch.poll():
        del problem.known["entries"]  # An operator's may be incomplete.
        return None
    found = None
    if problem.world.rank == 0:
        dictionary = Dictionary(np.asfortranarray(A[:, order], y.dtype), y, problem.precision)
        with np.errstate(all="ignore"):  # A move among dependent columns scores NaN, and is not taken.
            found = _on_one_rank(dictionary, problem, settings, exactly, rival)
    if (found := problem.world.agree(found)) is None:
        return None

    def own(values: Array) -> Array:
        whole = np.zeros((problem.shape[1], *values.shape[1:]), values.dtype)
        whole[order] = values
        return np.ascontiguousarray(whole[columns.own].T)

    x, posterior = own(found.x).reshape(problem.zeros().shape), found.posterior
    posterior = posterior and Posterior(own(posterior.variance).reshape(x.shape), own(posterior[1]))
    return replace(found, x=x, posterior=posterior)


def _on_one_rank(
    dictionary: Dictionary, problem: Problem, settings: Settings, exactly: bool, rival: Rival | None
) -> Outcome | None:
    @cache
    def searched() -> Greedy:
        greedy = Greedy(dictionary, problem.watch.overdue)
        greedy.run(_starts(dictionary, rival))
        return greedy

    def hints() -> Iterator[Array]:
        if searched().exact:
            yield searched().best[searched().winner][1]

    wanted = exactly or (rival and may_be_exact(settings) and searched().exact)
    if wanted and (found := sparsest(dictionary, problem, settings, hints(), exactly)):
        x, proven = found
        if not proven:
            return Outcome("search", "converged", x, squared_error=energy(x), remark=_SPARSEST)
        posterior = Posterior(np.zeros(x.shape), x.any(axis=1).astype(float))
        return Outcome("search", "converged", x, posterior, 0.0, 0.0, exact=True, remark=_SPARSEST)
    if rival is None or searched().exact or settings.noise_variance == 0:
        return None
    outcome = _up_to_model_error(searched()) or _posterior(searched(), problem, settings, rival)
    return None if outcome and settings.nonnegative and (outcome.x < 0).any() else outcome


def _starts(dictionary: Dictionary, rival: Rival | None) -> Iterator[Array]:
    """Large supports, likeliest columns first."""
    from scipy.linalg import qr
    from scipy.optimize import nnls

    def ranked(x: Array) -> Array:
        sizes = squares(x) * dictionary.energies
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]

    A, Y = dictionary.A, dictionary.Y
    if A.shape[1] == largest_support(dictionary):
        yield qr(A, mode="r", pivoting=True)[1].astype(np.int64)
    if rival is None:
        return
    yield ranked(rival.x)
    if dictionary.parts == 1 and energy(np.maximum(rival.x, 0)) > _MOSTLY_POSITIVE * energy(rival.x):
        try:
            yield ranked(nnls(A, Y[:, 0])[0][:, np.newaxis])
        except RuntimeError:  # It has reached its limit of iterations.
            return


def _up_to_model_error(greedy: Greedy) -> Outcome | None:
    """The fewest columns that leave only a tiny, smooth residual. More would fit that, and mean nothing."""
    dictionary = greedy.dictionary
    m, n = dictionary.A.shape
    close = [
        size for size, (misfit, _) in greedy.best.items() if misfit < _MODEL_ERROR * energy(dictionary.Y)
    ]
    if m < _TALL * n or not close:
        return None
    support = Support.of(dictionary, greedy.best[min(close)][1])
    likeness = _neighbour_likeness(support.residual().T)
    independent_rows = m * (1 - likeness) / (1 + likeness)
    if independent_rows * math.log(support.misfit / greedy.best[greedy.winner][0]) > 2 * math.log(n * m):
        return None
    if likeness < _CHANCE / math.sqrt(m):
        return None
    x = np.zeros((n, dictionary.Y.shape[1]), dictionary.Y.dtype)
    x[support.index] = support.beta
    remark = "a sparse x; it leaves a tiny, smooth residual, which is taken for an error of the model"
    return Outcome("search", "converged", x, None, support.misfit / dictionary.Y.size, remark=remark)


def _posterior(greedy: Greedy, problem: Problem, settings: Settings, rival: Rival) -> Outcome | None:
    dictionary, size = greedy.dictionary, greedy.winner
    (m, sides), (misfit, index) = dictionary.Y.shape, greedy.best[size]
    # Sampling takes time, and can only raise the errors that the best support has by itself.
    noise, best = misfit / (m - size) / sides, Support.of(dictionary, index)
    if (
        not size
        or noise > rival.unexplained
        or noise * sides * best.H.trace().real > rival.nmse * energy(best.beta)
    ):
        return None
    given = settings.noise_variance and settings.noise_variance / problem.y_unit**2
    if not (draws := sample(dictionary, [index, index[:0]], given, settings.seed, problem.watch.overdue)):
        return None
    x, probability = draws.mean(), draws.support_probability()
    if settings.nonnegative and energy(np.minimum(x, 0)) < draws.squared_error(x):
        x = np.maximum(x, 0)
    error, residual = draws.squared_error(x), dictionary.Y - dictionary.A @ x
    noise = energy(residual) / (m - probability.sum()) / sides
    # A table is rarely truly sparse, so there the choice of each column is charged too (Foster and George).
    charge = 2 * math.log(len(x) / size) / dictionary.parts * settings.intercept
    unexplained = noise * (1 + (1 + charge) * probability.sum() / m)
    if unexplained > rival.unexplained or error > rival.nmse * (energy(x) + error):
        return None
    # The posterior assumes white Gaussian noise. Without that its error would be sure and wrong.
    kurtosis = residual.size * energy(np.abs(residual) ** 2) / energy(residual) ** 2
    white = max(abs(_neighbour_likeness(residual.T)), (kurtosis - 3) / _KURTOSIS_ERROR) < _CHANCE / math.sqrt(
        m
    )
    return Outcome(
        *("search", "converged", x, Posterior(draws.variance(), probability) if white else None, noise),
        squared_error=error if white else None,
        unexplained=unexplained,
        remark="a sparse x; this is the mean over likely supports, which predicts y as well as any fit",
    )


def _neighbour_likeness(values: Array) -> float:
    """The correlation of neighbouring entries along the last axis. Not collective."""
    return float(np.vdot(values[..., 1:], values[..., :-1]).real / (energy(values) or 1))
