"""The launcher and flags for `solve --ranks`, and the clearing up after it."""

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from mpiamp.errors import SetupError
from mpiamp.parallel import allocation, spawn
from mpiamp.parallel.launcher import mpi_library, srun_plugin
from mpiamp.parallel.notices import DEATH, Orders

_FAULT_TOLERANCE = "--with-ft ulfm --mca async_mpi_finalize 1 --mca pml ob1 --mca osc ^ucx --mca btl"
"""ULFM does not work over UCX, and without the second flag MPI_Finalize can hang after a death."""
_SHARED_MEMORY = re.compile(r"mpich_sh|ucx_shm_posix_|(sm|vader)_segment\.|osc_(sm|rdma)\.")
_FORWARDED = re.compile(r"MPIAMP_|OMP_|PYTHON|LD_LIBRARY_PATH$")
"""Variables that ranks on other nodes need. Open MPI passes on only those that it is told to."""


class Starter(NamedTuple):
    command: list[str]
    tolerant: list[str]
    """More words, with which ranks outlive a death. Empty if they cannot."""
    on_this_node: bool
    witnessed: bool = False
    """Whether each rank runs under a shell that reports its death. MPICH's launcher and srun would kill all
    ranks at once, and then none could tell how many had died."""
    open_mpi: bool = False


def find_starter() -> Starter:
    """Open MPI 5's mpirun wherever it is, since only that lets ranks survive. Else srun in a SLURM job."""
    mpirun, alone, slurm = spawn.find_mpirun(), not allocation.reaches_other_nodes(), allocation.in_slurm()
    version = subprocess.run([mpirun, "--version"], capture_output=True, text=True).stdout if mpirun else ""
    open_mpi = re.search(r"Open ?(?:MPI|RTE)\) (\d+)", version)
    if mpirun and open_mpi and (not slurm or int(open_mpi[1]) >= 5):
        tolerant = [*_FAULT_TOLERANCE.split(), "self,sm" if alone else "self,sm,tcp"]
        command = [mpirun, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        if not alone and (slots := allocation.scheduled_slots()):  # Not every build knows every scheduler.
            command += ["--host", ",".join(f"{host}:{count}" for host, count in slots.items())]
        return Starter(command, tolerant if int(open_mpi[1]) >= 5 else [], alone, open_mpi=True)
    if slurm and shutil.which("srun") and (library := mpi_library()):
        plugin = os.environ.get("SLURM_MPI_TYPE") or srun_plugin(library)
        return Starter(
            ["srun", f"--mpi={plugin}", "--kill-on-bad-exit=1", "--overlap"], [], False, witnessed=True
        )
    if mpirun is None:
        raise SetupError("--ranks needs an mpirun. Load your site's MPI module, or `pip install mpich`")
    return Starter([mpirun], [], alone, witnessed="HYDRA" in version)


@contextmanager
def launched(
    starter: Starter, words: Sequence[str], orders: Orders, left: allocation.Remainder | None
) -> Iterator[subprocess.Popen[bytes]]:
    """The launcher, with its output in a pipe. Afterwards no file of the MPI library's is left on this
    node. `left` is given once a SLURM job has lost nodes."""
    before = set(Path("/dev/shm").glob("*"))
    command, ranks = [*starter.command, *starter.tolerant * orders.in_place], orders.ranks
    program, told = spawn.program(words), orders.environment()
    if starter.witnessed:
        told["RANK_COMMAND"] = (
            f"trap : INT TERM USR1; {shlex.join(program)}; c=$?; [ $c -le 128 ] || "
            f"{{ {DEATH}; sleep 9; }}; exit $c"
        )
        program = ["/bin/sh", "-c", 'eval "$RANK_COMMAND"']
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        environment = (
            spawn.own_job_environment() | {"TMPDIR": scratch} if starter.on_this_node else dict(os.environ)
        )
        environment |= told
        if left:
            left.describe_in(environment)
        if left and command[0] == "srun":
            command += [
                f"--nodelist={','.join(list(left.tasks)[:ranks])}",
                f"--nodes={min(len(left.tasks), ranks)}",
            ]
            command += ["--overcommit"] * (left.fitting(ranks) < ranks)
        if starter.open_mpi and not starter.on_this_node:
            command += [word for name in filter(_FORWARDED.match, environment) for word in ("-x", name)]
        try:
            with spawn.running(
                [*command, "-n", str(ranks), *program], environment, subprocess.PIPE
            ) as launcher:
                try:
                    yield launcher
                finally:
                    if not starter.on_this_node:  # Only the launcher can end the ranks on other nodes.
                        launcher.terminate()
                        with suppress(subprocess.TimeoutExpired):
                            launcher.wait(10)
        finally:
            for file in set(Path("/dev/shm").glob("*")) - before:
                _remove_if_abandoned(file)


def _remove_if_abandoned(file: Path) -> None:
    """A write lease is granted only to a file's owner, and only while no other process has it open or
    mapped."""
    if _SHARED_MEMORY.match(file.name):
        with suppress(OSError), open(file, "rb") as stream:
            if os.fstat(stream.fileno()).st_uid == os.getuid():
                fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                fcntl.fcntl(stream, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                file.unlink()
