"""Applies a stored result to the rows in the user's files. Nothing here is collective."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpiamp import labels
from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.opening import is_cohort, open_file, split_source
from mpiamp.io.formats.stored import Stored, check_finite
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.sources import names
from mpiamp.io.sources.alignment import genetic_values
from mpiamp.io.sources.genotypes import Genotypes
from mpiamp.io.sources.one_array import read_beside, table_in
from mpiamp.io.sources.phenotypes import Phenotypes
from mpiamp.result import Result


class Predicted(NamedTuple):
    values: Array
    """As from `Result.predict`, in the source's order."""
    ids: dict[str, list[str]]
    """Columns that name the rows."""
    notes: list[str]
    paths: list[str]


def predicted(result: Result, source: str, covariates: str | None, options: TableOptions) -> Predicted:
    if covariates and result.covariate_effects is None:
        raise InputError("the fit had no covariates")
    if not covariates and result.covariate_effects is not None:
        raise InputError("the fit had covariates: give the new rows' with --covariates")
    if is_cohort(source):
        replace(options, encoding=None).check_use([])
        return _of_cohort(result, Genotypes(source), covariates, options.encoding)
    path, name = split_source(source)
    with open_file(path) as contents:
        table, rest = table_in(contents, name, options)
        if table is None:
            stored = names.find_matrix(contents) if name is None else contents.named(name)
        elif result.column_names and table.names and rest is None:
            # What the fit did not use, such as a y that is still unknown, may hold anything.
            stored = table.pick(labels.places(result.column_names, table.names, table.label))
        else:
            stored = table.named(rest)
        names.check_matrix(stored)
        A, notes = _in_order(stored.whole(), stored, result.column_names)
        notes += stored.inspect()
    check_finite(A, stored.label)
    values, paths = None, contents.paths
    if covariates:
        values, beside, more = read_beside(covariates, stored)
        values, by_position = _in_order(np.column_stack([values]), beside, result.covariate_names)
        notes, paths = notes + more + by_position, [*paths, beside.path]
    ids = {"row": stored.row_names or [str(row + 1) for row in range(A.shape[0])]}
    return Predicted(result.predict(A, values), ids, notes, paths)


def _in_order(matrix: Any, stored: Stored, wanted: list[str] | None) -> tuple[Any, list[str]]:
    if wanted is None or stored.column_names == wanted:
        return matrix, []
    if stored.column_names is None:
        return matrix, [f"The columns of {stored.label} have no names, so they are taken in the fit's order."]
    return matrix[:, labels.places(wanted, stored.column_names, stored.label)], []


def _of_cohort(result: Result, genotypes: Genotypes, source: str | None, encoding: str | None) -> Predicted:
    if result.variants is None:
        raise InputError("the result is not from PLINK files, so it has no alleles to align this cohort's to")
    values, notes = genetic_values(np.column_stack([result.x]), result.variants, genotypes)
    covariates, paths, everyone = None, genotypes.paths, np.ones(len(values), bool)
    if source is not None:
        table = Phenotypes.open(source, genotypes.samples, "COVAR", encoding)
        _, covariates = table.covariates(result.settings["covariate_levels"], everyone)
        notes, paths = [*notes, table.summary()], [*paths, table.path]
        if lacking := np.isnan(covariates).any(axis=1).sum():
            notes.append(f"{lacking:,} samples lack a covariate, and their predictions are NaN.")
    summed = replace(result, x=np.eye(values.shape[1]).reshape(-1, *result.x.shape[1:]))
    families, people = map(list, zip(*genotypes.samples, strict=True))
    return Predicted(summed.predict(values, covariates), {"FID": families, "IID": people}, notes, paths)
