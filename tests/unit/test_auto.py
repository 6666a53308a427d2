"""VAMP and the default policy, in one process."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from suites import SUITES

import mpiamp
from mpiamp.api import prepare
from mpiamp.linalg.gram import ShortGram
from mpiamp.linalg.ridge import DirectStep, IterativeStep
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import engines
from mpiamp.synthetic import Recipe

HARD_MATRICES = [
    {"matrix": "binary"},
    {"matrix": "conditioned"},
    {"matrix": "conditioned", "condition": 1e4},
    {"matrix": "correlated"},
    {"matrix": "spread"},
    {"matrix": "fourier"},
]


def uncertain(result):
    return any("uncertain" in note for note in result.notes)


@pytest.mark.parametrize("kind", HARD_MATRICES, ids=str)
def test_hard_matrices(kind):
    A, y, x = Recipe(300, 1000, sparsity=30, snr_db=40, **kind).make()
    result = mpiamp.solve(A, y, true_x=x)
    assert result.converged
    assert result.nmse < 10**-3.5
    assert result.notes[0].startswith(f"auto chose {result.method}: ")
    assert not uncertain(result)


def test_a_gaussian_matrix_gets_amp_and_nothing_else():
    A, y, _ = Recipe(300, 1000, rate=0.1, snr_db=15).make()
    result, plain = mpiamp.solve(A, y, compact=False), mpiamp.solve(A, y, method="mp-amp")
    assert (result.method, result.iterations) == ("mp-amp", plain.iterations)


@pytest.mark.parametrize("shape", [(60, 150), (150, 60)])
@pytest.mark.parametrize("matrix", ["correlated", "complex"])
def test_linear_steps_are_ridge_regressions(shape, matrix):
    A, y, _ = Recipe(*shape, sparsity=20, snr_db=10, matrix=matrix).make()
    problem = prepare(A, y, World(), "rows", Settings(method="vamp", intercept=True))
    A, y = problem.block.panel(slice(None), slice(None)), problem.y

    def expected(ridge):
        hat = np.linalg.solve(A.conj().T @ A + ridge * np.eye(shape[1]), A.conj().T)
        return hat @ y, np.trace(hat @ A).real

    direct = DirectStep(problem).correct(y, 1.0, 0.1, learn_noise=True)
    d, freedom = expected(direct.noise / direct.variance)
    np.testing.assert_allclose(direct.d, d, atol=1e-9)
    np.testing.assert_allclose(direct.fitted, A @ d, atol=1e-9)
    assert direct.freedom == pytest.approx(freedom)

    iterative = IterativeStep(problem, 0).correct(y, 1.0, 0.1, learn_noise=True)
    d, freedom = expected(0.1)
    assert np.linalg.norm(iterative.d - d) < 0.03 * np.linalg.norm(d)
    assert iterative.freedom == pytest.approx(freedom, rel=0.3)


@pytest.mark.parametrize("shape", [(200, 500), (500, 200)])
@pytest.mark.parametrize("direct", [True, False])
def test_vamp_nears_least_squares_on_the_true_support(monkeypatch, shape, direct):
    monkeypatch.setattr(ShortGram, "affordable", lambda self: direct)
    A, y, x = Recipe(*shape, sparsity=15, snr_db=40, matrix="conditioned").make()
    result = mpiamp.solve(A, y, method="vamp")
    oracle = np.linalg.lstsq(A[:, x != 0], y)[0]
    assert result.converged
    assert result.details["linear_step"] == ("direct" if direct else "conjugate gradients")
    assert np.linalg.norm(result.x - x) < 2 * np.linalg.norm(oracle - x[x != 0])
    assert result.noise_variance == pytest.approx(np.mean((y - A @ x) ** 2), rel=0.3)


@pytest.mark.parametrize("matrix", ["gaussian", "correlated", "binary", "fourier"])
def test_pure_noise_is_not_fitted(matrix):
    A = Recipe(100, 200, sparsity=1, matrix=matrix).make()[0]
    for seed in range(2):
        y = np.random.default_rng(seed).standard_normal(100)
        result = mpiamp.solve(A, y)
        assert np.linalg.norm(A @ result.x) < 0.3 * np.linalg.norm(y)
        assert uncertain(result)


@pytest.mark.parametrize("matrix", ["gaussian", "conditioned"])
def test_beyond_the_threshold_the_error_is_owned_up_to(matrix):
    problems = [Recipe(100, 500, sparsity=80, matrix=matrix, seed=seed).make() for seed in range(5)]
    results = [mpiamp.solve(A, y, true_x=x) for A, y, x in problems]
    assert all(map(uncertain, results))
    assert 1 / 2 < np.exp(np.mean([np.log(each.estimated_nmse / each.nmse) for each in results])) < 2


def test_chains_that_disagree_do_not_claim_a_small_error():
    for seed in (5, 7):
        A, y, x = Recipe(100, 500, sparsity=80, matrix="conditioned", seed=seed).make()
        result = mpiamp.solve(A, y, true_x=x)
        assert uncertain(result) and result.estimated_nmse > result.nmse / 4


def test_support_probabilities_are_calibrated():
    A, random = Recipe(600, 1200, sparsity=1).make()[0], np.random.default_rng(0)
    signals = random.standard_normal((1200, 200)) * (random.random((1200, 200)) < 0.15)
    claimed = mpiamp.solve(A, A @ signals + 0.2 * random.standard_normal((600, 200))).support_probability
    tenth = np.minimum(10 * claimed, 9).astype(int).ravel()
    gap = np.bincount(tenth, ((signals != 0) - claimed).ravel()) / np.bincount(tenth)
    assert np.abs(gap).max() < 0.05, gap


def test_denoising_under_the_identity():
    x = np.zeros(300)
    x[:20] = 3
    y = x + 0.3 * np.random.default_rng(0).standard_normal(300)
    assert np.linalg.norm(mpiamp.solve(np.eye(300), y).x - x) < 0.5 * np.linalg.norm(y - x)


@pytest.mark.parametrize(("nonzeros", "values"), [(20, np.positive), (15, np.sign)])
def test_small_problems_past_the_reach_of_basis_pursuit(nonzeros, values):
    for seed in range(4):
        A, _, x = Recipe(50, 128, sparsity=nonzeros, seed=seed).make()
        assert mpiamp.solve(A, A @ values(x), true_x=values(x)).nmse < 1e-20


@pytest.mark.parametrize("precision", [np.float64, np.float32])
def test_a_search_does_not_mistake_noise_for_an_exact_fit(precision):
    for rows, columns in [(12, 400), (20, 20), (30, 60)]:
        A, y, _ = Recipe(rows, columns, sparsity=2, snr_db=20).make()
        assert mpiamp.solve(A.astype(precision), y.astype(precision)).estimated_nmse > 1e-4


def test_duplicate_columns_are_pointed_out():
    A, y, x = Recipe(30, 60, sparsity=3).make()
    assert len(mpiamp.solve(A, y).notes) == 1
    twinned = mpiamp.solve(np.column_stack([A, -2 * A[:, x.argmax()]]), y)
    assert f"not unique: columns {x.argmax()} and 60" in twinned.notes[-1]


def test_spikes_under_a_smooth_wavelet_are_not_smeared():
    lag = np.subtract.outer(np.arange(220), np.arange(220)) * 0.31
    A = (1 - 2 * lag**2) * np.exp(-(lag**2))
    x = np.zeros(220)
    x[[8, 13, 35, 90, 150, 163, 219]] = [-0.7, -0.6, 1, 0.3, -0.5, -1.3, 1.3]
    y = A @ x + 0.003 * np.random.default_rng(0).standard_normal(220)
    assert mpiamp.solve(A, y, true_x=x).nmse < 1e-3


def test_spgl1_demo(data):
    demo = np.load(data / "spgl1_demo.npz")
    assert mpiamp.solve(demo["A"], demo["y"], true_x=demo["x"]).nmse < 1e-12


@pytest.mark.parametrize("seed", range(2))
def test_leukemia_is_predicted_better_than_by_a_tuned_lasso(data, seed):
    A, y = (np.load(data / "leukemia.npz")[name] for name in "Ay")
    errors = []
    for fold in range(5):
        held = np.arange(len(y)) % 5 == fold
        result = mpiamp.solve(A[~held], y[~held], intercept=True, seed=seed)
        errors.append(np.mean((y[held] - result.predict(A[held])) ** 2) / y.var())
    assert np.mean(errors) < 0.35


def test_the_regression_example(capsys):
    names = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "examples" / "regression.py"))
    assert names["errors"]["mpiamp"] < 1.05 * names["errors"]["LassoCV"]
    assert "auto chose" in capsys.readouterr().out


def test_four_of_many_nearly_dependent_columns_are_found():
    t = np.linspace(0, 10, 1000)
    terms = [np.cos(t / 3) ** i * t**j for i in range(7) for j in range(7)]
    A, x = np.transpose(terms), np.isin(np.arange(49), [1, 9, 17, 24]) * 1.0
    assert mpiamp.solve(A, A @ x, true_x=x).nmse < 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_a_dense_x_under_a_singular_blur_is_not_taken_for_an_exactly_sparse_one(seed):
    A = np.exp(-0.5 * ((np.arange(80) - np.arange(80)[:, np.newaxis]) / 2.9) ** 2)
    x = np.cumsum(np.random.default_rng(seed).standard_normal(80))
    result = mpiamp.solve(A, A @ x, true_x=x)
    assert result.nmse < (0.5 if result.uncertain else 0.01)


def test_a_batch_is_spared_an_engine_that_gains_nothing(monkeypatch):
    random, sizes = np.random.default_rng(0), []
    A, X = (
        random.standard_normal((60, 120)),
        random.standard_normal((120, 40)) * (random.random((120, 40)) < 0.05),
    )
    monkeypatch.setattr(
        engines, "vamp", lambda monitors, _: sizes.append(len(monitors)) or [None] * len(monitors)
    )
    result = mpiamp.solve(A, A @ X + 1.5 * random.standard_normal((60, 40)), true_x=X)
    assert sum(each["uncertain"] for each in result.details["each"]) > 20 > 10 > sum(sizes) > 0


@pytest.mark.parametrize("seed", range(3))
def test_chains_that_fit_y_far_below_their_noise_lead_to_the_exact_answer(seed):
    problem = SUITES["small"].families["near-twins"].draw(753)
    result = mpiamp.solve(problem.A, problem.y, true_x=problem.x, seed=seed)
    assert result.nmse < 1e-20
