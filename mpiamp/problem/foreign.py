"""Between the library and the device that the user chose, and the host's vectors that are solved."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.devices import Device, is_foreign, numpy_type, on_cuda, to_host
from mpiamp.errors import InputError
from mpiamp.operators.dense import DenseBlock
from mpiamp.parallel.world import World
from mpiamp.problem.inputs import as_block
from mpiamp.result import Result

_PRODUCTS = ("matvec", "rmatvec", "matmat", "rmatmat")


class Home:
    """The library, the device and the precision of the user's array, if it is not NumPy's."""

    def __init__(self, A: Any, y: Any) -> None:
        """An operator does not say which arrays it takes, so y does."""
        array = y if hasattr(A, "matvec") else A
        self.device = Device(array) if is_foreign(array) else None
        self.dtype = numpy_type(array.dtype if self.device else None)

    def operator(self, A: Any) -> Any:
        """An operator as one that takes NumPy's vectors. Anything else is left as it is."""
        if self.device is None or not hasattr(A, "matvec"):
            return A
        wrapped = _OnDevice(A, self.device, self.dtype)
        for candidate in (wrapped, A):
            with suppress(Exception):
                candidate.matvec(np.zeros(A.shape[1])), candidate.rmatvec(np.zeros(A.shape[0]))
                return candidate
        return wrapped  # Its block reports the fault.

    def deliver(self, result: Result) -> None:
        """Moves here the arrays that are like x."""
        for name in ("x", "variance", "support_probability"):
            if self.device and (values := getattr(result, name)) is not None:
                setattr(result, name, self.device.put_like(values, self.dtype))


class _OnDevice:
    """An operator whose vectors go to `device`, in the type that it declares or else in `dtype`."""

    def __init__(self, operator: Any, device: Device, dtype: np.dtype) -> None:
        self._operator, self._device = operator, device
        declared = getattr(operator, "dtype", None)
        self.dtype = dtype if declared is None else numpy_type(declared)

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._operator, name)
        return partial(self._product, member) if name in _PRODUCTS else member

    def _product(self, function: Any, vectors: Array) -> Any:
        vectors = np.asarray(vectors, np.result_type(vectors, self.dtype))
        return function(self._device.put_like(vectors, self.dtype))


def on_wanted_device(A: Any, device: str | None, world: World) -> Any:
    """A, or its block after a move to the host or to this rank's GPU. Collective."""
    if device is None:
        return A
    from mpiamp.operators.array_api import ArrayBlock
    from mpiamp.operators.cuda import uploaded
    from mpiamp.parallel.gpus import claim_gpu

    with world.together():
        block: Any = as_block(A)
        if device == "cpu":
            return as_block(to_host(block.entries)) if isinstance(block, ArrayBlock) else block
        stays = isinstance(block, ArrayBlock) and on_cuda(block.entries)
        if not (stays or isinstance(block, DenseBlock)):
            raise InputError(
                "the device cuda takes a dense A from a file or from the host's memory, and no sparse "
                "matrix, cohort or operator: drop it. An operator runs where y is"
            )
    gpu = claim_gpu(None if stays else block.nbytes, world)
    return block if gpu is None else uploaded(block.entries, gpu)
