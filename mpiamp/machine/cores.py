"""The cores that this process may use."""

import math
import os
from collections.abc import Iterator
from functools import cache

from mpiamp.machine.cgroups import cpu_quotas

_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
"""With any of these, an OpenMP runtime pins the main thread to one of its places when it loads."""


@cache
def allowed_cores() -> frozenset[int]:
    """This process's affinity mask, as it was before any OpenMP runtime narrowed it."""
    return frozenset(os.sched_getaffinity(0)).union(_openmp_places() if _openmp_binds() else ())


def unpin() -> None:
    """Gives this thread all allowed cores back, for the next OpenMP runtime to find."""
    if _openmp_binds():
        os.sched_setaffinity(0, allowed_cores())


@cache
def cpu_quota() -> float:
    """The tightest limit of a container or a scheduler, in cores."""
    return min(cpu_quotas(), default=math.inf)


def count_in(variable: str) -> int | None:
    """The positive number that an environment variable holds, or that its list starts with."""
    text = os.environ.get(variable, "").split(",")[0].strip()
    return int(text) or None if text.isdecimal() else None


def _openmp_binds() -> bool:
    return any(name in os.environ for name in _BINDING)


def _openmp_places() -> Iterator[int]:
    """The cores that the runtimes already loaded, such as scikit-learn's own, found at their start."""
    import ctypes

    from threadpoolctl import ThreadpoolController

    for controller in ThreadpoolController().select(user_api="openmp").lib_controllers:
        runtime = controller.dynlib
        for place in range(runtime.omp_get_num_places()):
            cores = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, cores)
            yield from cores
