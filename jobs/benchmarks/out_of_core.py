"""Solves a file that is several times `--memory`, and counts how often it is read.

python jobs/benchmarks/out_of_core.py --times 5 20 --ranks 1 2
"""

import argparse
import io
import json
import math
import subprocess
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import h5py
import numpy as np
import psutil

from mpiamp.cli import main as mpiamp

LAUNCHER = Path(sys.executable).with_name("mpirun")


def counted(words: list[str]) -> None:
    """What each rank does: the command, and then a line with the bytes that it has read."""
    with redirect_stdout(io.StringIO()) as printed:
        mpiamp([*words, "--json"])
    record = json.loads(printed.getvalue() or "{}") | {"read": psutil.Process().io_counters().read_chars}
    sys.stdout.write(json.dumps(record) + "\n")  # In one piece, or another rank's could come between.


def solve(path: Path, ranks: int, *options: str) -> dict:
    command = [LAUNCHER, "-n", str(ranks), sys.executable, __file__, "solve", path, *options]
    lines = subprocess.run(command, check=True, capture_output=True, timeout=3000).stdout.splitlines()
    records = sorted(map(json.loads, lines), key=len)
    return records[-1] | {"passes": sum(each["read"] for each in records) / path.stat().st_size}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=float, nargs="+", default=[5, 20], help="the file over the memory")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--megabytes", type=float, default=1500, help="of the file, at 5 times")
    parser.add_argument("--snr-db", nargs="+", default=["none", "20"])
    parser.add_argument("--weights", action="store_true", help="give the rows random weights")
    options = parser.parse_args()
    print("| File | `--memory` | Noise | Ranks | Peak | Passes | Seconds | NMSE, dB | In memory |")
    print("| --- " * 9 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for times, snr_db in ((times, snr_db) for times in options.times for snr_db in options.snr_db):
            megabytes, path = options.megabytes * math.sqrt(times / 5), Path(folder, "problem.h5")
            columns, size = math.isqrt(round(megabytes * 1e6 / 8 / 0.3)), f"{megabytes / times:.0f}M"
            noise = ["--snr-db", snr_db] * (snr_db != "none")
            mpiamp(["generate", "-o", str(path), "--cols", str(columns), "--rate", "0.05", *noise])
            with h5py.File(path) as file:
                np.save(
                    weights := Path(folder, "w.npy"), np.random.default_rng(0).uniform(0.5, 2, len(file["y"]))
                )
            more = ["--weights", str(weights)] * options.weights
            usual = solve(path, 1, *more)
            for ranks in options.ranks:
                found = solve(path, ranks, "--memory", size, *more)
                errors = " | ".join(f"{10 * math.log10(each['nmse']):.2f}" for each in (found, usual))
                peak, passes, seconds = found["peak_rss_bytes"] / 1e6, found["passes"], found["solve_seconds"]
                case = f"{megabytes:,.0f} MB | {size} | {snr_db} | {ranks}"
                print(f"| {case} | {peak:.0f} MB | {passes:.2f} | {seconds:.1f} | {errors} |", flush=True)


if __name__ == "__main__":
    counted(sys.argv[1:]) if sys.argv[1:2] == ["solve"] else main()
