"""The parts of the manual that are made from the code. Run this file to bring them up to date."""

import re
from dataclasses import fields
from pathlib import Path

from mpiamp.methods import COMMON, METHODS
from mpiamp.settings import Settings

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
OPTIONS = [option.name for option in fields(Settings)]


def _table(head, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def _quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def _against_methods(corner, cells):
    rows = ([name, *map(cell, METHODS.values())] for name, cell in cells.items())
    return _table([corner, *(f"`{name}`" for name in METHODS)], rows)


def _traits():
    return _against_methods(
        "Method",
        {
            "Split": lambda method: method.split or "either",
            "Losses": lambda method: ", ".join(method.losses),
            "Private shards": lambda method: "✓" * method.private,
            "Asynchronous": lambda method: "✓" * method.asynchronous,
        },
    )


def _options():
    def cell(name):
        return lambda method: "required" if method.needs == name else "✓" * (name in method.options)

    return _against_methods("Option", {f"`{name}`": cell(name) for name in OPTIONS if name not in COMMON})


def _by_method():
    rows = (
        [f"`{each.name}`", each.split or "either", _quoted(name for name in OPTIONS if name in each.options)]
        for each in METHODS.values()
    )
    return _table(["Method", "Split", "Takes"], rows)


PARTS = {
    "traits": _traits,
    "options": _options,
    "common": lambda: _quoted(name for name in OPTIONS if name in COMMON) + ".\n",
    "by-method": _by_method,
}


def refreshed(text):
    """A page with its generated tables, and its listings of files under docs/, made anew."""
    text = re.sub(
        r"(?s)(<!-- generated: (\S+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}\n{PARTS[found[2]]()}\n{found[3]}",
        text,
    )
    return re.sub(
        r'(?ms)^(```\w+ title="(docs/\S+)"\n).*?^```$',
        lambda found: f"{found[1]}{(ROOT / found[2]).read_text()}```",
        text,
    )


if __name__ == "__main__":
    for page in MANUAL:
        page.write_text(refreshed(page.read_text()))
