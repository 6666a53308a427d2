"""What a solve keeps in its checkpoint: a fingerprint, its latest state and, at the end, its outcome."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.checkpoint import fingerprint, seal, version1
from mpiamp.checkpoint.file import CheckpointFile, Section, discard
from mpiamp.checkpoint.salvage import ESTIMATE, INTERCEPT
from mpiamp.denoisers.base import Posterior
from mpiamp.errors import InputError
from mpiamp.parallel import notices
from mpiamp.problem.history import History
from mpiamp.problem.outcome import Assessment, Exact, Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State
from mpiamp.problem.watch import STOPS
from mpiamp.settings import Settings

_OF_OUTCOME = ("method", "status", "noise_variance", "details", "residual", "offset", "coordinates")
"""The fields that the file holds under these names."""
_WORK_PER_WRITE, _LONGEST_WAIT = 30, 600
"""An interval is stretched, up to so many seconds, until writing takes about 3% of the time."""


class Keeper:
    """Constructing one is collective, and refuses a named file that is not this solve's."""

    def __init__(self, problem: Problem, settings: Settings, given_rows: int | None = None) -> None:
        """`given_rows` is the user's number of rows, if some are weighted or left out."""
        self._given_rows = given_rows
        self.problem = problem
        """As the stored state needs it. An operator's estimated scales change with its blocks."""
        self.history = History()
        self.resumed: State | None = None
        """The state to go on from."""
        self.finished: Outcome | None = None
        """The outcome, if the run is already over under these same stopping rules."""
        self.assessment: Assessment | None = None
        """Of that outcome. Format version 1 holds none."""

        self._path, self._interval = os.fspath(settings.checkpoint or ""), settings.checkpoint_interval
        self._stopping = [settings.tol, settings.atol, settings.max_iterations]
        self._due_at = 0.0  # The first iteration is kept, so that a lack of room shows at once.
        self._unsaved: tuple[Callable[[], State], Array, History, bool] | None = None
        self._failure: InputError | None = None
        self._passing = notices.orders is not None and notices.orders.checkpoint == self._path
        """Whether it is the supervisor's hidden file, which nobody has asked to keep."""
        try:
            self._open(settings)
        except InputError as error:
            if not (self._passing and error.on_every_rank):
                raise
            self.problem = problem
            discard(self._path, problem)
            self._open(settings)
        self._resumed_at = len(self.history.records)

    @property
    def due(self) -> bool:
        """By this rank's clock. Not collective."""
        return time.monotonic() >= self._due_at

    def offer(self, snapshot: Callable[[], State], x: Array, due: bool, alone: bool) -> bool:
        """Takes the latest state and estimate, and writes them if `due`. Collective, unless each rank is
        `alone`.

        Returns False if a write by rank 0 alone has failed. The other ranks hear of that in `end`.
        """
        if not (alone and self.problem.world.rank):
            self._unsaved = snapshot, x, replace(self.history), alone
            if due:
                self._write()
        return self._failure is None

    def end(self, outcome: Outcome, assessment: Assessment) -> None:
        """Brings the file up to date, once the solver has returned. Collective."""
        notes = self.history.notes
        if self.finished is not None:
            notes.append(f"This solve was already over, and its answer was in {self._path}.")
            return
        notes[:] = dict.fromkeys(notes)
        if self._unsaved and self._unsaved[-1]:
            self._write()
        with self.problem.world.together():
            if self._failure is not None:
                raise self._failure
        # The supervisor's own file is about to be deleted, and until then need be no fresher than usual.
        if outcome.status in STOPS:
            self._write()
        elif not self._passing or self.problem.world.any(self.due):
            # With the last state, for a run with a tighter tolerance or a higher limit.
            self._write(self._finished(outcome, assessment))
        if self._resumed_at:
            notes.append(f"Resumed from {self._path} after iteration {self._resumed_at}.")
        if outcome.status in STOPS:
            notes.append(f"The same command goes on from {self._path}.")

    def _open(self, settings: Settings) -> None:
        self._file = CheckpointFile(self._path, self.problem)
        stored = self._file.read("fingerprint")
        if stored is not None and self._is_on_other_rows(stored):
            discard(self._path, self.problem, keep=True)
            self._file, stored = CheckpointFile(self._path, self.problem), None
            self.history.notes.append(
                f"{self._path} counted weighted or empty rows in another way, so the solve began anew. "
                "The old file has a numbered name beside it."
            )
        self._fingerprint = {"fingerprint": (own := self._recognise(settings, stored))}
        if stored is not None and stored.facts.get("reduction") != own.facts["reduction"]:
            self.history.notes.append(
                f"{self._path} had the covariates taken out in another way, so the solve began anew."
            )
        else:
            self._load()

    def _is_on_other_rows(self, stored: Section) -> bool:
        """Whether it is from before rows were counted by their evidence, and that changes this problem."""
        (rows, columns), weighted = stored.facts["shape"], stored.facts["settings"].get("weights") is not None
        if "reduction" in stored.facts or self._given_rows is None or columns != self.problem.shape[1]:
            return False
        return bool(weighted or rows == self._given_rows != self.problem.on_observed_rows().shape[0])

    def _recognise(self, settings: Settings, stored: Section | None) -> Section:
        problem = self.problem
        own = Section(fingerprint.facts(problem, settings), fingerprint.arrays(problem, settings))
        if stored is not None:
            difference = fingerprint.other_facts(stored.facts, own.facts)
            if difference := difference or fingerprint.other_arrays(problem, stored.arrays, own.arrays):
                problem.world.refuse(
                    f"{self._path} is the checkpoint of another solve: {difference}. {seal.ADVICE}"
                )
            if not problem.explicit:
                own.arrays.like_x["scale"] = stored.arrays.like_x["scale"]
                self.problem = problem.rescaled(stored.arrays.like_x["scale"])
        return own

    def _load(self) -> None:
        problem, section, over = self.problem, self._file.read("state"), self._file.read("outcome")
        # An operator's y_unit can change with its blocks.
        if (
            over
            and over.facts["stopping"] == self._stopping
            and math.isclose(over.facts["y_unit"], problem.y_unit)
        ):
            section = over
            self._recall(over.facts["outcome"], over.arrays.like_x)
        if section is None:
            return
        facts, records = section.facts, section.arrays.replicated.pop("_records")
        if len(problem.columns.lengths) > 1 and problem.world.rank:
            records[:, 2] = 0  # The ranks' errors are added up, and rank 0 now holds the earlier totals.
        self.history = History(
            facts["method"], facts["first_iteration"], facts["notes"], list(map(tuple, records.tolist()))
        )
        if "memory.classes" in section.arrays.replicated:  # Only the x of that sampler's chain is of use now.
            self.history.method = "single-site gibbs"
        if self.finished is None:
            self.resumed = (
                section.arrays if facts.get("by_name") else version1.migrate(facts["method"], section.arrays)
            )

    def _write(self, finished: Section | None = None) -> None:
        sections, alone, started = {}, False, time.monotonic()
        if self._unsaved is not None and self._failure is None:
            (snapshot, x, history, alone), self._unsaved = self._unsaved, None
            state = snapshot()
            state.like_x[ESTIMATE], state.replicated[INTERCEPT] = self._estimate(x)
            sections["state"] = self._section(history, {"by_name": True}, state)
        if finished is not None:
            sections["outcome"] = finished
        try:
            if sections:
                self._file.write(self._fingerprint | sections, {"state"} - sections.keys(), alone)
        except InputError as error:
            if not alone:
                raise
            self._failure = error
        now = time.monotonic()
        self._due_at = now + (
            self._interval and max(self._interval, min(_WORK_PER_WRITE * (now - started), _LONGEST_WAIT))
        )

    def _finished(self, outcome: Outcome, assessment: Assessment) -> Section:
        nmse, uncertain, notes, posterior, sets = assessment
        scalars = {name: getattr(outcome, name) for name in _OF_OUTCOME} | {"exact": outcome.exact}
        scalars |= {"nmse": nmse, "uncertain": uncertain, "doubts": notes, "credible_sets": sets}
        facts = {"stopping": self._stopping, "outcome": scalars, "y_unit": self.problem.y_unit}
        return self._section(
            self.history, facts, State({"x": outcome.x} | (posterior._asdict() if posterior else {}))
        )

    def _recall(self, scalars: dict[str, Any], arrays: dict[str, Array]) -> None:
        """The inverse."""
        own = {name: scalars[name] for name in _OF_OUTCOME if name in scalars}
        own["offset"] = _number(own.get("offset", 0.0))
        own["coordinates"] = own.get("coordinates") and list(map(_number, own["coordinates"]))
        self.finished = Outcome(x=arrays["x"], evidence=Exact() if scalars["exact"] else None, **own)
        if scalars.get("uncertain") is not None:
            posterior = (
                Posterior(*(arrays[name] for name in Posterior._fields)) if "variance" in arrays else None
            )
            verdict = (scalars[name] for name in ("nmse", "uncertain", "doubts"))
            self.assessment = Assessment(*verdict, posterior, scalars["credible_sets"])  # type: ignore[call-arg]

    def _estimate(self, x: Array) -> tuple[Array, Array]:
        """x and the intercept in the user's units, without a call that a rank could not make alone."""
        problem, estimate = self.problem, self.problem.to_user(x)
        means, y_mean = problem.means or (0 * estimate, 0.0)
        return estimate, y_mean - problem.columns.sum(np.asarray(means @ estimate))

    def _section(self, history: History, facts: dict[str, Any], state: State) -> Section:
        position = {
            "method": history.method,
            "first_iteration": history.first_iteration,
            "notes": history.notes,
        }
        state.replicated["_records"] = history.table(self.problem)
        return Section(position | facts, state)


def _number(stored: Any) -> Any:
    """JSON holds a complex number as text."""
    return complex(stored) if isinstance(stored, str) else stored
