"""How much memory can be had."""

from __future__ import annotations

import math
import resource
from pathlib import Path

from mpiamp.errors import InputError
from mpiamp.machine.cores import count_in

CERTAIN = 1 << 26
"""A request below this is granted without asking, which spares small solves an import."""


def available() -> int:
    """Bytes that this process can still get."""
    return int(max(0, min(*node_headroom(rss()).values(), address_headroom())))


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
    limits["under the job's limit"] = min(_group_headroom(), default=math.inf)
    # Some sites enforce SLURM's limit by polling, without a control group.
    per_cpu = (count_in("SLURM_MEM_PER_CPU") or 0) * (count_in("SLURM_CPUS_ON_NODE") or 0)
    if mebibytes := count_in("SLURM_MEM_PER_NODE") or per_cpu:
        limits["in the job's allocation (--mem)"] = (mebibytes << 20) - held
    return limits


def address_headroom() -> float:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit - _status("VmSize:")


def _status(name: str) -> int:
    return 1024 * int(_field(Path("/proc/self/status"), name))


def _group_headroom() -> list[int]:
    """What each limit above this process leaves, counting reclaimable file cache as free."""
    headroom = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers:
            root, limit, used = Path("/sys/fs/cgroup"), "memory.max", "anon"
        elif "memory" in controllers.split(","):
            root, limit, used = Path("/sys/fs/cgroup/memory"), "memory.limit_in_bytes", "total_rss"
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (root / part for part in (group, *group.parents)):
            if (folder / limit).exists() and (text := (folder / limit).read_text().strip()).isdigit():
                headroom.append(int(text) - int(_field(folder / "memory.stat", used)))
    return headroom


def _field(path: Path, name: str) -> str:
    words = path.read_text().split()
    return words[words.index(name) + 1]
