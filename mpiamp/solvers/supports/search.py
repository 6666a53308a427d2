"""The search of `auto`, on rank 0, for the sparsest x that explains y. Collective."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.finish import may_be_exact
from mpiamp.solvers.supports.exact import sparsest
from mpiamp.solvers.supports.gathered import Gathered
from mpiamp.solvers.supports.greedy import Greedy, largest_support
from mpiamp.solvers.supports.posterior import CHANCE
from mpiamp.solvers.supports.sampler import neighbour_likeness
from mpiamp.solvers.supports.support import Dictionary, Support, row_energies

_BEAM_WORK, _BEAM_WORK_ON_TABLE = 1e8, 3e6
"""The m^2 N up to which the beam search is quick. Tables are rarely free of noise, and get less."""
_TALL, _MODEL_ERROR = 10, 1e-6
"""With so many rows per column, a smooth residual below this share of y's energy is an error of the model,
such as that of a finite difference."""
_MOSTLY_POSITIVE = 0.9
"""The share of x's energy from which non-negative least squares is a start worth its time."""
_SPARSEST = "the sparsest x that explains y"


def search(
    problem: Problem, settings: Settings, exactly: bool, earlier: Array | None
) -> tuple[Outcome | None, Array | None]:
    """A sparse x that explains y to rounding, or up to an error of the model. Failing that, if there is an
    `earlier` answer to start from, the best fit that was met."""
    m, n = problem.shape
    exactly = (
        exactly
        and may_be_exact(settings)
        and m * n * min(m, n) <= (_BEAM_WORK_ON_TABLE if problem.is_table else _BEAM_WORK)
    )
    if not (exactly or earlier is not None) or not (gathered := Gathered.of(problem)):
        return None, None
    dictionary = Dictionary(gathered.design.A, gathered.sides([problem])[0].T, problem.precision)
    if problem.is_table and not gathered.design.smooth:  # Among samples, single moves do as well.
        earlier = None
    start = None if earlier is None else gathered.whole(np.atleast_2d(earlier)).T
    found, best = gathered.on_rank_zero(lambda: _on_one_rank(dictionary, problem, settings, exactly, start))

    def own(values: Array) -> Array:
        return gathered.own(values.T).reshape(problem.zeros().shape)

    if found is None:
        return None, None if best is None else own(best)
    x = own(found.x)
    posterior = Posterior(np.zeros(x.shape), np.atleast_2d(x).any(axis=0).astype(float))
    return replace(found, x=x, posterior=posterior if found.exact else None), None


def _on_one_rank(
    dictionary: Dictionary, problem: Problem, settings: Settings, exactly: bool, earlier: Array | None
) -> tuple[Outcome | None, Array | None]:
    @cache
    def searched() -> Greedy:
        greedy = Greedy(dictionary, problem.watch.overdue)
        greedy.run(_starts(dictionary, earlier))
        return greedy

    def hints() -> Iterator[Array]:
        if searched().exact:
            yield searched().best[searched().winner][1]

    wanted = exactly or (earlier is not None and may_be_exact(settings) and searched().exact)
    if wanted and (found := sparsest(dictionary, problem, settings, hints(), exactly)):
        x, proven = found
        if not proven:
            return Outcome("search", "converged", x, squared_error=energy(x), remark=_SPARSEST), None
        return Outcome("search", "converged", x, None, 0.0, 0.0, exact=True, remark=_SPARSEST), None
    if earlier is None or searched().exact or settings.noise_variance == 0:
        return None, None
    outcome = _up_to_model_error(greedy := searched())
    if outcome and not (settings.nonnegative and (outcome.x < 0).any()):
        return outcome, None
    return None, _fit(Support.of(dictionary, greedy.best[greedy.winner][1]))


def _fit(support: Support) -> Array:
    x = np.zeros((support.dictionary.A.shape[1], support.beta.shape[1]), support.beta.dtype)
    x[support.index] = support.beta
    return x


def _starts(dictionary: Dictionary, earlier: Array | None) -> Iterator[Array]:
    """Large supports, likeliest columns first."""
    from scipy.linalg import qr
    from scipy.optimize import nnls

    def ranked(x: Array) -> Array:
        sizes = row_energies(x) * dictionary.energies
        return np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]

    A, Y = dictionary.A, dictionary.Y
    if A.shape[1] == largest_support(dictionary):
        yield qr(A, mode="r", pivoting=True)[1].astype(np.int64)
    if earlier is None:
        return
    yield ranked(earlier)
    if dictionary.parts == 1 and energy(np.maximum(earlier, 0)) > _MOSTLY_POSITIVE * energy(earlier):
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
    likeness = float(neighbour_likeness(support.residual().T))
    independent_rows = m * (1 - likeness) / (1 + likeness)
    if independent_rows * math.log(support.misfit / greedy.best[greedy.winner][0]) > 2 * math.log(n * m):
        return None
    if likeness < CHANCE / math.sqrt(m):
        return None
    remark = "a sparse x; it leaves a tiny, smooth residual, which is taken for an error of the model"
    return Outcome(
        "search", "converged", _fit(support), None, support.misfit / dictionary.Y.size, remark=remark
    )
