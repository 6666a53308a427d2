"""Which of the validated fits to return, and in what shares. Everything is collective.

The lasso suits a few strong effects, ridge regression many weak ones, and the elastic net groups of
correlated columns. Their blend is the incumbent. Sparser fits vary more from sample to sample, and win
cross-validation by luck too often, so they must beat it clearly.
"""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem
from mpiamp.solvers.control import CHANCE_GAIN
from mpiamp.solvers.penalised.validation import CLEAR_LEAD, FAIR_LEAD, Candidate, lead, mean_square, row_cap

_INCUMBENTS = ("lasso", "elastic net", "ridge")
_PRIOR_ROWS = 20
"""A prior worth so many rows favours equal weights. Those fitted freely to a few dozen rows are mostly
noise."""
_LEAST_WEIGHT = 0.05
"""A smaller share would not improve a blend, and yet cost it its zeros."""

Weights = dict[str, float]


def choose(problem: Problem, candidates: Mapping[str, Candidate]) -> Weights:
    """Weights of sum 1. There is always a candidate "zero"."""
    names = [name for name in _INCUMBENTS if name in candidates]
    if not names:
        return {"zero": 1.0}
    plain = {name: candidate.errors for name, candidate in candidates.items()}
    errors = _tempered(problem, plain)
    weights = _stacked(problem, errors, names)
    if (name := "relaxed lasso") in errors and lead(
        problem, errors[name], _mixed(errors, weights)
    ) > CLEAR_LEAD:
        weights = _stacked(problem, errors, [*names, name])
        # Where the data cannot tell them apart, a sparse x is worth more than a blend.
        if lead(problem, _mixed(errors, weights), errors[name]) < FAIR_LEAD:
            weights = {name: 1.0}

    def gain(errors: Mapping[str, Array]) -> float:
        without, fitted = (
            mean_square(problem, each) + 1e-300 for each in (errors["zero"], _mixed(errors, weights))
        )
        return problem.shape[0] * math.log(without / fitted)

    belief = (
        1 + math.tanh((max(gain(plain), gain(errors)) + 1 - CHANCE_GAIN) / 4)
    ) / 2  # That y holds any signal.
    if belief > 0.99:
        return weights
    if belief < 0.3:
        return {"zero": 1.0}
    return {name: belief * weight for name, weight in weights.items()} | {"zero": 1 - belief}


def blend(problem: Problem, candidates: Mapping[str, Candidate], weights: Weights) -> Candidate:
    x = _mixed({name: candidates[name].x for name in weights}, weights)
    errors = _mixed({name: candidates[name].errors for name in weights}, weights)
    error = mean_square(problem, errors)
    typical = sum(weight * candidates[name].typical for name, weight in weights.items())
    return Candidate(x, errors, error, min(error, typical))


def _tempered(problem: Problem, errors: Mapping[str, Array]) -> dict[str, Array]:
    """The errors, scaled down in the few rows that no fit predicts.

    A fit that fails on a row where another does not is still charged in full.
    """
    floor = np.min([np.abs(each) ** 2 for name, each in errors.items() if name != "zero"], axis=0)
    cap = row_cap(problem, floor)
    factor = np.sqrt(cap / np.maximum(floor, cap))
    return {name: factor * each for name, each in errors.items()}


def _stacked(problem: Problem, errors: Mapping[str, Array], names: list[str]) -> Weights:
    """The non-negative weights of sum 1 with which those fits best predict held-out rows."""
    stack = np.array([errors[name] for name in names])
    cost = problem.rows.total((stack.conj() @ stack.T).real)
    cost = cost + np.diag(cost.diagonal() * (_PRIOR_ROWS / problem.shape[0] + 1e-9) + 1e-300)
    best, least = np.zeros(len(cost)), math.inf
    for size in range(1, len(cost) + 1):  # So few that every subset can be tried.
        for subset in map(list, combinations(range(len(cost)), size)):
            weights = np.zeros(len(cost))
            weights[subset] = np.linalg.solve(cost[np.ix_(subset, subset)] / cost.max(), np.ones(size))
            weights /= weights.sum()
            if weights[subset].min() >= _LEAST_WEIGHT and weights @ cost @ weights < least:
                best, least = weights, float(weights @ cost @ weights)
    agreed = problem.world.settled(best).tolist()
    return {name: weight for name, weight in zip(names, agreed, strict=True) if weight}


def _mixed(arrays: Mapping[str, Array], weights: Weights) -> Array:
    return np.sum([weight * arrays[name] for name, weight in weights.items()], axis=0)
