"""Who runs which trials: the tasks of an array, and within a task its ranks."""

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


class Trial(NamedTuple):
    case: Case
    number: int
    draw: int
    """Counts the task's random problems. One worker runs all cases on each, so A is made only once."""

    @property
    def is_timed(self) -> bool:
        return self.case.clock == "real"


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


def trials_of(job: Job, task: Task, finished: Container[tuple[str, int]] = ()) -> list[Trial]:
    """The task's unfinished work. All first trials come first, so a bad corner of the sweep shows early."""
    by_problem: dict[str, list[Case]] = {}
    for case in sorted(job.cases, key=lambda case: (case.split, case.ranks)):
        by_problem.setdefault(case.problem_key, []).append(case)
    # Dealt before anything is skipped, since tasks start at different times and must not overlap.
    draws = [(number, cases) for cases in by_problem.values() for number in range(job.trials)]
    own = enumerate(draws[task.number :: task.total])
    trials = (Trial(case, number, draw) for draw, (number, cases) in own for case in cases)
    left = [trial for trial in trials if (trial.case.key, trial.number) not in finished]
    return sorted(left, key=lambda trial: trial.number)
