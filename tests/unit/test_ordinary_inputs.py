"""Inputs that users really pass, and that have broken other solvers. All use the default options."""

import numpy as np
import pytest

import mpiamp

SIZES = [(30, 70, 4), (150, 400, 12)]
"""One that is searched, and one for AMP."""


def planted(rows, columns, nonzeros, seed=0, entries=None):
    random = np.random.default_rng(seed)
    A = (
        random.standard_normal((rows, columns))
        if entries is None
        else random.choice(entries, (rows, columns))
    )
    x = np.zeros(columns)
    x[random.choice(columns, nonzeros, replace=False)] = random.standard_normal(nonzeros)
    return A, x


def assert_recovers(A, y, x, tolerance=1e-8, **options):
    result = mpiamp.solve(A, y, **options)
    assert result.converged
    assert result.x.shape == x.shape
    assert np.linalg.norm(result.x - x) <= tolerance * np.linalg.norm(x)


@pytest.fixture(params=SIZES, ids=str)
def size(request):
    return request.param


def test_y_as_a_column(size):
    A, x = planted(*size)
    assert_recovers(A, (A @ x)[:, np.newaxis], x)


@pytest.mark.parametrize(
    "entries", [[-2, -1, 0, 1, 2], np.int8([0, 1, 2]), np.uint8([0, 200]), [False, True]]
)
def test_integers_and_booleans(size, entries):
    A, x = planted(*size, entries=entries)
    assert_recovers(A, A @ x, x)


def test_integer_y(size):
    A, x = planted(*size, entries=[-1, 0, 1])
    x = np.sign(x)
    assert_recovers(A, (A @ x).astype(int), x)


def test_single_precision(size):
    A, x = planted(*size)
    A = A.astype(np.float32)
    assert_recovers(A, A @ x.astype(np.float32), x, 1e-5)


@pytest.mark.parametrize("layout", ["fortran", "strided", "reversed", "read-only"])
def test_layouts(size, layout):
    A, x = planted(*size)
    y, kept = A @ x, A.copy()
    if layout == "fortran":
        A = np.asfortranarray(A)
    elif layout == "strided":
        A, y = np.repeat(np.repeat(A, 2, 0), 3, 1)[::2, ::3], np.repeat(y, 2)[::2]
    elif layout == "reversed":
        A, y = A[::-1, ::-1].copy()[::-1, ::-1], y[::-1].copy()[::-1]
    else:
        A.flags.writeable = y.flags.writeable = False
    assert_recovers(A, y, x)
    assert np.array_equal(A, kept)


def test_y_all_zero(size):
    result = mpiamp.solve(planted(*size)[0], np.zeros(size[0]))
    assert result.converged
    assert not result.x.any()


def test_y_is_one_column(size):
    A = planted(*size)[0]
    assert_recovers(A, A[:, 7], np.eye(size[1])[7])


@pytest.mark.parametrize("share", [0.02, 0.8])
def test_zero_columns(size, share):
    A, x = planted(*size)
    A[:, np.flatnonzero(x == 0)[: int(share * size[1])]] = 0
    assert_recovers(A, A @ x, x)


@pytest.mark.parametrize("coefficient", [0.0, 1.5])
def test_constant_column(size, coefficient):
    A, x = planted(*size)
    A[:, 0], x[0] = 3.0, coefficient
    assert_recovers(A, A @ x, x)


def test_constant_column_beside_an_intercept(size):
    A, x = planted(*size)
    A[:, 0], x[0] = 3.0, 0
    assert_recovers(A, A @ x + 7, x, intercept=True)


@pytest.mark.parametrize("copies", [2, 4])
def test_duplicate_columns(size, copies):
    A, x = planted(*size)
    result = mpiamp.solve(np.tile(A, copies), A @ x)
    assert result.converged
    np.testing.assert_allclose(result.x.reshape(copies, -1).sum(axis=0), x, atol=1e-7)


@pytest.mark.parametrize("copies", [2, 5])
def test_repeated_rows(size, copies):
    A, x = planted(*size)
    A = np.tile(A, (copies, 1))
    assert_recovers(A, A @ x, x)


@pytest.mark.parametrize("copies", [2, 5])
def test_repeated_noisy_rows_are_not_learned_by_heart(copies):
    A, x = planted(120, 300, 6)
    y = A @ x + 0.3 * np.random.default_rng(1).standard_normal(120)
    once = mpiamp.solve(A, y, true_x=x).nmse
    assert mpiamp.solve(np.tile(A, (copies, 1)), np.tile(y, copies), true_x=x).nmse < 4 * once


@pytest.mark.parametrize("factors", [(1e-12, 1), (1e12, 1), (1, 1e-12), (1, 1e12)])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_scale_changes_nothing(size, factors, noise):
    A, x = planted(*size)
    y = A @ x + noise * np.random.default_rng(1).standard_normal(len(A))
    expected = mpiamp.solve(A, y).x if noise else x
    assert_recovers(A * factors[0], y * factors[1], expected * (factors[1] / factors[0]), 1e-6)


@pytest.mark.parametrize("nonzeros", [1, 2, 3])
def test_five_by_fifteen_of_zeros_and_ones(nonzeros):
    for seed in range(20):
        A, x = planted(5, 15, nonzeros, seed, entries=[0, 1])
        result = mpiamp.solve(A, A @ x)
        assert result.converged
        np.testing.assert_allclose(A @ result.x, A @ x, atol=1e-9)
        assert np.count_nonzero(result.x) <= nonzeros


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_hardly_any_rows(rows):
    A, x = planted(rows, 8, 8)
    result = mpiamp.solve(A, A @ x)
    assert result.converged
    np.testing.assert_allclose(A @ result.x, A @ x)
    assert np.count_nonzero(result.x) == rows
    assert any("uncertain" in note for note in result.notes)


@pytest.mark.parametrize("rows", [1, 2, 30, 500])
def test_one_column(rows):
    A = planted(rows, 1, 1)[0]
    assert_recovers(A, 2.5 * A[:, 0], np.array([2.5]))


@pytest.mark.parametrize("shape", [(6, 1), (30, 1), (500, 1), (40, 5), (400, 20)])
def test_tall_and_noisy_is_near_least_squares(shape):
    A = planted(*shape, 1)[0]
    y = A.sum(axis=1) + 0.05 * np.random.default_rng(1).standard_normal(shape[0])
    assert_recovers(A, y, np.linalg.lstsq(A, y)[0], 0.02)


@pytest.mark.parametrize("shape", [(4, 4), (61, 60), (301, 300), (400, 250)])
def test_dense_x_that_the_rows_determine(shape):
    A, x = planted(*shape, shape[1])
    assert_recovers(A, A @ x, x, 1e-6)


def test_a_matrix_that_explains_nothing():
    result = mpiamp.solve(np.ones((20, 30)), np.arange(20.0), intercept=True)
    assert result.converged
    assert not result.x.any()
    assert result.intercept == pytest.approx(9.5)


@pytest.mark.parametrize("shape", [(300, 1000), (500, 10)])
def test_an_offset_in_y_is_not_taken_for_the_rounding_of_a_float32_matrix(shape):
    random, x = np.random.default_rng(0), 1.0 * (np.arange(shape[1]) < 5)
    A = random.standard_normal(shape).astype("f4")
    result = mpiamp.solve(A, A @ x + 0.05 * random.standard_normal(len(A)) + 1e7, intercept=True, true_x=x)
    assert result.nmse < 1e-3 and result.noise_variance == pytest.approx(0.05**2, rel=0.5)


@pytest.mark.parametrize("zeroed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_far_tails_of_peaks_get_no_huge_entries(zeroed, seed):
    A, x = (
        np.exp(-0.5 * ((2 * np.arange(30)[:, None] - np.arange(60)) / 1.5) ** 2),
        np.isin(np.arange(60), [40, 52]),
    )
    y, kept = A @ x + 0.03 * np.random.default_rng(seed).standard_normal(30), np.arange(30) >= 15
    result = mpiamp.solve(A * kept[:, None], y * kept) if zeroed else mpiamp.solve(A[kept], y[kept])
    assert np.abs(result.x).max() < 100 and not result.x[:20].any()


def test_a_rare_indicator_in_small_units_keeps_its_effect():
    random = np.random.default_rng(0)
    A = 1e6 * random.standard_normal((200, 20))
    A[:, 0] = np.arange(200) == 7
    assert mpiamp.solve(A, 30 * A[:, 0] + random.standard_normal(200)).x[0] == pytest.approx(30, abs=4)
