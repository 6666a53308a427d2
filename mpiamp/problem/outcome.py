"""What a solver hands back."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.result import Status


@dataclass
class Outcome:
    """In the units of the standardised Problem. All but the arrays and `rank_facts` is replicated."""

    method: str
    status: Status
    x: Array
    posterior: Posterior | None = None
    noise_variance: float | None = None
    squared_error: float | None = None
    """The solver's estimate of ||x - true x||^2, over all of x."""
    exact: bool = False
    """x is sparse and explains y to rounding, as checked on the exact matrix."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values in the user's units, for `Result.details`."""
    rank_facts: dict[str, float] = field(default_factory=dict)
    """This rank's entries for `Result.per_rank`, under the same keys on every rank."""
    residual: float | None = None
    """||y - A x|| on the exact matrix, if the solver has it. Saves the final check a pass."""
