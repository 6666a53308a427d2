"""The last resort: convex fits that cannot diverge, tuned and blended on held-out rows.

Runs under either split. `paths` makes the fits, and `selection` weighs them.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from mpiamp.arrays import Array
from mpiamp.checkpoint.state import State
from mpiamp.linalg.gram import ShortGram
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import Stopped
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers import exact, polish
from mpiamp.solvers.elastic_net import takes_all
from mpiamp.solvers.folds import Folds
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.paths import NetPath, best_ridge
from mpiamp.solvers.selection import blend, choose
from mpiamp.solvers.validation import CLEAR_LEAD, FAIR_LEAD, Candidate, lead, mean_square
from mpiamp.solvers.vamp import Vamp

_DEFAULT_LIMIT = 1_000_000
"""Every stage ends by itself."""
_STAGES = ("ridge", "lasso", "elastic net", "vamp")
_FEW_COLUMNS = 350
_VAMP_ITERATIONS = 60
_FIRST_FINISH = 1e-2
"""The held-out error at which an exactly sparse answer is first looked for."""


def solve(problem: Problem, settings: Settings, monitor: Monitor) -> Outcome:
    """Collective."""
    return run(problem, ShortGram(problem.with_column_means()), settings, monitor, with_vamp=False)


def run(problem: Problem, gram: ShortGram, settings: Settings, monitor: Monitor, with_vamp: bool) -> Outcome:
    """As `solve`, with the Gram matrix of `with_means(problem)`, and VAMP among the candidates if asked."""
    return _Contest(problem, gram, settings, monitor, with_vamp).run()


def verdict(outcome: Outcome) -> str:
    """What the held-out rows said, in a clause."""
    if outcome.exact:
        return "the lasso led to a sparse x that explains y to rounding"
    weights = outcome.details["weights"]
    if list(weights) == ["zero"]:
        return "nothing predicted held-out rows better than chance would, so x is zero"
    shares = ", ".join(f"{weight:.0%} {name}" for name, weight in weights.items())
    return f"held-out rows were best predicted by {shares if len(weights) > 1 else next(iter(weights))}"


class _Contest:
    def __init__(
        self, problem: Problem, gram: ShortGram, settings: Settings, monitor: Monitor, with_vamp: bool
    ) -> None:
        self._balanced, self.problem, self._gram = problem, gram.problem, gram
        self.settings, self.monitor, self._with_vamp = settings, monitor, with_vamp
        self._resumed = monitor.begin("descent", _DEFAULT_LIMIT)
        self.folds = Folds(self.problem, settings.seed)
        errors = self.problem.y
        if self.folds.count > 1:
            errors = self.folds.held_out(self.folds.stack.centre(np.tile(errors, (self.folds.count + 1, 1))))
        error = mean_square(problem, errors)
        self._candidates = {"zero": Candidate(problem.zeros(), errors, error, error)}
        self._stage, self._finish_below = 0, _FIRST_FINISH * settings.finish
        self._path: NetPath | None = None
        self._shown: tuple[Candidate | None, float] = (None, 0.0)
        self._vamp: Outcome | None = None
        if (state := self._resumed) is not None:
            stage, with_vamp, self._finish_below = state.replicated["contest"].tolist()
            self._stage, self._with_vamp = int(stage), bool(with_vamp)
            self._candidates = Candidate.restore_all(state)

    def run(self) -> Outcome:
        try:
            while self._stage < len(_STAGES) and self.folds.count > 1:
                if (x := self._run_stage(_STAGES[self._stage])) is not None:
                    return exact.outcome("descent", x, Outcome("descent", "converged", x))
                self._stage, self._path, self._resumed = self._stage + 1, None, None
        except Stopped as stopped:
            return self._outcome(stopped.status)
        return self._outcome("converged")

    def _run_stage(self, stage: str) -> Array | None:
        """Returns an exactly sparse x, should one turn up."""
        if stage == "ridge":
            if not self.settings.nonnegative and self._gram.affordable(copies=4):
                self._offer(stage, best_ridge(self.folds, self._gram, self._tick))
            self._gram.forget()
        elif stage == "vamp":
            if self._with_vamp:
                self._validate_vamp()
        elif stage == "lasso":
            return self._follow_path(stage, 0.0)
        elif share := self._ridge_share():
            return self._follow_path(stage, share)
        return None

    def _ridge_share(self) -> float:
        """Of the elastic net; 0 if it is not worth its time."""
        problem, relaxed, lasso = self.problem, self._candidates["relaxed lasso"], self._candidates["lasso"]
        if lead(problem, relaxed.errors, lasso.errors) > 2 * CLEAR_LEAD:
            return 0.0
        if takes_all(self.folds) or problem.columns.total(np.count_nonzero(lasso.x)) <= _FEW_COLUMNS:
            return 9.0
        # It would use thousands of columns, and add little to a blend of lasso and ridge.
        return 0.0 if "ridge" in self._candidates else 2.0

    def _follow_path(self, name: str, ridge_share: float) -> Array | None:
        self._path = path = NetPath(self.folds, ridge_share, self.settings.nonnegative, self._tick)
        if self._resumed is not None and "path" in self._resumed.replicated:
            path.restore(self._resumed)
        while not path.finished:
            self._offer(name, path.advance())
            if name == "lasso":
                self._offer("relaxed lasso", relaxed := path.relaxed())
                if (x := self._try_finish(relaxed, path.finished)) is not None:
                    return x
            self._tick()
        return None

    def _try_finish(self, candidate: Candidate, last_chance: bool) -> Array | None:
        if not candidate.typical < (
            _FIRST_FINISH * self.settings.finish if last_chance else self._finish_below
        ):
            return None
        self._finish_below = candidate.typical / 100
        index = polish.significant(self._balanced, candidate.x, candidate.typical / 10)
        return exact.from_support(self._balanced, index, candidate.x, self.settings)

    def _validate_vamp(self) -> None:
        """Cross-validate VAMP, and give up on it once it falls behind."""
        problem, folds = self.problem, self.folds
        incumbent = blend(problem, self._candidates, choose(problem, self._candidates))
        fits, errors = [], np.zeros_like(problem.y)
        for member in range(folds.count + 1):
            vamp = Vamp(self._gram, folds.member(member), self.settings, tentative=True)
            verdict, whole = None, member == folds.count
            while verdict is None and (whole or vamp.course.iteration < _VAMP_ITERATIONS):
                verdict = vamp.advance()
                self._tick()
            fits.append(vamp.now.x)
            if whole:
                self._vamp = vamp.outcome("converged")
            else:
                held, seen = folds.labels == member, folds.labels <= member
                errors[held] = vamp.rows.centre(problem.y - problem.forward(vamp.now.x))[held]
                if lead(problem, errors[seen], incumbent.errors[seen]) < -FAIR_LEAD / 2:
                    return
            del vamp
        self._offer("vamp", Candidate.of(folds, np.array(fits), errors, 0.0))

    def _offer(self, name: str, candidate: Candidate) -> None:
        if name not in self._candidates or candidate.beats(self.problem, self._candidates[name]):
            self._candidates[name] = candidate

    def _tick(self) -> None:
        best = min(sorted(self._candidates.items()), key=lambda item: item[1].error)[1]
        if best is not self._shown[0]:
            self._shown = (best, self.problem.residual(best.x))
        if stop := self.monitor.step(self._shown[1], best.x, self._snapshot):
            raise Stopped(stop)

    def _snapshot(self) -> State:
        state = State(
            replicated={"contest": np.array([self._stage, self._with_vamp, self._finish_below], float)}
        )
        for name, candidate in self._candidates.items():
            candidate.save(name, state)
        if self._path is not None:
            self._path.save(state)
        return state

    def _outcome(self, status: Status) -> Outcome:
        problem, rows = self.problem, self.problem.shape[0]
        weights = choose(problem, self._candidates)
        choice = blend(problem, self._candidates, weights)
        unit = problem.y_unit**2
        details = {
            "folds": self.folds.count,
            "weights": weights,
            "held_out_mse": choice.error * unit,
            "candidates": {
                name: {"held_out_mse": candidate.error * unit, "penalty": candidate.penalty}
                for name, candidate in sorted(self._candidates.items())
            },
        }
        if self._vamp is not None and list(weights) == ["vamp"]:
            return replace(self._vamp, status=status, details=self._vamp.details | details)
        # A fit with d degrees of freedom shrinks the noise by (1 - d / m) on its own rows, and magnifies it
        # by as much on others. What exceeds the noise there is error in x; errors that cancel in A x show
        # only as scatter among the folds.
        held_out = choice.typical if choice.typical < choice.error / 2 else choice.error
        noise = min(math.sqrt(held_out / rows) * problem.residual(choice.x), held_out)
        error = max(rows * (held_out - noise), choice.scatter)
        if list(weights) == ["zero"]:
            error = rows * choice.error
        return Outcome("descent", status, choice.x, None, noise, error, details=details)
