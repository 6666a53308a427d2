"""A user's own scalar denoiser, compiled by numba and called from the native sweep."""

import inspect
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import NativeDenoiser
from mpiamp.errors import InputError
from mpiamp.machine.kernels import DenoiserKernel, denoise, native
from mpiamp.settings import Function

_CONTRACT = "it must take two floats (f, tau2) and return two: the estimate and its derivative in f"


class Custom(NativeDenoiser):
    """`function(f, tau2) -> (x, dx/df)`, in the user's units: entry j is `units[j]` times the solver's."""

    positional = True

    def __init__(self, function: Function, units: Array, typical_unit: float) -> None:
        self._name = getattr(function, "__name__", type(function).__name__)
        self._compiled = _compile(function, _frozen_values(function))
        self._units = np.ascontiguousarray(units, float)
        self.curve = self._check(typical_unit)
        """The estimate at a few points, by which two functions can be told apart."""

    def kernel(self, tau2: float) -> DenoiserKernel:
        return native.custom(self._compiled.address, tau2, self._units)

    def describe(self, unit: float) -> dict[str, Any]:
        return {"function": self._name}

    def _check(self, unit: float) -> list[float]:
        """Try it at the noise level of the first iteration. A wrong derivative would spoil AMP quietly."""
        kernel = native.custom(self._compiled.address, 1.0, np.array([unit]))
        points, step, wrong, curve = np.linspace(-4.03, 4.09, 40), 1e-5, [], []
        for f in points:
            (below, _), (x, slope), (above, _) = (
                denoise(kernel, np.array([f + d])) for d in (-step, 0, step)
            )
            place = f"at f = {f * unit:.6g}, tau2 = {unit**2:.6g}"
            if not np.isfinite(x[0] + slope[0]):
                raise InputError(f"the denoiser {self._name} raises an error, or returns NaN or Inf, {place}")
            curve.append(float(x[0]))
            measured = (above[0] - below[0]) / (2 * step)
            if abs(slope[0] - measured) > 0.05 * abs(measured) + 1e-3:
                wrong.append(f"{place} it gives {slope[0]:.4g}, but the estimate's slope is {measured:.4g}")
        # A few points may fall on a kink.
        if len(wrong) > len(points) // 10:
            raise InputError(f"the second value of the denoiser {self._name} must be dx/df: {wrong[0]}")
        return curve


@lru_cache(maxsize=16)
def _compile(function: Any, frozen: tuple[Any, ...]) -> Any:
    """A C function (f, tau2, answer). `frozen` only tells versions apart in the cache."""
    import numba
    from numba.extending import is_jitted

    name = getattr(function, "__name__", type(function).__name__)
    if not (inspect.isfunction(function) or is_jitted(function)):
        raise InputError(
            f"numba compiles only plain functions, and the denoiser is a {type(function).__name__}"
        )
    inner: Any = function if is_jitted(function) else numba.njit(function, error_model="numpy")

    def entry(f: float, tau2: float, answer: Any) -> None:
        answer[0], answer[1] = inner(f, tau2)

    double = numba.types.float64
    try:
        return numba.cfunc(numba.types.void(double, double, numba.types.CPointer(double)))(entry)
    except Exception as error:
        raise InputError(
            f"numba cannot compile the denoiser {name}: {_CONTRACT}, and any function of yours that it calls "
            f"needs @numba.njit. Numba says:\n{error}"
        ) from None


def _frozen_values(function: Any) -> tuple[Any, ...]:
    """The values from outside `function` that numba would fix. Once one changes, it must compile anew."""
    if not inspect.isfunction(function):
        return ()
    names = _names(function.__code__)
    values = [*inspect.getclosurevars(function).nonlocals.values(), *map(function.__globals__.get, names)]
    values += [vars(module).get(name) for module in values if inspect.ismodule(module) for name in names]
    return tuple(map(_snapshot, [*values, function.__defaults__]))


def _names(code: CodeType) -> list[str]:
    nested = (name for part in code.co_consts if isinstance(part, CodeType) for name in _names(part))
    return [*code.co_names, *nested]


def _snapshot(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    return tuple(map(_snapshot, value)) if isinstance(value, tuple) else repr(value)
