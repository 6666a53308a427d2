"""Several chains as one sample, and whether they agree. Nothing here communicates."""

import math
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.solvers.gibbs.panels import Cut, Sample

_STUCK = 4.0
"""A chain is left out of a panel where its draws are so many nats less likely than another's rare ones."""


class Pooled(NamedTuple):
    """The chains of one cut together, in the order of the local columns."""

    mean: Array
    squares: Array
    probability: Array
    confirmed: Array
    """False in the panels where no chain from an independent start has found draws as likely."""
    supports: Array


def pool(cut: Cut, continued: Sample, independent: Sample, nats: list[float]) -> tuple[Pooled, Array]:
    """In each panel, the best chain stands in for those that are stuck. Also gives each draw's figures.

    `nats` is what a unit of each figure takes from the log probability of a draw.
    """
    sample = Sample(*map(np.concatenate, zip(continued, independent, strict=True)))
    surprise = sample.figures @ nats
    best, panels = surprise.mean(axis=2).argmin(axis=0), np.arange(surprise.shape[1])
    stuck = surprise.min(axis=2) > surprise[best, panels].max(axis=1) + _STUCK
    chains = np.where(stuck, best, np.arange(len(stuck))[:, np.newaxis])
    of_columns = np.repeat(chains, np.diff(cut.edges), axis=1)

    def chosen(values: Array) -> Array:
        places = of_columns.reshape(len(chains), *[1] * (values.ndim - 2), -1)
        return cut.unordered(np.take_along_axis(values, places, 0))

    mean, second, probability = (chosen(each).mean(axis=0) for each in sample[1:4])
    confirmed = cut.unordered(np.repeat(~stuck[len(continued.x) :].all(axis=0), np.diff(cut.edges)))
    pooled = Pooled(mean, second, probability, confirmed, np.concatenate(chosen(sample.supports)))
    return pooled, sample.figures[chains, panels].sum(axis=1)


def credible_sets(cut: Cut, panel: int, pooled: Pooled) -> list[Array]:
    """The local columns of each set within that panel."""
    index = cut.index[cut.edges[panel] : cut.edges[panel + 1]]
    probability, places = pooled.probability[index], np.arange(len(index))
    if probability @ pooled.confirmed[index] < native.COVERAGE:
        return []
    drawn, labels = np.flatnonzero((supports := pooled.supports[:, index]).any(axis=0)), np.zeros_like(places)
    members = np.where(supports[np.newaxis, :, drawn], drawn, -1).astype(np.int32, order="C")
    weights = np.full(len(supports), 1 / len(supports))
    native.credible_sets(cut.gram(panel), places, np.ones(len(index)), probability, members, weights, labels)
    return [index[labels == label] for label in range(1, labels.max() + 1)]


def split_rhat(draws: Array) -> float:
    """The largest split R-hat (Gelman and Rubin) of an array by chain, draw and quantity."""
    half = draws.shape[1] // 2
    if half < 2:
        return math.inf
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within, between = halves.var(axis=1, ddof=1).mean(axis=0), halves.mean(axis=1).var(axis=0, ddof=1)
    # A count that hardly ever changes is as steady as one that varies by a half.
    within = np.maximum(within, [0, 0, 1 / 4]) + np.finfo(float).tiny
    return math.sqrt(max(np.max((half - 1) / half + between / within), 1))
