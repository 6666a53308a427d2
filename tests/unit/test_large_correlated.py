"""`auto` on an A that is too large to search whole, against least squares on the true support."""

import numpy as np
import pytest
from scipy.signal import lfilter

import mpiamp
from mpiamp.api import prepare
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.settings import Settings
from mpiamp.solvers.auto.columns import likeness
from mpiamp.synthetic import Recipe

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


def on_ranks(A, y, split, work):
    def own(world):
        if split == "rows":
            rows = own_range(M, world.rank, world.size)
            return work(A[rows], y[rows], world, split, Settings(threads=1))
        return work(A[:, own_range(N, world.rank, world.size)], y, world, split, Settings(threads=1))

    return on_threads(3, own)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kind", "count", "snr_db"), [("ill-conditioned", 75, 300), ("ill-conditioned", 45, 35), (0.995, 12, 35)]
)
def test_stand_ins_on_a_shortlist_do_not_pass_for_x(kind, count, snr_db, seed):
    A, y, x = problem(kind, count, snr_db, seed)
    assert mpiamp.solve(A, y, true_x=x).nmse < 100 * best_error(A, y, x) + 1e-20


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("kind", "count", "run"), [("factors", 90, 1), (0.9, 24, 3)])
def test_a_wrong_answer_is_uncertain(kind, count, run, seed):
    A, y, x = problem(kind, count, 5, seed, run)
    result = mpiamp.solve(A, y, true_x=x)
    assert result.nmse > 0.2 and result.uncertain


@pytest.mark.parametrize(
    ("kind", "expected"),
    [(0.2, "none"), ("ill-conditioned", "none"), (0.9, "local"), ("factors", "broad"), ("cosines", "broad")],
)
def test_likeness_under_either_split_and_in_any_order(kind, expected):
    A, y, _ = problem(kind, 5, 20)
    A = A[:, np.random.default_rng(0).permutation(N)]
    A[:, : 2 * N // 3] *= np.arange(2 * N // 3) % 2  # Most of the sampled columns are empty.
    for split in ("rows", "columns"):
        assert on_ranks(A, y, split, lambda *words: likeness(prepare(*words))) == [expected] * 3


def test_look_alikes_are_sampled_even_across_a_restart(tmp_path):
    A, y, x = problem(0.9, 70, 14)
    result = mpiamp.solve(A, y, true_x=x)
    assert result.method == "gibbs" and result.nmse < mpiamp.solve(A, y, true_x=x, method="descent").nmse
    assert 1 / 3 < result.estimated_nmse / result.nmse < 3
    mpiamp.solve(A, y, checkpoint=tmp_path / "state", max_iterations=result.iterations - 50)
    resumed = mpiamp.solve(A, y, checkpoint=tmp_path / "state")
    assert resumed.iterations == result.iterations
    np.testing.assert_allclose(resumed.x, result.x, atol=1e-9)


def test_vamp_needs_no_validation_without_look_alikes():
    A, y, x = Recipe(M, N, 45, snr_db=15, matrix="conditioned", condition=10).make()
    result = mpiamp.solve(A, y, true_x=x, intercept=True)
    assert "no column has a look-alike" in result.notes[0] and result.nmse < 10 * best_error(A, y, x)


def test_a_dense_x_is_left_to_validation():
    A, y, _ = problem(0.9, N, 15)
    assert mpiamp.solve(A, y, intercept=True).method == "descent"
