"""What `solve` accepts, refuses and promises."""

import numpy as np
import pytest
from reference import gaussian_problem, relative_error

import mpiamp
from mpiamp.errors import SetupError
from mpiamp.settings import MATRIX_KINDS
from mpiamp.synthetic import Recipe

A, y, x = gaussian_problem(60, 150, 5)


def spoiled(array, place, value):
    array = array.copy()
    array[place] = value
    return array


@pytest.mark.parametrize(
    ("matrix", "vector", "message"),
    [
        (spoiled(A, (7, 9), np.nan), y, "nan at row 7, column 9"),
        (np.asfortranarray(spoiled(A, (0, 149), -np.inf)), y, "-inf at row 0, column 149"),
        (spoiled(A, (3, 4), 1e200), y, "row 3, column 4.*rescale"),
        (A * 1e-200, y, "rescale"),
        (A, spoiled(y, 5, np.inf), "y holds inf at row 5"),
        (A, y[:-1], "60 rows, but y has shape"),
        (A[0], y, "two dimensions"),
        (A[:, :0], y, "empty"),
        (A.astype(str), y, "must hold numbers"),
        ([[1, 2], [3]], [1, 2], "not an array of numbers"),
        (np.ma.masked_less(A, -0.3), y, "masked"),
    ],
)
def test_bad_data_is_refused_by_its_cause(matrix, vector, message):
    with pytest.raises(ValueError, match=message):
        mpiamp.solve(matrix, vector)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metod": "vamp"}, "did you mean 'method'"),
        ({"method": "guess"}, "method must be one of"),
        ({"method": "stoiht"}, "sparsity"),
        ({"sparsity": 151}, "only 150 columns"),
        ({"damping": 0}, "damping must be above 0"),
        ({"tol": float("nan")}, "tol must be"),
        ({"max_iterations": 2.5}, "whole number"),
        ({"inner": 2, "method": "mp-amp"}, "c-mp-amp"),
        ({"inner": [], "method": "c-mp-amp"}, "inner must be"),
        ({"delay": "0-5"}, "RANK:MS"),
        ({"delay": {1: 5}}, "cannot delay rank 1"),
        ({"split": "diagonal"}, "split must be"),
        ({"true_x": x[1:]}, "true x"),
    ],
)
def test_bad_options_are_refused_by_their_cause(options, message):
    with pytest.raises(mpiamp.InputError, match=message):
        mpiamp.solve(A, y, **options)


def test_the_callers_arrays_are_not_changed():
    matrix, vector = A.copy(), y.copy()
    assert relative_error(mpiamp.solve(matrix, vector, intercept=True).x, x) < 1e-10
    assert np.array_equal(matrix, A) and np.array_equal(vector, y)


def test_the_true_x_changes_nothing_but_the_report():
    noisy = y + 0.01 * np.random.default_rng(0).standard_normal(60)
    told = mpiamp.solve(A, noisy, true_x=x, method="vamp")
    assert np.array_equal(told.x, mpiamp.solve(A, noisy, method="vamp").x)
    assert told.nmse == pytest.approx(relative_error(told.x, x) ** 2)
    assert told.history["mse"][-1] == pytest.approx(np.mean((told.x - x) ** 2))


@pytest.mark.parametrize(
    ("limit", "status"), [({"max_iterations": 1}, "max-iterations"), ({"time_limit": 1e-9}, "time-limit")]
)
def test_a_limit_stops_the_run_with_a_warning(limit, status):
    with pytest.warns(mpiamp.ConvergenceWarning):
        result = mpiamp.solve(A, y, method="mp-amp", **limit)
    assert (result.status, result.iterations, result.converged) == (status, 1, False)


def test_atol_stops_early_and_is_met():
    result = mpiamp.solve(A, y, method="mp-amp", atol=1e-3, finish=False)
    assert result.converged and 1e-6 < np.linalg.norm(y - A @ result.x) <= 1e-3


def test_the_instruction_set_can_be_forced(monkeypatch):
    monkeypatch.setenv("MPIAMP_ISA", "portable")
    assert mpiamp.solve(A, y).isa == "portable"
    monkeypatch.setenv("MPIAMP_ISA", "abacus")
    with pytest.raises(SetupError, match="portable"):
        mpiamp.solve(A, y)


@pytest.mark.parametrize("kind", MATRIX_KINDS)
def test_any_block_of_a_generated_matrix_is_that_part_of_the_whole(kind):
    recipe = Recipe(150, 2100, sparsity=40, snr_db=20, matrix=kind, seed=3)
    whole, measured, signal = recipe.make()
    part = np.vstack([panel for _, panel in recipe.panels(slice(50, 131), slice(1000, 2077))])
    assert np.array_equal(part, whole[50:131, 1000:2077])
    assert np.count_nonzero(signal) == 40
    assert 20 * np.log10(relative_error(measured, whole @ signal)) == pytest.approx(-20, abs=1.5)
