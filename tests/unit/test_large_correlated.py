"""`auto` on an A that is too large for the sampler of supports, against least squares on the true support."""

import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import block_diag
from scipy.signal import lfilter

import mpiamp
from mpiamp.api import solve_block
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
M, N = 500, 4400


def matrix(kind, random):
    entries = random.standard_normal((M, N))
    if kind == "ill-conditioned":
        return np.linalg.qr(entries[:, :M])[0] * np.geomspace(1, 1e-3, M) @ random.standard_normal((M, N))
    if kind == "factors":
        return random.standard_normal((M, 5)) @ random.standard_normal((5, N)) + 0.5 * entries
    if kind == "cosines":
        return np.cos(np.pi * np.outer(np.arange(M) + 0.5, np.arange(N)) / N)
    return lfilter([1], [1, -kind], entries)


def problem(kind, count, snr_db, seed=0, run=1):
    """The nonzeros come in runs of that length."""
    random, x = np.random.default_rng(seed), np.zeros(N)
    places = run * random.choice(N // run, count // run, replace=False)[:, np.newaxis] + np.arange(run)
    A, x[places], noise = (
        matrix(kind, random),
        random.standard_normal(places.shape),
        random.standard_normal(M),
    )
    return A, A @ x + noise * np.sqrt(np.mean((A @ x) ** 2)) * 10 ** (-snr_db / 20), x


def best_error(A, y, x):
    return np.sum((np.linalg.lstsq(A[:, x != 0], y)[0] - x[x != 0]) ** 2) / np.sum(x**2)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("kind", "count", "snr_db"),
    [("ill-conditioned", 75, 300), ("ill-conditioned", 45, 35), (0.9, 40, 35), ("factors", 40, 35)],
)
def test_the_error_is_near_the_least_possible(kind, count, snr_db, seed):
    A, y, x = problem(kind, count, snr_db, seed)
    assert mpiamp.solve(A, y, true_x=x).nmse < 6 * best_error(A, y, x) + 1e-20


@pytest.mark.parametrize(("kind", "count", "run"), [("factors", 90, 1), (0.9, 24, 3)])
def test_a_hard_problem_is_solved_or_doubted(kind, count, run):
    A, y, x = problem(kind, count, 5, run=run)
    result = mpiamp.solve(A, y, true_x=x)
    assert result.nmse < 0.12 or result.uncertain


def test_shuffled_columns_are_put_back_in_order():
    A, y, x = problem(0.95, 30, 30)
    order = np.random.default_rng(0).permutation(N)
    kept, shuffled = (
        mpiamp.solve(A[:, each], y, true_x=x[each], method="gibbs-amp") for each in (slice(None), order)
    )
    assert shuffled.nmse < 2 * kept.nmse < 20 * best_error(A, y, x)


def test_common_factors_are_found():
    A, y, x = problem("factors", 40, 30)
    result = mpiamp.solve(A, y, true_x=x, method="gibbs-amp")
    assert 5 <= result.details["factors"] <= 32 and result.nmse < 6 * best_error(A, y, x)


def test_under_much_noise_the_error_is_known():
    A, y, x = problem(0.9, 70, 14)
    result = mpiamp.solve(A, y, true_x=x)
    assert 1 / 3 < result.estimated_nmse / result.nmse < 3


def test_a_dense_x_is_predicted_as_well_as_by_the_best_ridge():
    A, y, x = problem(0.9, N, 15)
    ridge = A.T @ np.linalg.solve(A @ A.T + np.var(y - A @ x) * np.eye(M), y)
    new = matrix(0.9, np.random.default_rng(1))
    assert np.std(new @ (mpiamp.solve(A, y).x - x)) < 1.03 * np.std(new @ (ridge - x))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_hardest_of_four_blocks_is_not_overfitted(form):
    random = np.random.default_rng(1)
    A = block_diag(*random.standard_normal((4, 150, 700)))
    counts = np.array([[45], [20], [10], [5]])
    x = random.permuted(random.standard_normal((4, 700)) * (np.arange(700) < counts), axis=1).ravel()
    y = A @ x + 0.03 * random.standard_normal(600)
    assert mpiamp.solve(form(A), y, true_x=x, method="gibbs-amp").nmse < 3 * best_error(A, y, x)


def test_a_fine_grid_with_little_noise_is_not_misled_by_the_compact_copy():
    A, y, x = problem("cosines", 12, 60)
    results = [mpiamp.solve(A, y, true_x=x, method="gibbs-amp", seed=seed) for seed in range(5)]
    assert {each.method for each in results} == {"gibbs-amp"}
    assert np.median([each.nmse for each in results]) < 3 * best_error(A, y, x)


def kronecker_problem():
    """Any ten columns of a group of fifteen span the others, and the groups are scattered."""
    random = np.random.default_rng(0)
    A = np.kron(random.standard_normal((10, 15)), random.standard_normal((60, 240)))
    x = random.permutation(np.r_[random.lognormal(0, 1, 90), np.zeros(3510)])
    return A, A @ x + 0.03 * np.std(A @ x) * random.standard_normal(600), x


def test_columns_that_span_each_other_do_not_stand_in_for_one():
    A, y, x = kronecker_problem()
    assert mpiamp.solve(A, y, true_x=x).nmse < 5 * best_error(A, y, x)


@pytest.mark.parametrize("make", [kronecker_problem, lambda: problem("ill-conditioned", 45, 35)])
def test_correlations_between_the_columns_of_different_ranks_are_seen(make):
    A, y, x = make()

    def solve(world):
        own = own_range(A.shape[1], world.rank, world.size)
        return solve_block(A[:, own], y, world, "columns", Settings(threads=1)).x

    found = np.concatenate(on_threads(8, solve))
    assert np.sum((found - x) ** 2) < 5 * best_error(A, y, x) * np.sum(x**2)
