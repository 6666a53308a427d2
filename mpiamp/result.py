"""What a solve returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.methods import Split as Split

Status = Literal["converged", "max-iterations", "time-limit", "diverged", "interrupted"]


class Progress(NamedTuple):
    """What a callback is told after each iteration."""

    method: str
    iteration: int
    residual_norm: float
    relative_residual: float


Observer = Callable[[Progress], None]


@dataclass
class Result:
    """The estimate, in the units of the user's A and y, and how it was reached.

    Under a column split `x`, `variance` and `support_probability` are this rank's own part, which starts
    at `first_column`. Everything else is the same on every rank. With several right-hand sides those
    three arrays, `intercept` and the histories gain a last axis, one entry per right-hand side.
    """

    x: Array
    intercept: Any
    status: Status
    method: str
    iterations: int
    residual_norm: float
    """||y - A x - intercept|| over all rows, from the exact matrix."""
    history: dict[str, Array]
    """Per iteration: `residual_norm`, `seconds` and, if the true x is known, `mse`."""
    shape: tuple[int, int]
    """Of the whole A."""
    split: Split
    first_column: int
    ranks: int
    threads: int
    isa: str
    solve_seconds: float
    settings: dict[str, Any]
    """JSON values."""
    support_probability: Array | None = None
    variance: Array | None = None
    noise_variance: float | None = None
    estimated_nmse: float | None = None
    """The solver's own estimate of ||x - true x||^2 / ||true x||^2."""
    nmse: float | None = None
    """The real value of that ratio, if the true x is known."""
    per_rank: dict[str, Array] = field(default_factory=dict)
    """One entry per rank: `iterations`, `work_seconds`, `wait_seconds`, and what the method adds."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values that depend on the method, such as the learned prior."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user: what was chosen and why, and what to beware of."""

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    def predict(self, A: Any) -> Array:
        """A x + intercept for new rows. Not collective.

        Under a column split, pass this rank's columns and add up the ranks' answers: the intercept is
        counted with the first column.
        """
        if not hasattr(A, "shape"):
            A = np.asarray(A)
        if A.shape[-1:] != self.x.shape[:1]:
            raise InputError(f"the new A has shape {A.shape}, but x has {len(self.x)} entries")
        holds_first = self.first_column == 0 and len(self.x) > 0
        return np.asarray(A @ self.x) + (self.intercept if holds_first else 0.0)
