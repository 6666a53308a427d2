"""Sparse and matrix-free blocks against the dense array that they stand for."""

import tracemalloc
from types import SimpleNamespace

import numpy as np
import pylops
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import mpiamp
from mpiamp.problem.inputs import as_block

KINDS = {
    "csr": sp.csr_array,
    "csc": sp.csc_matrix,
    "coo": sp.coo_array,
    "lil": sp.lil_array,
    "scipy": aslinearoperator,
    "pylops": lambda A: pylops.MatrixMult(A, dtype=A.dtype),
    "vectors only": lambda A: LinearOperator(
        A.shape, lambda x: (A * x).sum(axis=1), lambda z: (A.conj().T * z).sum(axis=1), dtype=A.dtype
    ),
    "duck": lambda A: SimpleNamespace(shape=A.shape, matvec=A.dot, rmatvec=A.conj().T.dot),
}


def draw(random, shape, dtype=float):
    values = random.standard_normal(shape)
    return values + 1j * random.standard_normal(shape) if dtype is complex else values


def sparse_problem(seed=0, m=300, n=900, nonzeros=20):
    random = np.random.default_rng(seed)
    A = draw(random, (m, n)) * (random.random((m, n)) < 0.2)
    x = draw(random, n) * (random.permutation(n) < nonzeros)
    return A, x, A @ x + 0.01 * draw(random, m)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(7, 12), (12, 7), (9, 9), (1, 5), (5, 1)])
@pytest.mark.parametrize("dtype", [float, complex])
def test_a_block_acts_as_its_entries(kind, shape, dtype):
    random = np.random.default_rng(1)
    A = (draw(random, shape, dtype) + 2) * (random.random(shape) < 0.7)
    block = as_block(KINDS[kind](A))
    for stack in ((), (3,)):
        for vectors in (dtype, complex):
            x, z = draw(random, (*stack, shape[1]), vectors), draw(random, (*stack, shape[0]), vectors)
            assert_allclose(block.forward(x), x @ A.T, atol=1e-12)
            assert_allclose(block.adjoint(z), z @ A.conj(), atol=1e-12)
    mean, spread, correlation = block.survey(z)
    assert_allclose(mean, A.mean(axis=0), atol=1e-12)
    assert_allclose(spread, A.var(axis=0) * shape[0], atol=1e-12)
    assert_allclose(correlation, z @ A.conj(), atol=1e-12)
    index = np.arange(0, shape[1], 2)
    for rows, columns in ((slice(None), index), (slice(0, 2), slice(None)), (slice(1, 3), index)):
        assert_allclose(block.panel(rows, columns), A[rows][:, columns], atol=1e-12)
    assert_allclose(block.columns(index).forward(x[:, index]), x[:, index] @ A[:, index].T, atol=1e-12)


@pytest.mark.parametrize("kind", ["csr", "csc", "scipy", "pylops"])
def test_each_kind_solves_as_well_as_the_dense_array(kind):
    A, x, y = sparse_problem()
    result = mpiamp.solve(KINDS[kind](A), y, true_x=x)
    assert result.converged
    assert result.nmse < 1.3 * mpiamp.solve(A, y, true_x=x).nmse < 1e-4


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_narrow_sparse_entries(dtype):
    A, x, _ = sparse_problem()
    A = (A != 0).astype(dtype)
    assert_allclose(mpiamp.solve(sp.csr_array(A), A @ x).x, x, atol=1e-6)


def test_repeated_entries_add_up_and_the_callers_matrix_is_left_alone():
    data, indices = np.array([100, 100, 3], np.int8), np.array([1, 1, 0], np.int32)
    matrix = sp.csr_array((data, indices, np.array([0, 3, 3], np.int32)), shape=(2, 2))
    assert_allclose(as_block(matrix).survey(np.ones(2)).spread, [4.5, 20_000])
    assert matrix.data.dtype == np.int8
    assert (matrix.data.tolist(), matrix.indices.tolist()) == ([100, 100, 3], [1, 1, 0])


@pytest.mark.parametrize("kind", ["csr", "csc"])
def test_the_survey_of_a_sparse_block(kind):
    A, _, y = sparse_problem(m=20, n=30)
    assert_allclose(as_block(KINDS[kind](A)).survey(y).spread, 20 * A.var(axis=0))


def test_a_sparse_matrix_stays_sparse():
    random = np.random.default_rng(2)
    A = sp.random_array(
        (6000, 20_000), density=0.003, format="csr", rng=random, data_sampler=lambda size: draw(random, size)
    )
    x = draw(random, 20_000) * (random.random(20_000) < 0.01)
    tracemalloc.start()
    result = mpiamp.solve(A, A @ x, true_x=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nmse < 1e-20
    assert peak < 0.05 * 8 * 6000 * 20_000


def test_a_nan_in_a_sparse_matrix_is_located():
    A, _, y = sparse_problem()
    A[5, 7] = np.nan
    with pytest.raises(mpiamp.InputError, match="nan at row 5, column 7"):
        mpiamp.solve(sp.csr_array(A), y)


def test_probes_leave_equal_columns_equal_and_find_unequal_ones():
    A = np.random.default_rng(3).choice([-1.0, 1.0], (300, 2000))
    for norms, error in ((np.ones(2000), 0.15), (np.geomspace(1e-3, 1e3, 2000), 0.7)):
        norms[[0, 1]] *= 0, 1e3
        spread = as_block(aslinearoperator(A * norms)).survey(np.ones(300)).spread
        assert spread[0] == 0
        ratios = spread[1:] / (300 * norms[1:] ** 2)
        assert 0.2 < ratios[0] < 2
        assert np.abs(ratios[1:] - 1).max() < error


def test_chance_leaves_none_of_very_many_equal_columns_with_a_wrong_norm():
    random, columns = np.random.default_rng(0), 400_000
    places = np.arange(0, 4 * columns + 1, 4)
    rows = (random.integers(2000, size=(columns, 1)) + random.integers(1, 500, (columns, 4)).cumsum(1)) % 2000
    A = sp.csc_array((random.choice([-1.0, 1.0], 4 * columns), rows.ravel(), places))
    spread = as_block(aslinearoperator(A)).survey(np.ones(2000)).spread
    assert_allclose(spread, 4, rtol=0.2)


def test_orthogonal_rows_are_detected_and_nearly_orthogonal_ones_are_not():
    Q = np.linalg.qr(draw(np.random.default_rng(4), (60, 20)))[0].T
    assert as_block(aslinearoperator(3 * Q)).row_energy == pytest.approx(9)
    assert as_block(aslinearoperator(Q.astype(np.float32))).row_energy == pytest.approx(1, 1e-5)
    assert as_block(aslinearoperator(Q.T)).row_energy is None
    Q[0] *= 1.001
    assert as_block(aslinearoperator(Q)).row_energy is None


def test_an_operator_may_work_in_place_and_reuse_its_buffer():
    A, x, y = sparse_problem()
    image, back = np.empty(300), np.empty(900)

    def product(matrix, vector, out):
        out[:] = matrix @ vector
        vector[:] = 0
        return out

    operator = LinearOperator(A.shape, lambda v: product(A, v, image), lambda v: product(A.T, v, back))
    assert mpiamp.solve(operator, y, true_x=x).nmse < 1e-4


_A = draw(np.random.default_rng(5), (6, 10))
_C = _A + 1j * _A[::-1]


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (LinearOperator(_A.shape, _A.dot), "no adjoint"),
        (SimpleNamespace(shape=_A.shape, matvec=_A.dot), "no adjoint"),
        (pylops.FunctionOperator(_A.dot, 6, 10), "no adjoint"),
        (SimpleNamespace(matvec=_A.dot), "needs a shape"),
        (LinearOperator(_A.shape, _A.dot, np.linalg.pinv(_A).dot), "dot test"),
        (LinearOperator(_A.shape, _A.dot, (1.02 * _A.T).dot), "dot test"),
        (LinearOperator(_A.shape, lambda x: _A @ x + 1, _A.T.dot), "dot test"),
        (LinearOperator(_A.shape, _C.dot, _C.T.dot), "dot test"),
        (LinearOperator(_A.shape, _A.dot, _A.dot), "rmatvec failed on a vector of length 6"),
        (SimpleNamespace(shape=_A.shape, matvec=np.copy, rmatvec=np.copy), "must return 6 numbers, not 10"),
        (aslinearoperator(_A * np.nan), "NaN"),
    ],
)
def test_a_bad_operator_is_refused_with_the_cause(operator, message):
    with pytest.raises(mpiamp.InputError, match=message):
        mpiamp.solve(operator, np.ones(6))
