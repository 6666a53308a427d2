"""How often the ranks meet, and on which communicator."""

from collections import Counter

import numpy as np
import pytest
from mpi4py import MPI

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.parallel.mpi_world import MpiWorld, duplicate
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]


@pytest.fixture
def calls(world, monkeypatch):
    """The collectives on buffers are under `_call`, and the others pickle."""
    counts = Counter()
    MpiWorld(duplicate(world.comm))  # Only a communicator's first solve shares where the ranks run.
    for name in ("_call", "share", "agree"):

        def counted(*given, name=name, run=getattr(MpiWorld, name)):  # noqa: B008
            counts[name] += 1
            return run(*given)

        monkeypatch.setattr(MpiWorld, name, counted)
    return counts


def test_an_exact_solve_by_rows_takes_under_thirty(world, calls, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    A, y, x = Recipe(900, 3000, 60).make(world)
    calls.clear()
    result = mpiamp.solve(A, y, comm=world.comm, split="rows")
    assert calls.total() < 30 and abs(result.x - x).max() < 1e-10


@pytest.mark.parametrize("name", METHODS)
def test_no_method_pickles_on_a_random_matrix(world, calls, name):
    split, needs = METHODS[name].split or "rows", {"sparsity": 12} if METHODS[name].needs else {}
    A, y, _ = Recipe(200, 400, 12, snr_db=20).make(world, split=split)
    calls.clear()
    mpiamp.solve(A, y, comm=world.comm, split=split, method=name, threads=1, **needs)
    assert set(calls) == {"_call"}


def test_a_receive_that_the_caller_has_posted_gets_none_of_our_messages(comm, shared_folder):
    A, y, x = Recipe(60, 100, 5).make(MpiWorld(comm))
    inbox = np.zeros(1000)
    request = comm.Irecv(inbox, MPI.ANY_SOURCE, MPI.ANY_TAG)
    result = mpiamp.solve(A, y, comm=comm, split="rows", method="mp-amp", checkpoint=shared_folder / "state")
    assert not request.Test() and abs(result.x - x).max() < 1e-8
    comm.Barrier()
    comm.Send(np.ones(1), (comm.rank + 1) % comm.size)
    request.Wait()
    assert inbox.sum() == 1


def test_a_communicator_is_duplicated_once_and_frees_its_duplicate(comm):
    callers = comm.Dup()
    own = duplicate(callers)
    assert duplicate(callers) is own and own.Compare(callers) == MPI.CONGRUENT
    callers.Free()
    assert own == MPI.COMM_NULL


def test_each_rank_gets_its_run_of_a_sum(world):
    counts, vector = (
        list(range(world.size)),
        np.arange(world.size * (world.size - 1) // 2, dtype=np.complex64),
    )
    own = world.own_sum((world.rank + 1) * vector, counts)
    assert np.array_equal(own, sum(range(world.size + 1)) * np.split(vector, np.cumsum(counts))[world.rank])


def test_all_to_all_delivers_runs_of_any_length(world):
    counts = np.arange(world.size) * (world.rank + 1)
    senders, halves = (
        np.full(counts.sum(), world.rank, np.int32),
        np.repeat(np.arange(world.size) / 2, counts),
    )
    senders, halves = world.all_to_all([senders, halves], counts)
    assert np.array_equal(senders, np.repeat(range(world.size), world.rank * np.arange(1, world.size + 1)))
    assert (halves == world.rank / 2).all()
