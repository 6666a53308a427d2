"""A stop that comes inside long work ends it, and every loop has a limit. Work is counted, not timed."""

import signal

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.problem import watch
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


def options_for(method):
    return {"method": method, "threads": 1, **({"sparsity": 5} if METHODS[method].needs else {})}


@pytest.mark.parametrize(
    ("signalled_at", "sides", "columns"), [(12, 1, 900), (170, 1, 900), (170, 1, 10_100), (170, 99, 900)]
)
@pytest.mark.parametrize("method", METHODS)
def test_few_products_follow_a_signal(method, signalled_at, sides, columns, monkeypatch):
    monkeypatch.setattr(watch, "_GRACE", 0)
    A = sparse.random_array((400, columns), density=0.02, format="csr", rng=0)
    y = np.random.default_rng(0).standard_normal(400)
    products = []

    def counted(matrix):
        def product(vector):
            products.append(1)
            if len(products) == signalled_at:
                signal.raise_signal(signal.SIGINT)
            return matrix @ vector

        return product

    operator = LinearOperator(A.shape, counted(A), counted(A.T), dtype=float)
    # Left to choose its penalty, the lasso is done with pure noise before the signal comes.
    options = options_for(method) | ({"penalty": 1e-3} if method == "lasso" else {})
    with pytest.raises(KeyboardInterrupt) as caught:
        mpiamp.solve(operator, np.tile(y, (sides, 1)).T, tol=0, **options)
    result = caught.value.result
    assert len(products) - signalled_at < 48 + min(sides, 64)
    assert result.status in ("interrupted", "diverged") and np.isfinite(result.x).all()


def test_a_stop_in_a_later_stage_keeps_the_better_answer_of_an_earlier_one():
    A, y, x = Recipe(80, 160, 14, snr_db=12, matrix="correlated", seed=3).make()
    seen = []
    mpiamp.solve(A, y, callback=lambda progress: seen.append(progress.method))
    result = mpiamp.solve(A, y, max_iterations=seen.index("descent") + 1, true_x=x)
    assert result.status == "max-iterations" and result.method == "search" and result.nmse < 0.8
    assert not any("too few rows" in note for note in result.notes)


@pytest.mark.parametrize("method", METHODS)
def test_a_tolerance_of_zero_still_ends(method):
    A, y, x = Recipe(100, 50, 5, snr_db=20).make()
    assert mpiamp.solve(A, y, tol=0, true_x=x, **options_for(method)).nmse < 0.02


@pytest.mark.parametrize("method", METHODS)
def test_extreme_units_are_solved_or_refused(method):
    A, y, x = Recipe(110, 150, 5, snr_db=30).make()
    for of_a, of_y in [(1e-60, 1e60), (1e60, 1e-60), (1e90, 1e90), (1e-90, 1e-90)]:
        found = mpiamp.solve(A * of_a, y * of_y, **options_for(method)).x * (of_a / of_y)
        assert np.linalg.norm(found - x) < 0.1 * np.linalg.norm(x)
    for of_a in (1e-90, 1e90):
        with pytest.raises(mpiamp.InputError, match="rescale A or y"):
            mpiamp.solve(A * of_a, y / of_a, **options_for(method))


@pytest.mark.parametrize("name", ["variance", "noise_variance"])
def test_a_variance_out_of_all_proportion_is_refused(name):
    with pytest.raises(mpiamp.InputError, match=f"{name} is 1e"):
        mpiamp.solve(*Recipe(30, 50, 3).make()[:2], **{name: 1e300})
