"""What a solve keeps in its checkpoint: a fingerprint, its latest state and, at the end, its outcome."""

from __future__ import annotations

import math
import os
import time
from dataclasses import fields, replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.errors import InputError
from mpiamp.io import checkpoint as file
from mpiamp.io.checkpoint import Section
from mpiamp.parallel.world import World
from mpiamp.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import fingerprint
from mpiamp.solvers.outcome import Outcome
from mpiamp.solvers.state import State

_SCALARS = [field.name for field in fields(Outcome) if field.name not in ("x", "posterior", "rank_facts")]


class Checkpoint:
    """Constructing one is collective, and refuses a file that is not this solve's."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self.path = os.fspath(settings.checkpoint or "")
        self._problem, self._interval = problem, settings.checkpoint_interval
        self._stopping = [settings.tol, settings.atol, settings.max_iterations]
        self._due_at = 0.0  # The first iteration is kept, so that a lack of room shows at once.
        file.check_path(self.path, problem.world)
        own = Section(fingerprint.facts(problem, settings), fingerprint.arrays(problem, settings))
        self._fingerprint = {"fingerprint": own}
        if (stored := file.read(self.path, problem, "fingerprint")) is not None:
            self._refuse(fingerprint.other_facts(stored.facts, own.facts))
            self._refuse(fingerprint.other_arrays(problem, stored.arrays, own.arrays))
            if not problem.block.raw.explicit:
                _adopt(problem, stored.arrays.like_x["scale"])

    @property
    def due(self) -> bool:
        """By this rank's clock. Not collective."""
        return time.monotonic() >= self._due_at

    def state(self) -> tuple[dict[str, Any], State] | None:
        """The course and the state that `keep_state` was last given. Collective."""
        if (section := file.read(self.path, self._problem, "state")) is None:
            return None
        return section.facts | {"records": section.arrays.replicated.pop("_records")}, section.arrays

    def keep_state(self, course: dict[str, Any], state: State, alone: bool = False) -> None:
        """`course` is JSON values and an array of `records`. Collective, unless rank 0 calls it `alone`."""
        problem = replace(self._problem, world=World()) if alone else self._problem
        file.write(self.path, problem, self._fingerprint | {"state": _section(course, state)})
        self._due_at = time.monotonic() + self._interval

    def outcome(self) -> tuple[dict[str, Any], Outcome] | None:
        """The course and the outcome of a run that ended under these same stopping rules. Collective."""
        section = file.read(self.path, self._problem, "outcome")
        if section is None or section.facts["stopping"] != self._stopping:
            return None
        if not math.isclose(section.facts["y_unit"], self._problem.y_unit):  # as can happen to an operator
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
        facts["y_unit"] = self._problem.y_unit
        sections = self._fingerprint | {"outcome": _section(course | facts, State(like_x=arrays))}
        file.write(self.path, self._problem, sections, extend=True)

    def _refuse(self, difference: str | None) -> None:
        with self._problem.world.together():
            if difference:
                raise InputError(
                    f"{self.path} is the checkpoint of another solve: {difference}. It is left as it is: "
                    "name another checkpoint, or delete it"
                )


def _adopt(problem: Problem, scale: Array) -> None:
    """An operator's estimated scales change with its blocks, and the state is in terms of the old ones."""
    own = problem.block.scale
    problem.correlation[...] *= np.divide(scale, own, np.ones_like(own), where=own > 0)
    own[...] = scale


def _section(course: dict[str, Any], state: State) -> Section:
    facts = dict(course)
    replicated = state.replicated | {"_records": np.asarray(facts.pop("records"))}
    return Section(facts, replace(state, replicated=replicated))
