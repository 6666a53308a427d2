"""The array libraries that are installed, each as a function from a NumPy array to one of its own.

The second device of array-api-strict stands in for a GPU: NumPy cannot read it, and devices do not mix.
"""

import os
from functools import partial
from importlib.util import find_spec

import array_api_strict
import numpy as np
import pytest

from mpiamp import devices

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def strict(values, device="device1"):
    return array_api_strict.asarray(np.asarray(values), device=array_api_strict.Device(device))


def _cupy(values):
    cupy = pytest.importorskip("cupy")
    if not cupy.cuda.is_available():
        pytest.skip("there is no GPU")
    return cupy.asarray(values)


def _torch(values):
    import torch

    return torch.asarray(np.array(values), device="cuda" if torch.cuda.is_available() else "cpu")


def _jax(values):
    import jax

    with jax.enable_x64(True):
        return jax.numpy.asarray(values)


LIBRARIES = {"array_api_strict": strict, "cupy": _cupy, "torch": _torch, "jax": _jax}
"""MPIAMP_TEST_LIBRARIES narrows them, as in "cupy,torch"."""


@pytest.fixture(
    params=[
        name
        for name in LIBRARIES
        if find_spec(name) and name in os.environ.get("MPIAMP_TEST_LIBRARIES", name)
    ]
)
def put(request, monkeypatch):
    """Even an array in the host's memory is then treated as one on a device."""
    monkeypatch.setattr(devices, "on_host", lambda array: False)
    return LIBRARIES[request.param]


def count_crossings(monkeypatch):
    """A list that gets the bytes of each array that leaves a device of array-api-strict, by any way."""
    sizes, kind = [], type(strict(0))

    def counted(original, array, *arguments, **options):
        answer = original(array, *arguments, **options)
        sizes.append(array.size * devices.numpy_type(array.dtype).itemsize)
        return answer

    for name in ("__dlpack__", "__array__", "to_device", "__float__", "__complex__", "__int__", "__bool__"):
        way = partial(counted, getattr(kind, name))
        monkeypatch.setattr(kind, name, lambda array, *given, way=way, **more: way(array, *given, **more))
    return sizes
