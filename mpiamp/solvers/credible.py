"""Credible sets: groups of correlated columns that hold an effect with probability 0.95.

Nothing here communicates.
"""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array

COVERAGE = 0.95
PURITY = 0.5
"""The least correlation, of either sign, of a member with the set's likeliest column."""
_SATURATED = 0.995
"""The coverage at which a neighbourhood holds all of an effect. A wider one would reach for another."""


def credible_sets(probability: Array, supports: Array, correlations: Array) -> list[Array]:
    """Disjoint sets, each with its likeliest column first. `supports` has a row for each draw."""
    free, sizes = (probability > 0) & (probability < COVERAGE), np.abs(correlations)
    sets = list(np.flatnonzero(probability >= COVERAGE)[:, np.newaxis])
    hopeful = free & ((sizes >= PURITY) @ (probability * free) >= COVERAGE)

    def coverage(members: Array) -> Array:
        """Of each first so many. The sum of their probabilities counts twice a draw with two effects."""
        twice = np.maximum(np.cumsum(supports[:, members], axis=1) - 1, 0).mean(axis=0)
        return np.asarray(np.cumsum(probability[members]) - twice)

    while hopeful.any():
        lead = int(np.argmax(probability * hopeful))
        near = np.flatnonzero(free & (sizes[lead] >= PURITY))
        near = near[np.argsort(-sizes[lead, near], kind="stable")]
        near = near[: 1 + np.argmax(np.append(coverage(near) >= _SATURATED, True))]
        hopeful[near] = hopeful[lead] = False
        near = near[np.argsort(-probability[near], kind="stable")]
        if (enough := coverage(near) >= COVERAGE).any():
            sets.append(members := near[: 1 + np.argmax(enough)])
            free[members] = False
    return sets
