"""`mpiamp convert`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from mpiamp.cli.display import say
from mpiamp.cli.sources import add_sources, only_target, table_options
from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.parallel.world import World


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the HDF5 file to write")
    parser.add_argument("--no-private", action="store_true", help="allow {rank} shards to be pooled")


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.io.conversion import convert
    from mpiamp.io.formats.stored import describe
    from mpiamp.io.rank_names import is_per_rank

    with world.together():
        if is_per_rank(arguments.a_source) and not arguments.no_private:
            raise InputError(
                "shards are private, and convert would pool them: give --no-private to allow that"
            )
    options = table_options(arguments, world)
    source = convert(
        arguments.a_source, arguments.y_source, only_target(arguments), arguments.output, world, options
    )
    for note in source.notes:
        say(world, note)
    kind = f"{'sparse' if source.sparse else 'dense'} {source.dtype}"
    say(world, f"Wrote {arguments.output}: A is {describe(source.shape)}, {kind}")
    return 0
