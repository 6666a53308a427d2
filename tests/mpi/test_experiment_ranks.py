"""Ranks on threads stand in for MPI ranks."""

import numpy as np
import pytest

from mpiamp.api import solve_block
from mpiamp.parallel.mpi_world import MpiWorld
from mpiamp.parallel.thread_world import ThreadWorld, on_threads
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.mpi


def test_threads_have_every_collective_that_mpi_has():
    built_on_others, for_dead_processes = {"whole_on_each_node"}, {"regroup", "tolerant", "require_all_alive"}
    public = {name for name in vars(MpiWorld) if not name.startswith("_")}
    assert public - built_on_others - for_dead_processes <= vars(ThreadWorld).keys()


@pytest.mark.parametrize(("split", "method", "inner"), [("rows", "mp-amp", 1), ("columns", "c-mp-amp", 3)])
def test_threads_compute_what_mpi_ranks_do(world, split, method, inner):
    recipe = Recipe(70, 151, 7, snr_db=25)
    settings = Settings(method=method, inner=inner, max_iterations=8, threads=1)

    def solve(ranks):
        return solve_block(*recipe.make(ranks, split)[:2], ranks, split, settings).x

    np.testing.assert_allclose(on_threads(world.size, solve)[world.rank], solve(world), atol=1e-10)
