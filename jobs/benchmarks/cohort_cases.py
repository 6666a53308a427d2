"""Simulated cohorts for the benchmarks."""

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
