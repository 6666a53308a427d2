"""Which cores each rank may use, and so how many threads it should run."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path


@cache
def allowed_cores() -> frozenset[int]:
    """This process's affinity mask, as first seen: with OMP_PROC_BIND, loading OpenMP narrows it."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


@cache
def _cpu_quota() -> float:
    """A container's limit, in cores."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return int(quota) / int(period)
    except (OSError, ValueError):
        return float("inf")


@dataclass(frozen=True)
class Seat:
    """Where one rank runs."""

    host: str
    cores: frozenset[int]

    @classmethod
    def here(cls) -> Seat:
        return cls(os.uname().nodename, allowed_cores())


@dataclass(frozen=True)
class Placement:
    """Every rank's seat, seen from one rank."""

    seats: list[Seat]
    rank: int

    @property
    def nodes(self) -> int:
        return len({seat.host for seat in self.seats})

    @cached_property
    def neighbours(self) -> list[Seat]:
        """The seats on this rank's node, its own included."""
        return [seat for seat in self.seats if seat.host == self.seats[self.rank].host]

    @cached_property
    def core_share(self) -> float:
        """This rank's cores, each divided among the ranks that may run on it."""
        users = Counter(core for seat in self.neighbours for core in seat.cores)
        share = sum(1 / users[core] for core in self.seats[self.rank].cores)
        return round(min(share, _cpu_quota() / len(self.neighbours)), 6)

    @property
    def threads(self) -> int:
        """The default thread count: the core share, capped by SLURM's allocation and OMP_NUM_THREADS."""
        caps = (os.environ.get(name, "").split(",")[0] for name in ("SLURM_CPUS_PER_TASK", "OMP_NUM_THREADS"))
        return max(1, min([int(self.core_share), *(int(cap) for cap in caps if cap.isdigit())]))
