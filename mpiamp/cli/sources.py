"""Opens the sources that `solve` and `convert` are given. All of it is collective."""

from __future__ import annotations

import os
from argparse import Namespace
from typing import TYPE_CHECKING

from mpiamp.errors import InputError
from mpiamp.io.formats.opening import is_cohort
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.output import check_output
from mpiamp.io.sources.problem_source import ProblemSource, open_problem
from mpiamp.parallel.world import World
from mpiamp.settings import ROW_OPTIONS

if TYPE_CHECKING:
    from mpiamp.io.sources.cohort import Cohort


def open_source(arguments: Namespace, world: World) -> Cohort | ProblemSource:
    with world.together():
        cohort = is_cohort(arguments.a_source)
        for name in ("drop", "header") if cohort else ("keep", "extract", "association"):
            if getattr(arguments, name) not in (None, []):
                raise InputError(
                    f"--{name} is {'not ' * cohort}for a cohort, and {arguments.a_source} is "
                    f"{'one' if cohort else 'no .bed or .pgen file'}"
                )
        if not cohort and (output := arguments.output or "").lower().endswith(".score"):
            raise InputError(f"{output} would hold variants and alleles, which only a .bed or .pgen file has")
    return _open_cohort(arguments, world) if cohort else open_arrays(arguments, world, needs_y=True)


def open_arrays(arguments: Namespace, world: World, needs_y: bool) -> ProblemSource:
    target, *others = arguments.target or [None]
    if others:
        world.refuse("--target can be repeated only for a cohort. Give several y as a table of their own")
    with world.together():
        options = table_options(arguments)
    beside = {name: each for name in ROW_OPTIONS if (each := vars(arguments).get(name)) is not None}
    return open_problem(arguments.a_source, arguments.y_source, target, world, needs_y, options, beside)


def table_options(arguments: Namespace) -> TableOptions:
    return TableOptions(tuple(arguments.drop), arguments.header, arguments.encoding)


def _open_cohort(arguments: Namespace, world: World) -> Cohort:
    from mpiamp.io.sources.cohort import Cohort, CohortFiles

    others = {name: getattr(arguments, name) for name in (*ROW_OPTIONS, "keep", "extract", "encoding")}
    files = CohortFiles(arguments.a_source, arguments.y_source, arguments.target or [], **others)
    with world.together():
        cohort = Cohort(files, arguments.loss not in (None, "logistic"), world)
    if path := arguments.association:
        with world.together():
            for name in ("output", "checkpoint"):
                if (other := getattr(arguments, name)) and os.path.realpath(other) == os.path.realpath(path):
                    raise InputError(f"--association and --{name} both name {path}")
            if arguments.private:
                raise InputError("--association sums more of the genotypes than --private allows")
            if isinstance(arguments.penalty, list) and len(arguments.penalty) > 1:
                raise InputError("--association needs one fit, and not a path of penalties")
        check_output(path, "table of tests", cohort.paths, world)
    return cohort
