"""Credible sets, from the supports that the chain drew.

Adding up probabilities would count twice the draws in which two of a set's columns have an effect.
"""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import Array
from mpiamp.solvers.gibbs.lookalikes import ALIKE, Sample

_COVERAGE, _LARGEST_SET = 0.95, 100
_LEAST_FOR_SEED = 0.025
"""The share of the draws in which a set's best column has an effect. Chance lifts it above 1 / 100."""
_MOST_SEEDS, _MOST_CANDIDATES = 1000, 4000
"""The most often drawn columns, which may start a set and join one. These limits bound time and memory."""


def credible_sets(supports: Array, columns: int, sample: Sample) -> list[list[int]]:
    """Disjoint sets of look-alike columns, each with an effect in 95% of the draws. Collective.

    `supports` has a row of packed bits for each draw.
    """
    counts = sum((np.unpackbits(each, count=columns) for each in supports), np.zeros(columns, np.int32))
    index = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MOST_CANDIDATES)]
    needed, counts = _COVERAGE * len(supports), counts[index]
    drawn = (supports[:, index // 8] >> (7 - index % 8).astype(np.uint8) & 1).T.astype(bool)
    lines = sample.unit_lines(index)
    seeds = min(int(np.sum(counts >= _LEAST_FOR_SEED * len(supports))), _MOST_SEEDS)
    alike = sample.likeness(lines[:seeds], lines) >= ALIKE
    alike[range(seeds), range(seeds)] = True
    free, sets = np.ones(len(index), bool), []
    for seed in np.flatnonzero(alike @ counts >= needed):
        near = np.flatnonzero(alike[seed] & free)
        if not free[seed] or drawn[near].any(axis=0).sum() < needed:
            continue
        members, covered = [seed], drawn[seed]
        while covered.sum() < needed and len(members) < _LARGEST_SET:
            if not (gains := np.count_nonzero(drawn[near] & ~covered, axis=1)).any():
                break
            members.append(best := near[gains.argmax()])
            covered = covered | drawn[best]
            near = near[sample.likeness(lines[best], lines[near]) >= ALIKE]
        if covered.sum() >= needed:
            free[members] = False
            sets.append(sorted(index[members].tolist()))
    return sets
