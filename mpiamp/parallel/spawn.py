"""Starts mpiamp on new ranks of this node, as an MPI job of its own."""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil

from mpiamp.machine.cores import allowed_cores

_MEMBERSHIP = re.compile(r"(PMIX?|PALS|OMPI|PRTE|HYDRA|HYDI)_|I_MPI_(PMI|HYDRA)|MPI_LOCAL|OPAL_USER_|SLURM")
"""With these the new ranks would try to join the job that this process belongs to."""
_USERS_OWN = re.compile(
    r"(OMPI|PRTE|PMIX)_(ALLOW_RUN_AS_ROOT|(INSTALL_)?PREFIX|MCA_(?!ess|orte_(?!tmpdir)|pmix$|plm|ras|num_procs))"
)
"""But not with these: where Open MPI lies, and its parameters, less those by which it starts a job."""
_OPEN_MPI = {
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
_SET_PARENT_DEATH_SIGNAL = 1
_DYING_SECONDS = 10
"""A process that waits for a file server cannot die until that answers."""


def find_mpirun() -> str | None:
    """The mpirun beside this Python, which goes with an MPI wheel, or else the one on PATH."""
    return shutil.which(
        "mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )


def new_ranks(
    mpirun: str, ranks: int, words: Sequence[str]
) -> AbstractContextManager[subprocess.Popen[bytes]]:
    """`mpirun -n RANKS python -m mpiamp WORDS`, as a job of its own on this node."""
    return running([mpirun, "-n", str(ranks), *program(words)], own_job_environment())


def program(words: Sequence[str]) -> list[str]:
    return [sys.executable, "-m", "mpiamp", *words]


@contextmanager
def running(
    command: Sequence[str], environment: dict[str, str], stdout: int | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """A launcher and its ranks, which outlive neither this context nor this process."""
    prctl, cores = ctypes.CDLL(None).prctl, allowed_cores()

    def in_child() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        os.sched_setaffinity(0, cores)  # OpenMP may have pinned this thread to one core.

    # Detached from the terminal, so that Ctrl-C is reported once, by this process.
    with subprocess.Popen(
        command,
        env=environment,
        stdout=stdout,
        stdin=subprocess.DEVNULL,
        preexec_fn=in_child,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                parent = psutil.Process(process.pid)
                end_all([parent, *parent.children(recursive=True)])


def end_all(processes: Iterable[psutil.Process]) -> None:
    """Kills them, and waits until they have let go of their files and memory."""
    left, deadline = list(processes), time.monotonic() + _DYING_SECONDS
    for process in left:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    while (left := list(filter(runs, left))) and time.monotonic() < deadline:
        time.sleep(0.005)


def runs(process: psutil.Process) -> bool:
    try:
        return bool(
            process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
        )
    except psutil.NoSuchProcess:
        return False


def own_job_environment() -> dict[str, str]:
    kept = (name for name in os.environ if _USERS_OWN.match(name) or not _MEMBERSHIP.match(name))
    return {name: os.environ[name] for name in kept} | _OPEN_MPI
