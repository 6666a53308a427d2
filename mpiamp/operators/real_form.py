"""An operator that is linear only over the real numbers, as one on real vectors."""

from typing import Any

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.devices import to_host


class RealForm:
    """On a complex side, real and imaginary parts alternate."""

    def __init__(self, operator: Any, complex_x: bool, complex_y: bool) -> None:
        self._operator, self._complex_x, self._complex_y = operator, complex_x, complex_y
        self.shape = (int(operator.shape[0]) * (1 + complex_y), int(operator.shape[1]) * (1 + complex_x))

    def matvec(self, x: Array) -> Array:
        return real_parts(self._operator.matvec(x.view(complex) if self._complex_x else x), self._complex_y)

    def rmatvec(self, z: Array) -> Array:
        return real_parts(self._operator.rmatvec(z.view(complex) if self._complex_y else z), self._complex_x)


def real_parts(values: Any, both: bool = True) -> Array:
    """The real parts along the last axis, each followed by its imaginary part if `both` are wanted."""
    values = to_host(values)
    return as_reals(np.ascontiguousarray(values, complex)) if both else np.real(values)
