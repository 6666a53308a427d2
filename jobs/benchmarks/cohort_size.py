"""Memory, time per sweep and the gain from a second rank, for a .bed of 1 GB and one of a tenth of that.

python jobs/benchmarks/cohort_size.py FOLDER [VARIANTS:RANKS ...]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from cohort_cases import genotypes, trait

from mpiamp.io.results import read_result

SAMPLES, PIECE, EFFECTS_IN_A_PIECE = 20_000, 1000, 5


def write_cohort(bed, variants):
    """Every piece has the same genotypes, but dealt to other samples, which makes the pieces independent."""
    counts, random, y = genotypes(SAMPLES, PIECE, 0), np.random.default_rng(0), np.zeros(SAMPLES)
    codes = np.array([3, 2, 0], np.uint8)[counts.T].reshape(PIECE, -1, 4)
    packed = (codes << np.array([0, 2, 4, 6], np.uint8)).sum(axis=2, dtype=np.uint8)
    with open(bed, "wb") as stream:
        stream.write(b"\x6c\x1b\x01")
        for piece, shift in enumerate(random.choice(SAMPLES // 4, variants // PIECE, replace=False)):
            stream.write(np.roll(packed, shift, axis=1).tobytes())
            causes = counts[:, random.choice(PIECE, EFFECTS_IN_A_PIECE, replace=False)]
            y += np.roll(trait(causes, EFFECTS_IN_A_PIECE, 0.5, piece)[0], 4 * shift)
    bed.with_suffix(".fam").write_text(
        "".join(f"f {row} 0 0 0 {value}\n" for row, value in enumerate(y / y.std()))
    )
    bed.with_suffix(".bim").write_text("".join(f"1 v{j} 0 {j + 1} A C\n" for j in range(variants)))


def main(folder, runs):
    for variants, ranks in (map(int, run.split(":")) for run in runs or ("20000:1", "200000:1", "200000:2")):
        bed = folder / f"cohort-{variants}.bed"
        if not bed.exists():
            write_cohort(bed, variants)
        output, size = bed.with_suffix(".h5"), bed.stat().st_size
        words = [
            "mpirun",
            "-n",
            ranks,
            sys.executable,
            "-m",
            "mpiamp",
            "solve",
            bed,
            "--threads",
            1,
            "--json",
            "-o",
            output,
        ]
        before = sum(os.times()[2:4])
        record = json.loads(subprocess.run(list(map(str, words)), check=True, capture_output=True).stdout)
        sweep = np.median(np.diff(read_result(output).history["seconds"]))
        print(
            f"{sum(os.times()[2:4]) - before:.1f} processor seconds for "
            f"{size / 1e6:,.0f} MB on {ranks} rank(s): {record['method']}, {record['iterations']} "
            "iterations, "
            f"loading {record['load_seconds']:.1f} s, solving {record['solve_seconds']:.1f} s, "
            f"{1e9 * sweep / size:.3f} ns per sweep and byte, peak {record['peak_rss_bytes'] / 1e6:,.0f} MB "
            "a rank",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
