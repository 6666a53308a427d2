"""Who runs which trials: the tasks of an array, and within a task its ranks."""

from __future__ import annotations

import os
from collections.abc import Container
from typing import NamedTuple

from mpiamp.errors import InputError
from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job


class Task(NamedTuple):
    """One of `total` processes or MPI jobs that share a job and its folder."""

    number: int = 0
    total: int = 1

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"


class Draw(NamedTuple):
    """One random problem, and the cases to run on it. It goes to one worker, so A is made only once."""

    trial: int
    cases: list[Case]


def find_task(text: str | None) -> Task:
    """The task that `text` gives as K/N, or else that SLURM's array variables give."""
    if text is not None:
        number, _, total = text.partition("/")
        if not (number.isdecimal() and total.isdecimal() and int(number) < int(total)):
            raise InputError(f"--task must be K/N with K from 0 to N - 1, such as 0/4, not {text!r}")
        return Task(int(number), int(total))
    names = ("ID", "MIN", "MAX", "STEP", "COUNT")
    found = {
        name: int(value) for name in names if (value := os.getenv(f"SLURM_ARRAY_TASK_{name}", "")).isdecimal()
    }
    if "ID" not in found:
        return Task()
    first, step, count = found.get("MIN", 0), found.get("STEP") or 1, found.get("COUNT", 0)
    members = range(first, first + step * count, step)
    if found["ID"] not in members or found.get("MAX", members[-1]) != members[-1]:
        raise InputError(
            "cannot tell this task's place in the SLURM array, whose numbers have gaps or whose size is not "
            "set. Submit a range such as --array=0-9 (finished trials are skipped), or give --task K/N"
        )
    return Task(members.index(found["ID"]), count)


def draws_of(job: Job, task: Task, finished: Container[tuple[str, int]] = ()) -> list[Draw]:
    """The task's unfinished work, one problem after another, so that every nth draw is a fair share."""
    by_problem: dict[str, list[Case]] = {}
    for case in sorted(job.cases, key=lambda case: (case.split, case.ranks)):
        by_problem.setdefault(case.problem_key, []).append(case)
    # Dealt before anything is skipped, since tasks start at different times and must not overlap.
    own = [(trial, cases) for cases in by_problem.values() for trial in range(job.trials)][
        task.number :: task.total
    ]
    draws = [
        Draw(trial, [case for case in cases if (case.key, trial) not in finished]) for trial, cases in own
    ]
    return [draw for draw in draws if draw.cases]


def on_clock(draws: list[Draw], real: bool) -> list[Draw]:
    """The part of the work that is on the real clock, or the part that is not."""
    parts = [
        Draw(trial, [case for case in cases if (case.clock == "real") == real]) for trial, cases in draws
    ]
    return [draw for draw in parts if draw.cases]


def in_turn(draws: list[Draw]) -> list[tuple[Case, int]]:
    """All first trials come first: a bad corner of the sweep shows early, and a part can be plotted."""
    return [(case, trial) for trial, cases in sorted(draws, key=lambda draw: draw.trial) for case in cases]
