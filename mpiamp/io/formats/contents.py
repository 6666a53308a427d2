"""What one file holds, and how a name finds an array in it."""

from contextlib import ExitStack, suppress

from mpiamp.errors import InputError, reading
from mpiamp.io.formats.naming import MOST_LISTED, matching
from mpiamp.io.formats.stored import Stored, describe
from mpiamp.io.formats.tables.table import Hidden, NoTable, Sheets, Table, TableOptions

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
        self.tables: Sheets = {}
        """A file of tables has no arrays."""
        self.main: Stored | None = None
        """The array that the file stands for, if its format says so."""
        self.first_index: int | None = None
        """The number of the first column, in a format that states neither that nor the width."""

    def add(self, stored: Stored) -> None:
        self.arrays[stored.name] = stored

    def candidates(self) -> list[Stored]:
        """The arrays that may be taken without being named."""
        return [each for each in self.arrays.values() if not each.by_name_only]

    def only(self) -> Stored:
        if self.main is not None:
            return self.main
        if len(candidates := self.candidates()) != 1:
            raise self.refusal("name the array that you mean" if self.arrays else "no numeric array is in it")
        return candidates[0]

    def named(self, name: str) -> Stored:
        """The array of that name. NAME.T is its transpose."""
        matches = [self.arrays[each] for each in matching(name, self.arrays)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise self.refusal(f"{name!r} could be {' or '.join(each.name for each in matches)}")
        if name.endswith(".T"):
            return (self.named(name[:-2]) if name[:-2] else self.only()).transposed()
        for other in matching(name, self.others):
            raise self.not_numeric(other)
        if "" in self.arrays and name.casefold() in ("a", "x", "phi", "y", "b"):
            return self.arrays[""]
        raise self.refusal(f"no array is named {name!r}")

    def sheet(self, name: str | None) -> tuple[str | None, str | None]:
        """The sheet, if one is named, and the rest of SHEET, SHEET.T, SHEET/COLUMN, COLUMN or .T."""
        sheet, _, column = (name or "").partition("/")
        for wanted, rest in ((name, None), (sheet, column), (sheet.removesuffix(".T"), ".T")):
            if wanted and (found := matching(wanted, self.tables)):
                return found[0], rest or None
        return None, name

    def table(self, sheet: str | None, options: TableOptions) -> Table:
        """That sheet or, with none named, the only one that has rows of data. Hidden ones come last."""
        found: list[Table] = []
        with reading(self.path):
            if sheet is not None or len(self.tables) == 1:
                return self.tables[sheet or next(iter(self.tables))](options)
            for hidden in (False, True):
                for opened in () if found else self.tables.values():
                    with suppress(NoTable):
                        found += [opened(options)] if isinstance(opened, Hidden) == hidden else []
        sheets = f"Its sheets are {', '.join(self.tables)}"
        if not found:
            raise NoTable(f"{self.path}: no sheet has numbers. {sheets}")
        if len(found) > 1:
            raise InputError(f"{self.path}: several sheets have data. Name one as FILE:SHEET. {sheets}")
        others = ", ".join(name for name in self.tables if name != found[0].sheet)
        found[0].remarks.append(f"the sheets that are hidden or have no data are left out ({others})")
        return found[0]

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
