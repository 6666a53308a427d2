"""How often the ranks meet."""

from collections import Counter

import pytest

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.parallel.mpi_world import MpiWorld
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]


@pytest.fixture
def calls(world, monkeypatch):
    """The collectives on buffers are under `_call`, and the others pickle."""
    counts = Counter()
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
