"""Large stored matrices with the correlations that applications have, and sparse matrices."""

from collections.abc import Callable
from itertools import chain, combinations_with_replacement, islice
from typing import Any

import numpy as np
import scipy.sparse
from battery import gaussian
from invariance import shuffle_columns
from numpy.polynomial.hermite_e import hermevander
from problem import Problem, Random, generator, measured, standard_normal
from scipy.spatial.distance import cdist
from scipy.special import factorial
from scipy.stats import ortho_group

from mpiamp.arrays import Array

Matrix = Callable[[Random, int, int], Any]


def common_factors(random: Random, m: int, n: int) -> Array:
    """Thirty factors, of strength k^-0.7, explain four fifths of each column's variance."""
    explained = (gaussian(random, m, 30) * np.arange(1, 31) ** -0.7) @ gaussian(random, 30, n)
    return np.sqrt(0.8) * explained / explained.std(axis=0) + np.sqrt(0.2) * gaussian(random, m, n)


def power_law(random: Random, m: int, n: int) -> Array:
    """Independent columns, whose covariance has the eigenvalues 1/k^2."""
    root = ortho_group.rvs(m, random_state=random) / (1 + np.arange(m))
    return root @ gaussian(random, m, n)


def polynomial_chaos(random: Random, m: int, n: int) -> Array:
    """The first n orthonormal polynomials of 20 Gaussian variables, by total degree."""
    variables, degrees = np.arange(20), np.arange(7)
    hermite = hermevander(gaussian(random, m, len(variables)), degrees[-1]) / np.sqrt(factorial(degrees))
    monomials = chain.from_iterable(combinations_with_replacement(variables, degree) for degree in degrees)
    exponents = [np.bincount(each, minlength=len(variables)) for each in islice(monomials, n)]
    return np.stack([hermite[:, variables, each].prod(axis=1) for each in exponents], axis=1)


def word_counts(random: Random, m: int, n: int) -> Any:
    """log(1 + count) in documents of 150 words, each on one of 40 topics that perturb Zipf's law."""
    topics = random.standard_gamma(0.3, (40, n)) / (10 + np.arange(n))
    topics /= topics.sum(axis=1, keepdims=True)
    return scipy.sparse.csr_array(np.log1p(random.multinomial(150, topics[random.choice(40, m)])))


def sensor_array(random: Random, m: int, n: int) -> Array:
    """Steering vectors of randomly placed sensors, two to a beam width."""
    return np.exp(1j * np.pi * random.random((m, 1)) * np.arange(n))


def lead_field(random: Random, m: int, n: int) -> Array:
    """The vertical field on the unit square of point sources that lie 0.01 to 0.03 beneath it."""
    sensors = np.c_[random.random((m, 2)), np.zeros(m)]
    sources = random.uniform([0, 0, 0.01], [1, 1, 0.03], (n, 3))
    return sources[:, 2] / cdist(sensors, sources) ** 3


def expander(random: Random, m: int, n: int) -> Any:
    """Twelve random signs in each column, at random rows."""
    rows, columns = random.integers(m, size=12 * n), np.repeat(np.arange(n), 12)
    return scipy.sparse.csr_array((random.choice([-1.0, 1.0], 12 * n), (rows, columns)), (m, n))


def pooled_tests(random: Random, m: int, n: int) -> Any:
    """Zeros, and 5% of ones."""
    return scipy.sparse.csc_array(random.random((m, n)) < 0.05, dtype=float)


def draw(
    matrix: Matrix,
    nonzeros: int,
    seed: int,
    shape: tuple[int, int] = (1500, 6000),
    shuffled: bool = False,
    snr_db: float = 25,
) -> Problem:
    """Columns of norm 1, Gaussian nonzeros on columns that have at least ten entries."""
    random = generator("large", seed)
    A = matrix(random, *shape)
    norms = np.sqrt((abs(A) ** 2).sum(axis=0))
    A = A @ scipy.sparse.diags_array(1 / np.where(norms, norms, 1))
    if not scipy.sparse.issparse(A):
        A = np.ascontiguousarray(A)
    support = random.permutation(np.flatnonzero((A != 0).sum(axis=0) >= 10))[:nonzeros]
    x = np.zeros(shape[1], A.dtype)
    x[support] = standard_normal(random, len(support), A)
    problem = measured(random, A, x, snr_db)
    return shuffle_columns(problem, random) if shuffled else problem
