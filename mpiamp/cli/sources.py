"""The arguments that say where A and y are, which `solve` and `convert` share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.io.formats.tables.table import TableOptions
    from mpiamp.parallel.world import World


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a_source", metavar="A_SOURCE", help="FILE or FILE:NAME; it may hold y and the true x too"
    )
    parser.add_argument(
        "y_source", metavar="Y_SOURCE", nargs="?", help="FILE or FILE:NAME, if y is elsewhere"
    )
    group = parser.add_argument_group("tables")
    group.add_argument(
        "--target",
        metavar="NAME",
        action="append",
        help="the column that is y; for a cohort it may be repeated",
    )
    add_table_options(group)


def only_target(arguments: argparse.Namespace) -> str | None:
    if len(arguments.target or ()) > 1:
        raise InputError(
            "--target can be repeated only to solve a cohort. Give several columns of y as a table of their "
            "own"
        )
    return arguments.target[0] if arguments.target else None


def add_table_options(group: Any) -> None:
    add = group.add_argument
    add("--drop", metavar="NAME", action="append", default=[], help="leave a column out; may be repeated")
    add("--header", metavar="LINES", type=int, help="how many lines lie above the data (default: found out)")
    add("--encoding", metavar="NAME", help="such as cp1250 (default: UTF-8, UTF-16 or Windows-1252)")


def table_options(arguments: argparse.Namespace, world: World) -> TableOptions:
    """Collective."""
    from mpiamp.io.formats.tables.table import TableOptions

    with world.together():
        options = TableOptions(tuple(arguments.drop), arguments.header, arguments.encoding)
    return options
