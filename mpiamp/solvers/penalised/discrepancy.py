"""Seeks the penalty at which the lasso's residual has a given norm: Morozov's discrepancy principle."""

import math
from typing import NamedTuple

LONGEST_STRIDE = 0.2
"""A search changes the penalty by at most this factor between two fits, so that each start is warm."""
RESIDUAL_SHARE = 0.1
"""The residual is within this share of `tol` of sigma."""
_LONGEST_NUDGE = 0.7
"""The same limit between two proximal steps."""
_GAIN = 0.5
"""A nudge goes this share of the way that the residual's elasticity suggests, since x lags behind."""
_LEAST_ELASTICITY = 1e-3
"""It stands in for that of an x without nonzeros."""


class Discrepancy(NamedTuple):
    sigma: float
    tol: float

    def secant(
        self, penalty: float, residual: float, last_penalty: float = 0, last_residual: float = 0
    ) -> float:
        """The next penalty after a whole fit, and perhaps an earlier one. It is the same if it serves.

        While the signs of x stay, ||r||^2 is linear in the square of the penalty.
        """
        ratio, run = self.sigma / (residual or self.sigma), 1 - (last_penalty / penalty) ** 2
        if abs(ratio - 1) < RESIDUAL_SHARE * self.tol / 2:
            return penalty
        if last_penalty and run and residual:
            # The share of ||r||^2 that is due to the penalty. It is at most 1, but for inexact fits.
            share = min(max((1 - (last_residual / residual) ** 2) / run, 0.01), 1)
            ratio = math.sqrt(max(1 + (ratio**2 - 1) / share, 0))
        # Columns join as the penalty falls, so a line that is nearly flat would overshoot.
        least = LONGEST_STRIDE if residual > 2 * self.sigma else math.sqrt(LONGEST_STRIDE)
        return penalty * min(max(ratio, least), 1 / LONGEST_STRIDE)


class Feedback:
    """Moves the penalty after each proximal step.

    On ill-conditioned columns x lags so far behind that the residual swings about sigma. So the moves halve
    after a swing that has not halved, and grow back once a swing lasts twice as long as the last.
    """

    def __init__(self) -> None:
        self._pace = 1.0
        self._swing, self._last_swing = 0.0, math.inf
        self._steps = self._last_steps = 0

    def nudged(self, penalty: float, ratio: float, elasticity: float) -> float:
        """The next penalty, given the residual's ratio to sigma, and its elasticity in the penalty."""
        miss, limit = math.log(ratio or _LONGEST_NUDGE), -math.log(_LONGEST_NUDGE)
        if miss * self._swing < 0:
            if abs(self._swing) > self._last_swing / 2:
                self._pace /= 2
            self._swing, self._last_swing = 0.0, abs(self._swing)
            self._steps, self._last_steps = 0, self._steps
        self._swing, self._steps = max(self._swing, miss, key=abs), self._steps + 1
        if self._steps > 2 * self._last_steps:
            self._pace = min(self._pace * (1 + 2 / self._steps), 1)
        way = -miss * max(_GAIN / max(elasticity, _LEAST_ELASTICITY), 1)
        return penalty * math.exp(self._pace * min(max(way, -limit), limit))
