"""`mpiamp run`."""

from __future__ import annotations

import argparse
import math
import shlex
import sys
import time
from collections import Counter
from contextlib import closing
from typing import TYPE_CHECKING, cast

from mpiamp.cli.display import say
from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.experiments.job import Job
    from mpiamp.experiments.sharing import Draw, Task
    from mpiamp.experiments.store import Store
    from mpiamp.parallel.world import World

_UNFINISHED = 3
_LOOK_SECONDS, _LINE_SECONDS = 0.5, 10.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="JOB.toml", help="the job file; there are examples in jobs/")
    add("-o", "--output", metavar="DIR", required=True, help="results go here; finished trials are skipped")
    add("--quick", action="store_true", help="shrink the job to seconds, to try it out")
    add("--trials", type=int, metavar="N", help="in place of the job's number")
    add("--extend", action="store_true", help="go on although the job has gained trials, values or methods")
    add("--task", metavar="K/N", help="do share K of N, from 0 (default: as the SLURM array says, or all)")
    add("--time-limit", type=float, default=math.inf, metavar="SECONDS", help="start no trial after that")
    # Marks the ranks that `run` starts by itself. They take the job from the folder.
    add("--launched", action="store_true", help=argparse.SUPPRESS)


def run(arguments: argparse.Namespace, world: World) -> int:
    from mpiamp.experiments.runner import Runner
    from mpiamp.experiments.sharing import find_task, on_clock
    from mpiamp.experiments.store import Store
    from mpiamp.experiments.tables import write_tables

    deadline = time.monotonic() + arguments.time_limit
    with world.together():
        task = find_task(arguments.task)
        store = Store(arguments.output, task.number)
        plan = _plan(arguments, store, task, world.size) if world.rank == 0 else None
    job, draws = cast("tuple[Job, list[Draw]]", world.agree(plan))
    runner = Runner(job, store, task, world, deadline)
    if arguments.launched:
        runner.one_at_a_time(on_clock(draws, real=True))
        return 0

    _announce(job, draws, task, world)
    with closing(_Progress(store, draws if world.rank == 0 else [])) as progress:
        runner.tick = progress.tick
        try:
            runner.run(draws)
        except KeyboardInterrupt:
            if world.rank == 0:
                write_tables(store, job)
            raise
    with world.together():
        if world.rank == 0:
            say(world, _summary(job, store, write_tables(store, job)))
    return world.agree(_UNFINISHED if progress.left() else 0)


def _plan(arguments: argparse.Namespace, store: Store, task: Task, ranks: int) -> tuple[Job, list[Draw]]:
    """The job and what is left of this task's share. All that can be refused is refused here."""
    from mpiamp.experiments.job_file import read_job
    from mpiamp.experiments.quick import shrunk
    from mpiamp.experiments.runner import ranks_needed, require_mpirun
    from mpiamp.experiments.sharing import draws_of

    if not arguments.time_limit > 0:
        raise InputError(f"--time-limit must be a positive number, not {arguments.time_limit}")
    if arguments.launched:
        job = store.job()
    else:
        job = read_job(arguments.job, arguments.trials)
        job = shrunk(job) if arguments.quick else job
        store.begin(job, arguments.extend)
    store.refresh()
    draws = draws_of(job, task, store.records)
    if ranks_needed(draws) > ranks:
        require_mpirun(ranks_needed(draws))
    return job, draws


def _announce(job: Job, draws: list[Draw], task: Task, world: World) -> None:
    from mpiamp.experiments.runner import ranks_needed

    left, needed = sum(len(draw.cases) for draw in draws), ranks_needed(draws)
    who = f" in task {task}" if task.total > 1 else ""
    size = f"{len(job.cases):,} cases x {job.trials:,} trials{' (quick)' * job.quick}"
    say(world, f"{job.title}: {size}, {left:,} to run{who}")
    cores = round(sum(world.share(world.placement.core_share)))
    if needed > world.size:
        cores = len(world.placement.seats[0].cores)
        say(world, f"Starting {needed} ranks on this node for the timed trials.")
    if needed > cores:
        say(world, f"Up to {needed} ranks share {cores} core(s), so their times include waiting for a core.")


def _summary(job: Job, store: Store, finished: int) -> str:
    from mpiamp.experiments.store import ARCHIVE, TABLE

    total = len(job.cases) * job.trials
    statuses = Counter(record["status"] for records in store.finished(job) for record in records)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    lines = [f"{finished:,} of {total:,} trials are finished{': ' * bool(counts)}{counts}"]
    if finished:
        figure = shlex.join(["mpiamp", "plot", str(store.folder), "-o", str(store.folder / "figure.png")])
        lines += [f"Wrote {store.folder / TABLE} and {store.folder / ARCHIVE}", f"Draw them with: {figure}"]
    if finished < total:
        lines.append("The same command goes on from here, unless other tasks are still at work on the rest.")
    return "\n".join(lines)


class _Progress:
    """Counts the task's trials in the journal, whoever wrote them: a bar on a terminal, lines in a log."""

    def __init__(self, store: Store, draws: list[Draw]) -> None:
        from tqdm import tqdm

        self._store = store
        self._awaited = {(case.key, draw.trial) for draw in draws for case in draw.cases}
        self._total, self._earlier, self._done = len(self._awaited), len(store.records), 0
        self._started = self._looked = self._printed = time.monotonic()
        # No smoothing: the cases take unlike times, and each round of trials has the same mix of them.
        shown = sys.stderr.isatty() and self._total
        self._bar = tqdm(total=self._total, unit="trial", smoothing=0, leave=False) if shown else None

    def left(self) -> int:
        return len(self._awaited - self._store.records.keys())

    def tick(self) -> None:
        from tqdm import tqdm

        now = time.monotonic()
        if not self._awaited or now - self._looked < _LOOK_SECONDS:
            return
        self._looked, elapsed = now, now - self._started
        self._store.refresh(own_task=True)
        done = min(len(self._store.records) - self._earlier, self._total)
        if done == self._done:
            return
        self._done = done
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif now - self._printed >= max(_LINE_SECONDS, elapsed / 20):
            layout = "{n} of {total} trials in {elapsed}, about {remaining} left"
            print(
                tqdm.format_meter(done, self._total, elapsed, bar_format=layout), file=sys.stderr, flush=True
            )
            self._printed = now

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
