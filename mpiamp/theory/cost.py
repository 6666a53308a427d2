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
LEAST_COMPACTED = 16e6
"""Bytes. A smaller A stays in cache, where an 8-bit copy gains nothing."""


@dataclass(frozen=True)
class Machine:
    memory_bandwidth: float = 20e9
    """Bytes per second that one rank reads while all others read too."""
    network_bandwidth: float = 10e9
    latency: float = 2e-6


class Cost(NamedTuple):
    """Of the rank with the largest block."""

    block_bytes: int
    memory_bytes: int
    traffic_bytes: int
    """Sent per outer iteration."""
    seconds: float
    """Per outer iteration."""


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
    sweep = streamed / machine.memory_bandwidth + _SECONDS_PER_ENTRY * columns
    network = (
        collectives * math.ceil(math.log2(ranks)) * machine.latency + traffic / machine.network_bandwidth
    )
    memory = block + copy + 8 * _VECTORS * (rows + columns) + _INTERPRETER_BYTES
    return Cost(block, round(memory), traffic, sweeps * sweep + _SECONDS_PER_ITERATION + network)
