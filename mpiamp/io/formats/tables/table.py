"""What all tables have in common: columns that are picked, dropped or left out by name."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpiamp import labels
from mpiamp.arrays import Array
from mpiamp.errors import InputError, reading
from mpiamp.io.formats.naming import MOST_LISTED
from mpiamp.io.formats.stored import Loaded, Stored
from mpiamp.io.formats.tables.cells import Mark, decimal_mark, is_gap, is_number
from mpiamp.io.formats.tables.labels import fault_in_labels, row_names
from mpiamp.labels import folded

Texts = dict[int, list[str]]
"""The cells of some columns, by the column's index."""
Record = tuple[str, list[str]]
"""A row's place, as a message names it, and its cells."""
_Pair = tuple[Stored, Stored]


class NoTable(InputError):
    """Text or a sheet in which no row holds numbers."""


@dataclass(frozen=True)
class TableOptions:
    """What the user says about a table. The rest is found out."""

    drop: tuple[str, ...] = ()
    header: int | None = None
    """How many lines lie above the data."""
    encoding: str | None = None
    keys: frozenset[str] | None = None
    """Cells that mark the rows of data, which then need no numbers. An empty set is any cell that repeats."""

    def __post_init__(self) -> None:
        if self.header is not None and (type(self.header) is not int or self.header < 0):
            raise InputError(f"--header must be a number of lines, 0 or more, not {self.header!r}")
        if not all(isinstance(name, str) for name in self.drop):
            raise InputError(f"--drop takes the names of columns, as text, not {self.drop!r}")

    def check_use(self, tables: list[Table]) -> None:
        """Refuses an option that none of the tables can heed."""
        for name, what in (("drop", "a table"), ("header", "text or a sheet"), ("encoding", "text")):
            if getattr(self, name) not in (None, ()) and not any(name in table.heeds for table in tables):
                raise InputError(f"--{name} is for {what} in rows and columns, and no source is one")


class Table:
    """A subclass knows its columns at once, and reads those that are asked for."""

    heeds: tuple[str, ...] = ("drop",)
    """The options that bear on it."""
    _implicit_index: int | None = None
    """A column that the file describes but does not store, so that nobody misses it."""

    def __init__(
        self, path: str, sheet: str, width: int, headers: list[list[str]], labels: list[int]
    ) -> None:
        """`headers` are rows of names, the best first. `labels` are the columns that hold no data."""
        self.path, self.sheet, self.width, self.labels = path, sheet, width, labels
        self.label = f"{path}:{sheet}" if sheet else path
        self.names = headers[0] if headers else None
        if "\0" in "".join(self.names or ()):
            raise InputError(f"{self.label} has a NUL byte in the name of a column")
        self.headers = headers
        self._numeric = [column for column in range(width) if column not in labels]
        self._dropped: dict[int, str] = {}
        """What has become of each column that is no part of A."""
        self.facts: list[str] = []
        """How the table was understood."""
        self.remarks: list[str] = []
        """The same, where something was left out or guessed."""

    def _read(self, numeric: list[int], text: list[int]) -> tuple[Array, Texts]:
        """A matrix of the first columns, in that order, and the cells of the others."""
        raise NotImplementedError

    def records(self) -> Iterator[Record]:
        """The rows of data as text. One whose number of cells is not the table's is left to the caller."""
        raise NotImplementedError

    def mark_of(self, cells: Iterable[str], others: Iterable[str] = ()) -> Mark:
        """The decimal mark of those cells. The `others` are asked if they leave it in doubt."""
        return decimal_mark(cells)[0] or "."

    def drop(self, names: Iterable[str], fate: str = "dropped") -> list[str]:
        """Leaves out the columns of those names, and returns the names that it does not have."""
        found = {name: self._find(name) for name in names}
        self._dropped |= {column: fate for columns in found.values() for column in columns}
        return [name for name, columns in found.items() if not columns]

    def has(self, name: str) -> bool:
        return bool(self._named(name))

    def usual_target(self) -> str | None:
        """A column named y, or b unless the columns are simply lettered."""
        columns = [column for column in range(self.width) if self._dropped.get(column) != "dropped"]
        names = {folded(row[column]) for row in self.headers for column in columns}
        if "y" in names:
            return "y"
        return "b" if "b" in names and not {"a", "c"} & names else None

    def matrix(self) -> Stored:
        return self.split(None)[0]

    def split(self, target: str | None) -> tuple[Stored, Stored]:
        """A, which is the table without that column, and the column."""
        index = None if target is None else self.index(target)
        if not (columns := [column for column in self.kept() if column != index]):
            raise InputError(f"{self.label} has no column of numbers left")
        return self._load(columns, index)

    def measurements(self, name: str | None) -> Stored:
        """As `named`, for y, which may be two classes in words. What other columns hold does not matter."""
        if name is None and not self.kept():
            return self._load([], self.width - 1)[1]
        return self._load(None, self.index(name))[1] if name and self.has(name) else self.named(name)

    def named(self, name: str | None) -> Stored:
        """The whole table, its transpose by the name .T, one column, or several as NAME,NAME."""
        if name is None or name == ".T":
            return self.matrix().transposed() if name else self.matrix()
        columns = list(map(self.index, self.listed(name if self.has(name) else name.removesuffix(".T"))))
        return self._load(None, columns[0], False)[1] if len(columns) == 1 else self.pick(columns)

    def pick(self, columns: list[int]) -> Stored:
        """What the other columns hold does not matter."""
        return self._load(columns, None, False)[0]

    def listed(self, names: str) -> list[str]:
        """The names in NAME,NAME, unless one column is called so."""
        return [names] if self.has(names) else names.split(",")

    def summary(self) -> str:
        dropped = [f"{self.describe(column)} is {fate}" for column, fate in sorted(self._dropped.items())]
        return f"In {self.label}, {'; '.join([*self.facts, *self.remarks, *dropped])}."

    def describe(self, column: int) -> str:
        name = self.names and self.names[column]
        return f"column {column + 1} ({name})" if name else f"column {column + 1}"

    def lacks(self, name: str) -> InputError:
        return InputError(f"{self.label} has no column {name!r}. {self.choices()}")

    def choices(self) -> str:
        if self.names is None:
            return f"It has no header, so give a number from 1 to {len(self._numeric)}, or -1 for the last"
        names = [self.names[column] for column in self._numeric]
        if len(names) > MOST_LISTED:
            names = [*names[: MOST_LISTED // 2], "...", *names[-MOST_LISTED // 2 :]]
        return f"Its columns are {', '.join(names)}"

    def kept(self) -> list[int]:
        return [column for column in self._numeric if column not in self._dropped]

    def _named(self, name: str) -> list[int]:
        for row in self.headers:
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

    def index(self, name: str) -> int:
        found = self._find(name)
        found = [column for column in found if column not in self.labels] or found[:1]
        if not found:
            raise self.lacks(name)
        if len(found) > 1:
            numbers = " and ".join(str(self._numeric.index(column) + 1) for column in found[:MOST_LISTED])
            raise InputError(f"{self.label}: columns {numbers} are both named {name!r}. Give the number")
        if fate := self._dropped.get(found[0]):
            raise InputError(f"{self.label}: {self.describe(found[0])} is both asked for and {fate}")
        return found[0]

    def _load(self, columns: list[int] | None, target: int | None, of_problem: bool = True) -> _Pair:
        """The matrix of those columns and the target's vector, from one reading. Either may be left empty.

        Only A and y are `of_problem`: then no measured column may be left out, and the target may be words.
        """
        text = [column for column in self.labels if column not in self._dropped]
        with reading(self.label):
            in_words = target is not None and of_problem and target in text and self._starts_in_words(target)
            numeric = [*(columns or ()), *([] if target is None or in_words else [target])]
            values, texts = self._read(numeric, text)
        count, words = len(columns or ()), [] if target is None else texts.pop(target, [])
        matrix = Loaded.of(self.path, self.sheet, values[:, :count])
        vector = self._vector(target, values[:, count:].flatten(), words if in_words else None)
        matrix.column_names = self.names and [self.names[column] for column in columns or ()]
        matrix.row_names = vector.row_names = self._row_names(texts, of_problem and columns is not None)
        if self.remarks:
            matrix.notes = vector.notes = [f"In {self.label}, {'; '.join(self.remarks)}."]
        return matrix, vector

    def _starts_in_words(self, column: int) -> bool:
        return not is_number(next(self.records())[1][column])

    def _row_names(self, texts: Texts, of_matrix: bool) -> list[str] | None:
        """From the columns of text. If they are left out `of_matrix`, none may hold measurements."""
        naming = {}
        for column, cells in texts.items():
            name = self.names[column] if self.names else None
            if not (fault := fault_in_labels(name, cells)):
                naming[column] = cells
                if of_matrix and any(cells) and column != self._implicit_index:
                    self.remarks.append(f"{self.describe(column)} holds labels and is left out")
            elif of_matrix:
                advice = ", or leave it out with --drop" if name else ""
                raise InputError(f"{self.label}, {self.describe(column)}{fault}{advice}")
        return row_names(self.names, naming)

    def _vector(self, column: int | None, values: Array, words: list[str] | None) -> Stored:
        if column is None:
            return Loaded.of(self.path, self.sheet, values)
        name = self.names[column] if self.names else str(sum(each <= column for each in self._numeric))
        for place, cells in self.records() if any(map(is_gap, words or ())) else ():
            if is_gap(cells[column]):
                raise InputError(f"{place}, {self.describe(column)}: the value is missing")
        classes = labels.two_classes(words, f"{self.label}, {self.describe(column)},") if words else None
        values = labels.coded(words, classes) if words and classes else values
        vector = Loaded.of(self.path, f"{self.sheet}/{name}".lstrip("/"), values)
        vector.classes = classes
        return vector


Sheets = dict[str, Callable[[TableOptions], Table]]
"""What opens each table of a file, by the name of its sheet, which is empty outside workbooks."""


class Hidden(partial[Table]):
    """Opens a sheet that its workbook does not show."""


class Transposed(Table):
    """A table whose rows are the columns of A, and whose first column names them."""

    def __init__(self, table: Table) -> None:
        self._stored = table.matrix().transposed()
        names = self._stored.column_names
        super().__init__(table.path, table.sheet, self._stored.shape[1], [names] if names else [], [])

    def _read(self, numeric: list[int], text: list[int]) -> tuple[Array, Texts]:
        return np.take(self._stored.whole(), numeric, axis=1), {}

    def _row_names(self, texts: Texts, of_matrix: bool) -> list[str] | None:
        return self._stored.row_names


def _words(name: str) -> str:
    return re.sub(r"[\s_.-]+", " ", folded(name))
