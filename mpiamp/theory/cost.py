"""What one iteration of AMP costs a rank: bytes streamed, bytes sent, and time."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

_INTERPRETER_BYTES = 100e6
_VECTORS = 30
"""About how many vectors of each length a solve holds."""
_SECONDS_PER_ENTRY = 15e-9
"""Denoising and learning, per entry of x that the rank holds."""
_SECONDS_PER_ITERATION = 150e-6
"""Python's share."""
_SWEEP_OVER_READ, _SWEEP_OVER_READ_OF_COPY = 1.3, 1.9
GPU_BANDWIDTH = 2.9e12
"""Bytes per second that a sweep reads on an H100."""
_GPU_SWEEP_OVER_READ_OF_COPY = 1.5
"""The sweep of the 8-bit copy is limited by arithmetic there."""
_GPU_LONGEST_FUSED = 10_240
"""Longer rows, and any columns, are read once for each of the two products."""
_GPU_SECONDS_PER_ENTRY = 10e-9
"""The copies and the host's arithmetic for each entry of x and of y, which a sweep no longer dwarfs."""
_GPU_OTHER_BYTES = 700e6
"""CUDA's context, its libraries and the pieces that are converted."""
LEAST_COMPACTED = 16e6
"""Bytes. A smaller A stays in cache, where an 8-bit copy gains nothing."""


@dataclass(frozen=True)
class Machine:
    memory_bandwidth: float = 20e9
    """Bytes per second that one rank reads while all others read too."""
    network_bandwidth: float = 10e9
    latency: float = 2e-6
    has_gpus: bool = False
    """Whether each rank's block is on a GPU of its own, whose bandwidth then counts."""


class Cost(NamedTuple):
    """Of the rank with the largest block."""

    block_bytes: int
    memory_bytes: int
    traffic_bytes: int
    """Sent per outer iteration."""
    seconds: float
    """Per outer iteration."""
    gpu_bytes: int


def iteration_cost(
    shape: tuple[int, int],
    ranks: int,
    split: str,
    machine: Machine,
    entry_bytes: int = 8,
    inner: int = 1,
    message_bits: int | None = None,
) -> Cost:
    m, n = shape
    rows, columns = (math.ceil(m / ranks), n) if split == "rows" else (m, math.ceil(n / ranks))
    block = rows * columns * entry_bytes
    if split == "rows":
        # An Allreduce of N numbers is a reduce-scatter and an allgather. Then come the stop flags.
        numbers, collectives, sweeps = 2 * n, 3, 1
    else:
        # Two reductions and a broadcast of m numbers; the scalars of the iteration, of EM, and the flags.
        numbers, collectives, sweeps = 4 * m, 10, inner
    traffic = round((message_bits or 64) / 8 * numbers * (ranks - 1) / ranks)
    copy = rows * columns * (m * n * entry_bytes >= LEAST_COMPACTED and not message_bits)
    streamed = _SWEEP_OVER_READ_OF_COPY * copy or _SWEEP_OVER_READ * block
    on_host, gpu_bytes = _SECONDS_PER_ENTRY * columns, 0
    if machine.has_gpus:
        passes = 1 if split == "rows" and columns <= _GPU_LONGEST_FUSED else 2
        streamed = passes * (_GPU_SWEEP_OVER_READ_OF_COPY * copy or block)
        on_host += _GPU_SECONDS_PER_ENTRY * (rows + columns)
        gpu_bytes, copy = round(block + copy + _GPU_OTHER_BYTES), 0
    sweep = streamed / machine.memory_bandwidth + on_host
    network = (
        collectives * math.ceil(math.log2(ranks)) * machine.latency + traffic / machine.network_bandwidth
    )
    memory = block + copy + 8 * _VECTORS * (rows + columns) + _INTERPRETER_BYTES
    return Cost(block, round(memory), traffic, sweeps * sweep + _SECONDS_PER_ITERATION + network, gpu_bytes)
