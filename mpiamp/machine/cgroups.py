"""The control groups by which containers and schedulers limit this process, in either version."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_UNRECLAIMABLE = {
    "memory.max": ("anon", "shmem"),
    "memory.high": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}
"""Each version's limits, and what counts against them. Shared memory is file cache that cannot be dropped.
Above memory.high a process is not killed, but all but stops."""


def cpu_quotas() -> Iterator[float]:
    """Each limit on this process's processor time, in cores."""
    for group in _groups("cpu"):
        words = _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdecimal():  # No limit reads "max" or -1.
            yield int(words[0]) / int(words[1])


def memory_headrooms() -> Iterator[int]:
    """The bytes that each limit on this process leaves, counting reclaimable file cache as free."""
    for group in _groups("memory"):
        for name, kinds in _UNRECLAIMABLE.items():
            if (limit := "".join(_words(group, name))).isdecimal():
                words = _words(group, "memory.stat")
                used = dict(zip(words[::2], words[1::2], strict=True))
                yield int(limit) - sum(int(used.get(kind, 0)) for kind in kinds)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all above it, each of which may set a limit."""
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group, root = Path(name.lstrip("/")), _mount_of(controller) if controllers else MOUNT
            yield from (root / part for part in (group, *group.parents))


def _mount_of(controller: str) -> Path:
    """In version 1 it is named after its controllers, in any order, or after just one of them."""
    return next((each for each in MOUNT.glob("*") if controller in each.name.split(",")), MOUNT / controller)


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names if (group / name).exists() for word in (group / name).read_text().split()]
