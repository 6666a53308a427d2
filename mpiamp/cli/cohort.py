"""What `solve` needs for PLINK files."""

from __future__ import annotations

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING

from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.arrays import Array
    from mpiamp.io.sources.cohort import Cohort
    from mpiamp.parallel.world import World
    from mpiamp.result import Result, Split
    from mpiamp.settings import Settings


def add_cohort_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "cohorts, where A_SOURCE is COHORT.bed, COHORT.pgen or 'chr*.pgen'"
    ).add_argument
    add("--keep", metavar="FILE", help="use only the samples that it lists, by FID and IID")
    add("--extract", metavar="FILE", help="use only the variants that it lists, by id")


def open_cohort(arguments: argparse.Namespace, world: World) -> Cohort | None:
    """None if A is no cohort. Collective."""
    from mpiamp.io.sources.genotypes import is_cohort

    with world.together():
        found = is_cohort(arguments.a_source)
        for name in ("drop", "header") if found else ("keep", "extract"):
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
    return cohort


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
