"""`mpiamp run`."""

import shlex
import sys
import time
from argparse import Namespace
from collections import Counter
from contextlib import closing
from typing import Any

from tqdm import tqdm

from mpiamp.cli.display import say
from mpiamp.errors import NOT_CONVERGED
from mpiamp.experiments.job import Job
from mpiamp.experiments.job_file import read_job
from mpiamp.experiments.quick import shrunk
from mpiamp.experiments.runner import Runner, ranks_needed, require_mpirun
from mpiamp.experiments.sharing import Task, Trial, find_task, trials_of
from mpiamp.experiments.store import ARCHIVE, TABLE, Store
from mpiamp.experiments.tables import write_tables
from mpiamp.parallel.world import World

_LOOK_SECONDS, _LINE_SECONDS = 0.5, 10.0


def run(arguments: Namespace, world: World) -> int:
    deadline = time.monotonic() + arguments.time_limit
    with world.together():
        task = find_task(arguments.task)
        store = Store(arguments.output, task.number)
        plan: Any = _plan(arguments, store, task, world.size) if world.rank == 0 else None
    job, trials = world.agree(plan)
    runner = Runner(job, store, task, world, deadline)
    if arguments.launched:
        runner.one_at_a_time([trial for trial in trials if trial.is_timed])
        return 0

    _announce(job, trials, task, world)
    with closing(_Progress(store, len(trials) if world.rank == 0 else 0)) as progress:
        runner.tick = progress.tick
        try:
            runner.run(trials)
        except KeyboardInterrupt:
            if world.rank == 0:
                write_tables(store, job)
            raise
    with world.together():
        if world.rank == 0:
            say(world, *_summary(job, store, write_tables(store, job)))
    return world.agree(NOT_CONVERGED if trials_of(job, task, store.records) else 0)


def _plan(arguments: Namespace, store: Store, task: Task, ranks: int) -> tuple[Job, list[Trial]]:
    """The job and what is left of this task's share. All that can be refused is refused here."""
    if arguments.launched:
        job = store.job()
    else:
        job = read_job(arguments.job, arguments.trials)
        job = shrunk(job) if arguments.quick else job
        store.begin(job, arguments.extend)
    store.refresh()
    trials = trials_of(job, task, store.records)
    if ranks_needed(trials) > ranks:
        require_mpirun(ranks_needed(trials))
    return job, trials


def _announce(job: Job, trials: list[Trial], task: Task, world: World) -> None:
    who = f" in task {task}" if task.total > 1 else ""
    size = f"{len(job.cases):,} cases x {job.trials:,} trials{' (quick)' * job.quick}"
    say(world, f"{job.title}: {size}, {len(trials):,} to run{who}")
    cores, needed = round(sum(world.share(world.placement.core_share))), ranks_needed(trials)
    if needed > world.size:
        cores = len(world.placement.seats[0].cores)
        say(world, f"Starting {needed} ranks on this node for the timed trials.")
    if needed > cores:
        say(world, f"Up to {needed} ranks share {cores} core(s), so their times include waiting for a core.")


def _summary(job: Job, store: Store, finished: int) -> list[str]:
    total = len(job.cases) * job.trials
    statuses = Counter(record["status"] for records in store.finished(job) for record in records)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    lines = [f"{finished:,} of {total:,} trials are finished{': ' * bool(counts)}{counts}"]
    if finished:
        figure = shlex.join(["mpiamp", "plot", str(store.folder), "-o", str(store.folder / "figure.png")])
        lines += [f"Wrote {store.folder / TABLE} and {store.folder / ARCHIVE}", f"Draw them with: {figure}"]
    if finished < total:
        lines.append("The same command goes on from here, unless other tasks are still at work on the rest.")
    return lines


class _Progress:
    """Counts the task's trials in the journal, whoever wrote them: a bar on a terminal, lines in a log."""

    def __init__(self, store: Store, total: int) -> None:
        self._store, self._total, self._earlier, self._done = store, total, len(store.records), 0
        self._started = self._looked = self._printed = time.monotonic()
        # No smoothing: the cases take unlike times, and each round of trials has the same mix of them.
        self._bar = tqdm(total=total, unit="trial", smoothing=0, leave=False, disable=None if total else True)
        self.close = self._bar.close

    def tick(self) -> None:
        now = time.monotonic()
        if not self._total or now - self._looked < _LOOK_SECONDS:
            return
        self._looked, elapsed = now, now - self._started
        self._store.refresh(own_task=True)
        before, self._done = self._done, min(len(self._store.records) - self._earlier, self._total)
        self._bar.update(self._done - before)
        if (
            self._bar.disable
            and self._done > before
            and now - self._printed > max(_LINE_SECONDS, elapsed / 20)
        ):
            layout = "{n} of {total} trials in {elapsed}, about {remaining} left"
            print(tqdm.format_meter(self._done, self._total, elapsed, bar_format=layout), file=sys.stderr)
            self._printed = now
