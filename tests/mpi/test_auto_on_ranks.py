"""VAMP, descent and the search give one process's answer on any number of ranks, under either split."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import mpiamp
from mpiamp.api import prepare
from mpiamp.linalg import tridiagonal
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import engines
from mpiamp.solvers.monitor import Monitor
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi, pytest.mark.parametrize("split", ["rows", "columns"])]


def on_ranks(comm, split, A, y, **options):
    """The result, with the whole x."""
    own = own_range(A.shape[split == "columns"], comm.rank, comm.size)
    block, y = (A[own], y[own]) if split == "rows" else (A[:, own], y)
    result = mpiamp.solve(block, y, comm=comm, split=split, **options)
    if split == "columns":
        result.x = np.concatenate(comm.allgather(result.x))
    return result


def assert_same(result, expected, tolerance):
    assert (result.method, result.status) == (expected.method, "converged")
    assert np.linalg.norm(result.x - expected.x) <= tolerance * np.linalg.norm(expected.x)
    assert result.intercept == pytest.approx(expected.intercept, abs=100 * tolerance)


@pytest.mark.parametrize("method", ["vamp", "descent"])
@pytest.mark.parametrize(
    ("shape", "matrix", "intercept"), [((40, 130), "correlated", True), ((70, 20), "complex", False)]
)
def test_same_answer_as_one_process(comm, split, method, shape, matrix, intercept):
    A, y, _ = Recipe(*shape, sparsity=3, snr_db=15, matrix=matrix).make()
    options = {"method": method, "intercept": intercept}
    assert_same(on_ranks(comm, split, A, y, **options), mpiamp.solve(A, y, **options), 1e-8)


def within(workspace_bytes, A, y, world, split, settings):
    """The whole x, from a solve that may take only so much for Gram matrices."""
    own = own_range(A.shape[split == "columns"], world.rank, world.size)
    block, y = (A[own], y[own]) if split == "rows" else (A[:, own], y)
    problem = replace(prepare(block, y, world, split, settings), workspace_bytes=workspace_bytes)
    (outcome,) = engines.OF_METHOD[settings.method]([Monitor(problem, settings, None, None, None)], [[]])
    return problem.columns.gather(outcome.x)


@pytest.mark.parametrize(
    ("method", "workspace_bytes", "tolerance"),
    [("vamp", 0, 1e-3), ("descent", 0, 1e-3), ("descent", 120_000, 1e-8)],
)
def test_by_products_and_with_a_gram_matrix_for_each_fold(world, split, method, workspace_bytes, tolerance):
    A, y, _ = Recipe(50, 60, sparsity=3, snr_db=10).make()
    settings = Settings(method=method, max_iterations=7 if method == "descent" else None)
    found, expected = (within(workspace_bytes, A, y, each, split, settings) for each in (world, World()))
    assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected) > 0


@pytest.mark.parametrize(("shape", "noise"), [((1, 6), 0), ((2, 6), 0), ((12, 2), 0), ((12, 1), 0.01)])
def test_more_ranks_than_rows_or_columns(comm, split, shape, noise):
    random = np.random.default_rng(0)
    A = random.standard_normal(shape)
    y = 2 * A[:, 0] + noise * random.standard_normal(shape[0])
    result = on_ranks(comm, split, A, y)
    assert_same(result, mpiamp.solve(A, y), 1e-6)
    assert result.residual_norm <= 5 * noise + 1e-12


@pytest.mark.parametrize(("method", "stop"), [("vamp", 5), ("descent", 16)])
def test_resumes_one_process_s_checkpoint(comm, split, method, stop, shared_folder):
    A, y, _ = Recipe(40, 130, sparsity=3, snr_db=15, matrix="correlated").make()
    options = {"method": method, "intercept": True}
    checkpoint = shared_folder / "state.h5"
    if comm.rank == 0:
        with warnings.catch_warnings(action="ignore"):
            assert not mpiamp.solve(A, y, checkpoint=checkpoint, max_iterations=stop, **options).converged
    comm.Barrier()
    result = on_ranks(comm, split, A, y, checkpoint=checkpoint, **options)
    assert any("Resumed" in note for note in result.notes)
    assert_same(result, mpiamp.solve(A, y, **options), 1e-10)


@pytest.mark.parametrize(("shape", "matrix"), [((110, 300), "conditioned"), ((70, 20), "complex")])
def test_ranks_that_share_the_tridiagonal_form_give_the_same_answer(comm, split, shape, matrix, monkeypatch):
    monkeypatch.setattr(tridiagonal, "_FEWEST_SHARED", 0)
    A, y, _ = Recipe(*shape, sparsity=6, snr_db=30, matrix=matrix).make()
    assert_same(on_ranks(comm, split, A, y, method="vamp"), mpiamp.solve(A, y, method="vamp"), 1e-6)
