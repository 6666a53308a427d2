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


class Trap:
    """Springs at one event on one rank, if `plan` names one."""

    def __init__(self, plan: dict[str, Any], notes: Path) -> None:
        self.plan, self.notes, self.rank = plan, notes, -1
        self.counts: Counter[str] = Counter()

    def count(self, event: str) -> None:
        self.counts[event] += 1
        if [event, self.rank, self.counts[event]] == list(map(self.plan.get, ("event", "rank", "number"))):
            (self.notes / "sprung").touch()
            spring(self.plan["kind"], self.plan["detail"])

    def counted(self, event: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            self.count(event)
            return function(*arguments, **options)

        return call

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        writes = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if (
            writes
            and not isinstance(arguments[0], int)
            and Path(arguments[0]).absolute().parent == Path.cwd()
        ):
            self.count("write")

    def start_mpi(self, *arguments: Any, start: Callable[..., int] = MPI.Init_thread) -> int:
        level = start(*arguments)
        self.rank = MPI.COMM_WORLD.Get_rank()
        collectives = filter(COLLECTIVE.fullmatch, dir(MPI.Intracomm))
        methods = {name: self.counted("collective", getattr(MPI.Intracomm, name)) for name in collectives}
        MPI.COMM_WORLD = type("Trapped", (MPI.Intracomm,), methods)(MPI.COMM_WORLD)
        return level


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


def run(plan: str, notes: str, *words: str) -> None:
    trap = Trap(json.loads(plan), Path(notes))
    MPI.Init_thread, os.fsync = trap.start_mpi, trap.counted("write", os.fsync)
    sys.addaudithook(trap.audit)
    sys.argv[1:] = words
    exit_code = main()
    if not trap.plan:
        (trap.notes / f"{trap.rank}.json").write_text(json.dumps(trap.counts))
    sys.exit(exit_code)


if __name__ == "__main__":
    run(*sys.argv[1:])
