"""What a solve keeps in its checkpoint: a fingerprint, its latest state and, at the end, its outcome."""

from __future__ import annotations

import math
import os
import time
from dataclasses import fields, replace
from typing import Any

import numpy as np

from mpiamp.checkpoint import fingerprint, seal
from mpiamp.checkpoint.file import CheckpointFile, Section
from mpiamp.checkpoint.state import State
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

_SCALARS = [field.name for field in fields(Outcome) if field.name not in ("x", "posterior", "rank_facts")]


class Checkpoint:
    """Constructing one is collective, and refuses a file that is not this solve's."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.path = os.fspath(settings.checkpoint or "")
        self.problem = problem
        """As the stored state needs it. An operator's estimated scales change with its blocks."""
        self._interval = settings.checkpoint_interval
        self._stopping = [settings.tol, settings.atol, settings.max_iterations]
        self._due_at = 0.0  # The first iteration is kept, so that a lack of room shows at once.
        self._file = CheckpointFile(self.path, problem)
        own = Section(fingerprint.facts(problem, settings), fingerprint.arrays(problem, settings))
        if (stored := self._file.read("fingerprint")) is not None:
            if difference := fingerprint.other_facts(stored.facts, own.facts) or fingerprint.other_arrays(
                problem, stored.arrays, own.arrays
            ):
                problem.world.refuse(
                    f"{self.path} is the checkpoint of another solve: {difference}. {seal.ADVICE}"
                )
            if not problem.explicit:
                own.arrays.like_x["scale"] = stored.arrays.like_x["scale"]
                self.problem = problem.rescaled(stored.arrays.like_x["scale"])
        self._fingerprint = {"fingerprint": own}
        self._state, self._outcome = self._file.read("state"), self._file.read("outcome")

    @property
    def due(self) -> bool:
        """By this rank's clock. Not collective."""
        return time.monotonic() >= self._due_at

    def state(self) -> tuple[dict[str, Any], State] | None:
        """The course and the state that `keep_state` was last given. Not collective."""
        section, self._state = self._state, None
        if section is None:
            return None
        return section.facts | {"records": section.arrays.replicated.pop("_records")}, section.arrays

    def keep_state(self, course: dict[str, Any], state: State, alone: bool = False) -> None:
        """`course` is JSON values and an array of `records`. Collective, unless rank 0 calls it `alone`."""
        self._file.write(self._fingerprint | {"state": _section(course, state)}, alone=alone)
        self._due_at = time.monotonic() + self._interval

    def outcome(self) -> tuple[dict[str, Any], Outcome] | None:
        """The course and the outcome of a run that ended under these same stopping rules. Not collective."""
        section, self._outcome = self._outcome, None
        if section is None or section.facts["stopping"] != self._stopping:
            return None
        if not math.isclose(section.facts["y_unit"], self.problem.y_unit):  # as can happen to an operator
            return None
        arrays = section.arrays.like_x
        posterior = Posterior(*(arrays[name] for name in Posterior._fields)) if "variance" in arrays else None
        outcome = Outcome(x=arrays["x"], posterior=posterior, **section.facts["outcome"])
        return section.facts | {"records": section.arrays.replicated["_records"]}, outcome

    def keep_outcome(self, course: dict[str, Any], outcome: Outcome) -> None:
        """The state stays in the file, for a run with a tighter tolerance or a higher limit. Collective."""
        arrays = {"x": outcome.x} | (outcome.posterior._asdict() if outcome.posterior else {})
        facts: dict[str, Any] = {
            "stopping": self._stopping,
            "outcome": {name: getattr(outcome, name) for name in _SCALARS},
        }
        facts["y_unit"] = self.problem.y_unit
        sections = self._fingerprint | {"outcome": _section(course | facts, State(like_x=arrays))}
        self._file.write(sections, keep=["state"])


def _section(course: dict[str, Any], state: State) -> Section:
    facts = dict(course)
    replicated = state.replicated | {"_records": np.asarray(facts.pop("records"))}
    return Section(facts, replace(state, replicated=replicated))
