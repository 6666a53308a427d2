"""mpiamp as a scikit-learn regressor and classifier."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from mpiamp import errors
from mpiamp.arrays import Array
from mpiamp.call import solve_quietly
from mpiamp.parallel.world import World
from mpiamp.problem.inputs import as_weights
from mpiamp.report import explanation
from mpiamp.result import Result

_AS_GIVEN: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": (np.float64, np.float32, np.int8)}
"""The forms of X that are used without a copy."""


@dataclass(kw_only=True, repr=False, eq=False)
class _SparseModel(BaseEstimator):
    fit_intercept: bool = True
    tol: float | None = None
    max_iter: int | None = None
    time_limit: float | None = None
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None

    def _solve(self, X: Any, y: Array, sample_weight: Any, **options: Any) -> Result:
        seed = self.random_state
        if sample_weight is not None:
            weights = np.asarray(sample_weight)
            options["weights"] = as_weights(weights, len(y)) if weights.ndim else np.full(len(y), weights)
        options |= {
            "intercept": self.fit_intercept,
            "tol": self.tol,
            "max_iterations": self.max_iter,
            "time_limit": self.time_limit,
            "threads": _threads(self.n_jobs),
            "seed": seed.randint(1 << 31) if isinstance(seed, np.random.RandomState) else seed,
        }
        result = solve_quietly(X, y, options)
        if not result.converged:  # Users filter scikit-learn's warning, not mpiamp's.
            warnings.warn(explanation(result), ConvergenceWarning, stacklevel=3)
        self.result_, self.n_iter_ = result, max(result.iterations, 1)
        return result

    def _linear(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, reset=False, **_AS_GIVEN) @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, repr=False, eq=False)
class SparseRegressor(MultiOutputMixin, RegressorMixin, _SparseModel):
    """Sparse linear regression with nothing to tune, in one process. Features need no scaling.

    Parameters
    ----------
    method : str
        As for `mpiamp.solve`.
    fit_intercept : bool
        Whether to fit an unpenalised constant.
    positive : bool
        Whether the coefficients must be non-negative.
    max_iter : int or None
        A limit on the iterations of all methods together.
    n_jobs : int or None
        Threads. None or -1 is every core that the process may use, -2 all but one, and so on.
    random_state : int, RandomState or None
        Seeds the folds. None is 0, so fits repeat by default.
    denoiser, sparsity, noise_variance, groups, tol, time_limit
        As for `mpiamp.solve`.

    Attributes
    ----------
    coef_ : array of shape (n_features,), or (n_targets, n_features)
    intercept_ : float, or array of shape (n_targets,)
    n_iter_ : int
    result_ : mpiamp.Result
        With the `notes` on what was chosen and why, and `support_probability` from Bayesian methods.
    """

    method: str = "auto"
    positive: bool = False
    denoiser: str | Callable[..., Any] = "mixture"
    sparsity: int | None = None
    noise_variance: float | None = None
    groups: Any = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> SparseRegressor:
        """Fit to X, of shape (n_samples, n_features) and dense or sparse, and to one or more targets.

        `sample_weight` holds relative precisions, as `weights` does for `mpiamp.solve`.
        """
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **_AS_GIVEN)
        passed_on = ("method", "denoiser", "sparsity", "noise_variance", "groups")
        options = {name: getattr(self, name) for name in passed_on}
        result = self._solve(X, y, sample_weight, nonnegative=self.positive, **options)
        self.coef_ = result.x.reshape(X.shape[1], *y.shape[1:]).T
        self.intercept_ = np.reshape(result.intercept, y.shape[1:])[()]
        return self

    def predict(self, X: Any) -> Array:
        """X coef + intercept."""
        return self._linear(X)


@dataclass(kw_only=True, repr=False, eq=False)
class SparseClassifier(ClassifierMixin, _SparseModel):
    """Two classes from a sparse linear model, with calibrated probabilities and nothing to tune.

    Parameters
    ----------
    fit_intercept, tol, max_iter, time_limit, n_jobs, random_state
        As for `SparseRegressor`.

    Attributes
    ----------
    classes_ : array of shape (2,)
    coef_ : array of shape (1, n_features)
        In log odds of `classes_[1]`.
    intercept_ : array of shape (1,)
    n_iter_ : int
    result_ : mpiamp.Result
        With `support_probability` and `credible_sets`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> SparseClassifier:
        """Fit to X, of shape (n_samples, n_features) and dense or sparse, and to labels of two kinds.

        `sample_weight` is as `weights` is for `mpiamp.solve`, so its scale does not matter.
        """
        X, y = validate_data(self, X, y, **_AS_GIVEN)
        check_classification_targets(y)
        self.classes_, numbered = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2:
            raise errors.InputError(
                f"Only binary classification is supported, but y has {len(self.classes_)} classes."
            )
        result = self._solve(X, numbered, sample_weight, loss="logistic")
        self.coef_, self.intercept_ = result.x[np.newaxis], np.array([result.intercept])
        return self

    def decision_function(self, X: Any) -> Array:
        """The log odds of `classes_[1]`."""
        return self._linear(X)[:, 0]

    def predict_proba(self, X: Any) -> Array:
        """A column for each class."""
        return np.asarray(expit(np.outer(self.decision_function(X), [-1, 1])))

    def predict(self, X: Any) -> Array:
        """The likelier class."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(int)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _threads(n_jobs: int | None) -> int | None:
    """Negative numbers count back from all cores, as in joblib."""
    if n_jobs is None or check_scalar(n_jobs, "n_jobs", Integral) > 0:
        return n_jobs
    if n_jobs == 0:
        raise errors.InputError("n_jobs cannot be 0: give a number of threads, or -1 for every core")
    return max(1, World().placement.threads + 1 + n_jobs)
