"""StoIHT in one process: through `solve`, and on the scripted clock."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.api import prepare
from mpiamp.errors import ConvergenceWarning, InputError
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import scripted
from mpiamp.synthetic import Recipe


@cache
def small(seed=0, sparsity=20, **options):
    return Recipe(300, 1000, sparsity, seed=seed, **options).make()


def solve(A, y, sparsity=20, **options):
    return mpiamp.solve(A, y, method="stoiht", sparsity=sparsity, threads=1, **options)


def play(periods, seed=0, **options):
    settings = Settings(**{"method": "stoiht", "sparsity": 20, "finish": False, **options})
    return scripted.run(prepare(*small(seed)[:2], World(), "rows", settings), settings, periods)


def test_one_rank_without_a_tally_is_serial_stoiht():
    A, y, _ = small()
    A = A / np.linalg.norm(A, axis=0)
    x, random = np.zeros(1000), np.random.default_rng([0, 0])
    for _ in range(50):
        rows = 20 * random.choice(15, p=np.full(15, 1 / 15)) + np.arange(20)
        x = x + A[rows].T @ (y[rows] - A[rows] @ x)
        x[np.argsort(-np.abs(x))[20:]] = 0
    with pytest.warns(ConvergenceWarning):
        result = solve(A, y, tally="none", max_iterations=50)
    assert result.status == "max-iterations"
    np.testing.assert_allclose(result.x, x, atol=1e-10)


@pytest.mark.parametrize("tally", ["bayes", "count", "none"])
@pytest.mark.parametrize("stopping", [{}, {"finish": False, "atol": 1e-7}])
def test_meets_the_papers_criterion(tally, stopping):
    A, y, x = small()
    result = solve(A, y, tally=tally, **stopping)
    assert result.converged
    assert np.linalg.norm(y - A @ result.x) <= 1e-7
    assert np.array_equal(result.x != 0, x != 0)


@pytest.mark.parametrize(
    "kind", [sparse.csr_array, aslinearoperator, np.asfortranarray, np.float32, "complex"]
)
def test_other_kinds_of_matrix(kind):
    A, y, x = Recipe(120, 300, 8, matrix="complex" if kind == "complex" else "gaussian").make()
    result = solve(A if kind == "complex" else kind(A), y, 8)
    assert result.converged
    np.testing.assert_allclose(result.x, x, atol=1e-6)


@pytest.mark.parametrize("finish", [True, False])
def test_noisy_data_stop_near_the_oracle(finish):
    A, y, x = small(snr_db=30)
    result = solve(A, y, finish=finish, true_x=x)
    assert result.converged and result.iterations < 1000
    assert np.count_nonzero(result.x) == 20
    assert result.nmse < 10 * 1e-3 * 20 / 280
    assert 0.5 < result.noise_variance / np.var(y - A @ x) < 1.5


@pytest.mark.parametrize("given", [12, 40])
def test_the_finish_forgives_a_wrong_sparsity(given):
    A, y, x = small()
    result = solve(A, y, given)
    np.testing.assert_allclose(result.x, x, atol=1e-9)
    assert any("20 nonzeros" in note for note in result.notes) == (given < 20)


@pytest.mark.parametrize(
    ("problem", "options", "hint"),
    [
        ({"snr_db": 25}, {"sparsity": 10}, "Raise --sparsity"),
        ({"sparsity": 145}, {"sparsity": 145}, "wrong support"),
        ({"snr_db": 10}, {"noise_variance": 1e-6}, "noise variance given"),
        ({}, {"step_size": 40}, "lower --step-size"),
    ],
)
def test_a_failure_is_not_called_converged(problem, options, hint):
    with pytest.warns(ConvergenceWarning):
        result = solve(*small(**problem)[:2], **options)
    assert result.status == "diverged" and np.isfinite(result.x).all()
    assert any(hint in note for note in result.notes)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sparsity": 200}, "two rows per nonzero"),
        ({"block_probabilities": [1, 1]}, "15 blocks"),
        ({"block_probabilities": [0] + [1] * 14}, "positive"),
        ({"block_probabilities": "even"}, "numbers"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(InputError, match=cause):
        solve(*small()[:2], **options)


def test_goes_on_from_a_checkpoint(tmp_path):
    A, y, _ = small()
    options = {"finish": False, "atol": 1e-7, "checkpoint": tmp_path / "state.h5"}
    with pytest.warns(ConvergenceWarning):
        first = solve(A, y, max_iterations=300, **options)
    second = solve(A, y, **options)
    assert second.converged
    assert second.history["residual_norm"][300] < 5 * first.residual_norm < 0.05 * np.linalg.norm(y)


def test_the_scripted_clock_repeats_itself_and_counts_slow_ranks():
    first, second = (play([1] * 8 + [4] * 2) for _ in range(2))
    assert first.converged and first.time_steps == second.time_steps
    assert np.array_equal(first.x, second.x)
    A, y, _ = small()
    assert np.linalg.norm(y - A @ first.x) <= 1e-7
    assert first.iterations.tolist() == [first.time_steps] * 8 + [first.time_steps // 4] * 2
    assert first.reliability[8:].max() < first.reliability[:8].min()
    assert not play([1] * 8 + [4] * 2, max_iterations=first.time_steps - 1).converged


def test_ten_ranks_that_own_their_rows_need_a_quarter_of_the_serial_steps():
    serial, ten, limping = (
        sum(play(periods, seed, tally=tally).time_steps for seed in range(3))
        for periods, tally in (([1], "none"), ([1] * 10, "bayes"), ([50, 50] + [1] * 8, "bayes"))
    )
    assert ten <= limping <= serial / 4


def test_a_slow_rank_does_not_spoil_the_others_estimate_of_the_residual():
    settings = Settings(method="stoiht", sparsity=20)
    problem = prepare(*small()[:2], World(), "rows", settings)
    workers = scripted.build_workers(problem, settings, 10)
    for now in range(60):
        for worker in workers[: 10 if now % 8 == 0 else 8]:
            worker.step()
            worker.board.publish()
        assert workers[0].residual < 100 * np.linalg.norm(problem.y - problem.forward(workers[0].x))


def test_the_finish_saves_time_steps():
    plain, finished = (play([1, 1, 4], blocks="all", finish=finish) for finish in (False, True))
    assert plain.converged and finished.converged and finished.time_steps < plain.time_steps
    np.testing.assert_allclose(finished.x, small()[2], atol=1e-9)


def test_thin_ranks_work_or_are_sent_to_async_amp():
    assert play([1] * 30).converged
    with pytest.raises(InputError, match="async-amp"):
        play([1] * 60)


@pytest.mark.parametrize("periods", [[], [0], [1.5]])
def test_bad_periods(periods):
    with pytest.raises(InputError, match="periods"):
        play(periods)
