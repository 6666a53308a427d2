"""A table whose rows are matched to a cohort's samples by id, and never by position."""

from collections.abc import Iterable

import numpy as np

from mpiamp.errors import InputError
from mpiamp.io.formats.opening import open_file, split_source
from mpiamp.io.formats.plink import require_distinct
from mpiamp.io.formats.tables.cells import is_row_count
from mpiamp.io.formats.tables.labels import ID_NAME, PROGRAMS_NAME, bare, is_label_name, named_labels
from mpiamp.io.formats.tables.table import NoTable, Record, Table, TableOptions

Samples = list[tuple[str, str]]
"""FID and IID."""

_PEDIGREE = ("", "fid", "sid", "pat", "mat")
"""Names of columns that are neither traits nor covariates."""


def open_by_id(source: str, samples: Samples, encoding: str | None) -> tuple[Table, str | None]:
    """The table, and what the source names beyond its file and sheet."""
    path, name = split_source(source)
    with open_file(path) as contents:
        if not contents.tables:
            raise InputError(f"{path} is no table, so it has no ids by which to match the cohort's samples")
        sheet, rest = contents.sheet(name)
        keys = frozenset(each for sample in samples for each in sample)
        try:
            return contents.table(sheet, TableOptions(encoding=encoding, keys=keys)), rest
        except NoTable:
            raise _no_match(path, samples) from None


class BySample(Table):
    """Has a row for each sample, which is empty if `table` lacks it. Unnamed columns are stem1, stem2, ...

    With no `stem` it is a list of samples, which may name one twice and have anything after the ids.
    """

    def __init__(self, table: Table, records: Iterable[Record], samples: Samples, stem: str | None) -> None:
        records = list(records)
        rows = [cells + [""] * (table.width - len(cells)) for _, cells in records]
        names = list(map(bare, table.names or []))
        ids = _id_columns(names, rows, samples)
        # A cohort from a VCF or BGEN file has no families, whatever its tables say.
        compared = ids[-1:] if all(family == "0" for family, _ in samples) else ids
        found = [tuple(row[column] for column in compared) for row in rows]
        wanted = [sample[-len(compared) :] for sample in samples]
        # A lone FID holds the cohort's FID where that tells the samples apart, and otherwise their own ids.
        families = dict.fromkeys(sample[:1] for sample in samples)
        if "fid" in names[ids[0] :][:1] and len(families) == len(samples) and families.keys() & found:
            wanted = list(families)
        require_distinct(wanted, f"{table.label} has no FID, and without it the cohort")
        known = {each for sample in samples for each in sample}
        for (place, cells), own in zip(records, found, strict=True):
            uneven = len(cells) != table.width if stem else len(cells) <= max(ids)
            if uneven and known.intersection(own):
                raise InputError(f"{place}, has {len(cells)} fields, and needs {table.width}")
        if stem:
            require_distinct(list(filter(set(wanted).__contains__, found)), table.label)
        row_of = dict(zip(found, rows, strict=True))
        self.present = np.array([each in row_of for each in wanted])
        if not self.present.any():
            raise _no_match(table.label, samples)
        self.rows, self.source = [row_of.get(each, [""] * table.width) for each in wanted], table

        labels = {*ids, *(column for column, name in enumerate(names) if name in _PEDIGREE)}
        labels.update(named_labels(names, lambda column: [row[column] for row in rows]))
        numbered = [f"{stem}{column + 1 - len(ids)}" for column in range(len(ids), table.width)]
        headers = table.headers or [["FID", "IID"][-len(ids) :] + numbered]
        super().__init__(table.path, table.sheet, table.width, headers, sorted(labels))
        others = len(rows) - np.count_nonzero(self.present)
        self.facts.append(f"{self.present.sum():,} of the {len(samples):,} samples are matched")
        self.remarks += table.remarks + [f"{others:,} rows match none"] * bool(others and stem)


def _id_columns(names: list[str], rows: list[list[str]], samples: Samples) -> list[int]:
    """FID and IID, or one column. Where the header does not say which, the cells do."""
    if "iid" in names:
        return [names.index(name) for name in ("fid", "iid") if name in names]
    people = {own for _, own in samples}

    def known(column: int) -> int:
        return len(people.intersection(row[column] for row in rows if column < len(row)))

    pairs = len(set(samples).intersection(tuple(row[:2]) for row in rows))
    if 2 * pairs > known(0) or (not names and known(1) >= max(known(0), 1)):
        return [0, 1]
    if not names:
        return [0]
    named = [column for column, name in enumerate(names) if name == "fid" or ID_NAME.fullmatch(name)]
    # A program's row numbers would match the ids 1, 2, 3, ... by position.
    others = [
        column
        for column, name in enumerate(names)
        if (column < 2 or is_label_name(name))
        and not (PROGRAMS_NAME.fullmatch(name) and is_row_count([row[column] for row in rows]))
    ]
    return [max(list(filter(known, named)) or named + others, key=known, default=len(names) - 1)]


def _no_match(label: str, samples: Samples) -> InputError:
    return InputError(
        f"{label} has no sample ids in common with the cohort, whose first is {' '.join(samples[0])}. "
        "Samples are matched by FID and IID, or by one column of ids. They are text, so leading zeros count"
    )
