"""The short cuts that save time must not cost accuracy."""

import numpy as np
import pytest
import scipy.sparse
from thread_ranks import on_ranks

import mpiamp
from mpiamp.synthetic import Recipe


def thin(nonzeros, noise, dtype=float, seed=0):
    random, x = np.random.default_rng(seed), np.zeros(8000, dtype)
    A = scipy.sparse.csr_array(
        (random.standard_normal(80_000), (random.integers(1500, size=80_000), np.arange(80_000) // 10))
    )
    x[random.choice(8000, nonzeros, replace=False)] = random.standard_normal((nonzeros, 2)) @ [
        1,
        1j if dtype is complex else 0,
    ]
    return A, A @ x + noise * np.std(A @ x) * random.standard_normal(1500), x


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_pursuit_nears_least_squares_on_the_true_support(dtype):
    A, y, x = thin(60, 0.01, dtype)
    result, oracle = mpiamp.solve(A, y, true_x=x), np.linalg.lstsq(A[:, x != 0].toarray(), y)[0]
    assert result.method == "pursuit"
    assert result.nmse < 2 * np.sum(np.abs(oracle - x[x != 0]) ** 2) / np.sum(np.abs(x) ** 2)
    assert 0.2 < result.estimated_nmse / result.nmse < 5


def test_the_pursuit_beats_least_squares_on_the_entries_that_it_would_keep():
    gains = []
    for seed in range(12):
        A, y, x = thin(100, 0.05, seed=seed)
        result = mpiamp.solve(A, y, true_x=x)
        noise, energies = np.var(y - A @ x), A.power(2).sum(axis=0)
        kept = np.flatnonzero(result.x**2 * energies > 14 * noise)  # the level of even odds
        fit = np.zeros_like(x)
        fit[kept] = np.linalg.lstsq(A[:, kept].toarray(), y)[0]
        assert result.method == "pursuit"
        gains.append(np.sum(energies * (fit - x) ** 2) / np.sum(energies * (result.x - x) ** 2))
    assert np.mean(gains) > 1.02


def test_the_pursuit_is_exact_without_noise_and_resumes(tmp_path):
    A, y, x = thin(60, 0)
    with pytest.warns(mpiamp.ConvergenceWarning):
        mpiamp.solve(A, y, max_iterations=2, checkpoint=tmp_path / "state")
    result = mpiamp.solve(A, y, true_x=x, checkpoint=tmp_path / "state")
    assert result.method == "pursuit" and result.nmse < 1e-20 and result.estimated_nmse == 0


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_the_pursuit_on_ranks(split, private):
    A, y, _ = thin(60, 0.01)
    np.testing.assert_allclose(
        on_ranks(A, y, split, scipy.sparse.csr_array, private=private).x, mpiamp.solve(A, y).x, atol=1e-6
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_noisy_run_stops_once_more_would_not_show_unless_a_tolerance_is_given(seed):
    A, y, x = Recipe(1000, 3000, 250, snr_db=18, seed=seed).make()
    quick, told = mpiamp.solve(A, y, true_x=x), mpiamp.solve(A, y, true_x=x, tol=1e-4)
    assert quick.iterations < 0.7 * told.iterations and quick.nmse < 1.015 * told.nmse
    np.testing.assert_allclose(told.x, mpiamp.solve(A, y, method="mp-amp").x, atol=1e-12)


def test_many_right_hand_sides_on_a_dictionary_beat_a_pursuit_that_is_told_the_noise():
    from sklearn.linear_model import orthogonal_mp

    random, A = np.random.default_rng(0), np.cos(np.pi * np.outer(np.arange(48) + 0.5, np.arange(144)) / 144)
    A /= np.linalg.norm(A, axis=0)
    clean = A @ (random.standard_normal((144, 100)) * (random.random((144, 100)) < 0.02))
    Y = clean + 0.1 * random.standard_normal(clean.shape)
    result, greedy = mpiamp.solve(A, Y), orthogonal_mp(A, Y, tol=48 * 0.115**2)
    assert np.linalg.norm(A @ result.x - clean) < np.linalg.norm(A @ greedy - clean)


@pytest.mark.parametrize("snr_db", [None, 25])
def test_a_large_correlated_a_is_sampled(snr_db):
    A, y, x = Recipe(700, 3200, 30, snr_db=snr_db, matrix="correlated").make()
    result, oracle = mpiamp.solve(A, y, true_x=x), np.linalg.lstsq(A[:, x != 0], y)[0]
    assert result.method == "gibbs-amp" and np.all(x[result.support_probability > 0.95] != 0)
    assert result.nmse < 4 * np.sum((oracle - x[x != 0]) ** 2) / np.sum(x**2) + 1e-20
    for split in ("rows", "columns"):
        assert np.linalg.norm(on_ranks(A, y, split).x - result.x) < 0.03 * np.linalg.norm(x)
