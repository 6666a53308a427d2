"""How much memory can be had."""

from __future__ import annotations

from pathlib import Path

from mpiamp.errors import InputError

_CERTAIN = 1 << 26
"""A request below this is granted without asking, which spares small solves an import."""


def available() -> int:
    """Bytes that this node, or this job's control group, can still give."""
    import psutil

    return min([psutil.virtual_memory().available, *_group_headroom()])


def fits(nbytes: float) -> bool:
    return nbytes < _CERTAIN or nbytes <= available()


def require(nbytes: float, what: str) -> None:
    """Refuse what cannot fit. Not collective."""
    if not fits(nbytes):
        raise InputError(
            f"{what} needs {in_words(nbytes)} of memory, but only {in_words(available())} is free"
        )


def peak_rss() -> int:
    """The most memory that this process has held, in bytes."""
    # Not getrusage: its figure includes whatever the parent held when it started this process.
    return 1024 * int(_field(Path("/proc/self/status"), "VmHWM:"))


def in_words(nbytes: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"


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
