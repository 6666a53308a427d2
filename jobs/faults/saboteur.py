"""One rank of `mpiamp WORDS`, with a trap set in mpi4py's communicator or in Python's file operations.

    python saboteur.py TRAP_AS_JSON NOTES_FOLDER WORDS...

It knows nothing of mpiamp's insides. In the notes folder it leaves its counts, and `sprung` if the trap was.
"""

import errno
import json
import os
import re
import resource
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpi4py

from mpiamp.cli import main

mpi4py.rc(initialize=False, finalize=True)
from mpi4py import MPI  # noqa: E402

COLLECTIVE = re.compile(r"i?(all\w+|reduce\w*|bcast|barrier|gatherv?|scatterv?)|split\w*|iprobe", re.I)
"""Iprobe is none, but it is all that an asynchronous iteration asks of the communicator."""

trap, notes = json.loads(sys.argv[1]), Path(sys.argv[2])
counts: Counter[str] = Counter()
rank = -1


def count(event: str) -> None:
    counts[event] += 1
    if (event, rank, counts[event]) == (trap.get("event"), trap.get("rank"), trap.get("number")):
        (notes / "sprung").touch()
        spring(trap["kind"], trap["detail"])


def spring(kind: str, detail: Any) -> None:
    match kind:
        case "raise":
            raise MemoryError("injected") if detail == "MemoryError" else MPI.Exception(MPI.ERR_OTHER)
        case "stall":
            time.sleep(detail)
        case "signal":
            os.kill(os.getpid(), signal.Signals[detail])
        case "full disk":
            # To a program, a limit on file size is a disk that fills in the middle of a write.
            resource.setrlimit(resource.RLIMIT_FSIZE, (detail, detail))
        case "failed write":
            raise OSError(number := getattr(errno, detail), os.strerror(number))


def counted(event: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **options: Any) -> Any:
        count(event)
        return function(*arguments, **options)

    return call


def audit(event: str, arguments: tuple[Any, ...]) -> None:
    writes = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if writes and not isinstance(arguments[0], int) and Path(arguments[0]).absolute().parent == Path.cwd():
        count("write")


def start_and_trap(*arguments: Any, start: Callable[..., int] = MPI.Init_thread) -> int:
    global rank
    level = start(*arguments)
    rank = MPI.COMM_WORLD.Get_rank()
    collectives = filter(COLLECTIVE.fullmatch, dir(MPI.Intracomm))
    methods = {name: counted("collective", getattr(MPI.Intracomm, name)) for name in collectives}
    MPI.COMM_WORLD = type("Trapped", (MPI.Intracomm,), methods)(MPI.COMM_WORLD)
    return level


MPI.Init_thread = start_and_trap
os.fsync = counted("write", os.fsync)
sys.addaudithook(audit)

del sys.argv[1:3]
exit_code = main()
if not trap:
    (notes / f"{rank}.json").write_text(json.dumps(counts))
sys.exit(exit_code)
