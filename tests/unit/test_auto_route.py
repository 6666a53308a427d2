"""Each kind of problem ends with the engine that is meant for it, and no size threshold is a cliff."""

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.synthetic import Recipe
from mpiamp.transforms import SubsampledDCT, Wavelets

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("shape", "kind", "method", "nmse"),
    [
        ((120, 300, 10), {}, "mp-amp", 1e-20),
        ((120, 300, 10), {"snr_db": 30}, "mp-amp", 1e-3),
        ((50, 128, 6), {}, "search", 1e-20),
        ((50, 128, 6), {"snr_db": 30, "matrix": "correlated"}, "search", 0.02),
        ((12, 30, 3), {}, "search", 1e-20),
        ((900, 2400, 230), {"matrix": "fourier"}, "vamp", 1e-20),
        ((600, 3600, 40), {"snr_db": 30, "matrix": "correlated"}, "gibbs-amp", 2e-3),
        ((600, 3600, 40), {"snr_db": 30, "matrix": "conditioned"}, "search", 2e-3),
    ],
    ids=str,
)
def test_engine_and_error(shape, kind, method, nmse, seed):
    A, y, x = Recipe(*shape, **kind, seed=seed).make()
    result = mpiamp.solve(A, y, true_x=x)
    assert (
        result.notes[0].startswith(f"auto chose {method}: ") and result.nmse < nmse and not result.uncertain
    )


def test_a_large_operator_gets_vamp():
    A, y, x = Recipe(1200, 2700, 50, snr_db=20, matrix="conditioned", condition=10).make()
    result = mpiamp.solve(aslinearoperator(A), y, true_x=x)
    assert result.method == "vamp" and result.nmse < 2e-3


def test_a_scanned_picture_gets_adaptive():
    place, sensing = np.indices((32, 32)) / 32, SubsampledDCT((32, 32), 0.3, randomise=False)
    y = sensing.measure((np.hypot(*(place - 0.5)) < 0.3) + place[0])
    assert mpiamp.solve(sensing @ Wavelets((32, 32), "db2"), y).method == "adaptive"


def test_a_dense_square_system_is_solved_as_it_stands():
    """Such a y cannot show that it has no noise, and one in ten passes for that of a sparser x in noise."""
    problems = [Recipe(50, 50, 50, seed=seed).make() for seed in range(12)]
    assert sum(mpiamp.solve(A, y, true_x=x).nmse < 1e-20 for A, y, x in problems) >= 9


def test_a_resumed_run_goes_on_with_its_engine(tmp_path):
    A, y, _ = Recipe(600, 3600, 40, snr_db=30, matrix="correlated").make()
    whole, seen = mpiamp.solve(A, y), []
    mpiamp.solve(A, y, checkpoint=tmp_path / "state", max_iterations=whole.iterations - 2)
    resumed = mpiamp.solve(
        A, y, checkpoint=tmp_path / "state", callback=lambda each: seen.append(each.method)
    )
    assert set(seen) == {"gibbs-amp"} and np.linalg.norm(resumed.x - whole.x) < 0.02 * np.linalg.norm(whole.x)


@pytest.mark.parametrize("matrix", ["gaussian", "correlated", "conditioned", "binary", "spread"])
@pytest.mark.parametrize(
    ("rows", "columns", "nonzeros", "axis"),
    [(16, 24, 1, 0), (100, 200, 6, 0), (200, 100, 6, 1), (200, 501, 10, 1), (512, 4097, 25, 1)],
)
def test_one_more_row_or_column_at_a_threshold_leaves_the_error(matrix, rows, columns, nonzeros, axis):
    changes = []
    for seed in range(3):
        A, y, x = Recipe(rows, columns, nonzeros, snr_db=30, matrix=matrix, seed=seed).make()
        spare = np.flatnonzero(x == 0)[-1]
        less = (np.delete(A, spare, 1), y, np.delete(x, spare)) if axis else (A[1:], y[1:], x)
        # Errors far below that of the noise are luck.
        errors = [max(mpiamp.solve(B, z, true_x=truth).nmse, 1e-4) for B, z, truth in (less, (A, y, x))]
        changes.append(10 * np.log10(errors[0] / errors[1]))
        if len(changes) == 1 and abs(changes[0]) < 1:
            break
    assert abs(np.median(changes)) < 2, changes
