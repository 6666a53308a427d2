"""Sentences that name the cause of a doubt, and the next step."""

from __future__ import annotations

import math

from mpiamp.arrays import energy
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.result import REMEDIES
from mpiamp.solvers.verification.finding import Finding

_PAIRS_NAMED = 3
_LEAST_NOISE = 1e-6
"""Beside less, the rounding of an unfinished fit could pass for an offset."""
_OFFSET, _CHANCE = 0.2, 16
"""An offset is worth a note from this share of the noise's variance, and this many times its own variance."""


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
            f"x is not unique: columns {named}{more} (counting from 0) are duplicates or look-alikes that y "
            "cannot tell apart. Keep one of each, or add rows in which they differ."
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


def lacks_intercept(problem: Problem, outcome: Outcome, finding: Finding) -> bool:
    """Whether the residual has a clear mean. A fit can absorb that at the cost of x, so for an uncertain one
    that of y counts, if the columns of a stored A have none. Collective, but without a pass over A."""
    if problem.is_table or outcome.exact or outcome.status != "converged" or problem.y.ndim > 1:
        return False
    m, y = problem.shape[0], problem.given_y / problem.y_unit
    total, size = problem.rows.total([y.sum(), energy(y)]).tolist()
    own, fitted = total / m, problem.columns.total(problem.column_means @ (finding.x * problem.block.scale))

    def clear(mean: complex, variance: float) -> bool:
        return bool(abs(mean) ** 2 > max(_OFFSET, _CHANCE / m) * variance)

    plain = problem.explicit and problem.block.shift is None and not problem.known.get("structured")
    if outcome.uncertain and plain and clear(own, abs(size) / m - abs(own) ** 2):
        return True
    # The error of x is in the residual too.
    return clear(own - fitted, max(finding.noise, min(finding.nmse, 1), _LEAST_NOISE))
