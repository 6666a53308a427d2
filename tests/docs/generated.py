"""The parts of the manual that are made from the code. Run this file to bring them up to date."""

import re
from dataclasses import fields
from pathlib import Path

from mpiamp.methods import METHODS
from mpiamp.settings import Settings

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
OPTIONS = [option.name for option in fields(Settings)]


def _table(head, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def _quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def _by_method():
    rows = (
        [
            f"`{each.name}`",
            each.split or "either",
            _quoted(name for name in OPTIONS if name in each.options),
            ", ".join(each.losses),
        ]
        for each in METHODS.values()
    )
    return _table(["Method", "Split", "Takes", "Losses"], rows)


PARTS = {"by-method": _by_method}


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
