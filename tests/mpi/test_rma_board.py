"""The windows themselves."""

import os
import time

import numpy as np
import pytest

from mpiamp.parallel.board import Sums

pytestmark = pytest.mark.mpi

FIELDS = [("count", np.int64), ("body", np.complex128, (5000,))]


def post(board, count):
    board.draft["count"], board.draft["body"] = count, count + 1j * board.rank
    board.publish()


def test_a_slot_is_seen_whole_or_not_at_all(world):
    board = world.open_board(FIELDS)
    last = np.zeros(world.size)
    for count in range(1, 501):
        post(board, count)
        board.refresh()
        assert np.all(board.slots["body"].real == board.slots["count"][:, np.newaxis])
        assert np.all(board.slots["count"] >= last)
        last = board.slots["count"].copy()
    board.settle()
    assert np.all(board.slots["body"] == 500 + 1j * np.arange(world.size)[:, np.newaxis])
    board.close()


@pytest.mark.mpi(min_size=2)
def test_a_half_written_slot_is_dropped(world):
    board = world.open_board(FIELDS)
    post(board, 1)
    board.settle()
    post(board, 2)
    if world.rank == 0:
        board._window.tables[0][..., 5000:] = 0
    board.settle()
    if world.rank:
        assert board.slots["count"].tolist() == [1] + [2] * (world.size - 1)
        assert board.torn_reads > 0
    post(board, 3)
    board.settle()
    assert np.all(board.slots["count"] == 3)
    board.close()


@pytest.mark.mpi(min_size=2)
def test_nothing_waits_for_a_rank_that_stays_out_of_mpi(world, shared_folder):
    board = world.open_board(FIELDS)
    if world.rank == 0:
        deadline = time.monotonic() + 30
        while len(os.listdir(shared_folder)) < world.size - 1:
            assert time.monotonic() < deadline, "the others are blocked"
            time.sleep(0.005)
    else:
        for count in range(1, 101):
            board.refresh()
            post(board, count)
            board.serve()
        (shared_folder / str(world.rank)).touch()
    board.settle()
    assert board.slots["count"].tolist() == [0] + [100] * (world.size - 1)
    board.close()


@pytest.fixture
def sharded(world, monkeypatch):
    monkeypatch.setattr("mpiamp.parallel.board_rma.shard_count", lambda *_: 2)
    fields = [("view", complex, (1001,)), ("count", np.int64), ("votes", np.float32, (2, 7))]
    board = world.open_board(
        fields, None, Sums(("view", "votes"), lambda slots: slots["count"][:, None] * 1.0)
    )
    yield board
    board.settle()
    board.close()


def offer(board, count):
    board.draft["count"], board.draft["votes"] = count, count * np.arange(14).reshape(2, 7)
    board.draft["view"] = (board.rank + 1j) * np.arange(1001)
    board.publish()


@pytest.mark.mpi(min_size=2)
def test_shards_add_up_to_the_sum_and_the_weighted_mean(world, sharded):
    counts = 3 + 2 * np.arange(world.size)
    offer(sharded, counts[world.rank])
    sharded.settle()
    mean, moments = sharded.mean()
    assert np.array_equal(sharded.slots["count"], counts) and (moments == counts.sum()).all()
    assert np.array_equal(sharded.parts("votes").sum(axis=0).ravel(), counts.sum() * np.arange(14))
    np.testing.assert_allclose(mean, (np.average(range(world.size), weights=counts) + 1j) * np.arange(1001))


@pytest.mark.mpi(min_size=3)
def test_another_holder_sums_the_shard_of_a_rank_that_stays_out_of_mpi(world, sharded, shared_folder):
    deadline, count = time.monotonic() + 30, 0
    while len(os.listdir(shared_folder)) < world.size - 1:
        assert time.monotonic() < deadline, "a shard has no news"
        time.sleep(0.001)
        if world.rank:
            offer(sharded, count := count + 1)
            sharded.refresh()
            if (sharded.mean()[1] > count + 20).all():
                (shared_folder / str(world.rank)).touch()


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_a_shared_window_holds_all_rows_once(world, dtype):
    whole = np.arange(7 * 5).reshape(7, 5).astype(dtype)
    # The first rank has no rows, unless it is alone.
    own = np.array_split(whole, world.size - 1)[world.rank - 1][: 7 * world.rank] if world.size > 1 else whole
    with world.whole_on_each_node(np.asfortranarray(own)) as shared:
        assert np.array_equal(shared, whole) and not shared.flags.writeable
        world.barrier()
        if world.rank == 0:
            shared.flags.writeable = True
            shared[-1, -1] = -1
        world.barrier()
        assert shared[-1, -1] == -1
