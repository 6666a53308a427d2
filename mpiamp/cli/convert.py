"""`mpiamp convert`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from mpiamp.cli.display import say

if TYPE_CHECKING:
    from mpiamp.parallel.world import World


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a_source", metavar="A_SOURCE", help="FILE or FILE:NAME; it may hold y and the true x too"
    )
    parser.add_argument(
        "y_source", metavar="Y_SOURCE", nargs="?", help="FILE or FILE:NAME, if y is elsewhere"
    )
    parser.add_argument("--target", metavar="NAME", help="the column of a table that is y")
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the HDF5 file to write")


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.io.conversion import convert
    from mpiamp.io.formats.stored import describe

    source = convert(arguments.a_source, arguments.y_source, arguments.target, arguments.output, world)
    for note in source.notes:
        say(world, note)
    kind = f"{'sparse' if source.sparse else 'dense'} {source.dtype}"
    say(world, f"Wrote {arguments.output}: A is {describe(source.shape)}, {kind}")
    return 0
