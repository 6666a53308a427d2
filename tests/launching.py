"""Starts mpiamp as a user would, always under a time limit."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MPIRUN = shutil.which("mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
_OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def kill_tree(process):
    """Ends a process that is still running, and all that it started."""
    if process.poll() is None:
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
        process.kill()


@contextmanager
def started(*words, ranks=None, program=("-m", "mpiamp"), cwd=None, env=None):
    """A running `python -m mpiamp ...`, under mpirun if `ranks` is given. It is killed on the way out."""
    launcher = [] if ranks is None else [MPIRUN, "-n", ranks]
    command = [str(word) for word in (*launcher, sys.executable, *program, *words)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        command, cwd=cwd, env={**os.environ, **_OPEN_MPI, **(env or {})}, **pipes
    ) as process:
        try:
            yield process
        finally:
            kill_tree(process)


def launch(*words, timeout=90, **options):
    """Run to the end; returns the CompletedProcess."""
    with started(*words, **options) as process:
        out, err = process.communicate(timeout=timeout)
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def launch_json(*words, code=0, **options):
    """Run with --json, require that exit code, and return the object printed."""
    done = launch(*words, "--json", **options)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)
