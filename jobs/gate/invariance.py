"""Ways to restate a problem that leave its answer as it is, and so should leave the error and the cost."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
from problem import Problem, Random, standard_normal

TOLERANCE_DB = 2.0
"""The change of a median error that a restatement may cause. Samplers differ a little from run to run."""
BATCH_SIDES = 40
"""Enough right-hand sides that a solver is tempted to spend less on each."""


def _in_row_order(problem: Problem, order: np.ndarray) -> Problem:
    return problem._replace(A=problem.A[order], y=problem.y[order])


def shuffle_rows(problem: Problem, random: Random) -> Problem:
    return _in_row_order(problem, random.permutation(len(problem.y)))


def sort_by_y(problem: Problem, random: Random) -> Problem:
    return _in_row_order(problem, np.argsort(problem.y.real))


def shuffle_columns(problem: Problem, random: Random) -> Problem:
    order = random.permutation(len(problem.x))
    return problem._replace(A=np.take(problem.A, order, axis=1), x=problem.x[order])


def fit_intercept(problem: Problem, random: Random) -> Problem:
    return problem._replace(options={**problem.options, "intercept": True})


def put_in_batch(problem: Problem, random: Random) -> Problem:
    """y comes first. The other right-hand sides have its x in other orders, and its level of noise."""
    A, y, x = problem.A, problem.y, problem.x
    clean = A @ np.column_stack([random.permutation(x) for _ in range(BATCH_SIDES - 1)])
    noise = standard_normal(random, clean.shape, y)
    noise *= np.linalg.norm(y - A @ x) / np.linalg.norm(noise, axis=0)
    return problem._replace(y=np.column_stack([y, clean + noise]))


def store_sparse(problem: Problem, random: Random) -> Problem:
    return problem._replace(A=scipy.sparse.csr_array(problem.A))


RESTATEMENTS: dict[str, Callable[[Problem, Random], Problem]] = {
    "shuffled-rows": shuffle_rows,
    "shuffled-columns": shuffle_columns,
    "sorted-by-y": sort_by_y,
    "intercept": fit_intercept,
    "batch": put_in_batch,
    "sparse": store_sparse,
}
