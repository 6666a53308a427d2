"""A job: the cases to run, how many trials of each, and the panels of its figure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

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
            f"{name} was {_listed(before.get(name))} and is now {_listed(now.get(name))}"
            for name in before | now
            if sorted(before.get(name, [])) != sorted(now.get(name, []))
        ]
        if not changes and {case.key for case in self.cases} != {case.key for case in old.cases}:
            return ["settings have moved between methods or problems"]
        return changes

    def extends(self, old: Job) -> bool:
        """Whether every trial of `old` is a trial of this job."""
        same = (self.seed, self.history, self.quick) == (old.seed, old.history, old.quick)
        return (
            same and self.trials >= old.trials and {c.key for c in self.cases} >= {c.key for c in old.cases}
        )

    def _values(self) -> dict[str, list[str]]:
        found: dict[str, dict[str, None]] = {}
        for case in self.cases:
            own: dict[str, Any] = {
                "seed": self.seed,
                "trials": self.trials,
                "history": self.history,
                "name": case.name,
            }
            for name, value in (own | case.parameters).items():
                whole = isinstance(value, float) and value.is_integer()
                found.setdefault(name, {})[repr(int(value) if whole else value)] = None
        return {name: list(values) for name, values in found.items()}


def _listed(values: list[str] | None) -> str:
    return ", ".join(values) if values else "not set"
