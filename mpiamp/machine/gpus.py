"""The GPUs that this process may use, as CuPy finds them. CUDA itself heeds CUDA_VISIBLE_DEVICES."""

import os
from typing import Any, NamedTuple

from mpiamp.errors import SetupError

WORKSPACE_BYTES = 500e6
"""What a solve takes on a GPU beside its block and the compact copy: libraries, pieces and vectors."""


class Gpu(NamedTuple):
    number: int
    """Among those that this process sees."""
    bus: str
    """Its address, which is the same for all processes of a node."""
    name: str
    free_bytes: int


def load_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        raise SetupError(
            f"the device cuda needs CuPy, which cannot be loaded ({error.__cause__ or error}). "
            "Install mpiamp[cuda12] or mpiamp[cuda13], for your version of CUDA"
        ) from None
    return cupy


def gpu_for(rank_on_node: int) -> Gpu:
    """The ranks of a node take its GPUs in turn."""
    cupy = load_cupy()
    try:
        number = rank_on_node % cupy.cuda.runtime.getDeviceCount()
        with cupy.cuda.Device(number) as device:
            name = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
            return Gpu(number, device.pci_bus_id, name, free)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        setting = "" if visible is None else f"; CUDA_VISIBLE_DEVICES is {visible!r}"
        raise SetupError(f"the device cuda needs a GPU, but none can be used ({error}){setting}") from None
