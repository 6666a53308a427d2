"""Sentences that name the cause of a doubt, and the next step."""

import math

from mpiamp.arrays import energy
from mpiamp.problem.outcome import Outcome, Reference
from mpiamp.problem.problem import Problem
from mpiamp.result import REMEDIES

_PAIRS_NAMED = 3
"""More would make the note hard to read."""
_LEAST_NOISE = 1e-6
"""Beside less, the rounding of an unfinished fit could pass for an offset."""
_OFFSET = 0.2
"""An offset is worth a note from this share of the noise's variance."""
_CHANCE = 16
"""Its square must also be this many times its own variance."""


def on_doubt(
    outcome: Outcome,
    nmse: float | None,
    uncertain: bool,
    reference: Reference | None,
    sure: bool,
    offset: bool,
) -> list[str]:
    """`sure` says whether the reference's own x is beyond doubt. Not collective."""
    notes, pairs = [], reference and reference.duplicates
    if offset:
        notes.append(
            "y has a constant offset that A does not explain: fit it with intercept=True, or --intercept."
        )
    if reference and not reference.agreed:
        notes.append("The sampler's chains disagree, so its probabilities and credible sets may be off.")
    if pairs:
        named = ", ".join(f"{one} and {other}" for one, other in pairs[:_PAIRS_NAMED])
        more = f", and {len(pairs) - _PAIRS_NAMED} more pairs," * (len(pairs) > _PAIRS_NAMED)
        notes.append(
            f"x is not unique: columns {named}{more} (counting from 0) are so nearly collinear that y "
            "cannot tell them apart. Keep one of each, or add rows in which they differ."
        )
    if not uncertain:
        return notes
    if outcome.status != "converged":
        cause = f"The method {REMEDIES[outcome.status]}"
    elif offset or pairs:
        cause = "The offset hides x" if offset else "Collinear columns share its entries"
    elif reference and reference.cause:
        cause = reference.cause
    elif sure:
        cause = "The data pin x down better than this answer does"
    else:
        cause = "There are too few rows, or too much noise, to pin x down"
    size = (
        "error cannot be estimated"
        if nmse is None
        else f"estimated error is {10 * math.log10(nmse):.1f} dB (NMSE)"
    )
    return [f"The answer is uncertain: its {size}. {cause}.", *notes]


def lacks_intercept(problem: Problem, outcome: Outcome, reference: Reference, uncertain: bool) -> bool:
    """Whether the residual has a clear mean. A fit can absorb that at the cost of x, so for an uncertain one
    that of y counts, if the columns of a stored A have none. Collective, but without a pass over A."""
    if problem.has_fixed_effects or outcome.exact or outcome.status != "converged" or problem.y.ndim > 1:
        return False
    m, y, means = (
        problem.shape[0],
        problem.given_y / problem.y_unit,
        problem.column_means * problem.block.scale,
    )
    total, size = problem.rows.total([y.sum(), energy(y)]).tolist()
    own, (fitted, reach) = total / m, problem.columns.total([means @ reference.x, energy(means)])

    def clear(mean: complex, variance: float) -> bool:
        return bool(abs(mean) ** 2 > max(_OFFSET, _CHANCE / m) * variance)

    # An x of the energy of y, on columns at random, gives it a mean of that variance.
    plain = (
        problem.explicit
        and problem.block.shift is None
        and abs(own) ** 2 > _CHANCE * abs(reach) * m / problem.shape[1]
    )
    if uncertain and plain and clear(own, abs(size) / m - abs(own) ** 2):
        return True
    # The error of x is in the residual too.
    return clear(own - fitted, max(reference.noise, min(reference.nmse, 1), _LEAST_NOISE))
