"""Kills a checkpointing job with SIGKILL at random moments, and checks what it leaves.

    python jobs/benchmarks/kills.py [--kills 20 --ranks 2 --method mp-amp --seed 0]

Victims are a rank or mpirun itself. Every other kill waits until a file is being written. After each, every
process must be gone within 10 s, and the checkpoint and the result must open whole. Each run resumes from
the one before, and each that reaches the end must have the x of an unbroken run.
"""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import mpiamp
from mpiamp.checkpoint.file import check_path
from mpiamp.io.results import read_result
from mpiamp.parallel.world import World
from mpiamp.synthetic import Recipe


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def kill_once(
    command: list[str], folder: Path, writing: str | None, chance: random.Random
) -> tuple[str, float]:
    """Kills while the file `writing` is written, or at any time. Returns whom, and how soon all die."""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as job:
        assert job.stderr is not None
        job.stderr.readline()  # The ranks are up.
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        ranks = [each for each in family[1:] if not each.children()]
        # Rank 0 writes, so it is the one to catch in the act.
        victim = ranks[0] if writing else chance.choice([family[0], *ranks])
        time.sleep(chance.uniform(0, 0.3))
        while writing and job.poll() is None and not any(folder.glob(f".{writing}.*.partial*")):
            pass
        killed = time.monotonic()
        with contextlib.suppress(psutil.NoSuchProcess):
            victim.kill()
        while any(map(is_alive, family)) and time.monotonic() - killed < 10:
            time.sleep(0.005)
        seconds = time.monotonic() - killed
        for survivor in filter(is_alive, family):
            survivor.kill()
    return "mpirun" if victim is family[0] else f"rank {ranks.index(victim)}", seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", default="2")
    parser.add_argument("--method", default="mp-amp", choices=("auto", "mp-amp", "c-mp-amp", "vamp"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    A, y, _ = Recipe(300, 1000, rate=0.1, snr_db=20).make()
    whole = mpiamp.solve(A, y, method=options.method)
    command = ["mpirun", "-n", options.ranks, sys.executable, "-m", "mpiamp", "solve", "problem.npz"]
    command += ["-o", "result.h5", "--method", options.method, "--delay", "0:10"]
    command += ["--checkpoint", "state.h5", "--checkpoint-interval", "0"]

    with tempfile.TemporaryDirectory() as name:
        folder, slowest, torn, error = Path(name), 0.0, 0, 0.0
        np.savez(folder / "problem.npz", A=A, y=y)

        def finish() -> float:
            subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=60)
            (folder / "state.h5").unlink()
            return float(np.abs(read_result(folder / "result.h5").x - whole.x).max())

        finish()
        for number in range(options.kills):
            writing = {1: "state", 3: "result"}.get(number % 4)
            victim, seconds = kill_once(command, folder, writing, chance)
            leftovers = list(folder.glob(".*.partial*"))
            print(f"{number + 1:3} {victim:7} gone in {seconds:.2f} s{', during a write' * bool(leftovers)}")
            for leftover in leftovers:
                leftover.unlink()
            check_path(str(folder / "state.h5"), World(), private=False)
            error = max(error, np.abs(read_result(folder / "result.h5").x - whole.x).max())
            slowest, torn = max(slowest, seconds), torn + bool(leftovers)
            if writing == "result":
                error = max(error, finish())
    print(f"{torn} of {options.kills} kills fell in a write, and all files opened whole.")
    print(f"The slowest job ended in {slowest:.2f} s. x is within {error:.1e} of an unbroken run's.")
    sys.exit(not (slowest < 10 and error < 1e-10))


if __name__ == "__main__":
    main()
