"""What the two schedules have in common: the model, the rule to stop, and the answer. All is collective."""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.denoisers.base import Posterior
from mpiamp.machine.kernels import native
from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.duplicates import SPLIT, shared_with_duplicates
from mpiamp.solvers.finish import Clue, Trigger, correct_mean
from mpiamp.solvers.gibbs.likelihood import Gaussian, Probit
from mpiamp.solvers.gibbs.panels import Panels
from mpiamp.solvers.gibbs.pooling import Pooled, credible_sets
from mpiamp.solvers.gibbs.prior import Ladder
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.traits import UNMIXED

_DRIFT = 0.04
"""A chain is still on its way if its prediction error falls, or its fit's energy changes, by this share."""
_PRIOR_DRIFT = 0.25
"""The same for the number of clear effects, which varies more and matters less."""
_LONG_RUN = 6
"""Times the iterations that are averaged. Few runs need more to settle."""
LARGEST_SHARE = 0.9
"""Of the rows, for the degrees of freedom. Nearer to interpolation the Onsager term would swamp the
residual."""
_MOST_RHAT = 1.5
"""Above this the chains disagree. They are short, so that values of up to 1.3 are common where they mix."""
_MOST_UNCONFIRMED = 0.2
"""They disagree too if this share of the effects lies in panels that no independent chain has confirmed."""
_EFFECTS_PER_DEGREE = 1.25
"""A clear effect that the data resolve takes most of a degree of freedom."""
_INTERPOLATES = 0.88
"""With this share of the rows for its degrees of freedom, a fit says nothing about new rows."""
_NOISELESS = 1e-5
"""From this variance of the noise down, least squares on the support is tried."""
_BY_CHANCE = 1.0
"""The number of effects that a credible set of its size may be expected to hold by chance."""
_TAIL = 2.5
"""The error exceeds this multiple of its posterior mean only rarely."""


class Trend(NamedTuple):
    """What the stopping rule watches, with y of unit power."""

    error: float
    fit: float
    effects: float

    def has_left(self, start: Array, patience: float) -> bool:
        """The less `patience` is left, the more of a change counts as scatter."""
        error, fit, effects = start.tolist()
        return (
            patience * (error - self.error) > _DRIFT * self.error
            or patience * abs(self.fit - fit) > _DRIFT * (fit + error)
            or patience * abs(self.effects - effects) > _PRIOR_DRIFT * effects + 2 * math.sqrt(effects + 1)
        )


@dataclass(frozen=True)
class Averaging(Iterate):
    """x is the mean over the iterations since the trend was last left."""

    count: int
    start: Array
    """The trend when they began."""
    noise: float
    """The mean of the variance that the kernel was given, ..."""
    share: float
    """... and that of the degrees of freedom over the rows."""


T = TypeVar("T", bound=Averaging)


class Sampler(Iteration[T]):
    trigger = Trigger(first=_NOISELESS, last=_NOISELESS)
    averaged: int
    """Iterations that are averaged under the default `tol`."""

    def __init__(self, problem: Problem, settings: Settings, start: Outcome | None = None) -> None:
        two_classes = settings.loss == "logistic"
        if problem.rows.secret:
            problem.world.refuse(
                f"{self.name} cannot keep rows private, since it sums their Gram matrices: "
                "permit pooling with --no-private"
            )
        if not problem.explicit:
            if math.prod(problem.shape) > problem.workspace_bytes:
                problem.world.refuse(
                    f"{self.name} needs the entries of A, and this operator is too large to write out"
                )
            problem = problem.on(problem.block.by_columns())
            problem.watch.check()  # Once time has run out, the entries may be incomplete.
        super().__init__(problem := problem.with_column_means() if two_classes else problem, settings)
        self.likelihood = likelihood = (Probit if two_classes else Gaussian)(problem, settings)
        self.start = np.atleast_2d(problem.zeros() if start is None else start.x)
        (m, _), sides = problem.shape, len(self.start)
        live = int(problem.columns.total(np.count_nonzero(problem.block.scale)))
        self.ladder = Ladder(m * likelihood.first_noise, live, sides, problem.y.dtype.kind == "c")
        self.y_norm = math.sqrt(m * sides)
        if two_classes or sides > 1:
            self.trigger = None  # type: ignore[assignment]

    def use(self, panels: Panels) -> None:
        self.panels, self.factors = panels, self.likelihood.with_covariates(panels.layout.factors)
        self.has_copy = self.problem.compact is not None and self.factors.are_slight(self.problem)

    def unaveraged(self) -> dict[str, Any]:
        """The fields of `Averaging` at the start."""
        x = self.start.reshape(self.problem.zeros().shape)
        fields = {"x": x, "residual": self.y_norm, "step": math.inf, "merit": math.inf, "count": 0}
        return fields | {"start": np.zeros(3), "noise": self.likelihood.first_noise, "share": 0.0}

    @property
    def patience(self) -> float:
        """It falls from 1 in a long run, so that every run ends."""
        return 1 / (1 + (self.count / (_LONG_RUN * type(self).averaged)) ** 2)

    def yardstick(self, now: T) -> float:
        return 1.0

    def step_after(self, count: int) -> float:
        """A step that meets `tol` once enough iterations are averaged. Their error falls as 1 / count."""
        return DEFAULT_TOL * self.averaged / count

    def clue(self, now: T) -> Clue:
        return Clue(now.noise, now.x, now.x, now.noise)

    def answer(
        self, now: T, status: Status, x: Array, noise: float, pooled: list[Pooled], details: dict[str, Any]
    ) -> Outcome:
        """From the mean x, the variance of the noise, and the draws on each cut."""
        problem, likelihood, cuts = self.problem, self.likelihood, self.panels.cuts
        # Each column is judged on the cut in which it lies farther from an edge.
        nearest = np.argmax([cut.margins for cut in cuts], axis=0)
        mean, second, probability, confirmed = (
            np.choose(nearest, [each[k] for each in pooled]) for k in range(4)
        )
        variance = np.maximum(second - squares(mean).sum(axis=0), 0) + squares(x - mean).sum(axis=0)
        variance /= len(x)

        fitted, new_row = problem.forward(x), noise * now.share / (1 - now.share)
        response = self.response(now)
        # Correlated columns vary against each other, so that their own variances are a poor guide.
        typical = np.full(len(variance), problem.columns.total(variance.sum()) / problem.shape[1])
        guide = typical if self.panels.layout.is_local else variance
        x = self.panels.layout.factors.restored(problem, x, guide, response - fitted, noise)
        if self.settings.nonnegative:
            x = np.maximum(x, 0)
        offset = self.factors.removed * self.factors.along(problem, response - fitted) @ self.factors.basis
        factor, coordinates, residual = likelihood.scale(fitted + offset, new_row)
        x, variance = factor * x.reshape(now.x.shape), factor**2 * np.broadcast_to(variance, now.x.shape)
        x = correct_mean(problem, x, variance, noise, self.settings.nonnegative)

        nmse = problem.relative_error(variance, x)
        effects, unconfirmed = problem.columns.total([probability.sum(), probability @ ~confirmed]).tolist()
        agreed = details["rhat"] <= _MOST_RHAT and unconfirmed <= _MOST_UNCONFIRMED * effects
        if not agreed:
            # Chains that do not mix understate the variance. The effects beyond the degrees of freedom
            # are free.
            nmse = max(
                nmse,
                min(UNMIXED * nmse, 1),
                1 - _EFFECTS_PER_DEGREE * now.share * problem.shape[0] / max(effects, 1),
            )
        probability = np.clip(probability, 0, np.where(confirmed, 1, SPLIT))
        # Rows that repeat can be interpolated with far fewer degrees of freedom than there are rows.
        interpolates = now.share >= _INTERPOLATES or (not agreed and noise < _NOISELESS)
        error = math.inf if interpolates else noise + new_row
        reference = Reference(
            x, nmse, _TAIL * nmse, noise * factor**2, Posterior(variance, probability), agreed=agreed
        )
        if not problem.private:
            # Where most rows go into the fit, every column seems to hold an effect.
            crowded = 2 * effects > problem.shape[0]
            reference = reference._replace(
                credible_sets=[] if crowded else self._credible_sets(pooled, probability)
            )
        if self.is_overstrained(now):
            cause = "The columns are correlated beyond the reach of this method's panels"
            reference = reference._replace(nmse=math.nan, tail=math.inf, agreed=False, cause=cause)
        if not problem.watch.stop:
            reference = shared_with_duplicates(problem, reference)
        return Outcome(
            *(self.name, status, reference.x, reference, None if coordinates is not None else noise, error),
            details=details | {"factors": int(np.count_nonzero(self.panels.layout.factors.removed))},
            residual=residual,
            coordinates=coordinates,
        )

    def is_overstrained(self, now: T) -> bool:
        """Whether the schedule's own assumptions fail, so that its variances mean nothing."""
        return False

    def response(self, now: T) -> Array:
        """What the fit is to explain."""
        raise NotImplementedError

    def _credible_sets(self, pooled: list[Pooled], probability: Array) -> list[list[int]]:
        """Those of either cut that cover an effect by that `probability` too. Of two that overlap,
        the smaller."""
        problem, members, sizes = self.problem, [], []
        others = float(problem.columns.total(probability.sum())) - 1
        for cut, own in zip(self.panels.cuts, pooled, strict=True):
            columns, labels = credible_sets(cut, own)
            counts = np.bincount(labels)
            # A set so large that the other effects would fall into it by chance says nothing.
            telling = (counts == 1) | (counts * others < _BY_CHANCE * problem.shape[1])
            kept = telling & (np.bincount(labels, probability[columns]) >= native.COVERAGE)
            order = np.lexsort((columns, labels))
            members.append(columns[order[kept[labels[order]]]] + problem.columns.own.start)
            sizes.append(counts[kept])
        sets: list[list[int]] = []
        taken: set[int] = set()
        flat, lengths = (
            iter(problem.world.concatenate(np.concatenate(each)).tolist()) for each in (members, sizes)
        )
        for found in sorted((list(islice(flat, length)) for length in lengths), key=len):
            if taken.isdisjoint(found):
                sets.append(found)
                taken.update(found)
        return sorted(sets)
