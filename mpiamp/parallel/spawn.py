"""Starts mpiamp on new ranks of this node, as an MPI job of its own."""

from __future__ import annotations

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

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


def find_mpirun() -> str | None:
    """The mpirun beside this Python, which goes with an MPI wheel, or else the one on PATH."""
    return shutil.which(
        "mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )


@contextmanager
def new_ranks(mpirun: str, ranks: int, words: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
    """`mpirun -n RANKS python -m mpiamp WORDS`, which outlives neither this context nor this process."""
    prctl, cores = ctypes.CDLL(None).prctl, allowed_cores()

    def in_child() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        os.sched_setaffinity(0, cores)  # OpenMP may have pinned this thread to one core.

    command = [mpirun, "-n", str(ranks), sys.executable, "-m", "mpiamp", *words]
    # In a session of its own, so that Ctrl-C is reported once, by this process.
    with subprocess.Popen(
        command, env=_environment(), stdin=subprocess.DEVNULL, preexec_fn=in_child, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()  # Ranks end when they lose their launcher.


def _environment() -> dict[str, str]:
    kept = (name for name in os.environ if _USERS_OWN.match(name) or not _MEMBERSHIP.match(name))
    return {name: os.environ[name] for name in kept} | _OPEN_MPI
