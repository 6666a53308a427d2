"""`solve --ranks` sees a job through the death of a rank. It runs under each MPI."""

import signal

import numpy as np
import pytest
from killing import after_iteration, after_seconds, run, sending
from launching import launch

import mpiamp
from mpiamp.io.results import read_result
from mpiamp.synthetic import Recipe

A, y, x = Recipe(240, 600, 60, snr_db=15).make()
SLOW = ["--ranks", 3, *(word for rank in range(3) for word in ("--delay", f"{rank}:30"))]
UNDISTURBED = mpiamp.solve(A, y, true_x=x, threads=1).nmse


@pytest.fixture(autouse=True)
def problem(tmp_path):
    np.savez(tmp_path / "problem.npz", A=A, y=y, x=x)


def assert_unharmed(after, lost):
    assert (after.code, after.record.get("lost_ranks"), after.left) == (0, lost, []), after.messages
    assert abs(10 * np.log10(after.record["nmse"] / UNDISTURBED)) < 0.05


@pytest.mark.parametrize(("method", "victim"), [("c-mp-amp", 0), ("async-amp", 2)])
def test_one_death(tmp_path, method, victim):
    blow = after_iteration(8), sending(signal.SIGKILL, victim)
    assert_unharmed(run(tmp_path, ["problem.npz", "--method", method, *SLOW], blow), lost=1)


def test_deaths_before_the_ranks_have_met(tmp_path):
    after = run(tmp_path, ["problem.npz", "--ranks", 3], (after_seconds(0, 3), sending(signal.SIGKILL, 0, 2)))
    assert_unharmed(after, lost=2)


def test_a_stopped_rank_and_then_a_death(tmp_path):
    def resumed(job, log):
        next(line for line in job.stderr if line.startswith("A is"))
        after_iteration(1)(job, log)

    blows = (after_iteration(2), sending(signal.SIGSTOP, 1)), (resumed, sending(signal.SIGKILL, 0))
    assert_unharmed(run(tmp_path, ["problem.npz", "--patience", 2, *SLOW], *blows), lost=2)


@pytest.mark.parametrize(
    "blow", [sending(signal.SIGKILL), lambda job, _: job.terminate() or 0], ids=["all", "supervisor"]
)
def test_the_same_command_goes_on_when_the_whole_job_has_ended(tmp_path, blow):
    first = run(tmp_path, ["problem.npz", *SLOW], (after_iteration(4), blow))
    assert first.code == 4 and "The same command goes on" in first.messages, first.messages
    assert [name[:8] for name in first.left] == [".mpiamp-"]
    second = run(tmp_path, ["problem.npz", *SLOW])
    assert_unharmed(second, lost=0)
    assert "Resumed from" in second.messages and not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("change", ["weights", "damage", "ranks"])
def test_a_hidden_checkpoint_is_its_owners_alone_and_is_replaced_when_stale(tmp_path, change):
    np.save(tmp_path / "w", np.linspace(1, 2, len(y)))
    words = ["problem.npz", "--weights", "w.npy", "--private", "--ranks", 2]
    interruption = after_iteration(2), lambda job, _: job.terminate() or 0
    assert run(tmp_path, [*words, "--delay", "0:100"], interruption).code == 4
    parts = list(tmp_path.glob(".mpiamp-*"))
    assert [part.stat().st_mode & 0o777 for part in parts] == [0o600] * 2
    if change == "weights":
        np.save(tmp_path / "w", np.linspace(2, 1, len(y)))
    elif change == "damage":
        parts[0].write_bytes(parts[0].read_bytes()[:-1])
    again = run(tmp_path, [*words[:-1], 1 if change == "ranks" else 2])
    assert again.code == 0 and "Resumed" not in again.messages, again.messages
    assert not list(tmp_path.glob(".*"))


def test_a_named_checkpoint_gets_the_answer_and_is_kept(tmp_path):
    words = ["problem.npz", "--ranks", 2, "--checkpoint", "state.h5"]
    assert run(tmp_path, words).left == ["state.h5"]
    again = run(tmp_path, words)
    assert_unharmed(again, lost=0)
    assert "already over" in again.messages


def test_a_shard_that_is_lost_with_its_rank_leaves_an_uncertain_estimate(tmp_path):
    for rank in range(3):
        np.savez(tmp_path / f"shard-{rank}.npz", A=A[:, 200 * rank : 200 * (rank + 1)], y=y)

    def blow(job, ranks):
        (tmp_path / "shard-1.npz").unlink()
        return sending(signal.SIGKILL, 1)(job, ranks)

    after = run(tmp_path, ["shard-{rank}.npz", "--checkpoint-interval", 0, *SLOW], (after_iteration(8), blow))
    assert (after.code, after.record["lost_ranks"], after.record["uncertain"]) == (3, 1, True), after.messages
    assert "cannot be read again" in after.messages
    result = read_result(tmp_path / "result.h5")
    assert (
        result.uncertain and not result.converged and np.linalg.norm(result.x - x) < 0.6 * np.linalg.norm(x)
    )


@pytest.mark.parametrize(
    ("words", "ranks", "cause"),
    [
        (["absent.npz", "--ranks", 2], None, "absent.npz"),
        (["problem.npz", "--patience", 1], None, "needs it"),
        (["problem.npz", "--ranks", 2], 2, "without mpirun"),
    ],
)
def test_bad_input_is_refused_once(tmp_path, words, ranks, cause):
    done = launch("solve", *words, ranks=ranks, cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count("mpiamp: ") == 1 and cause in done.stderr
