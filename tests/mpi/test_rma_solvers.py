"""The asynchronous methods on real ranks."""

import numpy as np
import pytest
from scipy import sparse

import mpiamp
from mpiamp.errors import ConvergenceWarning, InputError
from mpiamp.operators import compact
from mpiamp.parallel.mpi_world import MpiWorld
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.mpi

STOIHT = {"method": "stoiht", "sparsity": 20}
AMP = {"method": "async-amp"}


def solve(world, A, y, **options):
    result = mpiamp.solve(A, y, comm=world.comm, split="rows", threads=1, **options)
    assert np.array_equal(result.x, world.broadcast(result.x))
    return result


@pytest.mark.parametrize(
    "options",
    [
        STOIHT,
        {**STOIHT, "blocks": "all", "tally": "count"},
        {**STOIHT, "finish": False, "atol": 1e-7, "inference": "iterated", "max_iterations": 100_000},
        AMP,
        {**AMP, "finish": False, "atol": 1e-7, "tol": 0},
    ],
)
def test_meets_the_papers_criterion_on_all_rows(world, options):
    A, y, x = Recipe(300, 1000, 20).make(world)
    result = solve(world, A, y, **options)
    assert result.converged
    assert np.linalg.norm(world.concatenate(y - A @ result.x)) <= 1e-7
    np.testing.assert_allclose(result.x, x, atol=1e-6)
    assert {"iterations", "wait_seconds", "reliability"} <= set(result.per_rank)


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("options", [STOIHT, {**STOIHT, "sparsity": 90, "tally": "count"}, AMP])
def test_a_board_in_shards_serves_as_well(world, options, monkeypatch):
    for module in ("parallel.board_rma", "solvers.asynchronous.stoiht_worker"):
        monkeypatch.setattr(f"mpiamp.{module}.shard_count", lambda *_: 2)
    A, y, x = Recipe(300, 305, options.get("sparsity", 20) // 2 + 9, matrix="complex").make(world)
    result = solve(world, A, y, **options, delay={1: 3})
    assert result.converged
    np.testing.assert_allclose(result.x, x, atol=1e-6)


@pytest.mark.parametrize(("matrix", "order"), [("gaussian", "C"), ("complex", "F")])
@pytest.mark.parametrize(
    "options", [{**STOIHT, "block_size": 50}, {**STOIHT, "block_size": 50, "blocks": "all"}, AMP]
)
def test_the_compact_copy_leads_below_its_own_error(world, options, matrix, order, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    sweeps, sweep = [], compact.Compact.row_sweep
    monkeypatch.setattr(compact.Compact, "row_sweep", lambda *given: sweeps.append(1) or sweep(*given))
    A, y, x = Recipe(600, 1000, 20, matrix=matrix).make(world)
    result = solve(world, np.asarray(A, order=order), y, finish=False, atol=1e-7, **options)
    assert result.converged and world.any(sweeps)
    np.testing.assert_allclose(result.x, x, atol=1e-5)


@pytest.mark.parametrize("options", [{**STOIHT, "sparsity": 8}, AMP])
def test_uneven_and_empty_blocks_of_a_complex_matrix(world, options):
    A, y, x = Recipe(120, 300, 8, matrix="complex").make()
    edges = [*(0, 0, 35, *range(36, 120))[: world.size], 120]
    rows = slice(edges[world.rank], edges[world.rank + 1])
    result = solve(world, A[rows], y[rows], **options)
    assert result.converged
    np.testing.assert_allclose(result.x, x, atol=1e-9)


@pytest.mark.parametrize("slow", [False, True])
def test_async_amp_ends_where_mp_amp_does(world, slow):
    A, y, x = Recipe(600, 2000, rate=0.1, snr_db=15).make(world)
    reference = solve(world, A, y, method="mp-amp", true_x=x)
    result = solve(world, A, y, **AMP, true_x=x, delay={0: 10} if slow else {})
    assert result.converged
    assert abs(10 * np.log10(result.nmse / reference.nmse)) < 0.2
    assert result.noise_variance == pytest.approx(reference.noise_variance, rel=0.1)


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("options", [STOIHT, AMP])
def test_no_collective_while_iterating(world, options, monkeypatch):
    A, y, _ = Recipe(300, 1000, 20, snr_db=15).make(world)
    collectives, seen = [], []
    for name in ("sum", "broadcast", "concatenate", "share", "agree", "barrier"):
        original = getattr(MpiWorld, name)
        monkeypatch.setattr(MpiWorld, name, lambda *given, run=original: collectives.append(1) or run(*given))
    result = solve(world, A, y, **options, callback=lambda _: seen.append(len(collectives)))
    assert result.converged and len(seen) > 2 and len(set(seen)) == 1


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("options", [STOIHT, AMP])
def test_an_answer_that_a_slow_ranks_rows_contradict_is_not_exact(world, options):
    """The quick ranks' rows alone have an exact solution."""
    A, y, x = Recipe(600, 1000, 20).make(world)
    noise = 0.01 * np.random.default_rng(0).standard_normal(len(y)) * (world.rank == 0)
    result = solve(world, A, y + noise, **options, delay={0: 10})
    assert result.residual_norm == pytest.approx(np.linalg.norm(world.concatenate(y + noise - A @ result.x)))
    assert result.converged and result.noise_variance > 0
    np.testing.assert_allclose(result.x, x, atol=0.05)


@pytest.mark.mpi(min_size=2)
def test_a_time_limit_says_what_was_left_out(world):
    A, y, _ = Recipe(600, 2000, rate=0.05, snr_db=30).make(world)
    with pytest.warns(ConvergenceWarning):
        result = solve(world, A, y, **AMP, delay={1: 800}, time_limit=0.6)
    assert result.status == "time-limit"
    assert any("left out" in note and "rank 1 " in note for note in result.notes)
    assert any("Rank 1 is a straggler" in note for note in result.notes)
    assert result.per_rank["reliability"].argmin() == 1


@pytest.mark.mpi(min_size=2)
def test_every_rank_is_refused(world):
    A, y, _ = Recipe(60, 200, 5).make(world)
    with pytest.raises(InputError, match="--blocks own"):
        solve(world, sparse.csr_array(A), y, method="stoiht", sparsity=5, blocks="all")
    with pytest.raises(InputError, match="block_probabilities"):
        solve(world, A, y, method="stoiht", sparsity=5, block_probabilities=[1.0])
