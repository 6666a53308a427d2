"""`mpiamp run` as real processes: the shipped jobs, kills, ranks and array tasks."""

import signal
import time
from contextlib import ExitStack

import psutil
import pytest
from job_files import JOBS, SMALL, TIMED, journal_lines, table, write_job
from launching import launch, started

from mpiamp.cli import main
from mpiamp.experiments.store import Store

LONG = SMALL.replace("trials = 3", "trials = 15")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert launch("run", write_job(folder, LONG), "-o", folder).returncode == 0
    return (folder / "trials.csv").read_bytes()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("path", JOBS, ids=lambda path: path.stem)
def test_every_job_runs_quickly_and_is_drawn(tmp_path, path):
    done = launch("run", path, "-o", tmp_path, "--quick", "--trials", 1)
    assert done.returncode == 0, done.stderr
    job = Store(tmp_path).job()
    assert len(table(tmp_path)) == len(job.cases) * job.trials
    assert main(["plot", str(tmp_path), "-o", str(tmp_path / "figure.png"), "--dpi=50", "--numbers"]) == 0


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 4)])
def test_a_run_killed_halfway_ends_with_the_table_of_an_unbroken_one(tmp_path, unbroken, how, code):
    words = ("run", write_job(tmp_path, LONG), "-o", tmp_path)
    with started(*words) as process:
        wait_until(lambda: journal_lines(tmp_path) >= 25)
        process.send_signal(how)
        assert process.wait(30) == code
    kept = journal_lines(tmp_path)
    assert 25 <= kept < 60
    assert f", {60 - kept} to run" in launch(*words).stderr
    assert (tmp_path / "trials.csv").read_bytes() == unbroken


def test_ranks_and_array_tasks_at_once_give_the_table_of_one_process(tmp_path, unbroken):
    words = ("run", write_job(tmp_path, LONG), "-o", tmp_path)
    with ExitStack() as stack:
        tasks = [
            stack.enter_context(started(*words, "--task", f"{number}/2", ranks=ranks))
            for number, ranks in enumerate((3, None))
        ]
        assert [task.wait(90) for task in tasks] == [0, 0]
    assert len(list(tmp_path.glob("journal/*"))) == 4 and journal_lines(tmp_path) == 60
    assert (tmp_path / "trials.csv").read_bytes() == unbroken


@pytest.mark.parametrize("ranks", [2, 4])
def test_timed_trials_get_their_ranks_from_a_launcher_with_too_few_or_too_many(tmp_path, ranks):
    done = launch("run", write_job(tmp_path, TIMED), "-o", tmp_path, ranks=ranks)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Starting 3 ranks") == (ranks < 3)
    rows = table(tmp_path)
    assert [(row["ranks"], row["status"]) for row in rows] == [(count, "converged") for count in "123"]
    assert all(float(row["nmse"]) < 1e-12 for row in rows)


def test_a_refusal_by_some_ranks_ends_all_with_one_message(tmp_path):
    text = TIMED.replace('"mp-amp"', '"stoiht"\nassumed_sparsity = 70').replace("[1, 2, 3]", "[2]")
    done = launch("run", write_job(tmp_path, text), "-o", tmp_path, ranks=3)
    assert done.returncode == 2 and done.stderr.count("sparsity 70 is too large") == 1


def test_ranks_that_run_started_die_with_it(tmp_path):
    with started("run", write_job(tmp_path, TIMED), "-o", tmp_path, "--trials", 10_000) as process:
        wait_until(lambda: journal_lines(tmp_path))
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        assert len(children) > 3

    def alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(alive, children)), 10)
