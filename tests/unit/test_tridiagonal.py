"""The tridiagonal form of a Gram matrix, against NumPy's eigenvectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import normal
from thread_ranks import on_ranks

import mpiamp
from mpiamp.linalg import tridiagonal
from mpiamp.machine.kernels import native
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.problem import watch
from mpiamp.synthetic import Recipe

RIDGES = np.geomspace(1e-4, 1e9, 19)


def gram_of(length, rank, is_complex):
    A = normal(np.random.default_rng(length), (length, rank), is_complex)
    return A @ A.conj().T


def check(world, gram, rank):
    form = tridiagonal.Tridiagonal(world, gram.copy(), watch.Watch(world, None))
    values, vectors = np.linalg.eigh(gram)
    values, vectors = values[len(gram) - rank :], vectors[:, len(gram) - rank :]
    vector = gram @ normal(np.random.default_rng(1), len(gram), gram.dtype.kind == "c")
    along, exact = form.analyse(vector), vector @ vectors.conj()
    inverse = 1 / (values + RIDGES[:, np.newaxis])
    sums = [-np.log(inverse).sum(1), inverse.sum(1), inverse @ abs(exact) ** 2, inverse**2 @ abs(exact) ** 2]
    assert form.rank == rank
    assert_allclose(form.synthesise(form.solve(along, RIDGES)), exact * inverse @ vectors.T, atol=1e-7)
    assert_allclose(form.synthesise(form.times(along)), gram @ vector, atol=1e-5)
    assert_allclose(form.sums(RIDGES, along, along), sums, rtol=1e-6, atol=1e-2)
    assert form.freedom(0.5) == pytest.approx(np.sum(values / (values + 0.5)))


@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("length", "columns"), [(1, 3), (2, 5), (9, 0), (9, 1), (61, 20), (230, 400)])
def test_it_serves_every_ridge(length, columns, is_complex):
    check(World(), gram_of(length, columns, is_complex), min(length, columns))


def test_a_diagonal_matrix_needs_no_reflection():
    check(World(), np.diag([2.0, 0, 2, 5, 0, 2]), 4)


@pytest.mark.parametrize("is_complex", [False, True])
def test_threads_share_the_work(is_complex):
    before = native.threads()
    native.set_threads(3)
    try:
        check(World(), gram_of(500, 700, is_complex), 500)
    finally:
        native.set_threads(before)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("fewest_shared", [0, 800])
@pytest.mark.parametrize(("length", "columns", "ranks"), [(2, 4, 3), (130, 200, 2), (101, 40, 5)])
def test_ranks_share_the_work(length, columns, ranks, fewest_shared, is_complex, monkeypatch):
    monkeypatch.setattr(tridiagonal, "_FEWEST_SHARED", fewest_shared)
    gram = gram_of(length, columns, is_complex)
    on_threads(ranks, lambda world: check(world, gram, min(length, columns)))


def test_the_null_space_is_left_out():
    gram = gram_of(50, 20, False)
    form = tridiagonal.Tridiagonal(World(), gram.copy(), watch.Watch(World(), None))
    assert np.linalg.norm(form.analyse(np.linalg.eigh(gram)[1][:, 0])) < 0.01


def test_a_matrix_that_rounding_has_made_indefinite_gets_a_higher_floor():
    gram = gram_of(50, 20, False).astype(np.float32).astype(float)
    form = tridiagonal.Tridiagonal(World(), gram.copy(), watch.Watch(World(), None))
    assert form.rank == 20 and 0 < -np.linalg.eigvalsh(gram)[0] < form.floor < 1e-3


def test_a_time_limit_ends_it(monkeypatch):
    monkeypatch.setattr(watch, "_GRACE", 0)
    with pytest.raises(watch.Stopped):
        tridiagonal.Tridiagonal(World(), gram_of(50, 60, False), watch.Watch(World(), 1e-9))


@pytest.mark.parametrize("rows", ["distinct", "repeated", "many"])
def test_vamp_recovers_x_from_exact_equations(rows):
    A, y, x = Recipe(500 if rows == "many" else 120, 300, 12, matrix="conditioned", condition=1e4).make()
    A, y = (np.vstack([A, A[:40]]), np.append(y, y[:40])) if rows == "repeated" else (A, y)
    assert mpiamp.solve(A, y, method="vamp", true_x=x).nmse < 1e-16


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("shape", [(60, 150), (150, 60)])
def test_vamp_gives_one_answer_on_any_ranks(shape, split, monkeypatch):
    monkeypatch.setattr(tridiagonal, "_FEWEST_SHARED", 0)
    A, y, _ = Recipe(*shape, 6, snr_db=25, matrix="conditioned").make()
    assert_allclose(on_ranks(A, y, split, method="vamp").x, mpiamp.solve(A, y, method="vamp").x, atol=1e-7)
