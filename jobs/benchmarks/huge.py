"""A 12 GB float32 problem, whose one-rank block has over 2^31 entries, against one of a tenth the size.

    python jobs/benchmarks/huge.py --folder DIR [--gigabytes 12] [--ranks 2 1] [--methods mp-amp c-mp-amp]

It needs that much disk, and half as much memory again. The files are kept in DIR for reuse; without --folder
they are temporary. With --messages it only sends over 2^31 entries through each collective, in 12 GB.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from mpiamp.io.results import read_result

# Runs a command, and prints the largest peak memory among the ranks.
MEASURED = """
import sys
from mpiamp import cli
from mpiamp.machine import memory
from mpiamp.parallel.launcher import start_world
code = cli.main(sys.argv[1:])
world = start_world()
peak = max(world.share(memory.peak_rss()))
world.rank or print(peak)
sys.exit(code)
"""
MESSAGES = """
import numpy as np
from mpiamp.parallel.launcher import start_world
world, length = start_world(), 2**31 + 1000
ones = np.broadcast_to(np.int8(world.rank + 1), length)
assert np.ptp(total := world.sum(ones)) == 0 and total[-1] == 3; del total
assert np.ptp(copy := world.broadcast(ones)) == 0 and copy[-1] == 1; del copy
assert world.sum_at_root(ones).min() == 3 or world.rank
joined = world.concatenate(ones[: 1000 if world.rank == 0 else None])
assert len(joined) == length + 1000 and joined[:1000].max() == 1 and joined[1000:].min() == 2
world.rank or print(f"Every collective carried {length:,} entries.")
"""


def python_on(ranks: int, *words: Any) -> str:
    command = ["mpirun", "-n", str(ranks), sys.executable, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def problem(folder: Path, gigabytes: float) -> Path:
    columns = round((gigabytes * 1e9 / 4 / 0.3) ** 0.5)
    path = folder / f"problem-{gigabytes:g}GB.h5"
    if not path.exists():
        recipe = ["--cols", columns, "--rate", 0.02, "--snr-db", 30, "--dtype", "float32"]
        peak = int(python_on(2, "-c", MEASURED, "generate", "-o", path, *recipe))
        print(f"Generated {path.name} on 2 ranks, with at most {peak / 1e6:.0f} MB each.", flush=True)
    return path


def solve(path: Path, ranks: int, method: str, flags: list[str]) -> float:
    """Prints a line of figures, and returns the seconds of an iteration per GB."""
    output = path.with_name("result.h5")
    record = json.loads(
        python_on(ranks, "-m", "mpiamp", "solve", path, "--method", method, "-o", output, "--json", *flags)
    )
    size = 4 * record["shape"][0] * record["shape"][1]
    pace = float(np.median(np.diff(read_result(output).history["seconds"]))) / (size / 1e9)
    peak, bound = record["peak_rss_bytes"], (1.2 if "--no-compact" in flags else 1.3) * size / ranks + 200e6
    print(
        f"{method} on {ranks} x {record['threads']}, {size / 1e9:.3g} GB: "
        f"loaded in {record['load_seconds']:.1f} s, {record['iterations']} iterations at "
        f"{1e3 * pace:.1f} ms/GB, NMSE {10 * np.log10(record['nmse']):.1f} dB, "
        f"peak {peak / 1e9:.2f} GB ({'within' if peak <= bound else 'OVER'} {bound / 1e9:.2f})",
        flush=True,
    )
    return pace


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=12)
    parser.add_argument("--ranks", type=int, nargs="*", default=[2, 1], help="none: only generate")
    parser.add_argument("--methods", nargs="+", default=["mp-amp", "c-mp-amp"])
    parser.add_argument("--messages", action="store_true")
    parser.add_argument("--no-compact", dest="flags", action="append_const", const="--no-compact", default=[])
    options = parser.parse_args()
    if options.messages:
        print(python_on(2, "-c", MESSAGES), end="")
        return
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        small, large = (problem(folder, options.gigabytes * share) for share in (0.1, 1))
        for method in options.methods:
            for ranks in options.ranks:
                ratio = solve(large, ranks, method, options.flags) / solve(
                    small, ranks, method, options.flags
                )
                print(f"  Per byte, an iteration takes {ratio:.2f} times as long as at a tenth of the size.")


if __name__ == "__main__":
    main()
