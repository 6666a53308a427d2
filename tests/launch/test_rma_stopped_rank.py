"""A rank that is stopped by SIGSTOP holds nobody up."""

import json
import os
import signal
import time

import pytest
from launching import started

# Each rank appends a byte to a file of its own per iteration. The delays keep the run going long enough.
PROGRAM = """
import json, os, sys
import mpiamp
from mpiamp.parallel.launcher import start_world
from mpiamp.synthetic import Recipe

world = start_world()
options = json.loads(sys.argv[1])
A, y, x = Recipe(300, 1000, 20, snr_db=options.pop("snr_db")).make(world)
log = open(f"{world.rank}-{os.getpid()}", "wb", buffering=0)
result = mpiamp.solve(
    A, y, comm=world.comm, split="rows", true_x=x, threads=1, callback=lambda _: log.write(b"."), **options
)
if world.rank == 0:
    print(json.dumps({"status": result.status, "nmse": result.nmse}))
"""


def wait_for(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("options", "milliseconds", "stopped", "nmse"),
    [
        ({"method": "stoiht", "sparsity": 20, "snr_db": None}, 10, 0, 1e-20),
        ({"method": "async-amp", "snr_db": 15}, 60, 2, 0.005),
    ],
)
def test_the_others_go_on_and_the_run_ends_correctly(tmp_path, options, milliseconds, stopped, nmse):
    argument = json.dumps({**options, "delay": dict.fromkeys(range(3), milliseconds)})
    with started(argument, ranks=3, program=("-c", PROGRAM), cwd=tmp_path) as job:
        wait_for(lambda: sum(log.stat().st_size > 0 for log in tmp_path.iterdir()) == 3)
        logs = sorted(tmp_path.iterdir())
        victim = logs.pop(stopped)
        pid = int(victim.name.split("-")[1])
        os.kill(pid, signal.SIGSTOP)
        try:
            counts = []
            for _ in range(4):
                time.sleep(0.5)
                counts.append([log.stat().st_size for log in (victim, *logs)])
        finally:
            os.kill(pid, signal.SIGCONT)
        out, err = job.communicate(timeout=60)
    assert job.returncode == 0, err
    frozen, *others = zip(*counts, strict=True)
    assert len(set(frozen)) == 1
    assert all(len(set(each)) == 4 for each in others), counts
    answer = json.loads(out)
    assert answer["status"] == "converged" and answer["nmse"] < nmse
