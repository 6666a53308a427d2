"""The column statistics of an operator, from a few products."""

from collections.abc import Callable

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.block import Block

_EXACT_UP_TO = 256
"""With no more rows or columns than this, every entry is looked at."""
_FEW_PROBES, _MANY_PROBES = 32, 128
_FALSE_ALARMS = 1e-3
"""The chance that one among equal columns passes for unlike the others."""
_STACK_ENTRIES = 1 << 22
_AT_A_TIME = 16
"""Products between two looks at the clock."""


def column_statistics(block: Block, overdue: Callable[[], bool]) -> tuple[Array, Array]:
    """Each column's mean, and its sum of |entry - mean|^2. The same on every call, unless time runs out."""
    m, n = block.shape
    mean = block.adjoint(np.ones(m)).conj() / max(m, 1)
    if block.row_energy:
        return mean, np.full(n, block.row_energy * m / n)  # Such columns are not scaled one by one.
    if 0 in block.shape:
        return mean, np.zeros(n)
    spread = _exact_spread(block, mean, overdue) if min(m, n) <= _EXACT_UP_TO else None
    if spread is None:
        spread = _probed_spread(block, mean, overdue)
    return np.where(spread + m * np.abs(mean) ** 2 > _rounding(block, mean, spread), mean, 0), spread


def gaussian(random: np.random.Generator, shape: tuple[int, ...], like: np.dtype) -> Array:
    """Entries of unit variance in double precision, complex if `like` is."""
    if like.kind != "c":
        return random.standard_normal(shape)
    return random.standard_normal((*shape, 2)).view(complex)[..., 0] * 0.5**0.5


def unit_vectors(index: Array, length: int) -> Array:
    """Those rows of the identity matrix."""
    vectors = np.zeros((len(index), length))
    vectors[np.arange(len(index)), index] = 1
    return vectors


def stack_height(block: Block) -> int:
    """How many vectors to multiply at once."""
    return min(max(_STACK_ENTRIES // max(*block.shape, 1), 1), _AT_A_TIME)


def _exact_spread(block: Block, mean: Array, overdue: Callable[[], bool]) -> Array | None:
    m, n = block.shape
    spread, height = np.zeros(n), stack_height(block)
    for start in range(0, min(m, n), height):
        if start + _AT_A_TIME < min(m, n) and overdue():
            return None
        part = slice(start, start + height)
        rows, columns = (part, slice(None)) if m < n else (slice(None), part)
        spread[columns] += np.sum(np.abs(block.panel(rows, columns) - mean[columns]) ** 2, axis=0)
    return np.where(spread > _rounding(block, mean, spread), spread, 0)


def _probed_spread(block: Block, mean: Array, overdue: Callable[[], bool]) -> Array:
    """The mean of |A^H w|^2 over centred Gaussian w, drawn towards the typical column's.

    Columns are scaled by these numbers, so raw estimates would make equal columns unequal.
    """
    m, n = block.shape
    random, total, done = np.random.default_rng(3), np.zeros(n), 0
    for count in (_FEW_PROBES, _MANY_PROBES):
        while done < count and not (done >= _AT_A_TIME and overdue()):
            probes = gaussian(random, (min(stack_height(block), count - done), m), block.dtype)
            total += np.sum(np.abs(block.adjoint(probes - probes.mean(axis=1, keepdims=True))) ** 2, axis=0)
            done += len(probes)
        spread = total / done
        live = spread > _rounding(block, mean, spread)
        if not (live.any() and np.isfinite(spread).all()):
            return np.where(np.isfinite(spread), 0, spread)
        logs = np.log(spread[live])
        degrees = done * (2 if block.dtype.kind == "c" else 1)
        chance = 2 / (degrees - 1)  # The variance of the logarithm of a chi-squared variable.
        # Medians, so that a few outlying columns neither hide that the rest are alike nor pass for alike.
        offsets = logs - np.median(logs)
        variance = max((1.4826 * np.median(np.abs(offsets))) ** 2, chance)
        # Among many columns chance makes a few estimates far too low, and scaling by one upsets AMP. The
        # cube root of a chi-squared variable is nearly Gaussian (Wilson and Hilferty), and shows which.
        by_chance = (3 * np.expm1(offsets / 3)) ** 2 < 2 * chance * np.log(n / _FALSE_ALARMS)
        typical = by_chance | (offsets**2 < 25 * variance)
        if chance > 0.8 * variance and typical.mean() > 0.999:
            break
    spread[live] = np.exp(logs - typical * offsets * chance / variance + 1 / degrees)
    return np.where(live, spread, 0)


def _rounding(block: Block, mean: Array, spread: Array) -> float:
    """The squared norm that a column of zeros can seem to have after a fast transform."""
    typical = np.mean(spread + block.shape[0] * np.abs(mean) ** 2)
    return float((4 * np.finfo(block.dtype).eps) ** 2 * typical) if np.isfinite(typical) else -1.0
