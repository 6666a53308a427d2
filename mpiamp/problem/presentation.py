"""Between the forms in which an operator's users hold x and y, and the flat vectors that are solved.

Those forms are pictures, for an operator that declares its `dims` and `dimsd`, and complex numbers on a side
of an operator that is linear only over the reals. Nothing here communicates.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.operators.real_form import real_parts
from mpiamp.problem.inputs import as_block, as_measurements, as_numbers
from mpiamp.problem.pictures import MOST_AXES
from mpiamp.result import Result
from mpiamp.settings import Settings


class Presentation:
    """Has `block`, `y`, `settings` and `truth` for the flat problem. x is returned as a picture if
    `x_shape` is given, or if y or `start` is one."""

    def __init__(self, A: Any, y: Any, settings: Settings, truth: Any) -> None:
        self.block, self.y, self.settings, self.truth = as_block(A), y, settings, truth
        self._shape = self.dims = tuple(settings.x_shape or ())
        if self.block.explicit and not self._shape:
            return
        if settings.is_picture and not self.block.explicit:  # Pixels share their units.
            self.block = self.block.without_norms()
        m, n = getattr(A, "shape", self.block.shape)
        dims, dimsd = self._shape or _declared(A, "dims", n), _declared(A, "dimsd", m)
        if self._shape and np.size(y) == m > max(np.shape(y), default=m):
            dimsd = np.shape(y)  # Such as a blurred picture, or a sinogram.
        self.dims = dims if math.prod(dims) == n else ()
        if self._shape or _is_shaped(y, dimsd) or _is_shaped(settings.start, dims):
            self._shape = self.dims
        self.y, self.truth = _flat(y, dimsd), _flat(truth, dims)
        self._change(lambda values: _flat(values, dims), "start", "penalty_weights", "groups")
        self._change(lambda values: _flat(values, dimsd), "weights", "counts", "background")
        if self.block.paired or self.block.paired_rows:
            self._in_real_form(m)

    def with_dims_as_shape(self) -> Settings:
        """The settings, with an operator's `dims` for `x_shape` if those are a picture's or a volume's."""
        settings, axes = self.settings, sum(side > 1 for side in self.dims)
        implied = settings.x_shape is None and settings.suits_pictures and 1 < axes <= MOST_AXES
        return replace(settings, x_shape=list(self.dims)) if implied else settings

    def of(self, result: Result) -> Result:
        """The flat problem's result, as the user holds x."""
        (m, n), paired = result.shape, self.block.paired
        result.shape = m // (1 + self.block.paired_rows), n // (1 + paired)
        if self.block.paired_rows and result.noise_variance:
            result.noise_variance *= 2
        for details in result.details.get("each", [result.details]) if self.block.paired_rows else ():
            if "outliers" in details:
                details["outliers"] = sorted({row // 2 for row in details["outliers"]})
        result.first_column //= 1 + paired
        for name, join in (("x", _complex), ("variance", np.add), ("support_probability", np.maximum)):
            if (values := getattr(result, name)) is not None:
                values = join(values[0::2], values[1::2]) if paired else values
                values = values.reshape(*self._shape, *values.shape[1:]) if self._shape else values
                setattr(result, name, values)
        return result

    def _in_real_form(self, rows: int) -> None:
        y, block = as_measurements(self.y, rows), self.block
        if block.paired_rows:
            self._refuse("a complex y", "intercept", "covariates")
            self._change(lambda variance: variance / 2, "noise_variance")
            self._change(_twice, "weights", "counts")
        elif np.imag(y).any():
            raise InputError("the products of A are real, but y is complex")
        self.y = real_parts(y.T, block.paired_rows).T
        if block.paired:
            scaled = ["scale_columns"] * (self.settings.method == "lasso")
            self._refuse("a complex x", "nonnegative", "sparsity", *scaled)
            self._change(lambda variance: variance / 2, "variance")
            self._change(_twice, "penalty_weights", "groups")
            self._change(lambda start: real_parts(as_numbers(start, "start").T).T, "start")
            self.truth = None if self.truth is None else real_parts(np.transpose(self.truth)).T

    def _change(self, how: Callable[[Any], Any], *names: str) -> None:
        given = {name: how(value) for name in names if (value := getattr(self.settings, name)) is not None}
        self.settings = replace(self.settings, **given) if given else self.settings

    def _refuse(self, side: str, *names: str) -> None:
        for name in names:
            if (value := getattr(self.settings, name)) is not None and value is not False:
                raise InputError(f"A is linear only over the reals, with {side}, so {name} cannot be used")


def _declared(A: Any, name: str, size: int) -> tuple[int, ...]:
    shape = getattr(A, name, ())
    return tuple(shape) if np.ndim(shape) == 1 and len(shape) > 1 and math.prod(shape) == size else ()


def _is_shaped(values: Any, shape: tuple[int, ...]) -> bool:
    """It may have one more axis, for several right-hand sides."""
    return bool(shape) and shape in (np.shape(values), np.shape(values)[:-1])


def _flat(values: Any, shape: tuple[int, ...]) -> Any:
    return np.reshape(values, (-1, *np.shape(values)[len(shape) :])) if _is_shaped(values, shape) else values


def _twice(values: Any) -> Array:
    return np.repeat(np.atleast_1d(values), 2, axis=0)


def _complex(real: Array, imaginary: Array) -> Array:
    return real + 1j * imaginary
