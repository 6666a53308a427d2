"""Time and memory to fit, fine-map and test a large .bed file, which is kept in FOLDER.

python jobs/benchmarks/cohort_size.py FOLDER SAMPLESxVARIANTS [--ranks 2]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from cohort_cases import genotypes, packed, trait, write_bed
from scipy import stats

from mpiamp.io.results import read_result

PIECE, EFFECTS_IN_A_PIECE, CHROMOSOMES, HERITABILITY = 1000, 10, 20, 0.5


def write_cohort(bed, samples, variants):
    """Every piece has the same genotypes, but dealt to other samples, which makes the pieces independent.

    Only the odd chromosomes have effects. Their variants are saved beside the cohort.
    """
    counts, random = genotypes(samples, PIECE, 0), np.random.default_rng(0)
    shifts = random.choice(samples // 4, variants // PIECE, replace=False)
    chromosomes, y, causes = 1 + np.arange(variants) * CHROMOSOMES // variants, np.zeros(samples), []
    for piece in np.flatnonzero(chromosomes[::PIECE] % 2):
        own = random.choice(PIECE, EFFECTS_IN_A_PIECE, replace=False)
        y += np.roll(trait(counts, len(own), HERITABILITY, piece, own)[0], 4 * shifts[piece])
        causes += list(piece * PIECE + own)
    lines = packed(counts)
    write_bed(bed, (np.roll(lines, shift, axis=1).tobytes() for shift in shifts), chromosomes, y / y.std())
    np.save(bed.with_suffix(".npy"), causes)


def main(given):
    bed = given.folder / f"cohort-{given.size}.bed"
    if not bed.with_suffix(".npy").exists():
        write_cohort(bed, *map(int, given.size.split("x")))
    output, tests = bed.with_suffix(".h5"), bed.with_suffix(".csv")
    words = ["mpirun", "-n", given.ranks, sys.executable, "-m", "mpiamp", "solve", bed, "--threads", 1]
    words += ["--json", "-o", output, "--association", tests]
    started, before = time.perf_counter(), sum(os.times()[2:4])
    record = json.loads(subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE).stdout)
    wall, processor = time.perf_counter() - started, sum(os.times()[2:4]) - before
    result, causes = read_result(output), np.load(bed.with_suffix(".npy"))
    null = result.association["p"][result.variants["chromosome"].astype(int) % 2 == 0]
    print(
        f"{bed.stat().st_size / 1e9:.2f} GB on {given.ranks} rank(s): {wall:.0f} s, of which "
        f"{record['load_seconds']:.0f} to load and {record['solve_seconds']:.0f} to fit, and {processor:.0f} "
        f"processor seconds. Peak {record['peak_rss_bytes'] / 1e9:.2f} GB a rank.\n"
        f"{sum(np.isin(each, causes).any() for each in result.credible_sets)} of {len(result.credible_sets)} "
        f"sets hold one of the {len(causes)} effects. Null chromosomes have an inflation of "
        f"{stats.chi2.isf(np.median(null), 1) / stats.chi2.median(1):.3f}, and {np.sum(null < 1e-4)} of "
        f"their {len(null):,} variants have p < 1e-4."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("size")
    parser.add_argument("--ranks", type=int, default=2)
    main(parser.parse_args())
