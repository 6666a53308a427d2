"""What all tables have in common: columns that are picked, dropped or left out by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.naming import MOST_LISTED, folded
from mpiamp.io.formats.stored import Loaded, Stored, reading

Texts = dict[int, list[str]]
"""The cells of some columns, by the column's index."""


class NoTable(InputError):
    """Text or a sheet in which no row holds numbers."""


@dataclass(frozen=True)
class TableOptions:
    """What the user says about a table. The rest is found out."""

    drop: tuple[str, ...] = ()
    header: int | None = None
    """How many lines lie above the data."""
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError(f"--header must be a number of lines, 0 or more, not {self.header!r}")
        if not all(isinstance(name, str) for name in self.drop):
            raise InputError(f"--drop takes the names of columns, as text, not {self.drop!r}")

    def check_use(self, tables: list[Table]) -> None:
        """Refuses an option that none of the tables can heed."""
        given = {"drop": self.drop or None, "header": self.header, "encoding": self.encoding}
        for name, what in (("drop", "a table"), ("header", "text or a sheet"), ("encoding", "text")):
            if given[name] is not None and not any(name in table.heeds for table in tables):
                raise InputError(
                    f"--{name} is for {what} with cells in rows and columns, and no source is one"
                )


class Table:
    """A subclass knows its columns at once, and reads those that are asked for."""

    heeds: tuple[str, ...] = ("drop",)
    """The options that bear on it."""

    def __init__(
        self, path: str, sheet: str, width: int, headers: list[list[str]], labels: list[int]
    ) -> None:
        """`headers` are rows of names, the best first. `labels` are the columns that hold no data."""
        self.path, self.sheet, self.width, self.labels = path, sheet, width, labels
        self.label = f"{path}:{sheet}" if sheet else path
        self.names = headers[0] if headers else None
        self._headers = headers
        self._numeric = [column for column in range(width) if column not in labels]
        self._dropped: set[int] = set()
        self.facts: list[str] = []
        """How the table was understood."""
        self.remarks: list[str] = []
        """The same, where something was left out or guessed."""
        self._left_out: list[str] = []

    def _read(self, numeric: list[int], text: list[int]) -> tuple[Array, Texts]:
        """A matrix of the first columns, in that order, and the cells of the others."""
        raise NotImplementedError

    def drop(self, names: Iterable[str]) -> list[str]:
        """Leaves out the columns of those names, and returns the names that it does not have."""
        found = {name: self._find(name) for name in names}
        self._dropped.update(*found.values())
        return [name for name, columns in found.items() if not columns]

    def has(self, name: str) -> bool:
        return bool(self._named(name))

    def usual_target(self) -> str | None:
        """A column named y, or b unless the columns are simply lettered."""
        names = {folded(row[column]) for row in self._headers for column in self._kept()}
        if "y" in names:
            return "y"
        return "b" if "b" in names and not {"a", "c"} & names else None

    def matrix(self) -> Stored:
        return self._load(self._kept(), None)[0]

    def split(self, target: str) -> tuple[Stored, Stored]:
        """The table without that column, and the column."""
        index = self._index(target)
        return self._load([column for column in self._kept() if column != index], index)

    def column(self, name: str) -> Stored:
        """What the other columns hold does not matter."""
        return self._load(None, self._index(name))[1]

    def named(self, name: str | None) -> Stored:
        """The whole table, its transpose by the name .T, or one column."""
        if name is None:
            return self.matrix()
        return (
            self.matrix().transposed()
            if name == ".T"
            else self.column(name.removesuffix(".T" * (not self.has(name))))
        )

    def summary(self) -> str:
        dropped = [f"{self.describe(column)} is dropped" for column in sorted(self._dropped)]
        return f"In {self.label}, {'; '.join([*self.facts, *self.remarks, *self._left_out, *dropped])}."

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + (
            f" ({self.names[column]})" if self.names and self.names[column] else ""
        )

    def lacks(self, name: str) -> InputError:
        return InputError(f"{self.label} has no column {name!r}. {self.choices()}")

    def choices(self) -> str:
        if self.names is None:
            return f"It has no header, so give a number from 1 to {len(self._numeric)}, or -1 for the last"
        names = [self.names[column] for column in self._numeric]
        if len(names) > MOST_LISTED:
            names = [*names[: MOST_LISTED // 2], "...", *names[-MOST_LISTED // 2 :]]
        return f"Its columns are {', '.join(names)}"

    def _kept(self) -> list[int]:
        return [column for column in self._numeric if column not in self._dropped]

    def _named(self, name: str) -> list[int]:
        for row in self._headers:
            for form in (str, folded, _words):
                wanted = form(name)
                if found := [column for column, each in enumerate(row) if form(each) == wanted]:
                    return found
        return []

    def _find(self, name: str) -> list[int]:
        """By name, else in any letter case, else by number: 1 is the first column of numbers, -1 the last."""
        if found := self._named(name):
            return found
        if re.fullmatch(r"-?\d+", name) and 1 <= abs(number := int(name)) <= len(self._numeric):
            return [self._numeric[number - (number > 0)]]
        return []

    def _index(self, name: str) -> int:
        found = self._find(name)
        found = [column for column in found if column not in self.labels] or found[:1]
        if not found:
            raise self.lacks(name)
        if len(found) > 1:
            numbers = " and ".join(str(self._numeric.index(column) + 1) for column in found[:MOST_LISTED])
            raise InputError(f"{self.label}: columns {numbers} are both named {name!r}. Give the number")
        if found[0] in self._dropped:
            raise InputError(f"{self.label}: {self.describe(found[0])} is both asked for and dropped")
        return found[0]

    def _load(self, columns: list[int] | None, target: int | None) -> tuple[Stored, Stored]:
        """The matrix of those columns and the target's vector, from one reading. Either may be left empty."""
        from mpiamp.io.formats.tables.labels import fault_in_labels, row_names

        labels = [column for column in self.labels if column not in self._dropped and column != target]
        whole, count = columns is not None, len(columns or ())
        if whole and not count:
            raise InputError(f"{self.label} has no column of numbers left")
        with reading(self.label):
            values, texts = self._read([*(columns or ()), *([] if target is None else [target])], labels)
        for column, cells in texts.items() if whole else ():
            if fault := fault_in_labels(self.names[column] if self.names else None, cells):
                advice = ", or leave it out with --drop" if self.names and self.names[column] else ""
                raise InputError(f"{self.label}, {self.describe(column)}{fault}{advice}")
            if any(cells):
                self._left_out.append(f"{self.describe(column)} holds labels and is left out")
        matrix = Loaded.of(self.path, self.sheet, values[:, :count])
        name = (
            ""
            if target is None
            else self.names[target]
            if self.names
            else str(self._numeric.index(target) + 1)
        )
        vector = Loaded.of(self.path, f"{self.sheet}/{name}".lstrip("/"), values[:, count:].flatten())
        matrix.column_names = self.names and [self.names[column] for column in columns or ()]
        matrix.row_names = vector.row_names = row_names(self.names, texts)
        if remarks := self.remarks + self._left_out:
            matrix.notes = vector.notes = [f"In {self.label}, {'; '.join(remarks)}."]
        return matrix, vector


Sheets = dict[str, Callable[[TableOptions], Table]]
"""What opens each table of a file, by the name of its sheet, which is empty outside workbooks."""


class Transposed(Table):
    """A table whose rows are the columns of A, and whose first column names them."""

    def __init__(self, table: Table) -> None:
        self._table, self._stored = table, table.matrix().transposed()
        names = self._stored.column_names
        super().__init__(table.path, table.sheet, self._stored.shape[1], [names] if names else [], [])

    def summary(self) -> str:
        return self._table.summary()

    def _read(self, numeric: list[int], text: list[int]) -> tuple[Array, Texts]:
        return np.take(self._stored.whole(), numeric, axis=1), {}

    def _load(self, columns: list[int] | None, target: int | None) -> tuple[Stored, Stored]:
        loaded = super()._load(columns, target)
        for each in loaded:
            each.row_names, each.notes = self._stored.row_names, self._stored.notes
        return loaded


def _words(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", folded(name))
