"""Runs one job in a folder of its own, and finds out what became of it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from mpiamp import InputError, Result
from mpiamp.io.results import read_result
from mpiamp.parallel.spawn import find_mpirun

HANG_SECONDS, LINGER_SECONDS = 60, 10
SABOTEUR = Path(__file__).with_name("saboteur.py").absolute()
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


def launch(words: list[str], ranks: int, files: Files, trap: dict[str, Any] | None = None) -> Aftermath:
    with tempfile.TemporaryDirectory(prefix="mpiamp-fault-") as name:
        notes = Path(name).resolve()
        (folder := notes / "job").mkdir()
        for file, content in files.items():
            (folder / file).write_bytes(content)
            os.utime(folder / file, (0, 0))
        command = [find_mpirun(), "-n", ranks, sys.executable, SABOTEUR, json.dumps(trap or {}), notes]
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
