"""Operators and their vectors in the forms that PyLops users hold."""

import numpy as np
import pylops
import pytest
from scipy.sparse.linalg import LinearOperator

import mpiamp
from mpiamp.synthetic import Recipe
from mpiamp.transforms import Wavelets

C, _, X = Recipe(50, 80, 4, matrix="complex").make()
REAL_Y = LinearOperator(C.shape, lambda x: (C @ x).real, lambda z: C.conj().T @ z.real, dtype=complex)
REAL_X = LinearOperator(C.shape, lambda x: C @ x.real, lambda z: (C.conj().T @ z).real, dtype=float)
CONJUGATING = pylops.MatrixMult(C, dtype=complex) @ pylops.Conj(80, dtype=complex)


@pytest.mark.parametrize(("A", "x"), [(REAL_Y, X), (REAL_X, X.real), (CONJUGATING, X)])
@pytest.mark.parametrize("options", [{}, {"sigma": 0}, {"method": "vamp"}])
def test_an_operator_that_is_linear_only_over_the_reals(A, x, options):
    result = mpiamp.solve(A, A @ x, true_x=x, **options)
    assert result.shape == (50, 80) and result.x.dtype == x.dtype and result.nmse < 1e-8
    np.testing.assert_allclose(result.predict(A), A @ x, atol=1e-4)


def test_the_lasso_penalises_the_modulus_of_a_complex_unknown():
    y, weights = REAL_Y @ X + 0.01 * np.cos(np.arange(50) ** 2), np.linspace(1, 2, 80)
    found = mpiamp.solve(REAL_Y, y, penalty=0.02, penalty_weights=weights, start=X, tol=1e-8).x
    pull, used = REAL_Y.H @ (y - REAL_Y @ found), found != 0
    np.testing.assert_allclose(pull[used], (0.02 * weights * np.sign(found))[used], atol=1e-7)
    assert np.all(np.abs(pull[~used]) <= 0.02 * weights[~used])


def test_several_sides_and_the_noise_of_a_complex_y():
    noise = 0.01 * np.random.default_rng(0).standard_normal((50, 4)).view(complex)
    result = mpiamp.solve(REAL_X, (REAL_X @ X.real)[:, np.newaxis] * [1, -1] + noise)
    np.testing.assert_allclose(result.x, np.outer(X.real, [1, -1]), atol=0.05)
    assert result.noise_variance == pytest.approx(2e-4, rel=0.4)


@pytest.mark.parametrize(
    ("A", "y", "options", "cause"),
    [
        (REAL_Y, C @ X, {}, "products of A are real, but y is complex"),
        (REAL_Y, np.ones(50), {"nonnegative": True}, "nonnegative cannot be used"),
        (REAL_X, C @ X, {"intercept": True}, "intercept cannot be used"),
    ],
)
def test_what_has_no_real_form_is_refused(A, y, options, cause):
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(A, y, **options)


def test_a_picture_comes_back_as_one():
    A, x = pylops.Smoothing2D((3, 3), (12, 17)), np.zeros((12, 17))
    x[3, 4], x[8, 10] = 2, -1
    flat = mpiamp.solve(A, (A @ x).ravel(), penalty=1e-3).x
    result = mpiamp.solve(A, A @ x, penalty=1e-3, penalty_weights=np.ones((12, 17)), true_x=x)
    assert flat.shape == (204,) and result.nmse < 1e-3
    np.testing.assert_allclose(result.x, flat.reshape(12, 17))
    np.testing.assert_allclose(result.predict(A), A @ result.x)
    assert mpiamp.solve(A, A @ x, penalty=[1, 0.1, 0.01]).x.shape == (12, 17, 3)
    both = mpiamp.solve(A, np.stack([A @ x, -(A @ x)], axis=-1)).x
    np.testing.assert_allclose(both, np.stack([x, -x], axis=-1), atol=1e-8)


def test_a_picture_is_denoised_in_wavelets():
    picture, basis = np.kron(np.eye(4), np.ones((8, 8))), Wavelets((32, 32), "haar")
    found = mpiamp.solve(basis, picture + 0.1 * np.random.default_rng(0).standard_normal((32, 32))).x
    assert np.std(basis.synthesise(found) - picture) < 0.04
