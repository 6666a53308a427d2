"""What one rank that sleeps 100 ms per iteration costs each method, on 3,000 x 10,000 with 200 nonzeros.

    mpirun -n 5 python jobs/benchmarks/stragglers.py
    python jobs/benchmarks/stragglers.py --two-nodes    # as root, with MPICH and iproute2

The second form makes two network namespaces, and runs three ranks in one and two
in the other, so that they talk over TCP as two nodes would.
"""

import argparse
import sys

import numpy as np
from hosts import hosts

from mpiamp.api import solve_block
from mpiamp.parallel.launcher import start_world
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

SPARSITY = 200


def measure(arguments: argparse.Namespace) -> None:
    world = start_world()
    A, y, x = Recipe(3000, 10_000, SPARSITY, snr_db=arguments.snr_db, seed=arguments.seed).make(world)
    stopping = {"finish": False, "atol": 1e-7, "tol": 0.0} if arguments.no_finish else {}

    def seconds(method: str, slow: int | None) -> float:
        delay = {} if slow is None else {slow: arguments.sleep}
        sparsity = SPARSITY if method == "stoiht" else None
        settings = Settings.from_options({"method": method, "sparsity": sparsity, "delay": delay, **stopping})
        world.barrier()
        result = solve_block(A, y, world, "rows", settings, x)
        assert result.converged and (arguments.snr_db is not None or result.residual_norm <= 1e-7), result
        return result.solve_seconds

    slow_ranks = arguments.slow or [0, world.size - 1]
    cases = [(method, slow) for method in arguments.methods for slow in (None, *slow_ranks)]
    seconds("async-amp", None)  # Connections are made on first use.
    rounds = [[seconds(*case) for case in cases] for _ in range(arguments.rounds)]
    times = dict(zip(cases, np.median(rounds, axis=0), strict=True))
    if world.rank:
        return
    print(f"{world.size} ranks, median of {arguments.rounds}; allowed = 1.5 x undelayed + two sleeps")
    for (method, slow), taken in times.items():
        line = f"{method:10} {'undelayed' if slow is None else f'rank {slow} slow':12} {taken:6.3f} s"
        if slow is not None and method != "mp-amp":
            line += f", allowed {1.5 * times[method, None] + 2e-3 * arguments.sleep:.3f} s"
            if ("mp-amp", slow) in times:
                line += f", {times['mp-amp', slow] / taken:.2f} times as fast as mp-amp"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--two-nodes", action="store_true")
    parser.add_argument(
        "--no-finish", action="store_true", help="iterate to ||y - Ax|| <= 1e-7, as the paper"
    )
    parser.add_argument("--methods", nargs="+", default=["mp-amp", "async-amp", "stoiht"])
    parser.add_argument(
        "--slow", type=int, nargs="+", metavar="RANK", help="default: the first, then the last"
    )
    parser.add_argument("--sleep", type=float, default=100, metavar="MS")
    parser.add_argument("--snr-db", type=float)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.two_nodes:
        rest = [word for word in sys.argv if not (word.startswith("--t") and "--two-nodes".startswith(word))]
        with hosts([3, 2]) as launch:
            launch(sys.executable, *rest)
    else:
        measure(arguments)


if __name__ == "__main__":
    main()
