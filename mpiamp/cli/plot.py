"""`mpiamp plot`, which runs in one process."""

from argparse import Namespace
from pathlib import Path

from mpiamp.cli.display import say
from mpiamp.errors import InputError
from mpiamp.experiments.findings import findings
from mpiamp.experiments.store import ARCHIVE, JOB, TABLE, Store
from mpiamp.io.kinds import kind_of
from mpiamp.io.output import check_output
from mpiamp.io.results import read_result
from mpiamp.io.variant_tables import read_association
from mpiamp.parallel.world import World
from mpiamp.plotting.canvas import drawing
from mpiamp.plotting.experiment import draw_experiment
from mpiamp.plotting.genome import draw_association
from mpiamp.plotting.result import draw_result


def run(arguments: Namespace, world: World) -> int:
    check_output(arguments.output, "figure", [arguments.path], world)
    path = Path(arguments.path)
    if path.name in (ARCHIVE, TABLE, JOB) and (path.parent / JOB).exists():
        path = path.parent
    holds_tests = kind_of(path) == "table of tests"
    if arguments.numbers and path.is_file():
        raise InputError(f"--numbers is for an experiment's folder, and {path} is a file")
    if arguments.shape and (path.is_dir() or holds_tests):
        raise InputError(f"--shape is for a result file, and {path} is none")
    with drawing(arguments.output, arguments.dpi) as figure:
        if holds_tests:
            draw_association(figure, *read_association(str(path)), arguments.side - 1, path.stem)
        elif not path.is_dir():
            draw_result(figure, read_result(path), arguments.shape, arguments.side - 1)
        else:
            store = Store(path)
            store.refresh()
            if not any(finished := store.finished(job := store.job())):
                raise InputError(f"no trial in {path} has finished yet")
            draw_experiment(figure, job, finished)
            if arguments.numbers:
                print("\n".join(findings(job, finished)))
    say(world, f"Wrote {arguments.output}")
    return 0
