"""What ranks share out, or move, once they are many: the answer stays, and the traffic falls."""

import numpy as np
import pytest
from scipy import sparse
from thread_ranks import on_ranks

import mpiamp
from mpiamp.api import solve_block
from mpiamp.linalg.gram import GrowingGram
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import ThreadWorld, on_threads
from mpiamp.problem.axis import Axis, SplitAxis
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe


def wide_and_sparse(dtype):
    random, (m, n) = np.random.default_rng(0), (1501, 9001)
    A = sparse.random_array((m, n), density=10 / m, rng=random, data_sampler=random.normal, format="csr")
    A.data = (A.data * (np.exp(1j * np.arange(A.nnz)) if dtype is complex else 1)).astype(dtype)
    x = np.zeros(n)
    x[random.choice(n, 40, replace=False)] = 1 + random.random(40)
    return A, A @ x + 0.01 * random.standard_normal(m), x


@pytest.mark.parametrize(
    ("dtype", "options"),
    [(float, {}), (complex, {}), (np.float32, {"intercept": True}), (float, {"penalty": 0.2})],
)
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_a_very_sparse_matrix_is_cut_along_its_long_side(split, dtype, options, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.resplit._SHORTEST", 1000)
    A, y, x = wide_and_sparse(dtype)
    lengths, total = [], ThreadWorld.sum
    monkeypatch.setattr(
        ThreadWorld, "sum", lambda world, own: lengths.append(own.shape[-1:]) or total(world, own)
    )
    alone, shared = mpiamp.solve(A, y, **options), on_ranks(A, y, split, lambda block: block, **options)
    assert (shared.split, shared.first_column, shared.method) == (split, 0, alone.method)
    assert np.linalg.norm(shared.x - alone.x) < 1e-3 * np.linalg.norm(x) > np.linalg.norm(alone.x - x) / 50
    assert shared.estimated_nmse == pytest.approx(alone.estimated_nmse, rel=0.1)
    assert max(lengths) < (A.shape[1] // 2,)


def test_moved_rows_give_the_whole_x_and_its_error_to_every_rank(monkeypatch):
    monkeypatch.setattr("mpiamp.problem.resplit._SHORTEST", 1000)
    (A, y, x), edges = wide_and_sparse(float), [0, 0, 400, 900, 1501]

    def work(world):
        own = slice(*edges[world.rank : world.rank + 2])
        return solve_block(A[own], y[own], world, "rows", Settings(threads=1), x)

    for result in on_threads(4, work):
        assert result.nmse == pytest.approx(np.sum((result.x - x) ** 2) / (x @ x)) and result.nmse < 1e-4


@pytest.mark.parametrize("matrix", ["gaussian", "complex"])
def test_ranks_that_denoise_a_share_give_the_iterates_of_one(matrix, monkeypatch):
    monkeypatch.setattr("mpiamp.solvers.amp.iteration._WORTH_SHARING", 0)
    A, y, _ = Recipe(150, 401, 20, snr_db=20, matrix=matrix).make()
    np.testing.assert_allclose(
        on_ranks(A, y, "rows", method="mp-amp").x, mpiamp.solve(A, y, method="mp-amp").x, atol=1e-9
    )


@pytest.mark.parametrize(("correlation", "needs_gram"), [(0.0, False), (0.995, True)])
def test_a_lasso_on_many_ranks_makes_its_gram_matrix_only_where_steps_are_slow(
    correlation, needs_gram, monkeypatch
):
    monkeypatch.setattr("mpiamp.solvers.penalised.minimisers._STEP_OVERHEAD", 2e4)
    A, y, _ = Recipe(200, 600, 15, snr_db=20, matrix="correlated", correlation=correlation).make()
    settings, held, hold = Settings(penalty=0.05, threads=1), [], GrowingGram.hold
    monkeypatch.setattr(GrowingGram, "hold", lambda *given: held.append(1) or hold(*given))

    def work(world):
        own = own_range(len(y), world.rank, world.size)
        return solve_block(A[own], y[own], world, "rows", settings)

    x = on_threads(4, work)[0].x
    assert bool(held) == needs_gram
    gradient = A.T @ (y - A @ x)
    assert np.abs(gradient).max() < 0.0501 and np.allclose(gradient[x != 0], 0.05 * np.sign(x[x != 0]), 0.01)


def test_noise_is_the_same_however_a_long_axis_is_split():
    lengths, like = [8192, 0, 3, 12_000], np.dtype(complex)
    parts = on_threads(
        4, lambda world: SplitAxis(world, lengths, False).gaussian(np.random.default_rng(1), like, 2)
    )
    (whole,) = on_threads(
        1, lambda world: Axis(world, sum(lengths)).gaussian(np.random.default_rng(1), like, 2)
    )
    assert np.array_equal(np.hstack(parts), whole) and len(np.unique(whole)) == whole.size
    assert whole.var() == pytest.approx(1, abs=0.02)
