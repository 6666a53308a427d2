"""`mpiamp predict`, which runs in one process."""

from argparse import Namespace

import numpy as np

from mpiamp.cli.display import say
from mpiamp.cli.sources import table_options
from mpiamp.errors import InputError
from mpiamp.io.atomic import replacing
from mpiamp.io.csv_output import by_side, write_csv
from mpiamp.io.kinds import write_npy
from mpiamp.io.output import check_output
from mpiamp.io.rank_names import is_per_rank
from mpiamp.io.results import read_result
from mpiamp.io.sources.new_rows import predicted
from mpiamp.parallel.world import World


def run(arguments: Namespace, world: World) -> int:
    if is_per_rank(arguments.result) or is_per_rank(arguments.a_source):
        raise InputError("predict runs in one process, on whole files: their names cannot have {rank}")
    check_output(arguments.output, "prediction", [arguments.result], world)
    result = read_result(arguments.result).flattened()
    if len(result.x) != result.shape[1]:
        raise InputError(f"{arguments.result} holds only one rank's part of x. Solve without {{rank}} in -o")
    values, ids, notes, paths = predicted(
        result, arguments.a_source, arguments.covariates, table_options(arguments)
    )
    check_output(arguments.output, "prediction", paths, world)
    if result.two_classes.any():
        from scipy.special import expit

        values = np.where(result.two_classes, expit(values), values)
    columns = by_side("", values, result.settings.get("traits"))
    kinds = np.where(np.broadcast_to(result.two_classes, len(columns)), "probability", "prediction")
    with replacing(arguments.output) as temporary:
        if temporary.suffix.lower() == ".npy":
            write_npy(temporary, values, "prediction")
        else:
            named = [(f"{kind}{side}", cells) for kind, (side, cells) in zip(kinds, columns, strict=True)]
            write_csv(temporary, [*ids.items(), *named])
    say(world, *notes, f"Wrote {arguments.output}")
    return 0
