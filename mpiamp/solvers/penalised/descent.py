"""The last resort: convex fits that cannot diverge, tuned and blended on held-out rows.

`path` makes the fits, and `blend` weighs them. An iteration is one penalty of a path, or a whole other stage.
"""

import math
from dataclasses import dataclass

import numpy as np

from mpiamp.linalg import cg
from mpiamp.linalg.gram import ShortGram
from mpiamp.problem.folds import Folds
from mpiamp.problem.outcome import HeldOut, Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State, unpack
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.finish import Clue, Trigger
from mpiamp.solvers.iteration import Iterate, Iteration
from mpiamp.solvers.penalised.blend import Weights, blend, choose
from mpiamp.solvers.penalised.path import NetPath, PathState, best_ridge
from mpiamp.solvers.penalised.validation import CLEAR_LEAD, Candidate, lead, mean_square
from mpiamp.solvers.penalised.working_set import takes_all

_STAGES = ("ridge", "lasso", "elastic net")
_GROUPING = 9.0
"""The elastic net's l2 penalty over its l1 penalty, high enough for correlated columns to enter together."""
_FEW_COLUMNS = 350
"""If the lasso uses more columns than this, such an elastic net would use thousands."""
_LIGHT_GROUPING = 2.0
"""It then has this ratio, which keeps its working set affordable."""


@dataclass(frozen=True)
class _Progress:
    stage: int
    candidates: dict[str, Candidate]
    path: PathState | None


class Descent(Iteration[Iterate]):
    """Until the end its iterate is the candidate with the least held-out error."""

    name, trigger = "descent", Trigger(first=1e-2, last=1e-2)

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem := problem.with_column_means(), settings)
        self.y_norm = problem.norm(problem.y)
        self._folds = folds = Folds(problem, settings.seed)
        errors = (
            folds.held_out(folds.stack.centre(np.tile(problem.y, (folds.count + 1, 1))))
            if folds.count > 1
            else problem.y
        )
        error = mean_square(problem, errors)
        self._candidates = {"zero": Candidate(problem.zeros(), errors, error, error)}
        self._stage = 0 if folds.count > 1 else len(_STAGES)
        self._path: NetPath | None = None
        self._clue: Clue | None = None
        self._answer: Outcome | None = None

    def first(self) -> Iterate:
        return Iterate(self.problem.zeros(), self.y_norm, math.inf, math.inf)

    def advance(self, old: Iterate, damping: float) -> Iterate:
        self._clue = None
        while self._stage < len(_STAGES) and not self._work(_STAGES[self._stage]):
            pass
        best = self._candidates[self._leader()]
        if self._stage == len(_STAGES):
            self._answer = self._blended(choose(self.problem, self._candidates), "converged")
            return Iterate(self._answer.x, self.problem.residual(self._answer.x), 0.0, best.error)
        return Iterate(
            best.x, old.residual if best.x is old.x else self.problem.residual(best.x), math.inf, best.error
        )

    def clue(self, now: Iterate) -> Clue | None:
        return self._clue

    def memory(self) -> _Progress:
        return _Progress(self._stage, dict(self._candidates), self._path.state() if self._path else None)

    def recall(self, state: State) -> None:
        if stored := unpack(_Progress, state, "memory"):
            self._stage, self._candidates = min(stored.stage, len(_STAGES)), stored.candidates
            if stored.path:
                self._path = NetPath(self._folds, self._ridge_share(), self.settings, stored.path)

    def _work(self, stage: str) -> bool:
        """Goes on with that stage. Returns False if it had nothing to do."""
        gram, worked = ShortGram(self.problem), False
        if stage == "ridge":
            if worked := not self.settings.nonnegative and gram.affordable(for_folds=True):
                self._offer(stage, best_ridge(self._folds))
            gram.forget()
        elif self._path or (share := self._ridge_share()) or stage == "lasso":
            self._path = path = self._path or NetPath(self._folds, share, self.settings)
            if worked := not path.finished:
                self._offer(stage, path.advance())
            if worked and stage == "lasso":
                self._offer("relaxed lasso", relaxed := path.relaxed())
                self._clue = Clue(relaxed.typical, relaxed.x, relaxed.x, relaxed.typical / 10, path.finished)
            if not path.finished:
                return True
        self._stage, self._path = self._stage + 1, None
        return worked

    def _ridge_share(self) -> float:
        """Of the present stage's path. For the elastic net, 0 means that it is not worth its time."""
        if _STAGES[self._stage] == "lasso":
            return 0.0
        problem, relaxed, lasso = self.problem, self._candidates["relaxed lasso"], self._candidates["lasso"]
        if lead(problem, relaxed.errors, lasso.errors) > 2 * CLEAR_LEAD:
            return 0.0
        if takes_all(self._folds) or problem.columns.total(np.count_nonzero(lasso.x)) <= _FEW_COLUMNS:
            return _GROUPING
        return (
            0.0 if "ridge" in self._candidates else _LIGHT_GROUPING
        )  # It adds little to a blend with ridge.

    def _offer(self, name: str, candidate: Candidate) -> None:
        if name not in self._candidates or candidate.beats(self.problem, self._candidates[name]):
            self._candidates[name] = candidate

    def _leader(self) -> str:
        return min(sorted(self._candidates), key=lambda name: self._candidates[name].error)

    def outcome(self, now: Iterate, status: Status) -> Outcome:
        if self._answer is not None:
            return self._answer
        by_atol = status == "converged" and now.step > 0
        return self._blended(
            {self._leader(): 1.0} if by_atol else choose(self.problem, self._candidates), status
        )

    def _blended(self, weights: Weights, status: Status) -> Outcome:
        problem, rows, unit = self.problem, self.problem.shape[0], self.problem.y_unit**2
        choice = blend(problem, self._candidates, weights)
        each = {
            name: {"held_out_mse": fit.error * unit, "penalty": fit.penalty}
            for name, fit in sorted(self._candidates.items())
        }
        details = {
            "folds": self._folds.count,
            "weights": weights,
            "held_out_mse": choice.error * unit,
            "candidates": each,
        }
        # A fit with d degrees of freedom shrinks the noise by (1 - d / m) on its own rows, and magnifies it
        # by as much on others.
        x, held_out = choice.x, choice.typical if choice.typical < choice.error / 2 else choice.error
        noise = min(math.sqrt(held_out / rows) * problem.residual(x), held_out)
        if self.settings.noise_variance is not None:
            noise = self.settings.noise_variance / unit
            if status == "converged" and not self.settings.nonnegative:
                # Morozov's discrepancy principle: what the given noise cannot account for is signal.
                x = cg.least_squares(
                    problem, x, problem.y, 0.0, enough=noise * (1 + 3 * math.sqrt(2 / rows))
                )[0]
        return Outcome(self.name, status, x, HeldOut(), noise, held_out, details)
