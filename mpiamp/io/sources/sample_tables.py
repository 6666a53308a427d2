"""PLINK's tables of traits and covariates, whose rows are matched to samples by id, and never by position."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.naming import MOST_LISTED
from mpiamp.io.formats.opening import split_source
from mpiamp.io.formats.plink import Fileset, read_fields, require_distinct

Samples = list[tuple[str, str]]
Levels = dict[str, list[str]]
"""Each covariate's categories, of which the first has no column of its own. A number has none."""

_ABSENT = {"", "na", "nan", "."}
_MISSING, _NEAR = -9, 1
"""PLINK's code. If real values lie that near it, some of its occurrences may be real too."""
_PEDIGREE = ("SID", "PAT", "MAT")


class Trait(NamedTuple):
    name: str
    values: Array
    """NaN where missing. A case is 1, and a control 0."""
    two_classes: bool


class SampleTable:
    """Its columns have a cell for each of the cohort's samples, which is empty for those that it lacks."""

    def __init__(self, path: str, lines: list[list[str]], samples: Samples, stem: str) -> None:
        self.path, header = path, [name.upper() for name in lines[0]]
        titled, by_family = header[0].lstrip("#") in ("FID", "IID"), header[0].lstrip("#") != "IID"
        if len(header) == 1 and not titled:
            by_family = False
        if titled and by_family and header[1:2] != ["IID"]:
            raise InputError(f"{path}: a header that starts with FID must go on with IID")
        first = 1 + by_family
        names = (
            lines[0][first:] if titled else [f"{stem}{number + 1}" for number in range(len(header) - first)]
        )
        if len(set(names)) < len(names):
            raise InputError(f"{path} has two columns of one name")
        rows = lines[titled:]
        ids, wanted = [tuple(row[:first]) for row in rows], [sample[2 - first :] for sample in samples]
        require_distinct(ids, path)
        require_distinct(wanted, f"{path} has no FID, and without it the .fam")
        row_of = dict(zip(ids, rows, strict=True))
        found = [row_of.get(each) for each in wanted]
        self.present = np.array([row is not None for row in found])
        if not self.present.any():
            raise InputError(
                f"{path} has no sample ids in common with the .fam: its first is "
                f"{' '.join(ids[0]) if ids else 'absent'}, "
                f"and the .fam's is {' '.join(wanted[0])}. Samples are matched by FID and IID, as text"
            )
        self.summary = f"{path} matches {self.present.sum():,} of the {len(samples):,} samples" + (
            f", and {others:,} of its rows match none." if (others := len(rows) - self.present.sum()) else "."
        )
        self.cells = {
            name: [row[place] if row else "" for row in found]
            for place, name in enumerate(names, first)
            if name.upper() not in _PEDIGREE
        }

    @classmethod
    def open(cls, source: str, samples: Samples, stem: str) -> SampleTable:
        """FILE, or FILE:NAME,NAME for some of its columns. Those of a table without a header are stem1,
        ..."""
        path, names = split_source(source)
        table = cls(path, _lines(path), samples, stem)
        if names:
            table.cells = {name: table.cells[name] for name in map(table.find, names.split(","))}
        return table

    @classmethod
    def of_fam(cls, fileset: Fileset) -> SampleTable:
        return cls(fileset.fam, [row[:2] + row[5:] for row in fileset.people], fileset.samples, "PHENO")

    def find(self, name: str) -> str:
        """By name, else in any letter case, else by number from 1."""
        names = list(self.cells)
        numbered = names[int(name) - 1 : int(name)] if name.isdecimal() else []
        for found in (
            [name] * (name in names),
            [each for each in names if each.lower() == name.lower()],
            numbered,
        ):
            if len(found) == 1:
                return found[0]
        raise InputError(
            f"{self.path} has no column {name!r}. Its columns are "
            f"{', '.join(names[:MOST_LISTED]) or 'only ids'}"
        )

    def numbers(self, name: str) -> Array:
        values = np.array([_number(cell) for cell in self.cells[name]], object)
        for cell, value in zip(self.cells[name], values, strict=True):
            if value is None or np.isinf(value):
                raise InputError(f"{self.path}, column {name}, holds {cell!r}, which is no finite number")
        values = values.astype(float)
        coded = values == _MISSING
        if coded.any() and np.any(~coded & (np.abs(values - _MISSING) <= _NEAR)):
            raise InputError(
                f"{self.path}, column {name}: {_MISSING} means missing, but real values lie near it. Write "
                f"NA for a missing value, and {_MISSING}.0001 for a real one"
            )
        return np.where(coded, np.nan, values)

    def trait(self, name: str, as_values: bool) -> Trait:
        """Only 0 and 1 are control and case. So are 1 and 2, where 0 is missing. Anything else is a
        quantity."""
        values = self.numbers(name)
        seen = set(values[~np.isnan(values)])
        if as_values or not seen <= {0, 1, 2}:
            return Trait(name, values, False)
        return Trait(name, np.where(values == 0, np.nan, values - 1) if 2 in seen else values, True)

    def levels(self, used: Array) -> Levels:
        """A column of words holds categories: those that the samples in use have."""
        levels: Levels = {}
        for name, cells in self.cells.items():
            words = [cell for cell, own in zip(cells, used, strict=True) if own and not _is_absent(cell)]
            texts = [cell for cell in words if _number(cell) is None]
            if 0 < len(texts) < len(words) / 10 and len(set(words)) > MOST_LISTED:
                raise InputError(
                    f"{self.path}, column {name}, holds numbers, but also {texts[0]!r}. Write NA if it is "
                    "missing"
                )
            levels[name] = sorted(set(words)) if texts else []
        return levels

    def covariates(self, levels: Levels, used: Array) -> tuple[list[str], Array]:
        """Names and columns: one for each number, and for each category but the first. NaN is missing."""
        names, columns = [], [np.empty((len(used), 0))]
        for name, own in levels.items():
            found = self.find(name)
            self.cells[found] = [
                cell if wanted else "" for cell, wanted in zip(self.cells[found], used, strict=True)
            ]
            if not own:
                names.append(name)
                columns.append(self.numbers(found))
                continue
            cells, absent = (
                np.array(self.cells[found]),
                np.array([_is_absent(cell) for cell in self.cells[found]]),
            )
            for stranger in cells[~absent & ~np.isin(cells, own)]:
                raise InputError(
                    f"{self.path}, column {name}, has the category {str(stranger)!r}, which the fit never saw"
                )
            names += [f"{name}={level}" for level in own[1:]]
            columns += [np.where(absent, np.nan, cells == level) for level in own[1:]]
        return names, np.column_stack(columns)


def listed(path: str, samples: Samples) -> Array:
    """Which samples a file of PLINK's --keep names. It may name one twice."""
    lines = _lines(path)
    ids = dict.fromkeys(tuple(line[: 1 if lines[0][0].upper().lstrip("#") == "IID" else 2]) for line in lines)
    return SampleTable(path, [list(each) for each in ids], samples, "").present


def _lines(path: str) -> list[list[str]]:
    if not path.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        return read_fields(path, 1)
    lines = read_fields(path, 1, "," if ".csv" in path.lower()[-7:] else "\t")
    return [[cell.strip().strip('"') for cell in line] for line in lines]


def _is_absent(cell: str) -> bool:
    return cell.lower() in _ABSENT or cell in ("NONE", str(_MISSING))


def _number(cell: str) -> float | None:
    try:
        return np.nan if cell.lower() in _ABSENT else None if "_" in cell else float(cell)
    except ValueError:
        return None
