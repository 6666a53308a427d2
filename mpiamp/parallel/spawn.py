"""Starts mpiamp on new ranks of this node, as an MPI job of its own."""

from __future__ import annotations

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mpiamp.machine.cores import allowed_cores

# With these the new ranks would try to join the job that this process belongs to.
_MEMBERSHIP = ("PMI_", "PMIX_", "HYDRA_", "HYDI_", "MPI_LOCAL", "OMPI_", "OPAL_", "PRTE_", "SLURM")
_CONSENT = "OMPI_ALLOW_RUN_AS_ROOT"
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
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_MEMBERSHIP) or name.startswith(_CONSENT)
    }
    prctl, cores = ctypes.CDLL(None).prctl, allowed_cores()

    def in_child() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        os.sched_setaffinity(0, cores)  # OpenMP may have pinned this thread to one core.

    command = [mpirun, "-n", str(ranks), sys.executable, "-m", "mpiamp", *words]
    # In a session of its own, so that Ctrl-C is reported once, by this process.
    with subprocess.Popen(
        command, env=_OPEN_MPI | kept, stdin=subprocess.DEVNULL, preexec_fn=in_child, start_new_session=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()  # Ranks end when they lose their launcher.
