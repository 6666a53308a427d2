"""Outliers in y, told and untold."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator
from thread_ranks import on_ranks

import mpiamp
from mpiamp.synthetic import Recipe

A, y, x = Recipe(200, 400, 10, snr_db=40).make()
HIT = np.arange(3, 200, 17)
BAD = y + np.isin(np.arange(200), HIT) * np.geomspace(0.3, 30, 200) * y.std() * np.sign(
    np.cos(np.arange(200))
)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("intercept", [False, True])
def test_untold_they_are_found_and_left_out(kind, intercept):
    result = mpiamp.solve(kind(A), BAD + 7 * intercept, intercept=intercept, true_x=x)
    assert result.details["outliers"] == HIT.tolist() and "12 of the 200 rows" in result.notes[-1]
    assert result.nmse < 2 * mpiamp.solve(A, y, intercept=intercept, true_x=x).nmse
    assert 1 / 3 < result.estimated_nmse / result.nmse < 3 and result.shape == A.shape
    assert result.residual_norm == pytest.approx(np.linalg.norm(BAD + 7 * intercept - result.predict(A)))


def test_the_squared_loss_keeps_them_and_huber_s_bounds_them():
    assert mpiamp.solve(A, BAD, loss="squared", true_x=x).nmse > 0.1
    result = mpiamp.solve(A, BAD, loss="huber", true_x=x)
    assert result.nmse < 1e-4 and result.details["huber_threshold"] == pytest.approx(
        0.0135 * y.std(), rel=0.3
    )


def test_huber_s_loss_gains_under_heavy_tails():
    errors = []
    for seed in range(4):
        noisy = A @ x + 0.01 * np.random.default_rng(seed).standard_t(2, 200)
        errors.append([mpiamp.solve(A, noisy, loss=loss, true_x=x).nmse for loss in ("huber", "squared")])
    assert np.mean(errors, axis=0)[0] < 0.6 * np.mean(errors, axis=0)[1]


def test_without_noise_the_rest_is_exact_and_each_side_has_its_own():
    covariate = np.linspace(0, 1, 200)
    sides = np.column_stack([A @ x, A @ x + BAD - y]) + covariate[:, np.newaxis]
    result = mpiamp.solve(A, sides, covariates=covariate)
    np.testing.assert_allclose(result.x.T, [x, x], atol=1e-9)
    assert [each.get("outliers") for each in result.details["each"]] == [None, HIT.tolist()]


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_three_ranks_find_the_same(split):
    result = on_ranks(A, BAD, split)
    assert result.details["outliers"] == HIT.tolist()
    np.testing.assert_allclose(result.x, mpiamp.solve(A, BAD).x, atol=1e-6)


@pytest.mark.parametrize("kind", ["clean", "skewed", "rare class"])
def test_what_is_no_outlier_stays(kind):
    random, table = np.random.default_rng(0), np.random.default_rng(1).standard_normal((1000, 8))
    noise = random.standard_normal(1000)
    side = {
        "clean": table[:, 0] + noise,
        "skewed": 2 * table[:, 0] + np.exp(noise),
        "rare class": table[:, 0] + noise > 2.8,
    }[kind]
    default, squared = (mpiamp.solve(table, side, intercept=True, loss=loss) for loss in (None, "squared"))
    assert np.array_equal(default.x, squared.x)


def test_huber_under_auto_takes_no_weights():
    with pytest.raises(mpiamp.InputError, match="neither weights nor private rows"):
        mpiamp.solve(A, y, loss="huber", weights=np.linspace(1, 2, 200))
