"""The parts of the last resort, against scikit-learn and plain NumPy."""

import numpy as np
import pytest
from sklearn.linear_model import ElasticNet, Ridge

import mpiamp
from mpiamp.api import prepare
from mpiamp.machine.kernels import native
from mpiamp.parallel.world import World
from mpiamp.problem.folds import Folds
from mpiamp.settings import Settings
from mpiamp.solvers.penalised import path as paths
from mpiamp.solvers.penalised import working_set
from mpiamp.solvers.penalised.path import NetPath, best_ridge
from mpiamp.synthetic import Recipe


def correlated(rows, columns, seed=0):
    return Recipe(rows, columns, sparsity=6, snr_db=10, matrix="correlated", seed=seed).make()


def folds_of(A, y):
    problem = prepare(A + 1, y + 2, World(), "rows", Settings(method="descent", intercept=True))
    return Folds(problem, 0), problem.block.panel(slice(None), slice(None)), problem.y


@pytest.mark.parametrize("kind", ["real", "complex", "nonnegative", "singular"])
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_kernel_meets_the_optimality_conditions(kind, l2):
    for seed in range(5):
        A, y, _ = correlated(30, 50, seed)
        if kind == "complex":
            A, y = A + 1j * correlated(30, 50, 9)[0], y * (1 + 2j)
        elif kind == "singular":
            A = np.hstack([A, A, 0 * A])
        l1 = np.random.default_rng(seed).uniform(0.002, 0.02, A.shape[1])
        x, gradient = np.zeros(A.shape[1], A.dtype), A.conj().T @ y
        assert native.descend((A.conj().T @ A)[None], l1, l2, kind == "nonnegative", x, gradient, 1e-10, 2000)
        pull = A.conj().T @ (y - A @ x)
        np.testing.assert_allclose(gradient, pull, atol=1e-9)
        np.testing.assert_allclose((pull - l2 * x)[x != 0], (l1 * np.sign(x))[x != 0], atol=1e-8)
        assert np.all((pull if kind == "nonnegative" else abs(pull))[x == 0] <= l1[x == 0] + 1e-8)
        assert kind != "nonnegative" or x.min() >= 0


@pytest.mark.parametrize("kind", ["BySharedGrams", "ByOwnGrams", "ByProducts"])
@pytest.mark.parametrize("share", [0.0, 9.0])
def test_each_fold_of_a_path_is_the_elastic_net_of_its_rows(monkeypatch, kind, share):
    monkeypatch.setattr(paths, "working_set", getattr(working_set, kind))
    folds, A, y = folds_of(*correlated(50, 300)[:2])
    path = NetPath(folds, share, Settings())
    candidate = [path.advance() for _ in range(6)][-1]
    for fold in (0, 7):
        used = folds.labels != fold
        l1, l2 = path.penalty * np.sqrt(used.mean()), share * path.penalty / np.sqrt(50)
        peer = ElasticNet((l1 + l2) / used.sum(), l1_ratio=l1 / (l1 + l2), tol=1e-9, max_iter=10**5)
        peer.fit(A[used], y[used])
        np.testing.assert_allclose(candidate.errors[~used], (y - peer.predict(A))[~used], atol=0.03)


@pytest.mark.parametrize("shape", [(40, 90), (90, 40)])
def test_ridge_errors_are_those_of_refitting(shape):
    folds, A, y = folds_of(*correlated(*shape)[:2])
    candidate = best_ridge(folds)
    for fold in range(folds.count):
        used = folds.labels != fold
        expected = y - Ridge(candidate.penalty).fit(A[used], y[used]).predict(A)
        np.testing.assert_allclose(candidate.errors[~used], expected[~used], atol=1e-8)


def test_finishes_a_noiseless_problem_exactly():
    A, y, x = Recipe(120, 300, sparsity=8, matrix="correlated").make()
    assert mpiamp.solve(A, y, method="descent", true_x=x).nmse < 1e-20


def test_without_an_intercept_the_mean_of_y_is_still_fitted():
    A, y, _ = correlated(150, 40)
    A = np.column_stack([A + 5 * np.arange(40), np.ones(150)])
    result = mpiamp.solve(A, y + 30)
    assert abs(np.mean(y + 30 - result.predict(A))) < 0.05 * y.std()
