"""`mpiamp` with no command."""

import argparse

from mpiamp.cli.display import say
from mpiamp.cli.solve import exit_code, solve_aloud
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

_TASK = "Demo: 200 nonzeros among 10,000 unknowns, from 3,000 measurements. The solver is told nothing."
_NEXT = """
What to try next:
  mpiamp generate -o problem.h5 --rows 3000 --cols 10000 --rate 0.1 --snr-db 15
  mpirun -n 2 python -m mpiamp solve problem.h5 -o result.h5
  mpiamp plot result.h5 -o result.png
  mpiamp --help"""


def run(arguments: argparse.Namespace, world: World) -> int:
    say(world, _TASK)
    A, y, x = Recipe(3000, 10_000, sparsity=200).make(world)
    result = solve_aloud(A, y, x, world, "rows", Settings())
    say(world, _NEXT)
    return exit_code(result)
