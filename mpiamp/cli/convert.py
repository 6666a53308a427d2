"""`mpiamp convert`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from mpiamp.cli.display import say
from mpiamp.cli.sources import add_sources, only_target, table_options

if TYPE_CHECKING:
    from mpiamp.parallel.world import World


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the HDF5 file to write")


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.io.conversion import convert
    from mpiamp.io.formats.stored import describe

    options = table_options(arguments, world)
    source = convert(
        arguments.a_source, arguments.y_source, only_target(arguments), arguments.output, world, options
    )
    for note in source.notes:
        say(world, note)
    kind = f"{'sparse' if source.sparse else 'dense'} {source.dtype}"
    say(world, f"Wrote {arguments.output}: A is {describe(source.shape)}, {kind}")
    return 0
