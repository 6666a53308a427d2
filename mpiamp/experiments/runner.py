"""Works through a task's trials, on whatever ranks it was started with."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from mpiamp.errors import InputError, MpiampError, SetupError
from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job
from mpiamp.experiments.sharing import Task, Trial
from mpiamp.experiments.store import Store
from mpiamp.experiments.trial import Bench
from mpiamp.parallel.spawn import find_mpirun, new_ranks
from mpiamp.parallel.teams import first_ranks, meet_asleep
from mpiamp.parallel.world import World

_POLL_SECONDS, _START_SECONDS = 0.2, 300


def ranks_needed(trials: list[Trial]) -> int:
    """The most MPI ranks that any of this work takes."""
    return max((trial.case.ranks for trial in trials if trial.is_timed), default=1)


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

    def __post_init__(self) -> None:
        self._bench = Bench(self.job)

    def run(self, trials: list[Trial]) -> None:
        """Collective."""
        self._side_by_side([trial for trial in trials if not trial.is_timed])
        self._bench = Bench(self.job)  # Frees the last matrix.
        timed = [trial for trial in trials if trial.is_timed]
        if ranks_needed(timed) <= self.world.size:
            self.one_at_a_time(timed)
        else:
            starts = self.world.rank == 0 and time.monotonic() < self.deadline
            self._raise_on_all(self._launch(timed) if starts else None)

    def one_at_a_time(self, trials: list[Trial]) -> None:
        """Runs trials on the real clock, on the first ranks, while the others sleep. Collective."""
        teams = {size: first_ranks(self.world, size) for size in sorted({each.case.ranks for each in trials})}
        for case, number, _ in trials:
            if self.world.agree(time.monotonic() >= self.deadline):
                break
            team = teams[case.ranks]
            self._raise_on_all(None if team is None else self._attempt(case, number, team))
            self.tick()

    def _side_by_side(self, trials: list[Trial]) -> None:
        draws = sorted({trial.draw for trial in trials})
        own = set(draws[self.world.rank :: self.world.size])
        for case, number, _ in (trial for trial in trials if trial.draw in own):
            if time.monotonic() >= self.deadline:
                break
            if (failure := self._attempt(case, number, World())) is not None:
                raise failure  # At once, which ends the other ranks: they may have hours of work left.
            self.tick()
        meet_asleep(self.world, self.tick)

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

    def _launch(self, trials: list[Trial]) -> MpiampError | None:
        """Runs the timed trials on ranks that it starts for them."""
        ranks, store = ranks_needed(trials), self.store
        words = ["run", "--launched", f"--task={self.task}", f"--output={store.folder}", "stored"]
        words.append(f"--time-limit={max(self.deadline - time.monotonic(), 1e-3)}")
        limits = (case.settings(1).time_limit or 0 for case in self.job.cases)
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
                    return SetupError(f"{ranks} ranks finished no trial in {patience:.0f} s, and were ended")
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
