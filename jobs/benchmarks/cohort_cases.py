"""Simulated cohorts for the benchmarks."""

import itertools

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri

BLOCK, LINKAGE = 50, 0.95


def genotypes(samples, variants, seed):
    """Allele counts, as int8 by columns. Each haplotype is an autoregression within blocks, cut at a
    quantile."""
    random, counts = np.random.default_rng(seed), np.empty((variants, samples), np.int8)
    for first in range(0, variants, BLOCK):
        shocks = random.standard_normal((2, samples, min(BLOCK, variants - first)), np.float32)
        shocks[..., 1:] *= np.sqrt(1 - LINKAGE**2)
        frequencies = np.clip(random.normal(random.uniform(0.08, 0.45), 0.05, shocks.shape[-1]), 0.05, 0.5)
        counts[first : first + BLOCK] = (
            (lfilter([1], [1, -LINKAGE], shocks) < ndtri(frequencies)).sum(axis=0).T
        )
    return counts.T


def trait(A, effects, heritability, seed, columns=None):
    """A trait of variance 1, and the columns that cause it."""
    random = np.random.default_rng([seed, effects])
    if columns is None:
        columns = random.choice(np.flatnonzero(np.ptp(A, axis=0)), effects, replace=False)
    causes = A[:, columns] - A[:, columns].mean(axis=0)
    signal = causes / causes.std(axis=0) @ random.standard_normal(effects)
    noise = random.normal(0, np.sqrt(1 - heritability), len(A))
    return signal * np.sqrt(heritability) / signal.std() + noise, columns


def two_populations(samples, variants, seed, fixation=0.05, block=20, haplotypes=16):
    """Allele counts and each sample's population. The frequencies of the haplotypes have drifted apart."""
    random, counts = np.random.default_rng(seed), np.empty((variants, samples), np.int8)
    population = (random.random(samples) < 0.4).astype(int)
    for first in range(0, variants, block):
        lineages, clades = list(np.eye(haplotypes, dtype=np.int8)), []
        while len(lineages) > 1:
            merged = [lineages.pop(random.integers(len(lineages))) for _ in range(2)]
            clades += merged
            lineages.append(sum(merged))
        marked = random.choice(clades, min(block, variants - first))
        shares = random.dirichlet([(1 / fixation - 1) / haplotypes] * haplotypes, 2).cumsum(axis=1)
        one, other = (random.random((2, samples, 1)) > shares[population, :-1]).sum(axis=2)
        counts[first : first + block] = marked[:, one] + marked[:, other]
    return counts.T, population


def packed(counts):
    """The lines of a .bed file."""
    codes = np.pad(np.array([3, 2, 0], np.uint8)[counts.T], ((0, 0), (0, -len(counts) % 4)))
    return (codes.reshape(len(codes), -1, 4) << np.array([0, 2, 4, 6], np.uint8)).sum(axis=2, dtype=np.uint8)


def write_bed(bed, pieces, chromosomes, y):
    """`pieces` are `packed` variants. The trait is in the .fam file."""
    with open(bed, "wb") as stream:
        stream.writelines(itertools.chain([b"\x6c\x1b\x01"], pieces))
    bed.with_suffix(".fam").write_text("".join(f"f{i} s{i} 0 0 1 {value}\n" for i, value in enumerate(y)))
    bed.with_suffix(".bim").write_text(
        "".join(f"{name} v{j} 0 {5000 * (j + 1)} A C\n" for j, name in enumerate(chromosomes))
    )
