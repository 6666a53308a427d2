"""Which cores each rank may use, and so how many threads it should run."""

from __future__ import annotations

import math
import os
import zlib
from collections import Counter
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mpiamp.machine.cores import allowed_cores, count_in, cpu_quota


@cache
def _processor() -> str:
    with Path("/proc/cpuinfo").open() as lines:
        names = "model", "cpu family", "flags", "CPU", "Features"
        return "".join(line for line in takewhile(str.strip, lines) if line.startswith(names))


def _arithmetic() -> str:
    chosen = list(map(os.environ.get, ("MPIAMP_ISA", "OPENBLAS_CORETYPE", "NPY_DISABLE_CPU_FEATURES")))
    return f"{zlib.crc32(_processor().encode())} {np.__version__} {chosen}"


class Seat(NamedTuple):
    """Where one rank runs."""

    host: str
    cores: frozenset[int]
    slurm_node: str = ""
    """One host can be several of SLURM's nodes."""
    arithmetic: str = ""
    """What decides the last bit of a sum: the processor, and the libraries' choice of kernels."""
    quota: float = math.inf
    """Of processor time, in cores."""

    @classmethod
    def here(cls, alone: bool = False) -> Seat:
        node, arithmetic = os.environ.get("SLURMD_NODENAME", ""), "" if alone else _arithmetic()
        return cls(os.uname().nodename, allowed_cores(), node, arithmetic, cpu_quota())


@cache
def _core_share(own: Seat, neighbours: tuple[Seat, ...]) -> float:
    users = Counter(core for seat in neighbours for core in seat.cores)
    return round(min(sum(1 / users[core] for core in own.cores), own.quota / len(neighbours)), 6)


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
        return _core_share(self.seats[self.rank], tuple(self.neighbours))

    @cached_property
    def crowded(self) -> bool:
        """Whether any rank of the job has less than a core."""
        nodes: dict[str, tuple[Seat, ...]] = {}
        for seat in self.seats:
            nodes[seat.host] = (*nodes.get(seat.host, ()), seat)
        return any(_core_share(seat, node) < 1 for node in nodes.values() for seat in set(node))

    @property
    def allocated(self) -> int | None:
        """The CPUs that SLURM gave this rank. Not every site enforces them by a mask."""
        per_task = count_in("SLURM_CPUS_PER_TASK")
        if per_task or not (on_node := count_in("SLURM_CPUS_ON_NODE")):
            return per_task
        sharing = sum(seat.slurm_node == self.seats[self.rank].slurm_node for seat in self.neighbours)
        return max(1, on_node // sharing)

    @property
    def threads(self) -> int:
        """The default thread count: the core share, capped by SLURM's allocation and OMP_NUM_THREADS."""
        return min(filter(None, (max(1, int(self.core_share)), self.allocated, count_in("OMP_NUM_THREADS"))))
