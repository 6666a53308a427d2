"""How fast the ranks of a job read, multiply and communicate while all of them do so."""

import math
import time
from collections.abc import Callable

import numpy as np

from mpiamp.machine.threads import blas_threads, kernel_threads
from mpiamp.parallel.world import World

_SECONDS = 0.3
"""Of each trial, which is many time slices even where ranks share cores."""
_READ_ENTRIES = 1 << 25
"""So many leave any cache."""
_SIDE = 600
"""Of a product that BLAS does at its full rate."""
_MESSAGE_ENTRIES = 1 << 18
"""The latency of so long a message is negligible."""


def measure(world: World) -> dict[str, float]:
    """The fields of a `Machine`, for the slowest rank. Collective."""

    def seconds(work: Callable[[], object]) -> float:
        """For one call, as the mean of as many as a first trial says will fill the time."""
        count = 1
        for _ in range(3):
            world.barrier()
            started = time.perf_counter()
            for _ in range(count):
                work()
            each = max(world.each(time.perf_counter() - started)) / count
            count = math.ceil(_SECONDS / each)
        return float(each)

    long, square, message = np.ones(_READ_ENTRIES), np.ones((_SIDE, _SIDE)), np.ones(_MESSAGE_ENTRIES)
    with kernel_threads(world.placement.threads), blas_threads():
        speeds = {
            "memory_bandwidth": long.nbytes / seconds(lambda: long @ long),
            "flops": 2 * _SIDE**3 / seconds(lambda: square @ long[: _SIDE**2].reshape(_SIDE, _SIDE)),
        }
    if world.size > 1:
        sent = 2 * message.nbytes * (1 - 1 / world.size)
        speeds["network_bandwidth"] = sent / seconds(lambda: world.sum(message))
        speeds["latency"] = seconds(lambda: world.sum(message[:1])) / math.ceil(math.log2(world.size))
    return speeds
