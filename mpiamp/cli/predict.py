"""`mpiamp predict`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from mpiamp.cli.display import say
from mpiamp.cli.sources import add_table_options, table_options
from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.parallel.world import World


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="a result file (.h5) from `solve`")
    add(
        "a_source",
        metavar="A_SOURCE",
        help="the new rows: FILE, FILE:NAME, COHORT.bed, COHORT.pgen or 'chr*.pgen'",
    )
    add("-o", "--output", metavar="FILE", required=True, help=".npy, or .csv with the rows' names")
    add("--covariates", metavar="SOURCE", help="of the new rows, if the fit had any")
    add_table_options(parser.add_argument_group("tables"))


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.io.output import check_target
    from mpiamp.io.predictions import SUFFIXES, write_predictions
    from mpiamp.io.rank_names import is_per_rank
    from mpiamp.io.results import read_result
    from mpiamp.io.sources.new_rows import predicted

    if any(map(is_per_rank, (arguments.result, arguments.a_source, arguments.output))):
        raise InputError("predict runs in one process, on whole files: their names cannot have {rank}")
    check_target(arguments.output, SUFFIXES, [arguments.result], world, "prediction")
    result = read_result(arguments.result).flattened()
    if len(result.x) != result.shape[1]:
        raise InputError(
            f"{arguments.result} holds only one rank's part of x. Solve with an -o that has no {{rank}}"
        )
    found = predicted(result, arguments.a_source, arguments.covariates, table_options(arguments, world))
    check_target(arguments.output, SUFFIXES, found.paths, world, "prediction")
    write_predictions(arguments.output, result, found.values, found.ids)
    for note in [*found.notes, f"Wrote {arguments.output}"]:
        say(world, note)
    return 0
