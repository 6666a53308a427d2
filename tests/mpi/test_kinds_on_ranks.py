"""Sparse blocks, operators and priors give one process's answer on any number of ranks."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.api import prepare
from mpiamp.settings import Settings

pytestmark = pytest.mark.mpi
M, N = 200, 720
SPLITS = ["rows", "columns"]


@pytest.fixture(scope="module")
def problem():
    random = np.random.default_rng(0)
    A = random.standard_normal((M, N)) * (random.random((M, N)) < 0.3)
    x = np.abs(random.standard_normal(N)) * (random.random(N) < np.where(np.arange(N) < 260, 0.1, 0.01))
    return A, A @ x + 0.03 * random.standard_normal(M), x


def own(comm, split, last_is_empty=False, width=N):
    """This rank's rows and columns."""
    holders = max(comm.size - last_is_empty, 1)
    part = slice(*((M if split == "rows" else width) * (comm.rank + k) // holders for k in (0, 1)))
    return (part, slice(None)) if split == "rows" else (slice(None), part)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("kind", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("last_is_empty", [False, True])
def test_each_kind_of_block(comm, problem, split, kind, last_is_empty):
    A, y, _ = problem
    rows, columns = own(comm, split, last_is_empty)
    result = mpiamp.solve(kind(A[rows, columns]), y[rows], comm=comm, split=split)
    assert result.converged
    assert_allclose(result.x, mpiamp.solve(A, y, split=split).x[columns], atol=4e-3)


@pytest.mark.parametrize("split", SPLITS)
def test_orthogonal_rows_are_judged_on_the_whole_operator(comm, world, problem, split):
    A, y, _ = problem
    Q = 2 * np.linalg.qr(A.T)[0].T
    rows, columns = own(comm, split)

    def row_energy(entries):
        return prepare(aslinearoperator(entries), y[rows], world, split, Settings()).row_energy

    assert row_energy(Q[rows, columns]) == pytest.approx(4)
    if comm.size > 1 and split == "rows":
        assert row_energy(Q[: len(y[rows])]) is None
        assert row_energy(Q[rows] if comm.rank else A[rows]) is None


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("method", ["auto", "vamp"])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_groups_that_some_ranks_hold_none_of(comm, problem, split, method, nonnegative):
    A, y, _ = problem
    labels = np.repeat(["busy", "quiet", "small", "last"], [260, 400, 40, 20])
    rows, columns = own(comm, split)
    options = {"split": split, "method": method, "nonnegative": nonnegative}
    result = mpiamp.solve(A[rows, columns], y[rows], comm=comm, groups=labels[columns], **options)
    alone = mpiamp.solve(A, y, groups=labels, **options)
    assert_allclose(result.x, alone.x[columns], atol=1e-6)
    for group, wanted in zip(
        result.details["prior"]["groups"], alone.details["prior"]["groups"], strict=True
    ):
        assert (group["label"], group["size"]) == (wanted["label"], wanted["size"])
        assert group["rate"] == pytest.approx(wanted["rate"], 1e-4)


@pytest.mark.parametrize("split", SPLITS)
def test_groups_found_from_the_data_do_not_depend_on_the_ranks(comm, split):
    random = np.random.default_rng(1)
    A, picture = random.standard_normal((M, 1024)), np.zeros((32, 32))
    picture[2:8, 3:8] = random.choice([-1, 1], (6, 5))
    y = A @ picture.ravel() + 0.1 * random.standard_normal(M)
    rows, columns = own(comm, split, width=1024)
    result = mpiamp.solve(aslinearoperator(A[rows, columns]), y[rows], comm=comm, split=split)
    alone = mpiamp.solve(aslinearoperator(A), y, split=split)
    found, wanted = (
        [group["label"] for group in each.details["prior"]["groups"]] for each in (result, alone)
    )
    assert found == wanted
    assert_allclose(result.x, alone.x[columns], atol=1e-6)


def test_ranks_that_disagree_about_groups_are_all_told(comm, problem):
    if comm.size == 1:
        return
    A, y, _ = problem
    rows, _ = own(comm, "rows")
    for groups, message in (
        (np.arange(N) % (2 + comm.rank), "the same groups"),
        (np.arange(N) % 2 if comm.rank else None, "groups is None on rank 0"),
        (np.arange(N - comm.rank) % 2, "one label per entry"),
    ):
        with pytest.raises(mpiamp.InputError, match=message):
            mpiamp.solve(A[rows], y[rows], comm=comm, split="rows", groups=groups)


def test_a_bad_operator_on_one_rank_is_refused_on_all(comm, problem):
    A, y, _ = problem
    rows, _ = own(comm, "rows")
    entries = A[rows] * (np.nan if comm.rank == comm.size - 1 else 1)
    with pytest.raises(mpiamp.InputError, match="NaN"):
        mpiamp.solve(aslinearoperator(entries), y[rows], comm=comm, split="rows")


def shrink(f, tau2):
    kept = f - 1.5 * tau2**0.5
    return (kept, 1.0) if kept > 0 else (0.0, 0.0)


def test_a_custom_denoiser_under_a_column_split(comm, problem):
    A, y, _ = problem
    _, columns = own(comm, "columns")
    options = {"split": "columns", "method": "c-mp-amp", "denoiser": shrink}
    result = mpiamp.solve(np.asfortranarray(A[:, columns]), y, comm=comm, **options)
    assert_allclose(result.x, mpiamp.solve(A, y, **options).x[columns], atol=1e-8)
