"""`mpiamp convert`."""

from argparse import Namespace

from mpiamp.cli.display import say
from mpiamp.cli.sources import open_arrays
from mpiamp.io.conversion import convert
from mpiamp.io.formats.stored import describe
from mpiamp.io.rank_names import is_per_rank
from mpiamp.parallel.world import World


def run(arguments: Namespace, world: World) -> int:
    if is_per_rank(arguments.a_source) and not arguments.no_private:
        world.refuse("shards are private, and convert would pool them: give --no-private to allow that")
    source = open_arrays(arguments, world, needs_y=False)
    convert(source, arguments.output, world)
    kind = f"{'sparse' if source.sparse else 'dense'} {source.dtype}"
    say(world, *source.notes, f"Wrote {arguments.output}: A is {describe(source.shape)}, {kind}")
    return 0
