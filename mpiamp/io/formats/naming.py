"""How a name that the user typed matches one in a file."""

import re
from collections.abc import Iterable

from mpiamp.labels import folded

MOST_LISTED = 20
"""Names in one message."""


def matching(name: str, names: Iterable[str]) -> list[str]:
    """The best matches: exact, else in any letter case, else as MATLAB writes a field, else by last part."""
    names = list(names)
    for form in (str, folded, _as_path):
        if found := [each for each in names if form(each) == form(name)]:
            return found
    return [each for each in names if leaf(each) == folded(name)]


def leaf(name: str) -> str:
    """The last part of a nested name, in lower case."""
    return folded(name).rpartition("/")[2]


def naturally(name: str) -> list[int | str]:
    """A key by which chr2 is sorted before chr10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _as_path(name: str) -> str:
    return re.sub(r"[./{}]+", "/", folded(name)).strip("/")
