"""AMP on one process, against the plain algorithm and against theory."""

import numpy as np
import pytest
from reference import bernoulli_gaussian, gaussian_problem, poster_amp, relative_error, serial_amp

import mpiamp
from mpiamp.synthetic import Recipe
from mpiamp.theory.soft_threshold import minimax
from mpiamp.theory.state_evolution import GaussianMixture, noise_variance, predict_mse

both_methods = pytest.mark.parametrize("method", ["mp-amp", "c-mp-amp"])
unconverged = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


@both_methods
@unconverged
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("order", "CF")
def test_iterates_are_those_of_plain_amp(method, is_complex, order):
    A, y, _ = gaussian_problem(150, 400, 30, noise=0.02, is_complex=is_complex)
    for iterations in (1, 2, 7):
        options = {"rate": 0.08, "variance": 1.3, "max_iterations": iterations, "finish": False}
        result = mpiamp.solve(np.asarray(A, order=order), y, method=method, **options)
        assert relative_error(result.x, serial_amp(A, y, bernoulli_gaussian(0.08, 1.3), iterations)) < 1e-11
        assert result.history["residual_norm"][-1] == pytest.approx(np.linalg.norm(y - A @ result.x))


@both_methods
@unconverged
def test_damping_mixes_new_and_old(method):
    A, y, _ = gaussian_problem(150, 400, 30, noise=0.02)
    result = mpiamp.solve(A, y, method=method, rate=0.08, variance=1, damping=0.6, max_iterations=6)
    assert relative_error(result.x, poster_amp([A], y, bernoulli_gaussian(0.08, 1), [1] * 6, 0.6)) < 1e-11
    assert result.history["residual_norm"][-1] == pytest.approx(result.residual_norm)


@both_methods
@pytest.mark.parametrize("denoiser", ["mixture", "bernoulli-gaussian", "soft"])
@pytest.mark.parametrize("seed", range(4))
def test_noiseless_problems_are_recovered_exactly(method, denoiser, seed):
    A, y, x = gaussian_problem(200, 600, 25, seed, is_complex=seed == 3)
    result = mpiamp.solve(A, y, method=method, denoiser=denoiser)
    assert result.converged
    assert relative_error(result.x, x) < 1e-11
    assert np.array_equal(result.x != 0, x != 0)


@both_methods
def test_amp_alone_reaches_rounding(method):
    A, y, x = gaussian_problem(200, 600, 25)
    result = mpiamp.solve(A, y, method=method, finish=False)
    assert result.converged
    assert relative_error(result.x, x) < 1e-11


def test_the_learned_prior_and_noise_are_near_the_true_ones():
    A, y, x = Recipe(1500, 5000, rate=0.1, snr_db=15).make()
    learned = mpiamp.solve(A, y, method="mp-amp", true_x=x)
    given = mpiamp.solve(A, y, method="mp-amp", true_x=x, rate=0.1, variance=1)
    assert abs(10 * np.log10(learned.nmse / given.nmse)) < 0.3
    assert learned.details["prior"]["rate"] == pytest.approx(0.1, rel=0.25)
    assert learned.noise_variance == pytest.approx(np.mean((y - A @ x) ** 2), rel=0.3)
    assert learned.estimated_nmse == pytest.approx(learned.nmse, rel=0.3)


def test_the_mixture_learns_a_signal_that_is_not_centred():
    A, _, x = gaussian_problem(300, 1000, 90)
    ones = (x != 0) * 1.0
    result = mpiamp.solve(A, A @ ones, method="mp-amp")
    assert relative_error(result.x, ones) < 1e-10
    prior = result.details["prior"]
    assert np.dot(prior["weights"], prior["means"]) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("seed", range(3))
def test_scaling_columns_or_y_scales_the_answer(seed):
    A, y, _ = gaussian_problem(150, 400, 20, seed, noise=0.03)
    factors = 10 ** np.random.default_rng(seed).uniform(-6, 6, 400)
    plain, scaled = (mpiamp.solve(*problem, method="mp-amp") for problem in ((A, y), (A * factors, 1e9 * y)))
    assert relative_error(scaled.x * factors / 1e9, plain.x) < 1e-9
    assert scaled.iterations == plain.iterations


@both_methods
@pytest.mark.parametrize("intercept", [False, True])
def test_column_means_are_harmless(method, intercept):
    A, y, x = Recipe(300, 800, sparsity=25, matrix="binary").make()
    result = mpiamp.solve(A, y + 7 * intercept, method=method, intercept=intercept)
    assert relative_error(result.x, x) < 1e-9
    assert result.intercept == pytest.approx(7 * intercept)
    assert np.allclose(result.predict(A), y + 7 * intercept)


@both_methods
def test_adaptive_damping_rescues_a_matrix_that_breaks_plain_amp(method):
    A, y, x = Recipe(300, 1000, sparsity=25, matrix="correlated", correlation=0.7, snr_db=40).make()
    with pytest.warns(mpiamp.ConvergenceWarning):
        assert not mpiamp.solve(A, y, method=method, damping=1).converged
    result = mpiamp.solve(A, y, method=method, true_x=x)
    assert result.converged and result.details["damping"] < 1 and result.nmse < 1e-3


@both_methods
def test_divergence_is_reported_with_a_finite_x(method):
    A, y, _ = Recipe(100, 300, sparsity=10, matrix="conditioned", condition=1e8, snr_db=30).make()
    with pytest.warns(mpiamp.ConvergenceWarning, match="diverged"):
        result = mpiamp.solve(A, y, method=method, damping=1)
    assert result.status == "diverged"
    assert np.isfinite(result.x).all()


@both_methods
def test_several_right_hand_sides_give_the_answers_of_each_alone(method):
    A, y, _ = gaussian_problem(150, 400, 20, noise=0.03)
    sides = np.stack([y, np.zeros(150), A[:, 3] - A[:, 9], -5 * y, y + A[:, 7]], axis=1)
    together = mpiamp.solve(A, sides, method=method)
    assert together.converged and together.predict(A).shape == sides.shape
    for x, side in zip(together.x.T, sides.T, strict=True):
        assert np.allclose(x, mpiamp.solve(A, side, method=method).x, atol=1e-9)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["gaussian", "spread", "complex", "light tails", "heavy tails"])
def test_the_compact_copy_does_not_change_the_answer(kind, order, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    stream = np.random.default_rng(0)
    A, y, x = Recipe(500, 1500, rate=0.06, snr_db=25, matrix="gaussian" if "tails" in kind else kind).make()
    if "tails" in kind:
        A = stream.standard_t(3, A.shape) if kind == "heavy tails" else stream.uniform(-1, 1, A.shape)
        y = A @ x + 0.5 * stream.standard_normal(500)
    A = np.asarray(A, order=order)
    fast, exact = (mpiamp.solve(A, y, method="mp-amp", tol=1e-4, compact=each) for each in (True, False))
    assert fast.details["compact"] == (kind != "heavy tails")
    assert relative_error(fast.x, exact.x) < 1e-4


def test_state_evolution_matches_an_independent_computation():
    table = {
        1: [-12.54, -14.25, -15.61, -17.75, -20.91, -21.94, -22.23],
        2: [-12.96, -14.95, -16.51, -18.90, -21.66, -22.16, -22.23],
        4: [-13.03, -15.09, -16.71, -19.17, -21.79, -22.18, -22.23],
    }
    for inner, expected in table.items():
        mse = predict_mse(9000, [10_000] * 3, 0.1, noise_variance(9000, 30_000, 0.1, 15), [inner], 60)
        assert np.allclose(10 * np.log10(mse)[[0, 1, 2, 4, 9, 14, 59]], expected, atol=0.02)


def test_with_one_inner_iteration_the_split_does_not_change_state_evolution():
    uneven = predict_mse(300, [100, 0, 650, 250], 0.05, 1e-3, [1], 10)
    assert np.allclose(uneven, predict_mse(300, [1000], 0.05, 1e-3, [1], 10))


@pytest.mark.parametrize("tau2", [1e-12, 1e-2, 3.0])
def test_mmse_matches_simulation(tau2):
    stream = np.random.default_rng(0)
    x = stream.standard_normal(400_000) * (stream.random(400_000) < 0.2)
    estimate, _ = bernoulli_gaussian(0.2, 1)(x + np.sqrt(tau2) * stream.standard_normal(x.size), tau2)
    assert GaussianMixture.of_rate(0.2).mmse(tau2) == pytest.approx(np.mean((estimate - x) ** 2), rel=0.03)


def test_the_donoho_tanner_curve_has_its_published_value():
    assert minimax(0.5)[0] == pytest.approx(0.3857, abs=1e-3)


@both_methods
def test_the_mean_of_y_is_fitted_though_it_was_shrunk(method):
    A, y, _ = Recipe(300, 800, sparsity=25, matrix="binary", snr_db=20).make()
    residual = y - mpiamp.solve(A, y, method=method).predict(A)
    assert abs(residual.mean()) < 0.02 * residual.std()


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
@pytest.mark.parametrize("seed", range(3))
def test_just_beyond_the_recovery_threshold_the_answer_is_called_uncertain(seed):
    A, y, x = Recipe(700, 1000, sparsity=590, seed=seed).make()
    result = mpiamp.solve(A, y, method="mp-amp", true_x=x)
    assert result.nmse > 1e-3
    assert any("uncertain" in note for note in result.notes)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("kind", ["gaussian", "complex"])
def test_right_hand_sides_share_the_compact_copy_and_each_keeps_its_anchor(kind, order, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    A, y, x = Recipe(500, 1500, rate=0.06, snr_db=25, matrix=kind).make()
    shifted = [A @ np.roll(x, 1) + factor * (y - A @ x) for factor in (0, 0.1, 1, 3)]
    A, sides = np.asarray(A, order=order), np.column_stack([y, *shifted])
    fast, exact = (mpiamp.solve(A, sides, tol=1e-4, compact=each) for each in (True, False))
    assert all(each["compact"] for each in fast.details["each"])
    assert max(map(relative_error, fast.x.T, exact.x.T)) < 1e-4
    assert relative_error(fast.x[:, 1], np.roll(x, 1)) < 1e-11


def test_a_float32_block_gets_its_copy_whenever_memory_is_free(monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    monkeypatch.setattr("mpiamp.operators.dense._SPARE_BYTES", 0)
    A, y, x = Recipe(500, 1500, 20, single=True).make()
    result = mpiamp.solve(A, y, true_x=x)
    assert result.details["compact"] and result.nmse < 1e-12
    monkeypatch.setattr("mpiamp.machine.memory.fits", lambda _: False)
    assert not mpiamp.solve(A, y).details["compact"]


def test_the_early_stop_is_not_fooled_by_the_plateaus_of_a_middling_problem():
    for seed in range(8):
        A, y, x = Recipe(900, 3000, 300, snr_db=15, seed=seed).make()
        early, settled = (mpiamp.solve(A, y, true_x=x, tol=tol) for tol in (None, 1e-4))
        assert early.iterations < settled.iterations and 10 * np.log10(early.nmse / settled.nmse) < 0.12
