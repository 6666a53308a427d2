"""The search and the sampler over supports."""

import math
from itertools import product

import numpy as np
import pytest
from suites import SUITES
from thread_ranks import on_ranks

import mpiamp
from mpiamp.machine.kernels import native
from mpiamp.settings import Settings
from mpiamp.solvers.supports.chains import Design, Draws, Sampler
from mpiamp.synthetic import Recipe


def never():
    return False


def sampler_of(A, y, noise=0.0):
    design = Design(np.asfortranarray(A), np.ones(A.shape[1]), len(A))
    return Sampler(design, y.T.reshape(1, -1, len(A)), np.full(1, noise), Settings(), never)


@pytest.mark.parametrize("isa", native.instruction_sets())
@pytest.mark.parametrize(("matrix", "sides"), [("correlated", 1), ("complex", 1), ("gaussian", 2)])
def test_sweeps_draw_from_the_posterior(matrix, sides, isa):
    """Against a sum over all supports and all rungs of each member, under a known noise."""
    A, y, _ = Recipe(6, 3, 1, snr_db=3, matrix=matrix).make()
    Y, noise = np.column_stack([y, y[::-1]])[:, :sides], 0.3 * np.mean(np.abs(y) ** 2)
    ridges, half = 0.125 * 8.0 ** -np.arange(4), 1 if matrix == "complex" else 0.5
    usable = noise * sides < 30 * np.sum(np.abs(Y) ** 2) * ridges
    base, odds, inclusion, mean = (
        np.where(usable, 1 / usable.sum(), 1e-3),
        0,
        np.zeros(3),
        np.zeros_like(A.T @ Y),
    )
    for rungs in product(range(-1, 4), repeat=3):
        index = [j for j, rung in enumerate(rungs) if rung >= 0]
        weight, counts, variances = 1 / (len(index) + 1) / math.comb(3, len(index)), base.copy(), np.zeros(3)
        for j in index:
            weight, variances[j] = weight * counts[rungs[j]] / counts.sum(), 1 / ridges[rungs[j]]
            counts[rungs[j]] += 1
        covariance = np.eye(6) + A * variances @ A.conj().T
        solved = np.linalg.solve(covariance, Y)
        weight *= np.exp(-half * (np.vdot(Y, solved).real / noise + sides * np.linalg.slogdet(covariance)[1]))
        odds, inclusion[index] = odds + weight, inclusion[index] + weight
        mean += weight * variances[:, np.newaxis] * (A.conj().T @ solved)
    sampler, before = sampler_of(A, Y, noise), native.isa()
    native.set_isa(isa)
    draws = Draws(sampler.design, sampler.chains([np.zeros((1, sides, 3), A.dtype)], 20000))
    native.set_isa(before)
    np.testing.assert_allclose(draws.probability[0], inclusion / odds, atol=0.02)
    np.testing.assert_allclose(draws.mean[0].T, mean / odds, atol=0.03 * np.abs(mean / odds).max())


def test_the_draws_score_any_answer():
    ratios = []
    for seed in range(8):
        A, y, x = Recipe(40, 80, 4, snr_db=20, matrix="correlated", seed=seed).make()
        sampler = sampler_of(A, y)
        draws, least_norm = (
            Draws(sampler.design, sampler.chains([None, None])),
            np.linalg.lstsq(A, y)[0],
        )
        nmse = [np.sum((each - x) ** 2) / np.sum(x**2) for each in (least_norm, draws.mean)]
        assert draws.errors(least_norm.reshape(1, 1, -1))[0] == pytest.approx(nmse[0], rel=0.5)
        ratios.append(draws.errors(draws.mean)[0] / nmse[1])
    assert 0.5 < np.median(ratios) < 4


def test_two_steps_that_help_only_together():
    A, x = np.tri(150), np.zeros(150)
    x[[60, 63]] = 9, -9
    y = A @ x + np.random.default_rng(0).standard_normal(150) + 3
    result = mpiamp.solve(A, y, intercept=True, true_x=x)
    assert result.nmse < 0.05 and result.support_probability[[60, 63]].min() > 0.8
    for split in ("rows", "columns"):
        assert np.linalg.norm(on_ranks(A, y, split, intercept=True).x - x) < 0.25 * np.linalg.norm(x)


def test_a_smooth_tiny_residual_is_not_fitted():
    t = np.linspace(0, 3, 2000)
    A = np.vander(np.sin(t), 8, increasing=True) * np.cos(t)[:, np.newaxis]
    result = mpiamp.solve(A, A[:, 2] + 1e-6 * np.sin(2 * t + 1))
    np.testing.assert_allclose(result.x, np.eye(8)[2], atol=1e-5)
    assert np.count_nonzero(result.support_probability > 0.1) == 1 and result.estimated_nmse != 0


def test_noise_under_the_identity_is_not_taken_for_signal():
    x = 20.0 * (np.arange(60) % 20 == 0)
    result = mpiamp.solve(np.eye(60), x + np.random.default_rng(0).standard_normal(60), true_x=x)
    assert result.nmse < 0.01 and 1e-3 < result.estimated_nmse < 0.02


def test_correlated_noise_is_allowed_for():
    A, x = np.tri(150), np.zeros(150)
    x[[40, 90]] = 5, -8
    noise = np.convolve(np.random.default_rng(0).standard_normal(151), [0.1, -0.1], "valid")
    result = mpiamp.solve(A, A @ x + noise, true_x=x)
    assert result.nmse < 1e-3 and result.nmse / 10 < result.estimated_nmse < 1e-3


def test_a_fit_on_columns_that_are_dependent_to_rounding_is_not_called_exact():
    problem = SUITES["small"].families["wavelet"].draw(3034)
    result = mpiamp.solve(problem.A, problem.y, true_x=problem.x)
    assert result.uncertain or result.nmse < 1e-3
