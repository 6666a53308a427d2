import warnings

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import load_diabetes, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import mpiamp.call
from mpiamp import SparseClassifier, SparseRegressor


def faulty_checks(estimator):
    reason = "weights are precisions, and each row counts once"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks(
    [SparseRegressor(), SparseClassifier(tol=1e-2)], expected_failed_checks=faulty_checks
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_predicts_diabetes_as_well_as_a_tuned_lasso():
    X, y = load_diabetes(return_X_y=True)
    ours, lasso = (
        -cross_val_score(model, X, y, cv=3, scoring="neg_mean_squared_error").mean()
        for model in (SparseRegressor(), LassoCV())
    )
    assert ours < 1.02 * lasso


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_recovers_coefficients_and_intercepts_of_several_targets(form):
    X, y, coef = make_regression(60, 150, n_informative=5, n_targets=2, bias=3, coef=True, random_state=0)
    model = SparseRegressor().fit(form(X), y)
    np.testing.assert_allclose(model.coef_, coef.T, atol=1e-7)
    np.testing.assert_allclose(model.intercept_, [3, 3])
    np.testing.assert_allclose(model.predict(form(X)), y, atol=1e-6)


def test_positive():
    X, y = load_diabetes(return_X_y=True)
    assert SparseRegressor().fit(X, y).coef_.min() < 0
    assert SparseRegressor(positive=True).fit(X, y).coef_.min() >= 0


def test_warns_as_scikit_learn_does():
    with pytest.warns(ConvergenceWarning):
        SparseRegressor(method="vamp", max_iter=2).fit(*load_diabetes(return_X_y=True))


def test_a_fit_never_swaps_the_warning_filters_that_all_threads_share(monkeypatch):
    filters, seen = warnings.filters, []
    solve_block = mpiamp.call.solve_block

    def watched(*arguments):
        seen.append(warnings.filters is filters)
        return solve_block(*arguments)

    monkeypatch.setattr(mpiamp.call, "solve_block", watched)
    SparseRegressor().fit(*make_regression(60, 5, noise=1, random_state=0))
    assert seen == [True]
