"""File names with {rank} in them, which give each rank a file of its own."""

import glob
import re
from pathlib import Path

RANK_FIELD = re.compile(r"\{rank(?::(0\d)d?)?\}")
"""{rank}, or {rank:03d} for leading zeros."""


def is_per_rank(path: str) -> bool:
    return RANK_FIELD.search(path) is not None


def for_rank(path: str, rank: int) -> str:
    return RANK_FIELD.sub(lambda field: format(rank, field[1] or ""), path)


def part_name(path: str, rank: int) -> str:
    """A rank's file of a set that goes by that name. Without {rank} in it, rank 0 has the name itself."""
    if is_per_rank(path) or rank == 0:
        return for_rank(path, rank)
    return str(Path(path).with_suffix(f".rank{rank}{Path(path).suffix}"))


def beyond(path: str, ranks: int) -> list[str]:
    """The files that a name with {rank} gives to more ranks than there are."""
    pattern = "[0-9]*".join(map(glob.escape, RANK_FIELD.split(path)[::2]))
    start = len(RANK_FIELD.split(path)[0])
    found = []
    for name in glob.glob(pattern) if is_per_rank(path) else ():
        digits = re.split(r"\D", name[start:])[0]
        numbers = {int(digits[:count]) for count in range(1, len(digits) + 1)}
        found += [name for rank in numbers if rank >= ranks and Path(for_rank(path, rank)) == Path(name)]
    return sorted(found)
