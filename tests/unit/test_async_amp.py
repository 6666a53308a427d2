"""Barrier-free AMP in one process, against MP-AMP."""

from functools import cache

import numpy as np
import pytest

import mpiamp
from mpiamp.api import prepare
from mpiamp.errors import ConvergenceWarning
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import scripted
from mpiamp.synthetic import Recipe


@cache
def noisy(seed=0):
    return Recipe(600, 2000, rate=0.1, snr_db=15, seed=seed).make()


def play(A, y, periods, **options):
    settings = Settings(method="async-amp", **options)
    return scripted.run(prepare(A, y, World(), "rows", settings), settings, periods)


@pytest.mark.parametrize("denoiser", ["mixture", "bernoulli-gaussian", "soft"])
def test_ranks_of_one_speed_give_the_iterates_of_mp_amp(denoiser):
    A, y, _ = noisy()
    with pytest.warns(ConvergenceWarning):
        reference = mpiamp.solve(A, y, method="mp-amp", denoiser=denoiser, max_iterations=8, threads=1)
    np.testing.assert_allclose(
        play(A, y, [1] * 3, denoiser=denoiser, max_iterations=8).x, reference.x, atol=1e-9
    )


@pytest.mark.parametrize("periods", [[1, 1, 1, 20], [10, 1], [1, 2, 3, 5]])
def test_slow_ranks_rows_count_on_noisy_data(periods):
    A, y, x = noisy()
    reference = mpiamp.solve(A, y, method="mp-amp", threads=1)
    run = play(A, y, periods)
    assert run.converged and run.reliability.min() > 0.95
    assert abs(20 * np.log10(np.linalg.norm(run.x - x) / np.linalg.norm(reference.x - x))) < 0.1
    assert run.iterations.min() < reference.iterations


def test_a_silent_rank_does_not_hold_up_noiseless_data():
    A, y, x = Recipe(300, 1000, 20).make()
    even, limping = play(A, y, [1] * 5), play(A, y, [10_000, 1, 1, 1, 1])
    assert limping.converged and limping.time_steps <= 1.5 * even.time_steps
    assert limping.reliability[0] == 0
    np.testing.assert_allclose(limping.x, x, atol=1e-6)


def test_ranks_too_thin_for_stoiht():
    A, y, _ = Recipe(120, 400, 10).make()
    assert play(A, y, [1] * 60).converged


@pytest.mark.parametrize("options", [{}, {"damping": 0.6}, {"denoiser": "soft"}, {"noise_variance": 0.01}])
def test_one_rank_reports_what_mp_amp_does(options):
    A, y, _ = noisy(1)
    ours, theirs = (mpiamp.solve(A, y, method=each, threads=1, **options) for each in ("async-amp", "mp-amp"))
    assert ours.converged
    assert np.linalg.norm(ours.x - theirs.x) < 0.01 * np.linalg.norm(theirs.x)
    assert ours.noise_variance == pytest.approx(theirs.noise_variance, rel=0.05)
    assert ours.estimated_nmse == pytest.approx(theirs.estimated_nmse, rel=0.05)


@pytest.mark.parametrize("matrix", ["gaussian", "complex", "binary", "polynomial"])
def test_exact_recovery(matrix):
    A, y, x = Recipe(300, 1000, 20, matrix=matrix).make()
    result = mpiamp.solve(A, y, method="async-amp", threads=1)
    assert result.converged and np.array_equal(result.x != 0, x != 0)
    np.testing.assert_allclose(result.x, x, atol=1e-9)


def test_divergence_is_reported():
    A, y, _ = Recipe(100, 300, 10, matrix="conditioned", condition=1e4).make()
    with pytest.warns(ConvergenceWarning):
        result = mpiamp.solve(A, y, method="async-amp", damping=1, threads=1)
    assert not result.converged and np.isfinite(result.x).all()


def test_goes_on_from_a_checkpoint(tmp_path):
    A, y, _ = noisy()
    whole = mpiamp.solve(A, y, method="async-amp", threads=1)
    options = {"method": "async-amp", "checkpoint": tmp_path / "state.h5", "threads": 1}
    with pytest.warns(ConvergenceWarning):
        first = mpiamp.solve(A, y, max_iterations=20, **options)
    second = mpiamp.solve(A, y, **options)
    assert second.converged
    assert second.history["residual_norm"][20] == pytest.approx(first.residual_norm, rel=0.01)
    assert np.linalg.norm(second.x - whole.x) < 0.01 * np.linalg.norm(whole.x)
