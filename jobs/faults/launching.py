"""Runs one job in a folder of its own, and finds out what became of it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from mpiamp import InputError, Result
from mpiamp.io.results import read_result
from mpiamp.parallel.spawn import find_mpirun

HANG_SECONDS, LINGER_SECONDS = 60, 10
HERE = Path(__file__).parent.absolute()
SOCKET = Path(tempfile.gettempdir(), f"mpiamp-nursery-{os.getpid()}")
# Several jobs run at once, so a rank that waits must give up its core.
YIELDING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}

Files = dict[str, bytes]


@dataclass
class Aftermath:
    exit_code: int | None
    """None for a hang."""
    stderr: str
    survivors: int
    sprung: bool
    counts: dict[int, dict[str, int]]
    """Each rank's collectives and writes, in a run without a trap."""
    files: Files
    written: set[str]
    results: dict[str, Result | None]
    """Each result file that was written, or None if it does not open."""


@contextmanager
def nursery() -> Iterator[None]:
    """`launch` works inside this context."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(SOCKET))
        try:
            SOCKET.chmod(0o600)
            listener.listen()
            command = [sys.executable, HERE / "nursery.py", str(listener.fileno())]
            with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()]):
                listener.close()  # If the nursery fails, so must the stand-ins.
                yield
        finally:
            SOCKET.unlink()


def launch(words: list[str], ranks: int, files: Files, trap: dict[str, Any] | None = None) -> Aftermath:
    with tempfile.TemporaryDirectory(prefix="mpiamp-fault-") as name:
        notes = Path(name).resolve()
        (folder := notes / "job").mkdir()
        for file, content in files.items():
            (folder / file).write_bytes(content)
            os.utime(folder / file, (0, 0))
        command = [find_mpirun(), "-n", ranks, sys.executable, "-S", HERE / "stand_in.py", SOCKET]
        command += [json.dumps(trap or {}), notes]
        with open(notes / "log", "wb") as log:
            try:
                exit_code = subprocess.run(
                    list(map(str, command + words)),
                    cwd=folder,
                    env=os.environ | YIELDING,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    timeout=HANG_SECONDS,
                ).returncode
            except subprocess.TimeoutExpired:
                exit_code = None
        survivors = _end_survivors(folder)
        written = {path.name for path in folder.iterdir() if path.stat().st_mtime}
        return Aftermath(
            exit_code,
            (notes / "log").read_text(errors="replace"),
            survivors,
            (notes / "sprung").exists(),
            {int(path.stem): json.loads(path.read_text()) for path in notes.glob("*.json")},
            {path.name: path.read_bytes() for path in folder.iterdir()},
            written,
            {file: _opened(folder / file) for file in sorted(written) if file.startswith("result")},
        )


def _end_survivors(folder: Path) -> int:
    """Launchers give ranks sessions of their own, so the job's processes are known by where they work."""
    deadline = time.monotonic() + LINGER_SECONDS
    while (alive := list(_working_in(folder))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    return len(alive)


def _working_in(folder: Path) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(psutil.Error):
            if (process := psutil.Process(pid)).cwd() == str(folder):
                yield process


def _opened(path: Path) -> Result | None:
    with suppress(InputError):
        return read_result(path)
    return None
