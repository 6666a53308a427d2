"""The default method on matrices that break plain AMP, and the calibration of support probabilities.

    [mpirun -n 3] python jobs/benchmarks/matrices.py [--seeds 20] [--split rows] [KIND ...]

Problems are 600 x 2,000 with 60 nonzeros at 40 dB. A miss is an NMSE above -35 dB.
"""

import argparse
from collections import Counter

import numpy as np

from mpiamp.api import solve_block
from mpiamp.parallel.launcher import start_world
from mpiamp.parallel.world import World
from mpiamp.result import Split
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

KINDS = {
    "binary": {"matrix": "binary"},
    "condition-100": {"matrix": "conditioned", "condition": 1e2},
    "condition-10000": {"matrix": "conditioned", "condition": 1e4},
    "correlated": {"matrix": "correlated"},
    "spread": {"matrix": "spread"},
    "fourier": {"matrix": "fourier"},
}


def recovery(kind: str, seeds: int, world: World, split: Split) -> str:
    results = []
    for seed in range(seeds):
        A, y, x = Recipe(600, 2000, sparsity=60, snr_db=40, seed=seed, **KINDS[kind]).make(world, split)
        results.append(solve_block(A, y, world, split, Settings(), x))
    errors = 10 * np.log10([result.nmse for result in results])
    return (
        f"{kind:16} median {np.median(errors):.1f} dB, worst {errors.max():.1f} dB, "
        f"{np.sum(errors > -35)} missed, "
        f"{sum(not result.converged for result in results)} not converged, "
        f"{np.median([result.solve_seconds for result in results]):.2f} s, "
        f"by {dict(Counter(result.method for result in results))}"
    )


def calibration(seeds: int, world: World) -> str:
    """Gaussian matrices, with 200 nonzeros at 15 dB so that many entries are in doubt."""
    claimed, found = [], []
    for seed in range(seeds):
        A, y, x = Recipe(600, 2000, rate=0.1, snr_db=15, seed=seed).make(world, "rows")
        claimed.append(solve_block(A, y, world, "rows", Settings()).support_probability)
        found.append(x != 0)
    tenth = np.minimum(10 * np.concatenate(claimed), 9).astype(int)
    means = [np.bincount(tenth, np.concatenate(each)) / np.bincount(tenth) for each in (claimed, found)]
    return f"calibration      true rate less claimed, by tenth: {np.round(means[1] - means[0], 3).tolist()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*KINDS, "calibration"])
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--split", choices=["rows", "columns"], default="rows")
    options, world = parser.parse_args(), start_world()
    for kind in options.kinds:
        if kind == "calibration":
            line = calibration(20 * options.seeds, world)
        else:
            line = recovery(kind, options.seeds, world, options.split)
        if world.rank == 0:
            print(line, flush=True)


if __name__ == "__main__":
    main()
