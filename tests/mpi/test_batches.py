"""The ranks share out the right-hand sides of a small A."""

import numpy as np
import pytest

import mpiamp
from mpiamp.parallel.partition import own_range
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi, pytest.mark.parametrize("split", ["rows", "columns"])]


def batch(sides, noise=0.01):
    random, A = np.random.default_rng(0), Recipe(40, 90, sparsity=3, matrix="correlated").make()[0]
    X = np.array([random.permutation(np.r_[2, -1, 1, np.zeros(87)]) for _ in range(sides)]).T
    return A, A @ X + noise * random.standard_normal((40, sides)), X


def on_ranks(comm, split, A, Y, X, **options):
    """The result, and the rank's own columns."""
    own = own_range(A.shape[split == "columns"], comm.rank, comm.size)
    rows, columns = (own, slice(None)) if split == "rows" else (slice(None), own)
    options |= {"comm": comm, "split": split, "true_x": X[columns]}
    return mpiamp.solve(A[rows, columns], Y[rows], **options), columns


@pytest.mark.parametrize("sides", [2, 3, 7])
def test_the_lasso_is_that_of_one_process(comm, split, sides):
    options = {"penalty": 0.02, "tol": 1e-10, "intercept": True}
    A, Y, X = batch(sides)
    (result, columns), expected = (
        on_ranks(comm, split, A, Y, X, **options),
        mpiamp.solve(A, Y, true_x=X, **options),
    )
    np.testing.assert_allclose(result.x, expected.x[columns], atol=1e-6)
    np.testing.assert_allclose(result.intercept, expected.intercept, atol=1e-6)
    assert (result.nmse, result.residual_norm) == pytest.approx((expected.nmse, expected.residual_norm), 1e-4)
    assert (result.shape, result.ranks, result.split) == (A.shape, comm.size, split)
    assert result.first_column == (columns.start or 0)
    assert {len(each) for each in result.per_rank.values()} == {comm.size}


def test_auto_names_supports_and_outliers_in_the_whole_a(comm, split):
    A, Y, X = batch(6)
    Y[33, 4] += 5
    result, columns = on_ranks(comm, split, A, Y, X)
    assert result.nmse < 0.01
    assert np.array_equal(result.support_probability > 0.5, X[columns] != 0)
    assert sorted(np.concatenate(result.credible_sets[5])) == list(np.flatnonzero(X[:, 5]))
    assert [each.get("outliers") or [] for each in result.details["each"]] == [[]] * 4 + [[33], []]
    assert len(set(comm.allgather((result.status, tuple(result.notes), result.estimated_nmse)))) == 1


def test_a_nan_in_one_side_is_refused_on_all_ranks(comm, split):
    A, Y, X = batch(6)
    Y[0, 5] = np.nan
    with pytest.raises(mpiamp.InputError, match="row 0, column 5"):
        on_ranks(comm, split, A, Y, X)


def test_a_refusal_in_one_rank_s_share_reaches_all(comm, split):
    A, Y, X = batch(6, noise=0)
    Y = A[:, :20] @ X[:20] + np.outer(np.arange(40.0) % 2, np.arange(6) == 5)
    with pytest.raises(mpiamp.InputError, match="no x comes within sigma"):
        on_ranks(comm, split, A[:, :20], Y, X[:20], sigma=0.1)
