"""From trials to estimates with 95% confidence intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from mpiamp.arrays import Array

_UPPER = 0.975


class Interval(NamedTuple):
    estimate: Any
    low: Any
    high: Any


def mean(samples: Array) -> Interval:
    """Over the first axis, by Student's t. One sample gives an interval of no width."""
    count, centre = len(samples), samples.mean(axis=0)
    half = stats.t.ppf(_UPPER, count - 1) * samples.std(axis=0, ddof=1) / count**0.5 if count > 1 else 0.0
    return Interval(centre, centre - half, centre + half)


def proportion(successes: Array) -> Interval:
    """Wilson's interval, which keeps a width when all trials agree."""
    test = stats.binomtest(int(successes.sum()), len(successes))
    return Interval(test.statistic, *test.proportion_ci(method="wilson"))


def held(histories: Sequence[Sequence[float]]) -> Array:
    """One row per history. A run that ended early keeps its last value, so it still counts in a mean."""
    length = max(map(len, histories))
    return np.array([[*history, *[history[-1]] * (length - len(history))] for history in histories])


def halfway(positions: Array, successes: Sequence[Array]) -> Interval:
    """Where success falls through 50% along rising positions; NaN if it does not within them.

    This is the Spearman-Kärber estimate, the mean of the falling curve's distribution, which uses every trial
    and assumes no shape. The interval also allows for a fall anywhere between two neighbouring positions.
    """
    shares = np.array([np.mean(each) for each in successes])
    if not shares[0] > 0.5 > shares[-1]:
        return Interval(np.nan, np.nan, np.nan)
    gaps = np.diff(positions)
    widths = (np.append(gaps[0], gaps) + np.append(gaps, gaps[-1])) / 2
    centre = positions[0] - gaps[0] / 2 + widths @ shares
    sampling = widths**2 @ (shares * (1 - shares) / [max(len(each) - 1, 1) for each in successes])
    half = max(stats.norm.ppf(_UPPER) * sampling**0.5, widths[np.abs(positions - centre).argmin()] / 2)
    return Interval(centre, centre - half, centre + half)
