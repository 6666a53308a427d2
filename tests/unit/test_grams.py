"""Gram matrices of blocks, against those of the written-out matrix."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from mpiamp.api import prepare
from mpiamp.operators.block import ColumnSubset
from mpiamp.operators.standardised import LeakError, Standardised
from mpiamp.parallel.world import World
from mpiamp.problem.inputs import as_block
from mpiamp.settings import Settings

KINDS = {
    "rows": np.asarray,
    "columns": np.asfortranarray,
    "single": lambda A: A.astype(np.complex64 if np.iscomplexobj(A) else np.float32),
    "sparse": sparse.csr_array,
    "sparse columns": sparse.csc_array,
    "operator": aslinearoperator,
}
M, N = 300, 280
INDEX, OTHER = np.array([7, 3, 250, 11, 12, 100]), np.array([3, 0, 279])


@pytest.fixture(autouse=True)
def in_pieces(monkeypatch):
    monkeypatch.setattr("mpiamp.operators.block._GRAM_ENTRIES", 1)
    monkeypatch.setattr("mpiamp.operators.block._PIECE_ENTRIES", 1)


def entries(is_complex, seed=0):
    random = np.random.default_rng(seed)
    parts = random.integers(-9, 12, (2, M, N)) / 4
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def check(block, B):
    weights = np.random.default_rng(1).integers(0, 3, len(B)) / 2
    for index, other, w in [
        (INDEX, None, None),
        (INDEX, OTHER, weights),
        (slice(5, 20), None, weights),
        (np.arange(9, 10), None, None),
        (INDEX[:0], None, None),
        (INDEX[:0], slice(None), None),
    ]:
        right = B[:, index if other is None else other] * (1 if w is None else w[:, None])
        gram = B[:, index].conj().T @ right
        np.testing.assert_allclose(block.gram(index, other, w), gram, atol=1e-10)
    bounds = np.array([[0, 33], [33, 66], [16, 50], [50, 50], [3, N], [N - 1, N]])
    for index, rough in itertools.product([np.arange(N), np.arange(N)[::-1]], [False, True]):
        grams = np.concatenate([(B[:, index[a:b]].conj().T @ B[:, index[a:b]]).ravel() for a, b in bounds])
        error = (1e-6 if rough else 1e-13) * np.abs(grams).max()
        np.testing.assert_allclose(block.grams(index, bounds, rough), grams, atol=error)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_a_block_and_some_of_its_columns(isa, kind, is_complex):
    A = entries(is_complex)
    block, order = as_block(KINDS[kind](A)), np.random.default_rng(2).permutation(N)
    check(Standardised(block, np.ones(N), None), A)
    scale, shift = np.linspace(0, 1, N), A.mean(axis=0)
    check(Standardised(ColumnSubset(block, order), scale, shift), (A[:, order] - shift) * scale)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("adjusted", ["", "weights", "covariates", "weights covariates"])
@pytest.mark.parametrize("kind", KINDS)
def test_what_solvers_see(kind, adjusted, intercept, is_complex):
    A, random = entries(is_complex), np.random.default_rng(3)
    # A stored column that the covariates explain is set to zero.
    covariates = A[:, [3, 40]] + (kind == "operator") * random.standard_normal((M, 2))
    options = {"weights": random.integers(0, 4, M) / (1 + intercept), "covariates": covariates}
    settings = Settings(intercept=intercept, **{name: options[name] for name in adjusted.split()})
    block = prepare(KINDS[kind](A), random.standard_normal(M), World(), None, settings).block
    B = block.forward(np.eye(N)).T
    check(block, B)
    np.testing.assert_allclose(block.row_gram(), B @ B.conj().T, atol=1e-10)


@pytest.mark.parametrize("rough", [False, True])
@pytest.mark.parametrize("kind", ["rows", "columns", "sparse"])
@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, M)])
def test_a_large_mean_costs_no_more_digits_than_it_takes_from_the_entries(weights, kind, rough):
    def gram(A):
        settings = Settings(intercept=True, weights=weights)
        problem = prepare(KINDS[kind](A), entries(False, 1)[:, 0], World(), None, settings)
        return problem.block.grams(INDEX, np.array([[0, len(INDEX)]]), rough)

    np.testing.assert_allclose(gram(entries(False) + 1e8), gram(entries(False)), atol=1e-6)


@pytest.mark.parametrize("size", [1e-80, 1e-21, 1e19, 1e80])
def test_a_column_may_lie_outside_the_range_of_single_precision(size):
    A, scale = entries(False), np.where(np.arange(N) == INDEX[1], size, 1)
    check(Standardised(as_block(A * scale), 1 / scale, None), A)


def test_a_sealed_block_gives_the_products_of_its_own_columns_only():
    block = Standardised(as_block(entries(False)), np.ones(N), None, sealed=True)
    check(block, entries(False))
    with pytest.raises(LeakError):
        block.row_gram()
