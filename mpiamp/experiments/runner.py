"""Works through a task's trials, on whatever ranks it was started with."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from mpiamp.errors import InputError, MpiampError, SetupError
from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job
from mpiamp.experiments.sharing import Draw, Task, in_turn, on_clock
from mpiamp.experiments.store import Store
from mpiamp.experiments.trial import Bench
from mpiamp.parallel.spawn import find_mpirun, new_ranks
from mpiamp.parallel.teams import first_ranks, meet_asleep
from mpiamp.parallel.world import World

_POLL_SECONDS, _START_SECONDS = 0.2, 300


def ranks_needed(draws: list[Draw]) -> int:
    """The most MPI ranks that any of this work takes."""
    return max((case.ranks for draw in on_clock(draws, real=True) for case in draw.cases), default=1)


def require_mpirun(ranks: int) -> str:
    mpirun = find_mpirun()
    if mpirun is None:
        raise SetupError(
            f"this job times up to {ranks} MPI ranks, and there is no mpirun to start them with. Type "
            f"`srun -n {ranks} python -m mpiamp run ...`, or load an MPI module, or `pip install mpich`"
        )
    return mpirun


@dataclass
class Runner:
    """`tick` is called often, though never while this rank is timed. No trial starts after `deadline`."""

    job: Job
    store: Store
    task: Task
    world: World
    deadline: float
    """On the clock of `time.monotonic`."""
    tick: Callable[[], None] = lambda: None

    def run(self, draws: list[Draw]) -> None:
        """Collective."""
        self._side_by_side(on_clock(draws, real=False))
        timed = on_clock(draws, real=True)
        if ranks_needed(timed) <= self.world.size:
            self.one_at_a_time(timed)
        else:
            self._on_new_ranks(timed)

    def one_at_a_time(self, draws: list[Draw]) -> None:
        """Runs trials on the real clock, on the first ranks, while the others sleep. Collective."""
        world = self.world
        sizes = sorted({case.ranks for draw in draws for case in draw.cases})
        teams = {size: first_ranks(world, size) for size in sizes}
        for case, trial in in_turn(draws):
            if world.agree(time.monotonic() >= self.deadline):
                break
            failure = None
            if (team := teams[case.ranks]) is not None:
                failure = self._attempt(case, trial, team)
            self._raise_on_all(failure)
            self.tick()

    @cached_property
    def _bench(self) -> Bench:
        return Bench(self.job)

    def _side_by_side(self, draws: list[Draw]) -> None:
        for case, trial in in_turn(draws[self.world.rank :: self.world.size]):
            if time.monotonic() >= self.deadline:
                break
            if (failure := self._attempt(case, trial, World())) is not None:
                raise failure  # At once, which ends the other ranks: they may have hours of work left.
            self.tick()
        meet_asleep(self.world, self.tick)
        self.__dict__.pop("_bench", None)  # Its matrix is not needed again.

    def _attempt(self, case: Case, trial: int, team: World) -> MpiampError | None:
        """Runs and stores a trial. Returns the reason if all of the team has refused it."""
        try:
            record = self._bench.run(case, trial, team)
            with team.together():
                if team.rank == 0:
                    self.store.add(record)
        except InputError as error:
            if team.size > 1 and not error.on_every_rank:
                raise
            return InputError(f"for {case.described(self.job.swept)}: {error}")
        return None

    def _on_new_ranks(self, draws: list[Draw]) -> None:
        failure = None
        if self.world.rank == 0 and time.monotonic() < self.deadline:
            failure = self._launch(draws)
        self._raise_on_all(failure)

    def _launch(self, draws: list[Draw]) -> MpiampError | None:
        ranks, store = ranks_needed(draws), self.store
        words = ["run", "--launched", f"--task={self.task}", f"--output={store.folder}", "stored"]
        words.append(f"--time-limit={max(self.deadline - time.monotonic(), 1e-3)}")
        limits = (case.settings(1).time_limit or 0 for draw in draws for case in draw.cases)
        patience = 2 * max(limits) + _START_SECONDS
        with new_ranks(require_mpirun(ranks), ranks, words) as process:
            count, heard = len(store.records), time.monotonic()
            while process.poll() is None:
                time.sleep(_POLL_SECONDS)
                self.tick()
                store.refresh(own_task=True)
                if len(store.records) > count:
                    count, heard = len(store.records), time.monotonic()
                elif time.monotonic() - heard > patience:
                    return SetupError(
                        f"the {ranks} ranks finished no trial in {patience:.0f} s, and were stopped"
                    )
        if process.returncode == 0:
            return None
        failure = MpiampError(f"the {ranks} ranks that were started for the timed trials have failed")
        failure.exit_code = process.returncode if process.returncode in (2, 4) else 1
        return failure

    def _raise_on_all(self, failure: MpiampError | None) -> None:
        meet_asleep(self.world)
        with self.world.together():
            if failure is not None:
                raise failure
