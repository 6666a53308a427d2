"""How often the interval of the heritability holds the truth, from 20 effects to one on every variant.

python jobs/benchmarks/heritability.py [--samples 2000] [--traits 25] [--seed 0] [--mice mouse_hs1940.bed]
"""

import argparse
import warnings

import numpy as np
from cohort_cases import genotypes, trait

import mpiamp

VARIANTS = 20_000
EFFECTS = (20, 200, 2000, 20_000)
HERITABILITIES = (0.1, 0.3, 0.5, 0.65, 0.8)


def main(given):
    A = (
        mpiamp.read(given.mice).astype(np.int8)
        if given.mice
        else genotypes(given.samples, VARIANTS, given.seed)
    )
    A, held = A[:, np.ptp(A, axis=0) > 0], []
    for effects in np.minimum(EFFECTS, A.shape[1]):
        truths = np.resize(HERITABILITIES, given.traits)
        Y = [trait(A, effects, truth, 1000 * given.seed + number)[0] for number, truth in enumerate(truths)]
        found = [mpiamp.solve(A, y, intercept=True).details.get("heritability", {}) for y in Y]
        mean, low, high = np.array(
            [[each.get(name, np.nan) for each in found] for name in ("mean", "low", "high")]
        )
        held += list(own := (low <= truths) & (truths <= high))
        print(
            f"{effects:,} effects: {own.sum()} of {len(own)} hold it, and {np.isnan(mean).sum()} are absent. "
            f"Width {np.nanmean(high - low):.2f}, bias {np.nanmean(mean - truths):+.3f}, "
            f"root mean square error {np.sqrt(np.nanmean((mean - truths) ** 2)):.3f}",
            flush=True,
        )
    print(f"{sum(held)} of {len(held)} intervals hold the truth.")


if __name__ == "__main__":
    warnings.simplefilter("ignore", mpiamp.ConvergenceWarning)
    parser = argparse.ArgumentParser()
    parser.add_argument("--mice")
    for name, default in (("--samples", 2000), ("--traits", 25), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    main(parser.parse_args())
