"""How often StoIHT reaches ||y - Ax|| <= 1e-7 on the paper's two problems, and in how many time steps.

mpirun -n 5 python jobs/benchmarks/stoiht_recovery.py small --blocks all
python jobs/benchmarks/stoiht_recovery.py large --no-finish --scripted 30
"""

import argparse

import numpy as np

from mpiamp.api import prepare, solve_block
from mpiamp.parallel.launcher import start_world
from mpiamp.settings import CHOICES, Settings
from mpiamp.solvers import scripted
from mpiamp.synthetic import Recipe

PROBLEMS = {"small": (300, 1000, 20, 50), "large": (3000, 10_000, 200, 5)}
"""m, N, s and the number of seeds."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problem", choices=PROBLEMS)
    parser.add_argument("--blocks", choices=CHOICES["blocks"], default="own")
    parser.add_argument("--tally", choices=CHOICES["tally"], default="bayes")
    parser.add_argument("--no-finish", dest="finish", action="store_false")
    parser.add_argument("--scripted", type=int, metavar="RANKS", help="on the scripted clock")
    given = parser.parse_args()
    world = start_world()
    m, n, sparsity, seeds = PROBLEMS[given.problem]
    options = {"blocks": given.blocks, "tally": given.tally, "finish": given.finish, "atol": 1e-7}
    trials = []
    for seed in range(seeds):
        A, y, _ = Recipe(m, n, sparsity, seed=seed).make(world)
        settings = Settings(method="stoiht", sparsity=sparsity, seed=seed, **options)
        if given.scripted:
            run = scripted.run(prepare(A, y, world, "rows", settings), settings, [1] * given.scripted)
            x, steps = run.x, run.time_steps
        else:
            result = solve_block(A, y, world, "rows", settings)
            x, steps = result.x, result.iterations
        trials.append((np.linalg.norm(world.concatenate(y - A @ x)) <= 1e-7, steps))
    successes, steps = np.transpose(trials)
    if world.rank == 0:
        ranks = f"{given.scripted} scripted" if given.scripted else f"{world.size} real"
        print(f"{ranks} rank(s): {successes.sum()} of {seeds} seeds, median {np.median(steps):g} steps")


if __name__ == "__main__":
    main()
