"""Estimated errors, doubts and notes, against the true x."""

import numpy as np
import pytest
import scipy.linalg
from scipy.signal import lfilter
from thread_ranks import on_ranks

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


def solve(method, A, y, x, **options):
    told = {"sparsity": int(np.count_nonzero(x))} if method == "stoiht" else {}
    return mpiamp.solve(A, y, method=method, true_x=x, threads=1, **told, **options)


def within(result, decibels):
    return abs(10 * np.log10(result.estimated_nmse / result.nmse)) < decibels


def twinned(rows, columns, snr_db=None):
    A, y, x = Recipe(rows, columns, 6, snr_db=snr_db).make()
    largest, spare = np.abs(x).argmax(), np.flatnonzero(x == 0)[-1]
    A[:, spare] = A[:, largest]
    return A, y, x, sorted([largest, spare])


@pytest.mark.parametrize("matrix", ["gaussian", "correlated"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_gets_an_estimate(method, matrix):
    result = solve(method, *Recipe(200, 400, 15, snr_db=25, matrix=matrix, correlation=0.6).make())
    assert within(result, 4) and (result.nmse > 0.01 or not result.uncertain)


@pytest.mark.parametrize("snr_db", [None, 30])
@pytest.mark.parametrize("method", METHODS)
def test_twins_are_named_and_share_their_probability(method, snr_db):
    A, y, x, pair = twinned(150, 300, snr_db)
    result = solve(method, A, y, x)
    assert result.uncertain and result.estimated_nmse > max(result.nmse / 10, 0.03)
    assert any(f"columns {pair[0]} and {pair[1]}" in note for note in result.notes)
    assert result.support_probability is None or result.support_probability[pair].max() < 0.8


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("snr_db", [None, 30])
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_twins_on_other_ranks_are_found_too(split, snr_db, private):
    A, y, _, pair = twinned(300, 600, snr_db)
    result = on_ranks(A, y, split, private=private)
    assert result.uncertain and any(f"columns {pair[0]} and {pair[1]}" in note for note in result.notes)


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_a_private_a_gets_an_estimate_from_products(split):
    A, y, x = Recipe(200, 400, 12, snr_db=30, matrix="correlated").make()
    result = on_ranks(A, y, split, private=True)
    assert 0.1 < result.estimated_nmse / (np.sum((result.x - x) ** 2) / np.sum(x**2)) < 10


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_fit_without_rows_to_spare_is_doubted(seed):
    random, x = np.random.default_rng(seed), np.zeros((4, 80))
    for part, count in zip(x, (3, 3, 3, 24), strict=True):
        part[:count] = random.standard_normal(count)
    A = scipy.linalg.block_diag(*random.standard_normal((4, 30, 80)))
    result = mpiamp.solve(A, A @ x.ravel(), true_x=x.ravel())
    assert result.uncertain and result.estimated_nmse > result.nmse / 10


def test_entries_on_empty_columns_are_allowed_for():
    A, _, x = Recipe(120, 200, 20).make()
    A[:, ::8] = 0
    result = mpiamp.solve(A, A @ x, true_x=x)
    assert result.nmse > 0.01 and result.uncertain and "zero or too faint" in result.notes[-1]


def test_a_square_system_with_a_dense_x_is_solved_and_said_to_be():
    A, x = np.diag(np.arange(1.0, 81)), np.random.default_rng(0).standard_normal(80)
    result = mpiamp.solve(A, A @ x, true_x=x)
    assert result.nmse < 1e-20 and "not sparse" in result.notes[0]
    assert result.estimated_nmse is None and "noise would pass for signal" in result.notes[1]


@pytest.mark.parametrize("offset", [0.5, 100])
@pytest.mark.parametrize("shape", [(40, 60), (200, 500)])
def test_a_forgotten_intercept_is_named(shape, offset):
    A, y, _ = Recipe(*shape, 3, snr_db=30).make()
    assert any("intercept" in note for note in mpiamp.solve(A, y + offset * y.std()).notes)
    assert not any("intercept" in note for note in mpiamp.solve(A, y).notes)


def test_a_limit_is_named_as_the_cause():
    result = solve("mp-amp", *Recipe(200, 500, 50).make(), max_iterations=2)
    assert result.uncertain and within(result, 3) and "iteration limit" in result.notes[-1]


def test_each_right_hand_side_keeps_its_figures_and_is_named():
    A, y, _ = Recipe(60, 120, 4, snr_db=30).make()
    result = mpiamp.solve(A, np.column_stack([y, np.random.default_rng(0).standard_normal(60), y]))
    each = result.details["each"]
    assert [one["uncertain"] for one in each] == [False, True, False] and each[0]["estimated_nmse"] < 1e-3
    assert any(note.startswith("Column 1 of y: The answer is uncertain") for note in result.notes)


def test_each_penalty_of_a_path_has_its_own_error():
    A, y, x = Recipe(100, 200, 8, snr_db=30, matrix="correlated", correlation=0.7).make()
    result = mpiamp.solve(A, y, penalty=np.abs(A.T @ y).max() * np.geomspace(0.5, 0.005, 5))
    errors = np.sum((result.x.T - x) ** 2, axis=1) / np.sum(x**2)
    np.testing.assert_allclose(
        [one["estimated_nmse"] for one in result.details["each"]], errors, rtol=0.6, atol=1e-3
    )


def test_a_large_sparse_answer_on_correlated_columns():
    result = solve("vamp", *Recipe(1100, 2200, 220, snr_db=30, matrix="correlated").make())
    assert within(result, 5) and result.support_probability is None


@pytest.mark.parametrize("seed", range(2))
def test_what_a_blur_hides_of_a_smooth_x_counts_in_its_error(seed):
    random = np.random.default_rng(seed)
    blur = np.exp(-0.5 * (np.subtract.outer(*[np.arange(400)] * 2) / 2.5) ** 2)
    x = lfilter([1], [1, -0.98], random.standard_normal(400))
    result = mpiamp.solve(blur, blur @ x + 0.1 * random.standard_normal(400), true_x=x, method="adaptive")
    assert result.nmse / 4 < result.estimated_nmse < 10 * result.nmse
