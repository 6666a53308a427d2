"""How many credible sets, and calls above 0.9, are true under the default method.

    python jobs/benchmarks/credible_sets.py strong|coalescent|classes|null [--samples 2000] [--traits 3]

`strong` has 100 effects with z near 20, in blocks of 400 linked variants. `coalescent` has the same on
genotypes from msprime. `classes` has two classes. `null` has no effects, under four kinds of noise, on rare
and on common variants, and counts the traits that get any set.
"""

import argparse
import itertools
import warnings

import numpy as np
from cohort_cases import genotypes, trait

import mpiamp

EFFECTS = 100


def haplotype_blocks(samples, seed, blocks=20, variants=400, haplotypes=128):
    """In each block, every variant marks a clade of a random tree of haplotypes."""
    random, parts = np.random.default_rng(seed), []
    for _ in range(blocks):
        lineages, clades = list(np.eye(haplotypes, dtype=np.int8)), []
        while len(lineages) > 1:
            merged = [lineages.pop(random.integers(len(lineages))) for _ in range(2)]
            clades += merged
            lineages.append(sum(merged))
        marked, (one, other) = random.choice(clades, variants), random.integers(haplotypes, size=(2, samples))
        parts.append(marked[:, one] + marked[:, other])
    return np.concatenate(parts).T


def coalescent(samples, seed):
    """Five million bases, with the variants whose rarer allele has a frequency of at least 1%."""
    import msprime

    options = {
        "population_size": 1e4,
        "sequence_length": 5e6,
        "recombination_rate": 1e-8,
        "random_seed": seed + 1,
    }
    trees = msprime.sim_mutations(
        msprime.sim_ancestry(samples, **options), 1.5e-8, model="binary", random_seed=seed + 1
    )
    counts = np.array([each.genotypes.reshape(-1, 2).sum(axis=1, dtype=np.int8) for each in trees.variants()])
    return counts[np.abs(counts.mean(axis=1) - 1) < 0.98].T


def with_effects(given):
    make = {"strong": haplotype_blocks, "coalescent": coalescent}.get(given.part)
    A = make(given.samples, given.seed) if make else genotypes(given.samples, 5000, given.seed)
    sets, calls, seconds = [], [], 0
    for number in range(given.traits):
        if make:
            explained = 500 * EFFECTS / given.samples  # Over the noise's variance.
            (y, causes), options = trait(A, EFFECTS, explained / (1 + explained), given.seed + number), {}
        else:
            liability, causes = trait(A, 20, 0.6, given.seed + number)
            y, options = liability > np.quantile(liability, (0.5, 0.9)[number % 2]), {"loss": "logistic"}
        result = mpiamp.solve(A, y, intercept=True, **options)
        sets += [np.isin(each, causes).any() for each in result.credible_sets]
        calls += np.isin(np.flatnonzero(result.support_probability > 0.9), causes).tolist()
        seconds += result.solve_seconds / given.traits
    print(
        f"{given.part}, {A.shape[0]} x {A.shape[1]}: {sum(sets)} of {len(sets)} sets and "
        f"{sum(calls)} of {len(calls)} calls are true, "
        f"{sum(sets) / given.traits:.0f} sets a trait, in {seconds:.1f} s"
    )


def without_effects(given):
    kinds = itertools.product(
        [(300, 400), (4000, 1200)], [True, False], ["normal", "log-normal", "t", "classes"]
    )
    with_sets = 0
    for number, (shape, rare, noise) in enumerate(itertools.islice(itertools.cycle(kinds), given.traits)):
        random = np.random.default_rng([given.seed, number])
        logs = random.uniform(*((-np.log10(shape[0]), -1.5) if rare else (-1.3, -0.3)), shape[1])
        A, y, options = (
            random.binomial(2, 10**logs, shape).astype(np.int8),
            random.standard_normal(shape[0]),
            {},
        )
        if noise == "classes":
            y = y > np.quantile(y, random.choice([0.7, 0.9, 0.98]))
            options = {"loss": "logistic", "weights": 1 / np.where(y, y.mean(), 1 - y.mean())}
        elif noise != "normal":
            y = np.exp(1.2 * y) if noise == "log-normal" else random.standard_t(3, shape[0])
        with_sets += bool(mpiamp.solve(A, y, intercept=True, **options).credible_sets)
    print(f"{with_sets} of {given.traits} traits without effects have a credible set")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["strong", "coalescent", "classes", "null"])
    for option, default in (("--samples", 2000), ("--traits", 3), ("--seed", 0)):
        parser.add_argument(option, type=int, default=default)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mpiamp.ConvergenceWarning)
    (without_effects if arguments.part == "null" else with_effects)(arguments)
