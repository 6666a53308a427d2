"""Real signals to real jobs."""

import signal

import numpy as np
import psutil
import pytest
from launching import launch, launch_json, started

import mpiamp
from mpiamp.cli import main
from mpiamp.io.results import read_result
from mpiamp.synthetic import Recipe

A, y, _ = Recipe(120, 300, sparsity=25, snr_db=20).make()
SOLVE = ("solve", "problem.npz", "-o", "result.h5")
SIGNALLED_IN_LOADING = """
import signal, sys, time
from mpiamp import cli
from mpiamp.io.sources.problem_source import ProblemSource

def load(source, *arguments, original=ProblemSource.load):
    if source._world.rank:
        signal.raise_signal(signal.SIGUSR1)
        time.sleep({seconds_left})
    return original(source, *arguments)

ProblemSource.load, cli._LOADING_GRACE = load, 1 if {seconds_left} else 9
sys.exit(cli.main())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("problem.npz", A=A, y=y)
    return tmp_path


def await_iteration(process):
    assert any(": iteration" in line for line in process.stderr)


@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGINT, 2), (signal.SIGTERM, None)])
def test_an_interrupt_without_a_checkpoint_writes_the_estimate(number, ranks):
    with started(*SOLVE, "--delay", "0:100", ranks=ranks) as process:
        await_iteration(process)
        process.send_signal(number)
        assert process.wait(20) == 4
    result = read_result("result.h5")
    assert result.status == "interrupted"
    with pytest.warns(mpiamp.ConvergenceWarning):
        np.testing.assert_allclose(
            result.x, mpiamp.solve(A, y, max_iterations=result.iterations).x, atol=1e-10
        )


def test_a_job_goes_on_after_sigterm_and_after_sigkill_on_other_ranks():
    words = (*SOLVE, "--method", "c-mp-amp", "--checkpoint", "state.h5", "--checkpoint-interval", 0)
    with started(*words, "--delay", "1:100", ranks=2) as process:
        await_iteration(process)
        process.terminate()
        assert process.wait(20) == 4
    stopped_at = read_result("result.h5").iterations
    with started(*words, "--delay", "1:100", ranks=3) as process:
        await_iteration(process)
        psutil.Process(process.pid).children(recursive=True)[-1].kill()
        assert process.wait(20) != 0
    assert read_result("result.h5").iterations == stopped_at
    assert "Resumed from" in " ".join(launch_json(*words)["notes"])
    np.testing.assert_allclose(read_result("result.h5").x, mpiamp.solve(A, y).x, rtol=0, atol=1e-10)


@pytest.mark.parametrize("seconds_left", [0, 60])
def test_a_signal_while_loading_waits_only_for_a_load_that_is_nearly_done(folder, seconds_left):
    (folder / "result.h5").write_text("")
    program = SIGNALLED_IN_LOADING.format(seconds_left=seconds_left)
    done = launch(*SOLVE, ranks=2, program=("-c", program), timeout=20)
    assert done.returncode == 4
    if seconds_left:
        assert done.stderr.count("mpiamp: interrupted") == 1
        assert (folder / "result.h5").read_text() == ""
    else:
        assert read_result("result.h5").status == "interrupted"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("problem.npz", "overwrite the input"), ("./result.h5", "same file"), ("no/state", "no folder")],
)
def test_a_dangerous_checkpoint_path_is_refused_before_loading(folder, capsys, name, cause):
    before = (folder / "problem.npz").read_bytes()
    assert main([*SOLVE, "--checkpoint", name]) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert [path.read_bytes() for path in folder.iterdir()] == [before]
