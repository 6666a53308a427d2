"""What passes through MPI itself, and its windows, is searched for the rows and columns of other ranks."""

from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.arrays import fields
from mpiamp.cli import main
from mpiamp.methods import METHODS
from mpiamp.parallel.board_rma import RmaBoard
from mpiamp.parallel.mpi_world import MpiWorld
from mpiamp.parallel.partition import own_range
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi(min_size=2), pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]

PROBLEMS = {
    "correlated": Recipe(100, 150, 18, snr_db=15, matrix="correlated"),
    "small": Recipe(36, 60, 9, snr_db=25, seed=3),
}
RUNS = [
    (method, split)
    for method in METHODS
    for split in ("rows", "columns")
    if METHODS[method].private
    and METHODS[method].split in (None, split)
    and (method, split) not in [("lasso", "columns"), ("gibbs-amp", "rows")]
]


class Wiretap:
    """A communicator that keeps every array that has passed through it, in either direction."""

    def __init__(self, comm):
        self.comm, self.arrays, self.pending = comm, [], []

    def __getattr__(self, name):
        member = getattr(self.comm, name)

        def tapped(*arguments):
            self.flush()
            answer = member(*arguments)
            self.pending = [arguments, answer]  # A nonblocking call has filled its buffer by the next one.
            return answer

        return tapped if callable(member) else member

    def flush(self):
        self.note(self.pending)
        self.pending = []

    def note(self, value):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            self.arrays.append(value.copy())
        elif isinstance(value, np.ndarray):
            self.note(fields(value))
        elif isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self.note(item)


@pytest.fixture
def tap(comm, no_duplicate, monkeypatch):
    tap = Wiretap(comm)

    def open_board(world, *fields, original=MpiWorld.open_board):
        world.comm = comm
        board = original(world, *fields)
        world.comm = tap
        return board

    def refresh(board, *linger, original=RmaBoard.refresh):
        original(board, *linger)
        tap.note([board.slots[name] for name in board.slots.dtype.names])

    monkeypatch.setattr(MpiWorld, "open_board", open_board)
    monkeypatch.setattr(RmaBoard, "refresh", refresh)
    return tap


def unit(vectors):
    vectors = vectors - vectors.mean(axis=1, keepdims=True)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300)


def exposed(arrays, A, split, others):
    """Those of the other ranks' rows or columns that some array holds, whatever their scale and mean."""
    lines = A[others] if split == "rows" else A.T[others]
    length, found = lines.shape[1], set()
    scales = [1, 1 / np.linalg.norm(A, axis=0), 1 / A.std(axis=0)] if split == "rows" else [1]
    secrets = [unit(lines * scale) for scale in scales]
    with np.errstate(all="ignore"):
        for array in arrays:
            flat = array.ravel()
            views = [flat[np.newaxis, :length]] if flat.size >= length else []
            if flat.size >= length and flat.size % length == 0:
                views += [flat.reshape(-1, length), flat.reshape(length, -1).T]
            for view in views:
                for secret in secrets:
                    found.update(np.nonzero(np.abs(unit(view) @ secret.T) > 1 - 1e-6)[1].tolist())
    return found


def tapped_solve(tap, recipe, split, wrap=np.asarray, **options):
    """The result, the whole x, and how many of the other ranks' lines reached any rank."""
    comm, (A, y, x) = tap.comm, recipe.make()
    own = own_range(A.shape[split == "columns"], comm.rank, comm.size)
    block, side = (A[own], y[own]) if split == "rows" else (A[:, own], y)
    result = mpiamp.solve(wrap(block), side, comm=tap, split=split, threads=1, **options)
    tap.flush()
    others = np.delete(np.arange(A.shape[split == "columns"]), own)
    leaks = exposed(tap.arrays, A, split, others)
    if split == "columns":
        # An answer with one nonzero on a rank cannot hide that column.
        assert all(np.count_nonzero(x[own_range(len(x), rank, comm.size)]) != 1 for rank in range(comm.size))
        parts = comm.allgather(result.x)
        result.x = np.concatenate(parts)
        if options["private"] and "checkpoint" in options:
            for secret in (*parts, result.x):
                alike = [unit(each[np.newaxis])[0] for each in tap.arrays if each.shape == secret.shape]
                assert not any(abs(each @ unit(secret[np.newaxis])[0]) > 0.9 for each in alike), (
                    "x has travelled"
                )
    return result, comm.allreduce(len(leaks))


@pytest.mark.parametrize(("method", "split"), RUNS)
def test_no_line_of_another_rank_is_received(tap, shared_folder, method, split):
    recipe, options = PROBLEMS["small"], {"method": method, "private": True, "max_iterations": 60}
    if method == "stoiht":
        options["sparsity"] = recipe.sparsity
    options["checkpoint"] = shared_folder / "state.h5"
    tapped_solve(tap, recipe, split, **options | {"max_iterations": 4})
    assert tapped_solve(tap, recipe, split, **options)[1] == 0


@pytest.mark.parametrize("wrap", [sparse.csr_array, aslinearoperator])
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_other_kinds_of_block_stay_private_to_the_end(tap, split, wrap):
    result, leaks = tapped_solve(tap, PROBLEMS["small"], split, wrap, private=True)
    assert result.converged and leaks == 0


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_the_wiretap_finds_what_is_pooled(tap, split):
    assert tapped_solve(tap, PROBLEMS["small"], split, private=False)[1] >= 36


def test_a_private_answer_is_as_good_as_a_pooled_one(tap):
    recipe = Recipe(200, 400, 12, snr_db=15, matrix="correlated", seed=2)
    private, pooled = (
        tapped_solve(tap, recipe, "columns", private=each, method="descent")[0] for each in (True, False)
    )
    assert private.converged
    assert np.linalg.norm(private.x - recipe.x) < 1.1 * np.linalg.norm(pooled.x - recipe.x)


def test_what_cannot_stay_private_is_refused(comm):
    A, y, _ = Recipe(60, 100, 5, seed=comm.rank).make()
    for block, side, options, cause in [
        (A, y, {"method": "stoiht", "sparsity": 5, "blocks": "all"}, "--blocks all"),
        (A, y, {"method": "stoiht", "sparsity": 5, "block_size": 59}, "block of only 1"),
        (
            A[: 60 - 58 * comm.rank % 116],
            y[: 60 - 58 * comm.rank % 116],
            {},
            "rank 1 holds only 2 of the rows",
        ),
        (A, np.ones(60), {"split": "columns", "penalty": 1}, "lasso cannot keep columns private"),
        (A[:, : 1 + comm.rank], np.ones(60), {"split": "columns"}, "rank 0 holds only 1 of the columns"),
    ]:
        with pytest.raises(mpiamp.InputError, match=cause):
            mpiamp.solve(block, side, comm=comm, private=True, **{"split": "rows"} | options)


@pytest.mark.parametrize("name", ["state.h5", "state-{rank}.h5"])
def test_each_rank_keeps_its_own_part_of_a_checkpoint(world, shared_folder, name):
    A, y, _ = PROBLEMS["correlated"].make(world, "columns")
    options = {"comm": world.comm, "split": "columns", "method": "vamp", "private": True}
    own = shared_folder / (
        name.format(rank=world.rank) if "{" in name or not world.rank else f"state.rank{world.rank}.h5"
    )

    def run(limit):
        return mpiamp.solve(A, y, checkpoint=shared_folder / name, max_iterations=limit, **options)

    run(2)
    earlier, lengths = own.read_bytes(), set()
    with h5py.File(own) as file:
        file.visititems(
            lambda key, node: lengths.update(getattr(node, "shape", ())[:1] if "like_x" in key else ())
        )
    assert lengths == {A.shape[1]}

    # As after a kill between the writing of the parts and that of the main file.
    mpiamp.solve(A, y, checkpoint=shared_folder / name, time_limit=1e-9, **options)
    if world.rank == 0:
        own.write_bytes(earlier)
    np.testing.assert_allclose(run(6).x, mpiamp.solve(A, y, max_iterations=6, **options).x, atol=1e-10)

    if world.rank == 1:
        Path(own).unlink()
    with pytest.raises(mpiamp.InputError, match="rank 1's part of the checkpoint"):
        run(8)


@pytest.mark.parametrize(("words", "private"), [([], True), (["--no-private"], False)])
def test_shards_are_private_by_default(world, shared_folder, words, private, monkeypatch):
    from mpiamp.io.results import read_result

    monkeypatch.setattr("mpiamp.cli.start_world", lambda: world)
    monkeypatch.chdir(shared_folder)
    A, y, _ = Recipe(30, 60, 4).make(world, "columns")
    np.savez(f"shard-{world.rank}.npz", A=A, y=y)
    world.barrier()
    assert main(["solve", "shard-{rank}.npz", "-o", "x-{rank}.h5", *words]) == 0
    result = read_result(f"x-{world.rank}.h5")
    assert (result.settings["private"], result.method == "search") == (private, not private)
