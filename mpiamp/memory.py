"""How much memory can be had."""

from __future__ import annotations

import math
import resource
from pathlib import Path
from typing import TYPE_CHECKING

from mpiamp.errors import InputError
from mpiamp.parallel.placement import count_in

if TYPE_CHECKING:
    from mpiamp.parallel.world import World

_CERTAIN = 1 << 26
"""A request below this is granted without asking, which spares small solves an import."""
_FILL = 0.85
"""Advice fills nodes this far, which leaves the solver room for its copies of columns."""


def available() -> int:
    """Bytes that this process can still get."""
    return int(max(0, min(*_node_headroom(_status("VmRSS:")).values(), _address_headroom())))


def fits(nbytes: float) -> bool:
    return nbytes < _CERTAIN or nbytes <= available()


def require(nbytes: float, what: str) -> None:
    """Refuse what cannot fit. Not collective."""
    if not fits(nbytes):
        raise InputError(
            f"{what} needs {in_words(nbytes)} of memory, but only {in_words(available())} is free"
        )


def require_room(what: str, block: int, divided: int, replicated: int, world: World) -> None:
    """Refuses a problem that the ranks of some node cannot hold, and says how many nodes could. Collective.

    This rank is about to take `block` bytes of A, `divided` more that would shrink likewise with more ranks,
    and `replicated` that would not.
    """
    seats = world.placement.seats
    blocks, shares, held = zip(*world.share((block, block + divided, _status("VmRSS:"))), strict=True)
    local = [rank for rank, seat in enumerate(seats) if seat.host == seats[world.rank].host]
    needed = sum(shares[rank] + replicated for rank in local)
    with world.together():
        if needed < _CERTAIN:
            return
        limits = _node_headroom(sum(held[rank] for rank in local))
        limits["under `ulimit -v`"] = len(local) * _address_headroom()
        where, free = min(limits.items(), key=lambda limit: limit[1])
        if needed <= free:
            return
        if (room := _FILL * free - len(local) * replicated) > 0:
            nodes = max(math.ceil(sum(shares) / room), world.placement.nodes + 1)
            remedy = f"{nodes:,} such nodes would do"
        else:
            remedy = "Every rank holds whole vectors, so try the other --split, or fewer ranks per node"
        raise InputError(
            f"{what} takes {in_words(sum(blocks))}. To solve it, node {seats[world.rank].host} needs "
            f"{in_words(needed)} of memory, but only {in_words(max(free, 0))} is free {where}. {remedy}"
        )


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


def _node_headroom(held: int) -> dict[str, float]:
    """What each limit on this node's ranks leaves them, when they already hold `held` bytes."""
    import psutil

    limits: dict[str, float] = {"there": psutil.virtual_memory().available}
    limits["under the job's limit"] = min(_group_headroom(), default=math.inf)
    # Some sites enforce SLURM's limit by polling, without a control group.
    per_cpu = (count_in("SLURM_MEM_PER_CPU") or 0) * (count_in("SLURM_CPUS_ON_NODE") or 0)
    if mebibytes := count_in("SLURM_MEM_PER_NODE") or per_cpu:
        limits["in the job's allocation (--mem)"] = (mebibytes << 20) - held
    return limits


def _address_headroom() -> float:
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
