"""What a synchronous method gives the driver: its equations, and how to read their progress."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, State
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.control import Damping, Prior
from mpiamp.solvers.finish import Clue, Trigger
from mpiamp.solvers.lockstep import Run


@dataclass(frozen=True)
class Iterate:
    """The state after an iteration. Its arrays are never changed, so keeping one costs nothing.

    A subclass adds fields that are numbers, or arrays typed `LikeX`, `LikeY`, `Own` or, if replicated,
    `Array`. Checkpoints store them by name. The numbers must have the same bits on every rank.
    """

    x: LikeX
    residual: float
    """||y - A x||."""
    step: float
    """How far x moved, or would have without damping."""
    merit: float
    """What falls while all goes well, such as the residual's energy."""


T = TypeVar("T", bound=Iterate)


class Iteration(ABC, Generic[T]):
    """One method on one problem. Only `first` and `advance` are required. Every method is collective.

    A `tentative` run is one that `auto` can do without, and gives up early.
    """

    name: str
    """In results, progress reports and checkpoints."""
    limit = 1000
    """Of iterations, unless the user sets one."""
    damping: Damping | None = None
    """How to back off when it fails. Without that it runs on to the limit."""
    trigger: Trigger | None = None
    """When to try least squares on the support that `clue` shows."""
    prior: Prior | None = None
    """What it learns. The driver ends the learning, rolls it back and stores it."""
    count = 0
    """Iterations so far, which the driver keeps."""

    def __init__(self, problem: Problem, settings: Settings, tentative: bool = False) -> None:
        self.problem, self.settings, self.tentative = problem, settings, tentative
        self.y_norm = math.sqrt(problem.shape[0])

    @abstractmethod
    def first(self) -> T:
        """The state at x = 0."""

    @abstractmethod
    def advance(self, old: T, damping: float) -> T | Run[T]:
        """One iteration. A generator may yield its passes over A, for right-hand sides to share them."""

    def yardstick(self, now: T) -> float:
        """x has settled once its step is at most `tol` times this."""
        return self.y_norm

    def good_enough(self, now: T, old: T) -> bool:
        """Whether all further change is small beside the error that will remain, though `tol` is not met."""
        return False

    def oscillates(self, now: T, best: T, damping: float) -> bool:
        """Whether a stall is so slight that the best iterate counts as converged."""
        return False

    def clue(self, now: T) -> Clue | None:
        """What is known of the support."""
        return None

    def details(self, damping: float) -> dict[str, Any]:
        """For `Result.details`."""
        return {}

    def outcome(self, now: T, status: Status) -> Outcome:
        """The answer, with whatever the method knows of its error."""
        return Outcome(self.name, status, now.x)

    def memory(self) -> Any:
        """A dataclass of what later iterations need, though it is not rolled back with the iterate."""

    def recall(self, state: State) -> None:
        """Take the `memory` back from a checkpoint."""

    def adopt(self, stored: T) -> T:
        """An iterate from a checkpoint, in which the arrays that only other blocks could use are None."""
        return stored
