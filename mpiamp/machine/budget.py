"""How a rank keeps within its memory: whether its block stays in the file, and what is left for copies."""

import math
import re
from typing import NamedTuple

import numpy as np

from mpiamp.errors import InputError
from mpiamp.machine import memory

INTERPRETER_BYTES = 100e6
"""Python with the libraries that a solve may load."""
VECTORS = 30
"""About how many vectors of each length a solve holds."""
SAMPLER_BYTES = 1600
"""What the chains of the samplers hold beside those, for each column of the block."""
_LEAST_WORKSPACE = 40e6
"""Bytes for the libraries that load late, and for the panels that engines work on."""
_TEMPORARY_BYTES = 8e6
"""Of that, so much is kept free of copies."""
_PIECES = 3
"""One piece of the file is in use, one is being read, and the allocator keeps one."""
_PIECES_IN_ROOM = 12
"""So many pieces would fill the memory that is left."""
_PIECES_BESIDE_COPY = 150
"""Where a compact copy may fit, pieces are this much smaller than that memory, to leave room for it."""
_LARGEST_PIECE = 32e6
"""Bytes. Larger reads are no quicker."""
_SHARE_OF_FREE = 0.9
"""Of the free memory, this much is taken when no budget is given."""
_MOST_UNASKED = 50
"""A block of more times the free memory is more likely a mistake than a plan, unless a budget is given."""
_PREFIXES = " KMGT"


class Allowance(NamedTuple):
    in_file: bool
    """Whether the block stays in its file."""
    limit: memory.Limit


def in_bytes(size: str | float | None) -> float | None:
    """From a number of bytes, or from a size such as 700M, 1.5GB or 30GiB."""
    if size is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d+\.?\d*(?:e\+?\d+)?)\s*([KMGT]?)(i?)B?\s*", str(size), re.I)):
        raise InputError(f"memory must be a size such as 700M or 30G, not {size!r}")
    number, prefix, binary = found.groups()
    return float(number) * float(1024 if binary else 1000) ** _PREFIXES.index(prefix.upper() or " ")


def allow(
    budget: float | None,
    held: float,
    block: float,
    dtype: np.dtype,
    vectors: float,
    can_stream: bool,
    neighbours: int,
) -> Allowance:
    """For a rank that is about to take those bytes, and has `held` some of its budget already.

    Without a budget it has its share of what is free on the node, and a limit only if it streams.
    """
    if budget is None:
        free = memory.share(neighbours) if can_stream and block > memory.CERTAIN else math.inf
        if not free < block + vectors + _LEAST_WORKSPACE < _MOST_UNASKED * free:
            return Allowance(False, memory.Limit())
        room = _SHARE_OF_FREE * free
    else:
        room = budget - held
        if (least := held + vectors + _LEAST_WORKSPACE + (0 if can_stream else block)) > budget:
            advice = ", since only .npy, HDF5 and PLINK files of a dense A are read in pieces"
            raise InputError(
                f"--memory {_as_size(budget)} is too little: each rank needs at least "
                f"{_as_size(math.ceil(least / 1e7 + 0.5) * 1e7)}{advice * (not can_stream and block > held)}"
            )
    copy_fits = dtype.kind in "fc" and block / np.finfo(dtype).dtype.itemsize < room
    piece = min(room / (_PIECES_BESIDE_COPY if copy_fits else _PIECES_IN_ROOM), _LARGEST_PIECE)
    in_file = block + vectors + _LEAST_WORKSPACE > room
    ceiling = memory.rss() + room - vectors - in_file * _PIECES * piece - _TEMPORARY_BYTES
    return Allowance(in_file, memory.Limit(ceiling, piece))


def _as_size(nbytes: float) -> str:
    return f"{nbytes / 1e6:.10g}M"
