"""What a death costs under `solve --ranks`, and what the supervision costs without one.

python jobs/benchmarks/recovery.py [--repeats 5]
"""

import argparse
import json
import signal
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from killing import after_iteration, iteration, run, sending
from launching import launch

PROBLEM = ["--rows", 3000, "--cols", 10000, "--rate", 0.1, "--snr-db", 15]
SOLVE = ["problem.h5", "--method", "mp-amp", "--tol", 1e-12]


def outage(folder: str) -> float:
    """Seconds from the death of one of three ranks to the next iteration."""
    times = []

    def kill(job: Any, ranks: Any) -> int:
        times.append(time.perf_counter())
        return int(sending(signal.SIGKILL, 1)(job, ranks))

    def resumed(job: Any, _: Any) -> None:
        next(line for line in job.stderr if line.startswith("A is"))
        next(filter(iteration, job.stderr))
        times.append(time.perf_counter())

    after = run(folder, [*SOLVE, "--ranks", 3], (after_iteration(16), kill), (resumed, lambda *_: 0))
    assert (after.code, after.record["lost_ranks"]) == (0, 1), after.messages
    return times[1] - times[0]


def solve_seconds(folder: str, *words: Any, ranks: int | None = None) -> float:
    done = launch("solve", *SOLVE, "--json", *words, ranks=ranks, cwd=folder)
    return float(json.loads(done.stdout)["solve_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = range(parser.parse_args().repeats)
    with tempfile.TemporaryDirectory() as folder:
        launch("generate", "-o", "problem.h5", *PROBLEM, cwd=folder)
        outages = [outage(folder) for _ in repeats]
        pairs = [(solve_seconds(folder, "--ranks", 2), solve_seconds(folder, ranks=2)) for _ in repeats]
    print(f"a death: {median(outages):.2f} s, and at worst {max(outages):.2f} s")
    ratio = median(supervised / plain for supervised, plain in pairs)
    print(f"--ranks over mpirun: {ratio:.3f}, on a solve of {median(plain for _, plain in pairs):.2f} s")


if __name__ == "__main__":
    main()
