"""The search and the sampler over supports."""

from itertools import combinations

import numpy as np
import pytest
from thread_ranks import on_ranks

import mpiamp
from mpiamp.solvers.supports.greedy import Greedy
from mpiamp.solvers.supports.sampler import _sweep, sample
from mpiamp.solvers.supports.support import Dictionary, Support
from mpiamp.synthetic import Recipe


def never():
    return False


def dictionary_of(*shape, **kind):
    A, y, x = Recipe(*shape, **kind).make()
    return Dictionary(A, y[:, np.newaxis]), x[:, np.newaxis]


@pytest.mark.parametrize("ridge", [0.0, 0.3])
def test_updates_agree_with_a_new_factorisation(ridge):
    A, y, _ = Recipe(20, 30, 3, snr_db=10, matrix="complex").make()
    dictionary = Dictionary(A, np.column_stack([y, y[::-1]]))
    start = Support.of(dictionary, np.array([3, 7, 11]), ridge)
    updated, fresh = (
        start.plus(20).without(1).plus(7),
        Support.of(dictionary, np.array([3, 11, 20, 7]), ridge),
    )
    for name in ("H", "T", "beta", "s", "q", "misfit"):
        np.testing.assert_allclose(getattr(updated, name), getattr(fresh, name), atol=1e-10)
    swapped = Support.of(dictionary, np.array([3, 11, 25]), ridge).misfit
    assert start.misfit + start.losses()[1] - start.prospects(1)[1][25] == pytest.approx(swapped)


@pytest.mark.parametrize("seed", range(4))
def test_the_search_finds_the_best_triple(seed):
    dictionary, _ = dictionary_of(20, 16, 3, snr_db=20, matrix="correlated", correlation=0.95, seed=seed)
    (greedy := Greedy(dictionary, never)).run([])
    misfits = [
        np.linalg.lstsq(dictionary.A[:, each], dictionary.Y)[1][0] for each in combinations(range(16), 3)
    ]
    assert greedy.best[3][0] == pytest.approx(min(misfits))


def test_sweeps_draw_from_the_posterior():
    dictionary, _ = dictionary_of(8, 5, 2, snr_db=5, matrix="correlated")
    (A, y), noise, variance = (dictionary.A, dictionary.Y[:, 0]), 0.1, 0.8
    odds, inclusion = 0, np.zeros(5)
    for index in (list(each) for size in range(4) for each in combinations(range(5), size)):
        size = len(index)
        covariance = noise * np.eye(8) + variance * A[:, index] @ A[:, index].T
        likelihood = np.exp(-y @ np.linalg.solve(covariance, y) / 2) / np.sqrt(np.linalg.det(covariance))
        weight = likelihood / (size + 1) / len(list(combinations(range(5), size)))
        odds, inclusion[index] = odds + weight, inclusion[index] + weight
    support, counts = Support.of(dictionary, np.zeros(0, int), noise / variance), np.zeros(5)
    random = np.random.default_rng(0)
    for _ in range(1200):
        support = _sweep(support, 3, noise, random)
        counts[support.index] += 1
    np.testing.assert_allclose(counts / 1200, inclusion / odds, atol=0.05)


def test_the_draws_score_any_answer():
    ratios = []
    for seed in range(8):
        dictionary, x = dictionary_of(40, 80, 4, snr_db=20, matrix="correlated", seed=seed)
        draws = sample(dictionary, [np.flatnonzero(x)], None, 0, never)
        least_norm = np.linalg.lstsq(dictionary.A, dictionary.Y)[0]
        assert draws.squared_error(least_norm) == pytest.approx(np.sum((least_norm - x) ** 2), rel=0.5)
        ratios.append(draws.squared_error(draws.mean()) / np.sum((draws.mean() - x) ** 2))
    assert 0.5 < np.median(ratios) < 4


def test_two_steps_that_help_only_together():
    A, x = np.tri(150), np.zeros(150)
    x[[60, 63]] = 9, -9
    y = A @ x + np.random.default_rng(0).standard_normal(150) + 3
    result = mpiamp.solve(A, y, intercept=True, true_x=x)
    assert (
        result.method == "search" and result.nmse < 0.05 and result.support_probability[[60, 63]].min() > 0.8
    )
    for split in ("rows", "columns"):
        assert np.linalg.norm(on_ranks(A, y, split, intercept=True).x - x) < 0.25 * np.linalg.norm(x)


def test_a_smooth_tiny_residual_is_not_fitted():
    t = np.linspace(0, 3, 2000)
    A = np.vander(np.sin(t), 8, increasing=True) * np.cos(t)[:, np.newaxis]
    result = mpiamp.solve(A, A[:, 2] + 1e-6 * np.sin(2 * t + 1))
    np.testing.assert_allclose(result.x, np.eye(8)[2], atol=1e-5)
    assert np.count_nonzero(result.x) == 1 and result.estimated_nmse is None


def test_noise_under_the_identity_is_not_taken_for_signal():
    x = 20.0 * (np.arange(60) % 20 == 0)
    result = mpiamp.solve(np.eye(60), x + np.random.default_rng(0).standard_normal(60), true_x=x)
    assert result.nmse < 0.01 and 1e-3 < result.estimated_nmse < 0.02


def test_correlated_noise_leaves_the_error_unclaimed():
    A, x = np.tri(150), np.zeros(150)
    x[[40, 90]] = 5, -8
    noise = np.convolve(np.random.default_rng(0).standard_normal(151), [0.1, -0.1], "valid")
    result = mpiamp.solve(A, A @ x + noise, true_x=x)
    assert result.nmse < 1e-3 and result.estimated_nmse is None and result.support_probability is None
