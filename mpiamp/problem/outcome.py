"""What an engine hands back, and what the assessment makes of it.

All is in the units of the standardised Problem, and all but the arrays and `rank_facts` is replicated.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Posterior
from mpiamp.result import Status


class Exact:
    """x is sparse and explains y to rounding, as checked on the exact matrix."""


@dataclass(frozen=True)
class Stationary:
    """x minimises a penalised loss, so its gradient is as large on a duplicate column as on the original."""

    gradient: Array | None = None
    """A^H (y - A x), if the engine has it. Saves the assessment a pass."""


class HeldOut:
    """The prediction error was measured on rows that the fit had not seen."""


class GaussianView(NamedTuple):
    """x was denoised from the true x plus Gaussian noise. That holds only if A is like a random matrix."""

    squared_error: float
    posterior: Posterior | None


class Reference(NamedTuple):
    """An x whose error is known. The error of any answer is that, plus its distance from this x."""

    x: Array
    nmse: float
    """In the user's units. NaN if y cannot tell."""
    tail: float
    """An NMSE that is exceeded only rarely."""
    noise: float
    """Its variance. Infinite if no entry of x is meant to stand out."""
    posterior: Posterior | None = None
    credible_sets: list[list[int]] | None = None
    agreed: bool = True
    """False if it comes from chains that disagree."""
    duplicates: tuple[tuple[int, int], ...] | None = None
    """Pairs of columns of the whole A that could stand in for each other. None until they have been
    sought."""
    cause: str = ""
    """Of a large error, if more is known than that rows are lacking."""
    optimal: bool = False
    """Whether theory says that no method could find a better x."""


@dataclass(frozen=True)
class Outcome:
    method: str
    status: Status
    x: Array
    evidence: Exact | Stationary | HeldOut | GaussianView | Reference | None = None
    """What the engine knows of its error."""
    noise_variance: float | None = None
    prediction_error: float = math.inf
    """The mean square error that x should have on new rows: the one score by which `auto` compares
    engines."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values in the user's units, for `Result.details`."""
    rank_facts: dict[str, float] = field(default_factory=dict)
    """This rank's entries for `Result.per_rank`, under the same keys on every rank."""
    residual: float | None = None
    """||y - A x|| on the exact matrix, if the engine has it. Saves the report a pass."""
    offset: Any = 0.0
    """What a robust loss adds to the intercept of least squares."""
    coordinates: list[Any] | None = None
    """Of the unpenalised part of the fit in the basis of `Fixed`, under a loss that is not least squares."""
    is_continuation: bool = False
    """Whether its chains went on from the earlier answers, and so have weighed them."""

    @property
    def exact(self) -> bool:
        return isinstance(self.evidence, Exact)


class Assessment(NamedTuple):
    nmse: float | None
    """In the user's units."""
    uncertain: bool
    notes: list[str]
    posterior: Posterior | None = None
    credible_sets: list[list[int]] | None = None


class Answer(NamedTuple):
    outcome: Outcome
    assessment: Assessment
