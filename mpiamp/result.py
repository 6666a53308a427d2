"""What a solve returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from mpiamp import devices, labels
from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.methods import Split as Split

Status = Literal["converged", "max-iterations", "time-limit", "diverged", "interrupted"]
REMEDIES: dict[Status, str] = {
    "diverged": "diverged; x is the best estimate on the way. The method auto copes with more matrices",
    "max-iterations": "reached its iteration limit before it converged; raise max-iterations",
    "time-limit": "reached the time limit before it converged",
    "interrupted": "was interrupted before it converged",
    "converged": "converged",
}
"""How a method has ended, and what to change. Worst first."""

PER_COLUMN = ("x", "support_probability", "variance")
ASSOCIATION = ("effect", "standard_error", "p")


class Progress(NamedTuple):
    """What a callback is told after each iteration."""

    method: str
    """The one that is running."""
    iteration: int
    """So far, of all methods."""
    residual_norm: float
    """||y - A x||, or an estimate of it."""
    relative_residual: float
    """The same over ||y||."""


Observer = Callable[[Progress], None]


@dataclass
class Result:
    """The estimate, in the units of the user's A and y, and how it was reached.

    Under a column split `x`, `variance` and `support_probability` are this rank's own part, which starts
    at `first_column`. Everything else is the same on every rank. With several right-hand sides those
    three arrays, `intercept` and the histories gain a last axis, one entry per right-hand side.
    """

    x: Array
    """The estimate."""
    intercept: Any
    """0 unless one was fitted."""
    status: Status
    """How the run ended."""
    method: str
    """The one that gave the answer."""
    iterations: int
    """Of all methods that were tried, on the rank that did most."""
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
    """The chance that each entry of x is not zero, where that can be vouched for."""
    variance: Array | None = None
    """The posterior variance of each entry, in the same cases."""
    noise_variance: float | None = None
    """As given or estimated."""
    estimated_nmse: float | None = None
    """An estimate of ||x - true x||^2 / ||true x||^2, or None where the data cannot tell."""
    nmse: float | None = None
    """The real value of that ratio, if the true x is known."""
    per_rank: dict[str, Array] = field(default_factory=dict)
    """One entry per rank: `iterations`, `work_seconds`, `wait_seconds`, and what the method adds."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON values that depend on the method, such as the learned prior."""
    notes: list[str] = field(default_factory=list)
    """Sentences for the user: what was chosen and why, and what to beware of."""
    uncertain: bool = False
    """Whether x may be far from the truth. A note says why."""
    covariate_effects: Array | None = None
    """One for each covariate."""
    credible_sets: list[Any] | None = None
    """Arrays of columns of the whole A, each holding a true nonzero with probability 0.95. With several
    right-hand sides, such a list or None for each."""
    column_names: list[str] | None = None
    """Of the entries of `x`, if A had any."""
    covariate_names: list[str] | None = None
    variants: dict[str, Array] | None = None
    """For a cohort, each column's `id`, `chromosome`, `position`, `allele1` (the one counted), `allele2`
    and `mean`."""
    association: dict[str, Array] | None = None
    """Under `--association`, each variant's `effect`, `standard_error` and `p`, shaped as the whole x."""

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def two_classes(self) -> Array:
        """Whether the loss was logistic, for all right-hand sides or for each."""
        return np.asarray(self.settings.get("loss")) == "logistic"

    def per_column(self) -> dict[str, Any]:
        """x, and the other arrays that have an entry for each of its own."""
        return {name: each for name in PER_COLUMN if (each := getattr(self, name)) is not None}

    def flattened(self) -> Result:
        """The same, with a picture as a vector in C order."""
        shape = tuple(self.settings.get("x_shape") or ())
        if len(shape) < 2 or tuple(self.x.shape[: len(shape)]) != shape:
            return self
        flat = (-1, *self.x.shape[len(shape) :])
        return replace(self, **{name: each.reshape(flat) for name, each in self.per_column().items()})

    def predict(self, A: Any, covariates: Any = None) -> Array:
        """A x + intercept + the covariates' part, for new rows: log odds, under the loss logistic.

        The columns of a data frame or Arrow table, and the entries of a series, are matched by name. Not
        collective: under a column split, pass this rank's columns and add up the ranks' answers. All but A x
        is counted with the first column.
        """
        covariates, one_row = labels.aligned(A, covariates, "covariates"), len(getattr(A, "shape", ())) == 1
        covariates = labels.in_order(covariates, self.covariate_names, "covariates", one_row)
        A = labels.in_order(A, self.column_names, "the new A")
        if not hasattr(A, "shape"):
            A = np.asarray(A)
        if self.x.ndim > 1 and getattr(A, "dims", None) == self.x.shape:
            return (A @ self.x.ravel()).reshape(getattr(A, "dimsd", -1)) + self.intercept
        if (flat := self.flattened()) is not self:
            return flat.predict(A, covariates)
        if A.shape[-1:] != self.x.shape[:1]:
            raise InputError(f"the new A has shape {A.shape}, but x has {self.x.shape[0]} entries")
        holds_first = self.first_column == 0 and self.x.shape[0] > 0
        fixed = self.intercept + self._covariates_part(covariates, A.shape[:-1])
        return devices.affine(A, self.x, fixed if holds_first else 0.0)

    def predict_proba(self, A: Any, covariates: Any = None) -> Array:
        """The probability of the case, or the larger class, for new rows, under the loss logistic."""
        from scipy.special import expit

        if not self.two_classes.all():
            raise InputError("predict_proba needs a fit with the loss logistic")
        if self.x.shape[0] != self.shape[1]:
            raise InputError(
                "this is one rank's part of x: add up the ranks' `predict`, which gives log odds"
            )
        return devices.like(A, expit(devices.to_host(self.predict(A, covariates))))

    def _covariates_part(self, covariates: Any, rows: tuple[int, ...]) -> Array | float:
        effects = self.covariate_effects
        if effects is None and covariates is not None:
            raise InputError("the fit had no covariates")
        if effects is None:
            return 0.0
        if covariates is None:
            raise InputError("the fit had covariates, so new rows need them too")
        covariates, wanted = devices.to_host(covariates), (*rows, len(effects))
        values = np.asarray(covariates.toarray() if hasattr(covariates, "toarray") else covariates)
        if values.shape != wanted and not (len(effects) == 1 and values.shape == rows):
            raise InputError(f"the new covariates have shape {values.shape}, but need {wanted}")
        return values.reshape(wanted).astype(np.result_type(effects, float)) @ effects
