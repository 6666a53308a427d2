"""What the columns of a cohort's tables mean: traits, covariates and weights, with PLINK's codes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from mpiamp import labels
from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.naming import MOST_LISTED
from mpiamp.io.formats.plink import Fileset
from mpiamp.io.formats.tables.cells import is_gap, is_missing, is_number, value
from mpiamp.io.formats.tables.labels import DRESSED_NUMBER, fault_in_labels
from mpiamp.io.formats.tables.table import Record, Table
from mpiamp.io.sources.samples import BySample, Samples, open_by_id

Levels = dict[str, list[str]]
"""Each covariate's categories, of which the first has no column of its own. A number has none."""

_MISSING = -9
"""PLINK's code."""
_ABSENT = ("", str(_MISSING))
"""The cells that stand for no category."""
_NEAR = 1
"""If real values lie this near that code, some of its occurrences may be real too."""
_MOST_STRAYS = 10
"""So few samples are too few for a class or a value of their own, and are more likely typing errors."""
_STRAY_SHARE = 0.2
"""Strays must also be fewer than this share of the controls, or the table is merely small."""
_MOST_LEVELS = 0.9
"""Categories for each sample. With more, a column is a name or a barcode, and leaves nothing to fit."""
_PICK = "Name the covariates as FILE:NAME,NAME"


class Trait(NamedTuple):
    name: str
    values: Array
    """NaN where missing. Under the logistic loss a case is 1, and a control 0."""
    two_classes: bool
    coding: str = ""
    """How its cells were understood, in a sentence."""
    words: tuple[str, str] | None = None
    """The control and the case, if they are written as words."""


class Phenotypes(BySample):
    """`names` picks columns as NAME,NAME. By default `picked` are all but the ids."""

    def __init__(
        self, table: Table, records: Iterable[Record], samples: Samples, stem: str, names: str | None = None
    ) -> None:
        super().__init__(table, records, samples, stem)
        self.picked = list(map(self.index, self.listed(names))) if names else self.kept()
        self._columns: dict[int, Array] = {}

    @classmethod
    def open(cls, source: str, samples: Samples, stem: str, encoding: str | None) -> Phenotypes:
        table, names = open_by_id(source, samples, encoding)
        return cls(table, table.records(), samples, stem, names)

    @classmethod
    def of_fileset(cls, fileset: Fileset) -> Phenotypes:
        """The traits in its .fam or .psam."""
        path, samples, names = fileset.sample_file, fileset.samples, fileset.trait_names
        records = [(path, [*ids, *traits]) for ids, *traits in zip(samples, *fileset.traits, strict=True)]
        headers = [] if names is None else [["FID", "IID", *names]]
        return cls(Table(path, "", len(records[0][1]), headers, []), records, samples, "PHENO")

    def name(self, column: int) -> str:
        return self.headers[0][column]

    def numbers(self, column: int, used: Array | None = None) -> Array:
        cells = self._cells(column, used)
        mark = self.source.mark_of(cells, chain.from_iterable(self.rows))
        parsed = (value(cell, mark) for cell in cells)
        values = np.array([each if isinstance(each, float) else np.nan for each in parsed])
        for row in np.flatnonzero(~np.isfinite(values)):
            if not is_missing(cells[row]):
                raise self.fault(column, f"holds {cells[row]!r}, which is no finite number")
        coded = values == _MISSING
        if coded.any() and np.any(~coded & (np.abs(values - _MISSING) <= _NEAR)):
            advice = f"Write NA for a missing value, and {_MISSING}.0001 for a real one"
            raise self.fault(
                column, f"has {_MISSING}, which means missing, but real values lie near it. {advice}"
            )
        return np.where(coded, np.nan, values)

    def holds_remarks(self, column: int) -> bool:
        """Whether it is empty, or holds names, dates or other text that any table leaves out."""
        cells = self._cells(column)
        return not any(cells) or (len(_categories(cells)) not in (0, 2) and not fault_in_labels(None, cells))

    def trait(self, column: int, as_values: bool) -> Trait:
        """Two words are control and case. So are 0 and 1, and 1 and 2 with 0 for missing."""
        name, cells = self.name(column), self._cells(column)
        if len(words := _categories(cells)) > 1:
            classes = labels.two_classes(words, f"{self.label}, {self.describe(column)},")
            values = np.where(np.isin(cells, _ABSENT), np.nan, labels.coded(cells, classes))
            return Trait(name, values, not as_values, labels.coding(classes), classes)
        values = self.numbers(column)
        known = values[~np.isnan(values)]
        if not as_values:
            self._refuse_strays(column, known)
        if np.isin(known, (0, 1)).all():
            return Trait(name, values, not as_values)
        if not np.isin(known, (0, 1, 2)).all() or _strays(known, 0).size:
            return Trait(name, values, False)
        zeros = np.count_nonzero(known == 0)
        advice = "as in PLINK. If they are values, add 1 to all"
        coding = f"Its {zeros:,} zeros are missing, {advice}." if zeros else ""
        return Trait(name, np.where(values == 0, np.nan, values - (not as_values)), not as_values, coding)

    def _refuse_strays(self, column: int, known: Array) -> None:
        for control in (0, 1):
            if (strays := _strays(known, control)).any():
                raise self.fault(
                    column,
                    f"is {control} or {control + 1}, but {len(strays)} of its values are others, such as "
                    f"{strays[strays != 0][0]:g}. Mend them, and write NA for a missing value. If it is a "
                    "quantity, and no 0 means missing, give --loss squared",
                )

    def levels(self, used: Array) -> Levels:
        """A column of words holds categories: those that the samples in use have."""
        levels = {self.name(column): _categories(self._cells(column, used)) for column in self.picked}
        for name, own in levels.items():
            if not any(self._cells(self.index(name), used)):
                raise self.fault(self.index(name), f"has no value for any sample in use. {_PICK}")
            if len(own) > max(2, _MOST_LEVELS * used.sum()):
                raise self.fault(
                    self.index(name),
                    f"has {len(own):,} categories for {used.sum():,} samples, and as a covariate would "
                    f"explain any trait. {_PICK}",
                )
        return levels

    def covariates(self, levels: Levels, used: Array) -> tuple[list[str], Array]:
        """Names and columns: one for each number, and for each category but the first. NaN is missing."""
        names, columns = [], [np.empty((len(used), 0))]
        for name, own in levels.items():
            column = self.index(name)
            if not own:
                names.append(name)
                columns.append(self.numbers(column, used))
                continue
            cells = np.array(self._cells(column, used))
            for stranger in cells[~np.isin(cells, [*_ABSENT, *own])]:
                raise self.fault(column, f"has the category {str(stranger)!r}, which the fit never saw")
            names += [f"{name}={level}" for level in own[1:]]
            columns += [np.where(np.isin(cells, _ABSENT), np.nan, cells == level) for level in own[1:]]
        return names, np.column_stack(columns)

    def fault(self, column: int, cause: str) -> InputError:
        return InputError(f"{self.label}, {self.describe(column)}, {cause}")

    def _cells(self, column: int, used: Array | None = None) -> list[str]:
        """Empty where a value is missing, or its sample is not in use."""
        if column not in self._columns:
            cells = (normalize("NFC", row[column]) for row in self.rows)
            self._columns[column] = np.array(["" if is_gap(cell) else cell for cell in cells], object)
        return list(np.where(True if used is None else used, self._columns[column], ""))


def _strays(known: Array, control: int) -> Array:
    """The few values that keep a trait from being the classes `control` and `control` + 1."""
    others = known[~np.isin(known, (control, control + 1))]
    few = len(others) <= _MOST_STRAYS and len(others) < _STRAY_SHARE * np.count_nonzero(known == control)
    return others if few and control + 1 in known else others[:0]


def _categories(cells: list[str]) -> list[str]:
    """There are none if numbers are most of the cells, or many of the values, with or without a unit."""
    counts = Counter(cell for cell in cells if cell not in _ABSENT)
    numeric = (cell for cell in counts if is_number(cell) or DRESSED_NUMBER.fullmatch(cell))
    if len(numbers := list(islice(numeric, MOST_LISTED))) == MOST_LISTED:
        return []
    mostly_numbers = 2 * sum(counts[cell] for cell in numbers if is_number(cell)) > counts.total()
    return [] if mostly_numbers else sorted(counts)
