"""What `solve` needs for PLINK files."""

from __future__ import annotations

import argparse
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from mpiamp.cli.display import say
from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.arrays import Array
    from mpiamp.io.sources.cohort import Cohort
    from mpiamp.operators.block import Block
    from mpiamp.parallel.world import World
    from mpiamp.result import Result, Split
    from mpiamp.settings import Settings


def add_cohort_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "cohorts, where A_SOURCE is COHORT.bed, COHORT.pgen or 'chr*.pgen'"
    ).add_argument
    add("--keep", metavar="FILE", help="use only the samples that it lists, by FID and IID")
    add("--extract", metavar="FILE", help="use only the variants that it lists, by id")
    add("--association", metavar="FILE.csv", help="also test each variant, given the other chromosomes")


def open_cohort(arguments: argparse.Namespace, world: World) -> Cohort | None:
    """None if A is no cohort. Collective."""
    from mpiamp.io.sources.genotypes import is_cohort

    with world.together():
        found = is_cohort(arguments.a_source)
        for name in ("drop", "header") if found else ("keep", "extract", "association"):
            if getattr(arguments, name) not in (None, []):
                raise InputError(
                    f"--{name} is {'not ' * found}for a cohort, and {arguments.a_source} is "
                    f"{'one' if found else 'no .bed or .pgen file'}"
                )
        if not found:
            return None
        from mpiamp.io.sources.cohort import Cohort, CohortFiles

        files = CohortFiles(
            *(arguments.a_source, arguments.y_source, arguments.target or []),
            *(arguments.covariates, arguments.weights, arguments.counts, arguments.keep, arguments.extract),
            arguments.encoding,
        )
        cohort = Cohort(files, arguments.loss not in (None, "logistic"), world)
    if arguments.association:
        _check_association(arguments, cohort, world)
    return cohort


def _check_association(arguments: argparse.Namespace, cohort: Cohort, world: World) -> None:
    from mpiamp.io.output import check_target
    from mpiamp.io.rank_names import is_per_rank

    path = arguments.association
    with world.together():
        if is_per_rank(path):
            raise InputError(f"cannot write {path}: the tests are one file, without {{rank}}")
        for name in ("output", "checkpoint"):
            if (other := getattr(arguments, name)) and os.path.realpath(other) == os.path.realpath(path):
                raise InputError(f"--association and --{name} both name {path}")
        if arguments.private:
            raise InputError("--association sums more of the genotypes than --private allows")
        if isinstance(arguments.penalty, list) and len(arguments.penalty) > 1:
            raise InputError("--association needs one fit, and not a path of penalties")
    check_target(path, [".csv"], cohort.paths, world, "table of tests")


def for_cohort(
    cohort: Cohort, y: Array, split: Split, settings: Settings
) -> tuple[Array, Settings, list[str | None]]:
    """y and the settings for this rank's rows, and each trait's loss. Counts of alleles need an intercept."""
    rows, weights = cohort.own_rows(split), cohort.weights
    losses = [settings.loss or ("logistic" if trait.two_classes else None) for trait in cohort.traits]
    alike = len(set(losses)) == 1 and (weights == weights[:, :1]).all()
    own = weights[rows] if not alike else None if (weights == 1).all() else weights[rows, 0]
    covariates = None if cohort.covariates is None else cohort.covariates[rows]
    counts = None if cohort.counts is None else cohort.counts[rows]
    settings = replace(settings, intercept=True, weights=own, counts=counts, covariates=covariates)
    try:
        each = [replace(settings, loss=loss) for loss in losses]
    except InputError as error:
        raise InputError(
            f"{error}. A case/control trait makes the loss logistic; --loss squared takes it as numbers"
        ) from None
    return y[:, 0] if len(losses) == 1 else y, each[0] if alike else settings, losses


def label(result: Result, cohort: Cohort) -> None:
    """Adds what `predict` needs to know of the cohort."""
    result.variants, result.covariate_names = cohort.variants, cohort.covariate_names
    result.settings |= {"traits": [trait.name for trait in cohort.traits], "covariate_levels": cohort.levels}


def add_tests(path: str, result: Result, cohort: Cohort, block: Block, split: Split, world: World) -> None:
    """Adds the tests to a result that has its labels, and writes their table. Collective."""
    from mpiamp.association.traits import associate
    from mpiamp.io.associations import write_association

    if result.status in ("interrupted", "diverged"):
        return say(world, f"{path} is not written, since the tests need a finished fit.")
    result.association, notes = associate(cohort, block, split, result, world)
    result.notes += notes
    with world.together():
        if world.rank == 0:
            write_association(path, result)
    for note in [*notes, f"Wrote {path}"]:
        say(world, note)
