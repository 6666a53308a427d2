"""Calibration, power and time of `solve --association`, beside BOLT-LMM and GEMMA if they are installed.

    python jobs/benchmarks/association.py FOLDER [--mice mouse_hs1940.bed] [--traits 4] [--peer-traits 1]

The cohort is two simulated populations that also differ in their environment, or the related mice. Only the
odd chromosomes have effects, so the even ones are null. The peers' answers are kept in FOLDER.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cohort_cases import packed, trait, two_populations, write_bed
from scipy import stats

import mpiamp

SAMPLES, VARIANTS, CHROMOSOMES = 3000, 12_000, 10
EFFECTS = (20, 200, 2000)
HERITABILITY = 0.5
SHIFT = 0.5
"""Between the environments of the populations, in standard deviations of the trait."""
LEVEL = 1e-4
LEAST_FREQUENCY = 0.01
"""GEMMA tests no rarer variant."""


def cohort(given):
    """Allele counts, chromosomes, and what the environment adds to a trait."""
    if given.mice:
        counts = mpiamp.read(given.mice).astype(np.int8)
        chromosomes, positions = np.loadtxt(given.mice.with_suffix(".bim"), int, usecols=(0, 3)).T
        order = np.lexsort([positions, chromosomes])
        order = order[positions[order] > 0]
        counts, chromosomes, environment = counts[:, order], chromosomes[order], 0
    else:
        counts, population = two_populations(SAMPLES, VARIANTS, given.seed)
        chromosomes, environment = 1 + np.arange(VARIANTS) * CHROMOSOMES // VARIANTS, SHIFT * population
    common = np.abs(counts.mean(axis=0) - 1) < 1 - 2 * LEAST_FREQUENCY
    return counts[:, common], chromosomes[common], environment


def cases(given):
    """Each trait's .bed file, its number, its causal variants, and the null ones."""
    counts, chromosomes, environment = cohort(given)
    lines, odd = packed(counts), np.flatnonzero(chromosomes % 2)
    for effects in EFFECTS:
        for number in range(given.traits):
            y, causes = trait(counts[:, odd], effects, HERITABILITY, 1000 * given.seed + number)
            bed = (
                given.folder
                / f"{'mice' if given.mice else 'populations'}-{given.seed}-{effects}-{number}.bed"
            )
            write_bed(bed, [lines], chromosomes, y + environment)
            yield bed, number, odd[causes], chromosomes % 2 == 0


def by_mpiamp(bed):
    solve = [sys.executable, "-m", "mpiamp", "solve", bed, "--threads", 1, "--association", f"{bed.stem}.csv"]
    return [solve], f"{bed.stem}.csv", ",", "p"


def by_bolt(bed):
    words = f"bolt --bfile={bed.stem} --phenoUseFam --lmm --LDscoresUseChip --statsFile={bed.stem}.bolt"
    return [words.split()], f"{bed.stem}.bolt", "\t", "P_BOLT_LMM"


def by_gemma(bed):
    start = f"gemma -bfile {bed.stem} -maf 0 -o {bed.stem}"
    steps = [f"{start} -gk 1".split(), f"{start} -k output/{bed.stem}.cXX.txt -lmm 1".split()]
    return steps, f"output/{bed.stem}.assoc.txt", "\t", "p_wald"


def statistics(program, bed):
    """Each variant's chi-square, and the processor's seconds."""
    if (kept := bed.with_suffix(f".{program.__name__}.npz")).exists() and program is not by_mpiamp:
        return np.load(kept).values()
    (commands, output, separator, column), before = program(bed), sum(os.times()[2:4])
    for words in commands:
        subprocess.run(list(map(str, words)), cwd=bed.parent, check=True, capture_output=True)
    seconds, table = sum(os.times()[2:4]) - before, pd.read_csv(bed.parent / output, sep=separator)
    # BOLT-LMM gives only its infinitesimal test where the mixture prior predicts no better.
    p = table[column if column in table else f"{column}_INF"].to_numpy(float)
    np.savez(kept, squares := stats.chi2.isf(np.maximum(p, 1e-300), 1), seconds)
    return squares, seconds


def main(given):
    peers = [program for name, program in (("bolt", by_bolt), ("gemma", by_gemma)) if shutil.which(name)]
    rows = []
    for bed, number, causes, null in cases(given):
        for program in [by_mpiamp, *peers * (number < given.peer_traits)]:
            squares, seconds = statistics(program, bed)
            figures = {
                "inflation": np.median(squares[null]) / stats.chi2.median(1),
                "null mean": squares[null].mean(),
                "false": np.sum(squares[null] > stats.chi2.isf(LEVEL, 1)),
                "expected": LEVEL * null.sum(),
                "causal mean": squares[causes].mean(),
                "seconds": float(seconds),
            }
            rows.append({"effects": len(causes), "program": program.__name__[3:], "number": number} | figures)
    table = pd.DataFrame(rows)
    totals = dict.fromkeys(figures, "mean") | {"false": "sum", "expected": "sum"}
    for title, part in (
        ("All traits", table[table.program == "mpiamp"]),
        ("The peers' traits", table[table.number < given.peer_traits]),
    ):
        print(title, part.groupby(["effects", "program"]).agg(totals).round(2), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=lambda name: Path(name).resolve())
    parser.add_argument("--mice", type=Path)
    for name, default in (("--seed", 0), ("--traits", 4), ("--peer-traits", 1)):
        parser.add_argument(name, type=int, default=default)
    main(parser.parse_args())
