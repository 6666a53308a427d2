"""Small cohorts."""

import numpy as np


def linked_genotypes(samples, variants, seed=0):
    """Allele counts. Along a haplotype each allele is usually a copy of the last."""
    random = np.random.default_rng(seed)
    alleles = random.random((2, samples, variants)) < 0.3
    for column in range(1, variants):
        copied = random.random((2, samples)) < 0.9
        alleles[copied, column] = alleles[copied, column - 1]
    return alleles.sum(axis=0).astype(np.int8)
