"""The lasso, against scikit-learn, linear programming and its optimality conditions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog, minimize, nnls
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from sklearn.linear_model import Lasso, MultiTaskLasso, lasso_path
from thread_ranks import on_ranks
from threadpoolctl import threadpool_limits

import mpiamp
from mpiamp.cli import main
from mpiamp.synthetic import Recipe

KINDS = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array, aslinearoperator]


def made(rows=60, columns=150, matrix="correlated", snr_db=20):
    A, _, x = Recipe(rows, columns, 8, matrix=matrix).make()
    random = np.random.default_rng(0)
    A = (A + 0.05) * (random.random(A.shape) < 0.6) * random.uniform(0.3, 3, columns)
    noise = np.std(A @ x) * 10 ** (-snr_db / 20) * random.standard_normal(rows)
    return A, A @ x + noise, x


A, y, x = made()
L = 0.02 * np.abs(A.T @ y).max()


def objective(x, intercept=0, y=y):
    return np.sum((y - A @ x - intercept) ** 2) / 2 + L * np.linalg.norm(x.reshape(len(x), -1), axis=1).sum()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("intercept", "positive"), [(False, False), (True, False), (True, True)])
def test_the_objective_is_scikit_learn_s(kind, intercept, positive):
    result = mpiamp.solve(kind(A), y, penalty=L, intercept=intercept, nonnegative=positive)
    peer = Lasso(L / len(y), fit_intercept=intercept, positive=positive, tol=1e-12, max_iter=10**5).fit(A, y)
    assert result.method == "lasso" and result.details["duality_gap"] <= 1e-4
    assert objective(result.x, result.intercept) == pytest.approx(
        objective(peer.coef_, peer.intercept_), 1e-7
    )
    assert result.residual_norm == pytest.approx(np.linalg.norm(y - result.predict(A)))


@pytest.mark.parametrize("tol", [0.3, 1e-2, 1e-9])
def test_the_gap_bounds_the_excess(tol):
    result, best = (
        mpiamp.solve(aslinearoperator(A), y, penalty=L, tol=tol),
        mpiamp.solve(A, y, penalty=L, tol=1e-12),
    )
    assert 1 - objective(best.x) / objective(result.x) <= result.details["duality_gap"] <= tol


@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array, aslinearoperator])
@pytest.mark.parametrize("matrix", ["correlated", "complex"])
def test_weights_meet_the_optimality_conditions(kind, matrix):
    A, y, _ = made(matrix=matrix)
    weights = np.random.default_rng(1).uniform(0.5, 2, 150) * (np.arange(150) >= 4)
    found = mpiamp.solve(kind(A), y, penalty=L, penalty_weights=weights, tol=1e-8).x
    pull, used = A.conj().T @ (y - A @ found), found != 0
    np.testing.assert_allclose(pull[used], (L * weights * np.sign(found))[used], atol=1e-5 * L)
    assert used[:4].all() and np.all(np.abs(pull[~used]) <= L * weights[~used])


def test_scaled_columns_are_weights():
    weighted = mpiamp.solve(A, y, penalty=L, penalty_weights=np.linalg.norm(A, axis=0), tol=1e-10)
    np.testing.assert_allclose(
        mpiamp.solve(A, y, penalty=L, scale_columns=True, tol=1e-10).x, weighted.x, atol=1e-7
    )


@pytest.mark.parametrize("shares", [[0.3, 100, 1, 5], [1]])
def test_a_path_in_the_given_order(shares):
    result = mpiamp.solve(A, y, penalty=L * np.array(shares), tol=1e-9)
    peer = np.hstack([lasso_path(A, y, alphas=[L * s / 60], tol=1e-12, max_iter=10**5)[1] for s in shares])
    np.testing.assert_allclose(result.x, peer, atol=1e-6)
    assert result.details["duality_gap"] <= 1e-9


@pytest.mark.parametrize("kind", [np.asarray, sparse.csc_array, aslinearoperator])
@pytest.mark.parametrize("share", [0.02, 0.3, 1.5])
def test_sigma_gives_the_lasso_with_that_residual(kind, share):
    result = mpiamp.solve(kind(A), y, sigma=share * np.linalg.norm(y))
    assert result.residual_norm == pytest.approx(min(share, 1) * np.linalg.norm(y), rel=1e-4)
    peer = Lasso(result.details["penalty"] / 60, fit_intercept=False, tol=1e-10, max_iter=10**5).fit(A, y)
    assert np.abs(result.x).sum() == pytest.approx(np.abs(peer.coef_).sum(), rel=1e-3, abs=1e-9)


@pytest.mark.parametrize("kind", [np.asarray, aslinearoperator])
@pytest.mark.parametrize("measured", [y, A @ x], ids=["dense", "sparse"])
def test_basis_pursuit_is_a_linear_program(kind, measured):
    result = mpiamp.solve(kind(A), measured, sigma=0)
    assert result.residual_norm < 2e-6 * np.linalg.norm(measured)
    peer = linprog(np.ones(300), A_eq=np.hstack([A, -A]), b_eq=measured)
    assert np.abs(result.x).sum() == pytest.approx(peer.fun, rel=1e-4)


@pytest.mark.parametrize("kind", [np.asarray, aslinearoperator])
def test_no_penalty_is_least_squares(kind):
    found = mpiamp.solve(kind(A[:, :30]), y, penalty=0, nonnegative=True, tol=1e-8).x
    np.testing.assert_allclose(found, nnls(A[:, :30], y)[0], atol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, aslinearoperator])
def test_its_own_penalty_is_near_the_best(kind):
    A, y, x = made(150, 300, "gaussian")
    result = mpiamp.solve(kind(A), y, method="lasso", true_x=x)
    path = mpiamp.solve(A, y, penalty=np.geomspace(1, 1e-3, 20) * np.abs(A.T @ y).max()).x
    assert result.nmse < 2 * np.min(np.sum((path.T - x) ** 2, axis=1)) / np.sum(x**2)
    np.testing.assert_allclose(mpiamp.solve(A, y, penalty=result.details["penalty"]).x, result.x, atol=1e-3)


@pytest.mark.parametrize("kind", [np.asarray, aslinearoperator])
def test_joint_is_the_multitask_lasso(kind):
    sides = np.column_stack([y, 3 * y[::-1] + 1, np.zeros(60), 0.1 * A @ x])
    result = mpiamp.solve(kind(A), sides, penalty=L, joint=True, intercept=True, tol=1e-6)
    peer = MultiTaskLasso(L / 60, tol=1e-10, max_iter=10**5).fit(A, sides)
    best = objective(peer.coef_.T, peer.intercept_, sides)
    assert objective(result.x, result.intercept, sides) == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("kind", [np.asarray, aslinearoperator])
@pytest.mark.parametrize("intercept", [False, True])
def test_huber_s_loss(kind, intercept):
    hit = y + 30 * (np.arange(60) % 12 == 0)
    result = mpiamp.solve(kind(A), hit, penalty=L, loss="huber", intercept=intercept, tol=1e-7)
    delta = result.details["huber_threshold"]

    def cost(parts):
        r = hit - A @ (parts[:150] - parts[150:300]) - intercept * parts[300]
        z = np.clip(r, -delta, delta)
        return z @ (r - z / 2) + L * parts[:300].sum(), np.r_[L - A.T @ z, L + A.T @ z, -intercept * z.sum()]

    bounds = [(0, None)] * 300 + [(None, None)]
    own = np.r_[np.maximum(result.x, 0), np.maximum(-result.x, 0), result.intercept]
    with threadpool_limits(1):
        peer = minimize(cost, 0.9 * own, jac=True, bounds=bounds, options={"ftol": 1e-13, "gtol": 1e-9})
    assert cost(own)[0] == pytest.approx(peer.fun, rel=1e-6) and delta < 2 * y.std()


@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_huber_s_loss_with_weights_and_covariates_meets_its_optimality_conditions(factor, tmp_path):
    random = np.random.default_rng(1)
    root, C = random.uniform(0.5, 2, 60), random.standard_normal((60, 2))
    hit = factor * (y + C @ [3, 4] + 300 * (np.arange(60) % 12 == 0))
    options = {"weights": root**2, "covariates": C, "intercept": True, "checkpoint": tmp_path / "state"}
    first, result = (
        mpiamp.solve(A, hit, penalty=10 * L, loss="huber", tol=1e-6, **options) for _ in range(2)
    )
    r = root * (hit - result.predict(A, C))
    slope = root * r * np.minimum(result.details["huber_threshold"] / np.abs(r), 1)
    np.testing.assert_allclose(np.c_[np.ones(60), C].T @ slope, 0, atol=1e-6)
    np.testing.assert_allclose(np.abs(A.T @ slope)[result.x != 0], 10 * L, rtol=1e-4)
    assert np.abs(A.T @ slope).max() < 10.001 * L and result.x.any()
    assert first.residual_norm == pytest.approx(np.linalg.norm(r))


@pytest.mark.parametrize("seed", range(3))
def test_the_huber_lasso_chooses_its_penalty_and_threshold_despite_gross_outliers(seed):
    random = np.random.default_rng(seed)
    wide, truth = random.standard_normal((80, 200)), np.r_[random.uniform(30, 90, 6), np.zeros(194)]
    wild = np.where(np.arange(80) % 10, wide @ truth + random.standard_normal(80), 1e6)
    result = mpiamp.solve(wide, wild, method="lasso", loss="huber", intercept=True, true_x=truth)
    assert result.converged and result.nmse < 1e-3


@pytest.mark.parametrize("seed", range(8))
def test_a_learned_threshold_settles_where_the_penalty_and_not_the_noise_leaves_the_residual(seed):
    random = np.random.default_rng(seed)
    tall = random.standard_normal((150, 40))
    clean = tall[:, :9].sum(axis=1) + 0.01 * random.standard_normal(150)
    result = mpiamp.solve(tall, clean, loss="huber", penalty=0.01 * np.abs(tall.T @ clean).max())
    deviation = np.median(np.abs(clean - result.predict(tall))) / 0.6745
    assert result.iterations < 25
    assert result.details["huber_threshold"] == pytest.approx(1.345 * deviation, rel=0.2)


@pytest.mark.parametrize("seed", range(12))
def test_sigma_is_met_on_a_small_sparse_operator(seed):
    random = np.random.default_rng(seed)
    thin = random.standard_normal((25, 50)) * (random.random((25, 50)) < 0.15)
    side = thin[:, :4].sum(axis=1) + 0.01 * random.standard_normal(25)
    stored, free = (
        mpiamp.solve(each, side, sigma=np.linalg.norm(side) / 2) for each in (thin, aslinearoperator(thin))
    )
    assert free.iterations < 100 and np.abs(free.x).sum() == pytest.approx(np.abs(stored.x).sum(), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("share", [0.003, 0.02])
def test_a_sigma_below_the_noise_is_met_on_a_correlated_operator(seed, share):
    dense, side, _ = Recipe(60, 200, 8, snr_db=20, matrix="correlated", seed=seed).make()
    result = mpiamp.solve(aslinearoperator(dense), side, sigma=share * np.linalg.norm(side))
    assert result.converged and result.iterations < 1000


@pytest.mark.parametrize("seed", range(3))
def test_sigma_costs_an_operator_little_more_than_its_penalty_would(seed):
    dense, side, truth = Recipe(300, 1000, 30, snr_db=20, seed=seed).make()
    products = []
    counting = LinearOperator(
        dense.shape, lambda v: products.append(1) or dense @ v, lambda z: dense.T @ z, dtype=float
    )
    sought = mpiamp.solve(counting, side, sigma=np.linalg.norm(side - dense @ truth))
    search = len(products)
    given = mpiamp.solve(counting, side, penalty=sought.details["penalty"])
    assert np.linalg.norm(sought.x - given.x) < 0.01 * np.linalg.norm(given.x)
    assert search < 2 * (len(products) - search)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("goal", [{"penalty": [L, 3 * L]}, {"sigma": 0.5 * np.linalg.norm(y)}])
def test_an_infinite_penalty_weight_shuts_its_column_out(kind, goal):
    kept = np.arange(150) % 3 > 0
    found = mpiamp.solve(kind(A), y, penalty_weights=np.where(kept, 1, np.inf), tol=1e-8, **goal).x
    np.testing.assert_allclose(found[kept], mpiamp.solve(A[:, kept], y, tol=1e-8, **goal).x, atol=1e-4)
    assert not found[~kept].any()
    empty = mpiamp.solve(kind(A), y, penalty=L, penalty_weights=np.full(150, np.inf))
    assert empty.converged and not empty.x.any()


def test_a_start_at_the_answer_needs_one_iteration():
    answer = mpiamp.solve(A, np.column_stack([y, -2 * y]), penalty=L, tol=1e-10).x
    for side, start in ((y, answer[:, 0]), (np.column_stack([y, -2 * y]), answer)):
        assert mpiamp.solve(aslinearoperator(A), side, penalty=L, start=start).iterations == 1


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("goal", [{"penalty": L, "intercept": True}, {"sigma": 0.1 * np.linalg.norm(y)}])
def test_three_ranks_give_the_same(split, kind, goal):
    found = on_ranks(A, y, split, kind, tol=1e-7, **goal)
    np.testing.assert_allclose(found.x, mpiamp.solve(A, y, tol=1e-9, **goal).x, atol=1e-5)


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
@pytest.mark.parametrize("goal", [{"penalty": L}, {"sigma": 0}, {"method": "lasso"}])
def test_a_checkpoint_resumes_and_knows_its_weights(tmp_path, goal):
    options = goal | {"penalty_weights": np.linspace(1, 2, 150), "checkpoint": tmp_path / "state"}
    assert not mpiamp.solve(A, y, max_iterations=2 if "sigma" in goal else 1, **options).converged
    with pytest.raises(mpiamp.InputError, match="another penalty-weights"):
        mpiamp.solve(A, y, **options | {"penalty_weights": np.ones(150)})
    whole = mpiamp.solve(A, y, **options | {"checkpoint": None})
    np.testing.assert_allclose(mpiamp.solve(A, y, **options).x, whole.x, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"penalty": -1}, "at least 0"),
        ({"penalty": []}, "at least 0"),
        ({"penalty": 1, "sigma": 1}, "sigma determines the penalty"),
        ({"penalty": 1, "method": "vamp"}, "vamp cannot use penalty"),
        ({"penalty": 1, "penalty_weights": np.ones(3)}, "shaped like x"),
        ({"penalty": 1, "penalty_weights": np.full(20, np.nan)}, "at least 0"),
        ({"penalty": 1, "penalty_weights": -np.ones(20)}, "at least 0"),
        ({"penalty": 1, "start": np.full(20, np.nan)}, "start holds NaN"),
        ({"sigma": 0}, "no x comes within sigma"),
        ({"sigma": 1e-3}, "the least residual is about"),
    ],
)
def test_bad_options_are_refused(options, cause):
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(A[:, :20], y, **options)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mpiamp.interrupts.defer", lambda: None)
    weights = np.linspace(0, 2, 150)
    np.savez("problem.npz", A=A, y=y)
    np.save("w.npy", weights)
    assert (
        main(["solve", "problem.npz", "--penalty", f"{L},1", "--penalty-weights", "w.npy", "-o", "x.npy"])
        == 0
    )
    np.testing.assert_allclose(
        np.load("x.npy"), mpiamp.solve(A, y, penalty=[L, 1], penalty_weights=weights).x
    )


def test_a_finished_checkpoint_keeps_a_complex_huber_intercept(tmp_path):
    options = {"penalty": 9 * L, "loss": "huber", "intercept": True, "checkpoint": tmp_path / "state"}
    first, again = (mpiamp.solve(A, (1 + 2j) * y**3, **options).intercept for _ in range(2))
    assert first == pytest.approx(again) and first.imag == pytest.approx(2 * first.real)


@pytest.mark.parametrize("width", [1.5, 6])
def test_a_large_matrix_of_nearly_parallel_columns_is_solved_to_a_tight_gap(width):
    """Its first Gram matrices are in single precision."""
    random = np.random.default_rng(0)
    A = np.exp(-0.5 * ((np.arange(1100)[:, np.newaxis] - np.linspace(0, 1100, 2000)) / width) ** 2)
    y = A[:, random.choice(2000, 40)] @ random.standard_normal(40) + 1e-3 * random.standard_normal(1100)
    penalty = 1e-4 * np.abs(A.T @ y).max()
    result = mpiamp.solve(A, y, penalty=penalty, tol=1e-8)
    gradient, used = A.T @ (y - A @ result.x), result.x != 0
    assert result.converged and np.abs(gradient).max() < (1 + 1e-6) * penalty
    np.testing.assert_allclose(gradient[used], penalty * np.sign(result.x[used]), rtol=1e-5)
