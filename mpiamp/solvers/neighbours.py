"""Which entries of x are large together. The lags are found from x, so a picture's width need not be told."""

import math

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem

_LAGS = 4
"""So many lags, each in both directions, reach the eight neighbours of a pixel."""
_NARROWEST = 12
"""A shorter lag is more likely the width of a peak than that of a picture."""
_SIGNIFICANT = 4.0
"""A lag's autocorrelation must be so many standard errors, since it is the largest of many."""


def neighbourhood(problem: Problem, sizes: Array) -> Array:
    """For each vector of a stack, the mean size of each entry's neighbours. Collective.

    A rank whose columns are private looks only at its own.
    """
    columns = problem.columns
    whole = sizes if columns.secret else columns.gather(sizes.T).T
    if not (lags := columns.agree(_lags(np.sqrt(whole[0].ravel())))):
        return sizes
    mean: Array = np.mean([np.roll(whole, sign * lag, -1) for lag in lags for sign in (1, -1)], axis=0)
    return mean if columns.secret else mean[..., columns.own]


def innovation(problem: Problem, stack: Array) -> Array:
    """What the neighbours of each entry do not predict of it. Collective, and private in the same way."""
    columns = problem.columns
    whole = stack if columns.secret else columns.gather(stack.T).T
    if not (lags := columns.agree(_lags(np.sqrt(np.abs(whole[0]))))):
        return stack
    shifted = np.array([(np.roll(whole, lag, -1) + np.roll(whole, -lag, -1)).ravel() for lag in lags])
    weights = np.linalg.lstsq(shifted.conj() @ shifted.T, shifted.conj() @ whole.ravel())[0]
    left: Array = whole - (weights @ shifted).reshape(whole.shape)
    return left if columns.secret else left[..., columns.own]


def apparent_shape(problem: Problem) -> list[int] | None:
    """That of the picture that A^H y looks like, if its edges go on in the next row. Collective."""
    n, columns = problem.shape[1], problem.columns
    if columns.secret or problem.block.paired or problem.y.ndim > 1:
        return None
    lags = problem.world.settled(_lags(np.abs(np.diff(columns.gather(problem.correlation)))))
    width = min(
        (k for lag in lags for k in (lag - 1, lag, lag + 1) if k >= _NARROWEST and n % k == 0), default=0
    )
    return [n // width, width] if width else None


def _lags(values: Array) -> list[int]:
    """Those that best predict an entry, chosen one by one from the autocorrelation."""
    from scipy import fft

    n = len(values)
    lags: list[int] = []
    if n < 8 or not values.std():
        return []
    length = fft.next_fast_len(2 * n, real=True)
    correlation = fft.irfft(np.abs(fft.rfft(values - values.mean(), length)) ** 2, length)[:n]
    correlation /= correlation[0]
    left = correlation[: n // 4] * (np.arange(n // 4) > 0)
    while len(lags) < _LAGS and left.max() > _SIGNIFICANT / math.sqrt(n):
        lags.append(int(left.argmax()))
        every = np.arange(n // 4)[:, np.newaxis]
        shared = correlation[np.abs(every - lags)] + correlation[every + lags]
        left = correlation[: n // 4] - shared @ np.linalg.lstsq(shared[lags], correlation[lags])[0]
        left[[0, *lags]] = 0
    return lags
