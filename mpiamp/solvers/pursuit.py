"""Stagewise pursuit, for a matrix with so few entries in a column that AMP oscillates for ever.

Each iteration takes in the columns that the residual points to, fits by least squares, and drops those that
the fit can spare. It costs one pass over A, and little else while x has few nonzeros.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.linalg import cg
from mpiamp.problem.axis import Axis
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.resplit import tall_by_rows
from mpiamp.problem.state import LikeY
from mpiamp.result import Status
from mpiamp.solvers.control import SMALLEST_VARIANCE
from mpiamp.solvers.finish import Clue, Trigger
from mpiamp.solvers.iteration import Iterate, Iteration

_SHARE_OF_TOP = 0.4
"""A column joins only with this share of the largest gradient. One that merely shares a row with a true
column mostly has less."""
_SLACK = 0.02
"""Least squares stops at this ratio of gradient to residual, since the support will change again."""
_LEAST_GAIN = 0.005
"""An iteration that removes less than this share of the residual's energy is fitting noise."""
_MOST_USED = 0.35
"""With more nonzeros than this share of the rows, greedy selection is unreliable."""
_WEAK = 3.0
"""An entry whose square is within this factor of the threshold could as well have been missed."""
_MOST_WEAK = 0.3
"""If more than this share of the entries are weak, many others were missed, and x is not sparse enough."""
_NEGLIGIBLE_LOG_ODDS = 3.0
"""An entry stays zero if the odds are so far against it."""


@dataclass(frozen=True)
class PursuitIterate(Iterate):
    r: LikeY
    level: float
    """The square that an entry needs."""


class Pursuit(Iteration[PursuitIterate]):
    name, limit, trigger = "pursuit", 50, Trigger(first=1e-8, last=1e-6)

    def first(self) -> PursuitIterate:
        problem = self.problem
        return PursuitIterate(problem.zeros(), self.y_norm, math.inf, self.y_norm**2, problem.y, 0.0)

    def advance(self, old: PursuitIterate, damping: float) -> PursuitIterate:
        problem, m, index = self.problem, self.problem.shape[0], np.flatnonzero(old.x != 0)
        gradient = np.abs(problem.adjoint(old.r) if len(index) or self.count else problem.correlation)
        gradient[index] = 0
        top = float(problem.columns.gather_product(gradient.max(initial=0, keepdims=True)).max())
        level = self._level(problem.columns, old.x[index], old.merit)
        index = problem.covered(
            np.concatenate([index, np.flatnonzero(gradient > max(level**0.5, _SHARE_OF_TOP * top))])
        )
        if not 0 < problem.columns.count(index) < m / 2:
            return PursuitIterate(old.x, old.residual, 0.0, old.merit, old.r, math.inf)
        part, x = problem.restricted(index), problem.zeros()
        if tall := tall_by_rows(part):
            values, r, merit, level = self._fit(tall, problem.columns.gather(old.x[index]))
            x[index], r = values[problem.columns.place(len(index))], tall.rows.gather(r)
        else:
            x[index], r, merit, level = self._fit(part, old.x[index])
        step = math.inf if merit < (1 - _LEAST_GAIN) * old.merit else 0.0
        return PursuitIterate(x, math.sqrt(merit), step, merit, r, level)

    def _fit(self, part: Problem, start: Array) -> tuple[Array, Array, float, float]:
        """x on the part's columns that stand out, its residual, the energy of that, and the level."""
        values, r = cg.least_squares(part, start, part.y, _SLACK)
        level = self._level(part.columns, values, part.norm(r) ** 2)
        kept, x = part.covered(np.flatnonzero(np.abs(values) ** 2 > level)), np.zeros_like(values)
        x[kept], r = cg.least_squares(part.restricted(kept), values[kept], part.y, _SLACK)
        return x, r, part.norm(r) ** 2, level

    def _level(self, columns: Axis, values: Array, misfit: float) -> float:
        """Where the odds of a nonzero are even, under a Gaussian slab."""
        (m, n), parts = self.problem.shape, values.itemsize // 8
        count, size = columns.total([len(values), energy(values)]).tolist()
        noise = max(
            misfit / max(m - count, 1),
            (self.settings.noise_variance or 0) / self.problem.y_unit**2,
            SMALLEST_VARIANCE,
        )
        return noise * (2 / parts * math.log(n / (count + 1) + 1) + math.log1p(size / (count + 1) / noise))

    def clue(self, now: PursuitIterate) -> Clue:
        tau2 = now.merit / self.problem.shape[0]
        return Clue(tau2, now.x, now.x, tau2)

    def outcome(self, now: PursuitIterate, status: Status) -> Outcome:
        m, sizes = self.problem.shape[0], np.abs(now.x[now.x != 0]) ** 2
        count, weak = self.problem.columns.total(
            [len(sizes), np.count_nonzero(sizes < _WEAK * now.level)]
        ).tolist()
        lost = status == "converged" and not (weak < _MOST_WEAK * count and count < _MOST_USED * m)
        noise = now.merit / (m - count)
        error = math.inf if lost else noise * (1 + (count + weak) / m)
        x = self._posterior_mean(now, noise, 1 - count / m) if status == "converged" and not lost else now.x
        return Outcome(self.name, "diverged" if lost else status, x, None, noise, error)

    def _posterior_mean(self, now: PursuitIterate, noise: float, unspanned: float) -> Array:
        """Weighs each entry by its probability of being nonzero, which gains on those near the level.

        A column outside the support would join with its correlation with the residual, over the share of it
        that the support leaves `unspanned`. The fit has left it out, so its odds are at most even.
        """
        gradient, parts = self.problem.adjoint(now.r), now.x.itemsize // 8
        variance, level = max(noise, SMALLEST_VARIANCE) / unspanned, now.level / unspanned
        width = 2 * variance / parts
        least = max(level - width * _NEGLIGIBLE_LOG_ODDS, 0) * unspanned**2
        index = np.flatnonzero((now.x != 0) | (squares(gradient) > least))
        x, outside = self.problem.zeros(), now.x[index] == 0
        values = np.where(outside, gradient[index] / unspanned, now.x[index])
        log_odds = (squares(values) - level) / width
        x[index] = values * np.where(outside & (log_odds > 0), 0.5, (1 + np.tanh(log_odds / 2)) / 2)
        return x
