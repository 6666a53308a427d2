"""How much memory can be had."""

import math
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mpiamp.errors import InputError
from mpiamp.machine.cgroups import memory_headrooms
from mpiamp.machine.cores import count_in

CERTAIN = 1 << 26
"""A request below this is granted without asking, which spares small solves an import."""


class Limit(NamedTuple):
    ceiling: float = math.inf
    """The bytes that copies of A may bring this process to."""
    piece_bytes: float = 8e6
    """What is read of a file at a time."""


_limits = [Limit()]


@contextmanager
def limited(limit: Limit) -> Iterator[None]:
    """The limit holds for the whole process, as the memory that it counts does."""
    _limits.append(limit)
    try:
        yield
    finally:
        _limits.remove(limit)


def spare() -> float:
    """Bytes that a further copy may take under the limit."""
    ceiling = _limits[-1].ceiling
    return ceiling if ceiling == math.inf else ceiling - rss()


def piece_bytes() -> float:
    return _limits[-1].piece_bytes


def available() -> int:
    """Bytes that this process can still get."""
    return int(share(1))


def share(neighbours: int) -> float:
    """The same, if so many ranks on the node all want as much."""
    return max(0, min(min(node_headroom(neighbours * rss()).values()) / neighbours, address_headroom()))


def fits(nbytes: float) -> bool:
    return nbytes < CERTAIN or nbytes <= available()


def require(nbytes: float, what: str) -> None:
    """Refuse what cannot fit. Not collective."""
    if not fits(nbytes):
        raise InputError(
            f"{what} needs {in_words(nbytes)} of memory, but only {in_words(available())} is free"
        )


def rss() -> int:
    """The memory that this process holds, in bytes."""
    return _status("VmRSS:")


def peak_rss() -> int:
    """The most memory that this process has held, in bytes."""
    # Not getrusage: its figure includes whatever the parent held when it started this process.
    return _status("VmHWM:")


def in_words(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"


def node_headroom(held: int) -> dict[str, float]:
    """What each limit on this node's ranks leaves them, when they already hold `held` bytes."""
    import psutil

    limits: dict[str, float] = {"there": psutil.virtual_memory().available}
    limits["under the job's limit"] = min(memory_headrooms(), default=math.inf)
    # Some sites enforce SLURM's limit by polling, without a control group.
    per_cpu = (count_in("SLURM_MEM_PER_CPU") or 0) * (count_in("SLURM_CPUS_ON_NODE") or 0)
    if mebibytes := count_in("SLURM_MEM_PER_NODE") or per_cpu:
        limits["in the job's allocation (--mem)"] = (mebibytes << 20) - held
    return limits


def address_headroom() -> float:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit - _status("VmSize:")


def _status(name: str) -> int:
    words = Path("/proc/self/status").read_text().split()
    return 1024 * int(words[words.index(name) + 1])
