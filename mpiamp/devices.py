"""Arrays of libraries other than NumPy, such as CuPy, PyTorch and JAX, and their way to and from the host.

`array_api_compat` is loaded only once such an array is seen.
"""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError

_HOST_MEMORY = (1, 3)
"""DLPack's codes for ordinary and for pinned memory."""
_CUDA_MEMORY = (2, 13)
"""Those for a GPU's own and for managed memory."""


def is_foreign(value: Any) -> bool:
    """Whether it is an array of the array API, but not NumPy's."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return False
    from array_api_compat import is_array_api_obj

    return bool(is_array_api_obj(value))


def on_host(array: Any) -> bool:
    """Whether NumPy can read it in place."""
    if (array := plain(array)).__dlpack_device__()[0] not in _HOST_MEMORY:
        return False
    try:
        np.asarray(array[(slice(0, 0),) * array.ndim])
    except (RuntimeError, TypeError):
        return False
    return True


def on_cuda(array: Any) -> bool:
    return array.__dlpack_device__()[0] in _CUDA_MEMORY


def plain(array: Any) -> Any:
    """Without what PyTorch defers: gradients, conjugation and negation."""
    if _library(array) != "torch":
        return array
    if array.layout != sys.modules["torch"].strided or array.is_meta:
        raise InputError(
            "a tensor must be dense and hold data: give a sparse A as an operator, or as SciPy's"
        )
    return array.detach().resolve_conj().resolve_neg()


def to_host(value: Any) -> Any:
    """A foreign array as NumPy's, with which it may share memory. Anything else is left as it is."""
    if not is_foreign(value):
        return value
    array, library = plain(value), _library(value)
    if library == "cupy":
        return array.get(order="A")
    if numpy_type(array.dtype) == np.float32:
        array = (xp := _namespace(array)).astype(array, xp.float32, copy=False)
    if library == "torch":
        return array.numpy(force=True)
    if library == "jax":
        return np.asarray(array)
    if array.__dlpack_device__()[0] in _HOST_MEMORY:
        return np.from_dlpack(array)  # NumPy 2.0 has no `device`.
    return np.from_dlpack(array, device="cpu")


def like(array: Any, values: Array) -> Any:
    """Those values in the library, on the device and in the precision of that array, if it is foreign."""
    return Device(array).put_like(values, numpy_type(array.dtype)) if is_foreign(array) else values


def affine(A: Any, x: Any, constant: Any) -> Any:
    """A x + constant, computed where A is. An operator is given x as it is."""
    if is_foreign(A):
        device, vector = Device(A), like(A, to_host(x))
        with device.active():
            matrix = plain(A) if numpy_type(A.dtype).kind in "fc" else device.xp.astype(A, vector.dtype)
            return like(A, to_host(device.xp.matmul(matrix, vector)) + constant)
    if hasattr(A, "matvec") and is_foreign(x):
        return like(x, to_host(A @ x) + constant)
    return np.asarray(A @ to_host(x)) + constant


def numpy_type(dtype: Any) -> np.dtype:
    """NumPy's counterpart of any library's type. Floating types of under 32 bits count as float32."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).rpartition(".")[2]
    return np.dtype("float32" if "float" in name and name not in ("float64", "float128") else name)


class Device:
    """The library and the place of a foreign array."""

    def __init__(self, array: Any) -> None:
        from array_api_compat import device

        self.xp, self.place, self._library = _namespace(array), device(array), _library(array)
        self.has_double = self._library == "jax" or "float64" in self.xp.__array_namespace_info__().dtypes(
            device=self.place
        )
        """Whether it computes in double precision while it is `active`."""

    def active(self) -> AbstractContextManager[Any]:
        """CuPy computes only on its current GPU, and JAX in double precision only if told to."""
        if self._library == "cupy":
            return type(self.place)(self.place.id)
        return sys.modules["jax"].enable_x64(True) if self._library == "jax" else nullcontext()

    def put(self, values: Array, dtype: Any = None) -> Any:
        """A copy of a NumPy array here."""
        return self.xp.asarray(np.array(values, dtype, order="C"), device=self.place)

    def put_like(self, values: Array, dtype: np.dtype) -> Any:
        """The same in single precision if `dtype` is, so that it can be multiplied with an array of that."""
        single = "complex64" if values.dtype.kind == "c" else "float32"
        with self.active():
            return self.put(values, single if dtype.char in "fF" or not self.has_double else None)


def _namespace(array: Any) -> Any:
    from array_api_compat import array_namespace

    return array_namespace(array)


def _library(array: Any) -> str:
    """The name of a library that needs more than the standard offers, or else nothing."""
    import array_api_compat as compat

    if compat.is_cupy_array(array):
        return "cupy"
    return "torch" if compat.is_torch_array(array) else "jax" if compat.is_jax_array(array) else ""
