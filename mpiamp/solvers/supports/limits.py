"""Where supports can be searched and sampled, and how to read the draws. It loads none of that code."""

from __future__ import annotations

import math

from mpiamp.problem.problem import Problem

TAIL_FACTOR = 5
"""An error is at least its far tail over this factor, so that a rival explanation counts."""
QUICK_ENTRIES = 4e5
"""Up to this size, sampling takes no longer than VAMP or the lasso."""
SPLIT = 0.9
"""A large entry with a lower probability may have a look-alike."""
_ENTRIES, _PRODUCTS = 1 << 21, 1100
"""The most that may be gathered, and spent on writing out an operator."""
_MOST_ROWS, _FEWEST_COLUMNS = 8000, 500
"""For a shortlist, which then takes under 64 MB and is shorter than A."""


def gatherable(problem: Problem) -> bool:
    """Whether A may be gathered on every rank, and searched in about a second. Not collective."""
    cheap = problem.explicit or min(problem.shape) <= _PRODUCTS
    return math.prod(problem.shape) <= _ENTRIES and cheap and not problem.private


def can_shortlist(problem: Problem) -> bool:
    """Whether some hundreds of its columns may be. Not collective."""
    m, n = problem.shape
    return (
        m <= _MOST_ROWS
        and n > _FEWEST_COLUMNS
        and problem.explicit
        and not (problem.private or problem.thin or problem.y.ndim > 1)
    )
