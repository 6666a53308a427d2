"""Weights and covariates against problems in which they are written out, and labels of data frames."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")

A, y, x = Recipe(130, 160, 5, snr_db=15).make()
random = np.random.default_rng(0)
COUNTS, C = random.integers(0, 3, 130), random.standard_normal((130, 3)) + np.array([0, 5, 1e4])
SYNCHRONOUS = [name for name, method in METHODS.items() if not method.asynchronous and name != "adaptive"]
"""On a matrix without structure, the error of `adaptive` varies widely with the order of the rows."""
QUICK = {"threads": 1, "max_iterations": 60}


@pytest.mark.parametrize("method", SYNCHRONOUS)
def test_covariates_are_as_good_as_projected_out(method):
    fixed, shifted = np.c_[np.ones(130), C], y + C @ [1, 2, 3]
    projector = np.linalg.qr(fixed, "complete")[0][:, 4:].T
    result = mpiamp.solve(A, shifted, covariates=C, method=method, intercept=True, **QUICK)
    projected = mpiamp.solve(projector @ A, projector @ y, method=method, **QUICK)
    assert np.linalg.norm(result.x - projected.x) < np.linalg.norm(projected.x - x)
    effects = np.linalg.lstsq(fixed, shifted - A @ result.x, rcond=None)[0]
    assert [result.intercept, *result.covariate_effects] == pytest.approx(effects, rel=1e-5)
    assert np.linalg.norm(shifted - result.predict(A, covariates=C)) == pytest.approx(result.residual_norm)


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, sparse.csr_array, aslinearoperator, lambda M: M * (1 + 2j)]
)
def test_any_kind_of_a_is_recovered_exactly_under_fractional_weights_and_covariates(form):
    matrix, twice = form(A), np.c_[C, 2 * C[:, 0], np.ones(130)]
    measured = matrix @ x + C @ [1, 2, 3] + 4
    result = mpiamp.solve(matrix, measured, weights=0.3 + COUNTS, covariates=twice, intercept=True, true_x=x)
    assert result.nmse < 1e-12 and result.predict(matrix, twice) == pytest.approx(measured)


def test_weights_that_are_precisions_improve_the_estimate():
    deviations = np.where(COUNTS, 0.01, 1.0)
    noisy = A @ x + deviations * random.standard_normal(130)
    plain, weighted = (
        mpiamp.solve(A, noisy, weights=each, true_x=x, loss="squared") for each in (None, deviations**-2)
    )
    assert weighted.nmse < plain.nmse / 100


def test_a_column_that_is_a_covariate_gets_no_effect():
    column = np.flatnonzero(x)[0]
    result = mpiamp.solve(A, y, covariates=A[:, column])
    assert result.x[column] == 0 and result.covariate_effects == pytest.approx([x[column]], abs=0.2)


def test_each_right_hand_side_may_have_its_own_rows():
    sides, weights = np.c_[y, -y], np.c_[COUNTS > 0, COUNTS < 2]
    result = mpiamp.solve(A, sides, weights=weights, covariates=C, **QUICK)
    for side, own in enumerate(weights.T):
        alone = mpiamp.solve(A[own], sides[own, side], covariates=C[own], **QUICK)
        assert result.predict(A, C)[:, side] == pytest.approx(alone.predict(A, C), abs=1e-6)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"weights": COUNTS - 1}, "not negative"),
        ({"weights": 0 * COUNTS}, "all zero"),
        ({"weights": COUNTS[1:]}, "130 rows"),
        ({"weights": np.ones((130, 2))}, "but y has shape"),
        ({"counts": COUNTS / 2}, "whole numbers"),
        ({"counts": -COUNTS}, "counts must be finite and not negative"),
        ({"counts": COUNTS * 1e15}, "may add at most 2,000,000"),
        ({"counts": COUNTS == 1, "weights": COUNTS == 2}, "no row is left"),
        ({"covariates": np.eye(130)[:, 1:], "intercept": True}, "leave none for x"),
        ({"covariates": np.c_[C, 2 * y + 1], "intercept": True}, "covariate 3 .* explains y wholly"),
        ({"covariates": np.c_[C, y - C[:, 0]]}, "the covariates explain y wholly"),
        ({"covariates": C[1:]}, "one row for each"),
        ({"covariates": np.where(C > 1e4, np.nan, C)}, "covariates hold nan"),
    ],
)
def test_bad_weights_and_covariates_are_refused(options, cause):
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(A, y, **options)


def test_a_nan_in_a_is_still_named():
    with pytest.raises(mpiamp.InputError, match="nan at row 7, column 0"):
        mpiamp.solve(np.where(np.arange(130)[:, None] == 7, np.nan, A), y, covariates=C)


def test_data_frames_are_matched_by_name():
    frame, covariates = pd.DataFrame(A).add_prefix("g"), pd.DataFrame(C, columns=["age", "sex", "batch"])
    plain = mpiamp.solve(A, y, weights=COUNTS, covariates=C, **QUICK)
    series, weights = (pd.Series(each).sample(frac=1, random_state=1) for each in (y, COUNTS))
    result = mpiamp.solve(frame, series, weights=weights, covariates=covariates[::-1], **QUICK)
    assert result.predict(frame.iloc[:, ::-1], covariates.iloc[::-1, ::-1]) == pytest.approx(
        plain.predict(A, C)
    )
    for attempt, cause in [
        (lambda: mpiamp.solve(frame, pd.Series(y, index=range(1, 131))), "different labels"),
        (
            lambda: result.predict(frame.rename(columns={"g3": "other"}), C),
            "lacks 1 of the fit's columns, such as 'g3'",
        ),
        (lambda: result.predict(frame), "need them too"),
        (lambda: result.predict_proba(frame, C), "loss logistic"),
    ]:
        with pytest.raises(mpiamp.InputError, match=cause):
            attempt()
