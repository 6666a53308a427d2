"""Compressed messages, against exact ones and against what the communicator was handed."""

import numpy as np
import pytest
from mpi4py import MPI

import mpiamp
from mpiamp.parallel.board import Coding
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]
SPLITS = {"mp-amp": "rows", "c-mp-amp": "columns", "async-amp": "rows"}


def solve(world, recipe, method, comm=None, **options):
    A, y, x = recipe.make(world, split := SPLITS.get(method, "rows"))
    return mpiamp.solve(
        A, y, comm=comm or world.comm, split=split, method=method, true_x=x, threads=1, **options
    )


@pytest.mark.parametrize("method", [*SPLITS, "auto"])
def test_four_bits_end_where_exact_messages_do(world, method):
    recipe = Recipe(900, 3000, 300, snr_db=15)
    exact, coded = (solve(world, recipe, method, message_bits=bits) for bits in (None, 4))
    assert coded.converged and abs(10 * np.log10(coded.nmse / exact.nmse)) < 0.05
    if method != "async-amp":  # whose reads depend on the ranks' timing
        assert coded.details["bytes_sent"] <= exact.details["bytes_sent"] / 8


@pytest.mark.parametrize("matrix", ["gaussian", "complex", "binary"])
@pytest.mark.parametrize("method", SPLITS)
def test_noiseless_problems_reach_rounding_without_the_finish(world, method, matrix):
    result = solve(world, Recipe(150, 401, 12, matrix=matrix), method, message_bits=3, finish=False, tol=1e-9)
    assert result.converged and result.nmse < 1e-16


@pytest.mark.parametrize("method", SPLITS)
def test_a_coded_run_resumes(world, shared_folder, method):
    recipe, options = (
        Recipe(300, 800, 50, snr_db=20),
        {"message_bits": 4, "checkpoint": shared_folder / "state"},
    )
    solve(world, recipe, method, max_iterations=8, **options)
    resumed, exact = solve(world, recipe, method, **options), solve(world, recipe, method)
    # Where async-amp's prior comes to rest depends on the ranks' timing. That moves x by little of its error.
    assert resumed.converged
    assert np.sum((resumed.x - exact.x) ** 2) < 0.01 * exact.nmse * np.sum(exact.x**2)


class Meter:
    """A communicator that adds up the send buffers that it is handed."""

    def __init__(self, comm):
        self.comm, self.nbytes = comm, 0

    def __getattr__(self, name):
        def metered(*arguments):
            call = name.lower().removeprefix("i")
            if call in ("allreduce", "reduce", "allgather", "alltoallv") or (
                call == "bcast" and not self.comm.rank
            ):
                sent = arguments[1] if arguments[0] is MPI.IN_PLACE else arguments[0]
                self.nbytes += (
                    len(MPI.pickle.dumps(sent))
                    if name.islower()
                    else (sent[0] if call == "alltoallv" else sent).nbytes
                )
            return getattr(self.comm, name)(*arguments)

        return metered


@pytest.mark.parametrize("bits", [None, 4])
@pytest.mark.parametrize("method", ["mp-amp", "c-mp-amp"])
def test_bytes_sent_are_those_that_mpi_was_handed(world, no_duplicate, method, bits):
    meter = Meter(world.comm)
    result = solve(world, Recipe(900, 1500, 200, snr_db=15), method, meter, message_bits=bits)
    assert result.details["bytes_sent"] == pytest.approx(world.comm.allreduce(meter.nbytes), rel=0.03)


@pytest.mark.parametrize("unread", [1, 3, 40])
def test_a_reader_of_a_coded_board_catches_up_to_the_bit(world, unread):
    random, start = np.random.default_rng(world.rank), np.ones(4000)
    board = world.open_board([("view", float, (4000,)), ("blur", float)], Coding(4, start))
    for _ in range(9):
        for _ in range(unread):
            board.draft["view"] = random.standard_normal(4000)
            board.publish()
        before = world.bytes_sent
        board.settle()
        assert np.array_equal(board.slots, np.array(world.share(board.slots[world.rank].copy())))
        assert world.bytes_sent - before < (world.size - 1) * min(unread * 2100, 32_100) + 33_000
    assert board.slots["blur"][world.rank] == pytest.approx(
        np.mean((board.slots["view"][world.rank] - board.draft["view"]) ** 2)
    )
    board.close()
