"""Loads the native module, and chooses its instruction set."""

import os
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from mpiamp.arrays import Array, as_reals
from mpiamp.errors import SetupError
from mpiamp.machine.cores import unpin

unpin()  # Our OpenMP runtime keeps its threads to the cores that it finds when it loads.
try:
    from mpiamp import _native as native
except ImportError as error:
    raise SetupError(
        f"the native module cannot be loaded ({error}). Build it with `pip install .` in a checkout of "
        "mpiamp, which needs a C++ compiler with OpenMP"
    ) from None

DenoiserKernel: TypeAlias = native.Denoiser


def wanted_isa() -> str:
    """The instruction set that MPIAMP_ISA names, or else this processor's best."""
    available = native.instruction_sets()
    wanted = os.environ.get("MPIAMP_ISA", "").lower().replace("-", "") or available[0]
    if wanted not in available:
        raise SetupError(f"MPIAMP_ISA is {wanted!r}, but this processor runs only {', '.join(available)}")
    return wanted


with suppress(SetupError):  # A solve reports it, on all ranks.
    native.set_isa(wanted_isa())


def denoise(kernel: DenoiserKernel, f: Array, posterior: Array | None = None) -> tuple[Array, Array]:
    """eta(f) and its statistics. A mixture fills `posterior`, (2, len(f)), with variance and probability."""
    f = np.ascontiguousarray(f)
    x, statistics = np.empty_like(f), np.zeros(kernel.statistics)
    native.denoise(kernel, f.dtype.kind == "c", as_reals(f), as_reals(x), statistics, posterior)
    return x, statistics
