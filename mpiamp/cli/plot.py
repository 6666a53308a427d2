"""`mpiamp plot`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from mpiamp.cli.display import say
from mpiamp.cli.options import sides
from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.parallel.world import World

_SUFFIXES = (".png", ".pdf", ".svg")
_LEAST_DPI, _MOST_DPI = 30, 1200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a result (.h5) or tests (.csv) from `solve`, or a folder from `run`")
    add("-o", "--output", metavar="FIGURE", required=True, help=", ".join(_SUFFIXES))
    add(
        "--shape",
        type=sides,
        metavar="ROWSxCOLUMNS",
        help="draw x as an image, filled row by row (default: its x-shape)",
    )
    add("--side", type=int, default=1, metavar="K", help="which of several right-hand sides (default: 1)")
    add("--numbers", action="store_true", help="also print the numbers behind an experiment's figure")
    add("--dpi", type=float, default=200, help="dots per inch (default: 200)")


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.io.output import check_target
    from mpiamp.io.rank_names import is_per_rank

    with world.together():
        if is_per_rank(arguments.output):
            raise InputError(f"cannot write {arguments.output}: a figure is one file, without {{rank}}")
    check_target(arguments.output, _SUFFIXES, [arguments.path], world, "figure")
    with world.together():
        if not _LEAST_DPI <= arguments.dpi <= _MOST_DPI:
            raise InputError(f"--dpi must be from {_LEAST_DPI} to {_MOST_DPI}, not {arguments.dpi:g}")
        if world.rank == 0:
            _draw(arguments)
    say(world, f"Wrote {arguments.output}")
    return 0


def _draw_tests(arguments: argparse.Namespace) -> None:
    from mpiamp.io.associations import read_association
    from mpiamp.plotting.canvas import drawing
    from mpiamp.plotting.genome import draw_association

    if arguments.shape or arguments.numbers:
        raise InputError(f"--shape and --numbers are not for a table of tests, and {arguments.path} is one")
    variants, traits = read_association(arguments.path)
    if not 1 <= arguments.side <= len(traits):
        raise InputError(f"the table has {len(traits)} trait(s), so there is no number {arguments.side}")
    name, tests = traits[arguments.side - 1]
    with drawing(arguments.output, arguments.dpi) as figure:
        draw_association(figure, variants, tests, name or Path(arguments.path).stem)


def _draw(arguments: argparse.Namespace) -> None:
    from mpiamp.experiments.store import ARCHIVE, JOB, TABLE, Store
    from mpiamp.io.kinds import kind_of
    from mpiamp.io.results import read_result
    from mpiamp.plotting.canvas import drawing

    path = Path(arguments.path)
    if path.name in (ARCHIVE, TABLE, JOB) and (path.parent / JOB).exists():
        path = path.parent
    if kind_of(path) == "table of tests":
        return _draw_tests(arguments)
    if not path.is_dir():
        from mpiamp.plotting.result import draw_result

        result = read_result(path)
        if arguments.numbers:
            raise InputError(f"--numbers is for an experiment's folder, and {path} is a result file")
        with drawing(arguments.output, arguments.dpi) as figure:
            draw_result(figure, result, arguments.shape, arguments.side - 1)
        return
    from mpiamp.experiments.findings import findings
    from mpiamp.plotting.experiment import draw_experiment

    if arguments.shape:
        raise InputError(f"--shape is for a result file, and {path} is an experiment's folder")
    store = Store(path)
    job = store.job()
    store.refresh()
    if not any(finished := store.finished(job)):
        raise InputError(f"no trial in {path} has finished yet")
    with drawing(arguments.output, arguments.dpi) as figure:
        draw_experiment(figure, job, finished)
    if arguments.numbers:
        print("\n".join(findings(job, finished)))
