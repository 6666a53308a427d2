"""What one file holds, and how a name finds an array in it."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack
from typing import TypeVar

from mpiamp.errors import InputError
from mpiamp.io.formats.columns import take_column
from mpiamp.io.formats.naming import MOST_LISTED, matching
from mpiamp.io.formats.stored import Stored, describe

T = TypeVar("T")

MOST_CELLS = 1000
"""A larger cell array holds records or text, and listing it would take long."""


class Contents(ExitStack):
    """A reader fills it. Leaving it closes the file."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path
        self.paths = [path]
        """With every other file that it draws on."""
        self.arrays: dict[str, Stored] = {}
        self.others: dict[str, str] = {}
        """What each entry that is no numeric array holds."""
        self.notes: list[str] = []
        self.main: Stored | None = None
        """The array that the file stands for, if its format says so."""
        self.is_table = False
        self.first_index: int | None = None
        """The number of the first column, in a format that states neither that nor the width."""

    def add(self, stored: Stored) -> None:
        self.arrays[stored.name] = stored

    def candidates(self) -> list[Stored]:
        """The arrays that may be taken without being named."""
        return [each for each in self.arrays.values() if not each.by_name_only]

    def keep(self, resource: AbstractContextManager[T]) -> T:
        """Holds `resource` open for as long as the arrays may be read."""
        return self.enter_context(resource)

    def only(self) -> Stored:
        if self.main is not None:
            return self.main
        if len(candidates := self.candidates()) != 1:
            raise self.refusal("name the array that you mean" if self.arrays else "no numeric array is in it")
        return candidates[0]

    def named(self, name: str) -> Stored:
        """The array of that name. NAME.T is its transpose, and in a table a name picks a column."""
        matches = [self.arrays[each] for each in matching(name, self.arrays)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise self.refusal(f"{name!r} could be {' or '.join(each.name for each in matches)}")
        if name.endswith(".T"):
            return (self.named(name[:-2]) if name[:-2] else self.only()).transposed()
        if self.is_table:
            return take_column(self.only(), name)
        for other in matching(name, self.others):
            raise self.not_numeric(other)
        if "" in self.arrays and name.casefold() in ("a", "x", "phi", "y", "b"):
            return self.arrays[""]
        raise self.refusal(f"no array is named {name!r}")

    def not_numeric(self, name: str) -> InputError:
        return self.refusal(f"{name or 'it'} is no numeric array, but holds {self.others[name]}")

    def refusal(self, cause: str) -> InputError:
        """An error that lists the file's arrays, and shows how to name one."""
        lines = [
            f"  {each.label}  {describe(each.shape)}{', sparse' if each.sparse else ''}"
            for each in self.arrays.values()
        ]
        lines += [f"  ({name or 'it'} holds {what})" for name, what in self.others.items()]
        if len(lines) > MOST_LISTED:
            lines[MOST_LISTED:] = [f"  and {len(lines) - MOST_LISTED:,} more"]
        advice = " Its arrays, in the FILE:NAME form that picks one:" if any(self.arrays) else ""
        return InputError("\n".join([f"{self.path}: {cause}.{advice}", *lines]))
