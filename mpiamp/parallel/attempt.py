"""One start of a supervised job, watched until its ranks have an answer or cannot get one."""

import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import psutil

from mpiamp import interrupts
from mpiamp.errors import MpiampError
from mpiamp.parallel import notices
from mpiamp.parallel.notices import Orders
from mpiamp.parallel.spawn import end_all, runs

_POLL_SECONDS = 0.1
"""Between looks at the ranks. Each look takes a core from one of them, and so holds up all."""
_RECOVERY_SECONDS = 5.0
"""Survivors that have not regrouped by then may be caught in a call that is not fault tolerant, and start
again."""
_PARTING_SECONDS = 1.0
"""For the ranks to exit by themselves after the answer. MPI_Finalize can hang once a rank has died."""
_SPAWNING_SECONDS = 1.0
"""A launcher has made all its processes on a node within this time of the first one's speaking."""
_COUNTING_SECONDS = 0.2
"""After a death that ends the job, for the news of any others that came with it."""


@dataclass
class Ending:
    code: int | None = None
    """That of the solve, if the ranks got as far as one."""
    output: str = ""
    lost: int = 0
    began: bool = False
    """Whether all ranks had joined up."""
    loaded: bool = False
    """Whether they had then read their blocks."""
    launcher_said: bytes = b""


@dataclass
class Attempt:
    """`on_this_node` says that all ranks are the launcher's descendants."""

    launcher: subprocess.Popen[bytes]
    orders: Orders
    on_this_node: bool
    _ending: Ending = field(default_factory=Ending)
    _local: dict[int, psutil.Process | None] = field(default_factory=dict)
    _heard: dict[int, float] = field(default_factory=dict)
    """When each rank last spoke."""
    _left: set[int] = field(default_factory=set)
    """Ranks that have exited by themselves."""
    _dead: set[int] = field(default_factory=set)
    _witnessed: int = 0
    """Those of them that their shells reported."""
    _regrouped: int = 0
    """Deaths that the survivors have got over."""
    _first_start: float = float("inf")
    _give_up_at: float = float("inf")

    def watch(self) -> Ending:
        assert self.launcher.stdout is not None
        pipe, ending, passed_on = self.launcher.stdout.fileno(), self._ending, False
        while (left := self._give_up_at - time.monotonic()) > 0:
            while select.select([pipe], [], [], min(left, _POLL_SECONDS))[0]:
                if not (more := os.read(pipe, 1 << 16)):
                    return self._counted()
                found, ending.launcher_said = notices.extract(ending.launcher_said + more)
                for notice in found:
                    self._take(*notice)
                if not select.select([pipe], [], [], 0)[0]:
                    break
            if interrupts.caught and not passed_on:
                if not ending.began:
                    break  # There is nothing to keep yet.
                # The one signal that every launcher only passes on.
                os.kill(self.launcher.pid, signal.SIGUSR1)
                passed_on = True
            if ending.code is None:
                self._look_for_deaths()
        return self._counted()

    def _take(self, rank: int, kind: str, *facts: Any) -> None:
        ending, now = self._ending, time.monotonic()
        self._heard[rank] = now
        if kind == "started":
            self._local[rank], self._first_start = None, min(now, self._first_start)
            if facts[0] == os.uname().nodename:
                try:
                    self._local[rank] = psutil.Process(facts[1])
                except psutil.NoSuchProcess:
                    self._died(rank)
        elif kind == "joined":
            ending.began, ending.output, self._regrouped = True, "", self.orders.ranks - facts[0]
            if self._regrouped >= len(self._dead):
                self._give_up_at = float("inf")
        elif kind == "died" and rank not in self._left:
            self._witnessed += 1
            self._died(rank)
        elif kind == "loaded":
            ending.loaded = True
        elif kind == "output":
            ending.output += facts[0]
        elif kind == "leaving":
            self._left.add(rank)
            self._dead.discard(rank)  # It may have been found gone before its last words were read.
        elif kind == "stuck":
            self._give_up_at = now
        elif kind == "ended" and ending.code is None:
            ending.code, self._give_up_at = facts[0], now + _PARTING_SECONDS * (not self._regrouped)

    def _look_for_deaths(self) -> None:
        now, patience = time.monotonic(), self.orders.patience or float("inf")
        for rank in self._heard.keys() - self._dead - self._left:
            process = self._local.get(rank)
            if now - self._heard[rank] > patience:
                self._died(rank, hopeless=process is None)
                end_all([process] if process else [])
            elif process and self.orders.in_place and not runs(process):
                self._died(rank)
        if 0 < len(self._local) < self.orders.ranks:  # The others would wait for ever in MPI_Init.
            waited = now - self._first_start
            if waited > patience or (
                self.on_this_node and waited > _SPAWNING_SECONDS and self._running() < self.orders.ranks
            ):
                self._died(min(set(range(self.orders.ranks)) - self._local.keys()), hopeless=True)

    def _died(self, rank: int, hopeless: bool = False) -> None:
        self._dead.add(rank)
        if len(self._dead) <= self._regrouped:
            return
        may_recover = self.orders.in_place and self._ending.began and len(self._dead) < self.orders.ranks
        wait = _RECOVERY_SECONDS if may_recover and not hopeless else _COUNTING_SECONDS
        self._give_up_at = min(self._give_up_at, time.monotonic() + wait)

    def _running(self) -> int:
        """The ranks that exist, whether or not they have spoken."""
        commands = (each.as_dict(["cmdline"])["cmdline"] or [] for each in self._descendants())
        with suppress(psutil.NoSuchProcess):
            return sum(command[1:3] == ["-m", "mpiamp"] for command in commands)
        return self.orders.ranks

    def _descendants(self) -> list[psutil.Process]:
        return list(filter(runs, psutil.Process(self.launcher.pid).children(recursive=True)))

    def _counted(self) -> Ending:
        ending, local = self._ending, {rank: each for rank, each in self._local.items() if each}
        ending.lost = max(len(self._dead), self._regrouped)
        if ending.code == MpiampError.exit_code and len(self._dead) > self._regrouped:
            ending.code = None  # A survivor has tripped over the dead rank.
        if ending.code is None and not interrupts.caught:
            if self.orders.in_place:  # The launcher ends by itself, and with 0, once all are dead.
                self._dead |= {rank for rank in local.keys() - self._left if not runs(local[rank])}
            if self._launcher_was_killed():
                self._dead = set(range(self.orders.ranks))
            ending.lost = max(ending.lost, len(self._dead), 1) if ending.began else self._lost_at_the_start()
        if self.on_this_node:  # A launcher that has failed may leave its ranks.
            end_all([psutil.Process(self.launcher.pid), *local.values(), *self._descendants()])
        return ending

    def _lost_at_the_start(self) -> int:
        """A rank may die before it has spoken. Tolerant ones then wait for it, and so can be counted."""
        waiting = self._running() if self.orders.in_place and self.on_this_node else 0
        return max(self._witnessed, waiting and self.orders.ranks - waiting - len(self._left), 1)

    def _launcher_was_killed(self) -> bool:
        found = os.waitid(os.P_PID, self.launcher.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return found is not None and (found.si_code, found.si_status) == (os.CLD_KILLED, signal.SIGKILL)
