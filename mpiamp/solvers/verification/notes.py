"""Sentences that name the cause of a doubt, and the next step."""

from __future__ import annotations

import math

from mpiamp.arrays import Array, energy
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import REMEDIES
from mpiamp.solvers.verification.finding import Finding

_PAIRS_NAMED = 3
_OFFSET, _CHANCE = 0.2, 25
"""An offset is worth a note from this share of the residual's energy, and this many times its own variance."""


def on_doubt(outcome: Outcome, finding: Finding | None, sure: bool, offset: bool) -> list[str]:
    """`sure` says whether the finding's own x is beyond doubt. Not collective."""
    notes, pairs = [], finding.alike if finding else ()
    if offset:
        notes.append(
            "y has a constant offset that A does not explain: fit it with intercept=True, or --intercept."
        )
    if pairs:
        named = ", ".join(f"{one} and {other}" for one, other in pairs[:_PAIRS_NAMED])
        more = f", and {len(pairs) - _PAIRS_NAMED} more pairs," * (len(pairs) > _PAIRS_NAMED)
        notes.append(
            f"x is not unique: columns {named}{more} (counting from 0) are duplicates or look-alikes that y cannot "
            "tell apart. Keep one of each, or add rows in which they differ."
        )
    if not outcome.uncertain:
        return notes
    if outcome.status != "converged":
        cause = f"The method {REMEDIES[outcome.status]}"
    elif offset or pairs:
        cause = "The offset hides x" if offset else "Look-alike columns share its entries"
    elif finding and finding.cause:
        cause = finding.cause
    elif sure:
        cause = "The data pin x down better than this answer does; the method auto makes more of them"
    else:
        cause = "There are too few rows, or too much noise, to pin x down"
    size = (
        "cannot be estimated" if outcome.nmse is None else f"is {10 * math.log10(outcome.nmse):.1f} dB (NMSE)"
    )
    return [
        f"The answer is uncertain: its {'' if outcome.nmse is None else 'estimated '}error {size}. {cause}.",
        *notes,
    ]


def lacks_intercept(problem: Problem, outcome: Outcome, tabular: bool) -> bool:
    """Whether the residual has a clear mean. A fit can absorb that at the cost of x, so for an uncertain one
    on a `tabular` A, whose columns have no mean, that of y counts. Collective."""
    if problem.is_table or outcome.exact or problem.y.ndim > 1:
        return False

    def has_mean(values: Array) -> bool:
        total, size = problem.rows.total([values.sum(), energy(values)]).tolist()
        along = abs(total) ** 2 / problem.shape[0]
        return bool(along > max(_OFFSET * abs(size), _CHANCE * (abs(size) - along) / problem.shape[0]))

    if not has_mean(problem.given_y):
        return False
    whole = problem.with_column_means()
    return tabular or has_mean(whole.y - whole.forward(outcome.x))
