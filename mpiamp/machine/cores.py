"""The cores that this process may use."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path


@cache
def allowed_cores() -> frozenset[int]:
    """This process's affinity mask, as first seen: with OMP_PROC_BIND, loading OpenMP narrows it."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


@cache
def cpu_quota() -> float:
    """A container's limit in cores, under either version of control groups."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(Path("/sys/fs/cgroup", n).read_text() for n in names).split())
            if quota > 0:
                return quota / period
    return float("inf")


def count_in(variable: str) -> int | None:
    """The positive number that an environment variable holds, or that its list starts with."""
    text = os.environ.get(variable, "").split(",")[0].strip()
    return int(text) or None if text.isdecimal() else None
