"""The array type of every signature, and the one reduction that every solver needs."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def energy(vector: Array) -> float:
    """The sum of squared magnitudes."""
    return float(np.vdot(vector, vector).real)
