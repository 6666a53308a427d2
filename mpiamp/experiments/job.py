"""A job: the cases to run, how many trials of each, and the panels of its figure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from mpiamp.experiments import keys
from mpiamp.experiments.case import Case

Measure = Literal[
    "nmse", "success", "iterations", "residual_norm", "time_steps", "seconds", "seconds_per_iteration"
]


@dataclass(frozen=True)
class Panel:
    """One [[panel]] of a job file."""

    kind: Literal["curves", "convergence", "phase"] = "curves"
    title: keys.Text = ""
    x: keys.Text = ""
    y: Measure = "nmse"
    against: Literal["iterations", "seconds", "bytes_sent"] = "iterations"
    where: keys.Table = field(default_factory=dict)
    methods: keys.Names = field(default_factory=list)
    log: keys.Switch = False
    predicted: keys.Switch = False
    success_nmse: keys.Positive = 1e-6

    def shows(self, case: Case) -> bool:
        """A case that does not have a parameter is not ruled out by it."""
        wanted = all(case.parameters.get(name, value) == value for name, value in self.where.items())
        return wanted and (not self.methods or case.name in self.methods)


@dataclass(frozen=True)
class Job:
    title: str
    seed: int
    trials: int
    history: bool
    """Whether each iteration's residual and error are kept."""
    swept: list[str]
    cases: list[Case]
    panels: list[Panel]
    folder: str = ""
    """Of the job file."""
    quick: bool = False

    def changes_since(self, old: Job) -> list[str]:
        """What differs in a way that bears on the numbers. Titles, panels and order do not."""
        if self.quick != old.quick:
            return [f"it was run {'with' if old.quick else 'without'} --quick"]
        before, now = old._values(), self._values()
        changes = [
            f"{name} was {before.get(name, 'not set')} and is now {now.get(name, 'not set')}"
            for name in before | now
            if before.get(name) != now.get(name)
        ]
        if not changes and self._keys != old._keys:
            return ["settings have moved between methods or problems"]
        return changes

    def extends(self, old: Job) -> bool:
        """Whether every trial of `old` is a trial of this job."""
        same = (self.seed, self.history, self.quick) == (old.seed, old.history, old.quick)
        return same and self.trials >= old.trials and self._keys >= old._keys

    @property
    def _keys(self) -> set[str]:
        return {case.key for case in self.cases}

    def _values(self) -> dict[str, str]:
        """Those that each key takes, as a list for a message. 15 and 15.0 are the same."""
        found: dict[str, set[str]] = {}
        common = {"seed": self.seed, "trials": self.trials, "history": self.history}
        for case in self.cases:
            for name, value in (common | {"name": case.name} | case.parameters).items():
                found.setdefault(name, set()).add(repr(value).removesuffix(".0"))
        return {name: ", ".join(sorted(values)) for name, values in found.items()}
