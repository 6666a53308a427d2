"""Several chains as one sample, and whether they agree."""

import math
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.problem.problem import Problem
from mpiamp.solvers.gibbs.panels import Cut, Sample, of_all_panels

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
    """The clear effects of each draw, at this rank's places on the cut."""


def pool(
    problem: Problem, cut: Cut, continued: Sample, independent: Sample, nats: list[float]
) -> tuple[Pooled, Array]:
    """In each panel, the best chain stands in for those that are stuck. Also gives each draw's figures.

    `nats` is what a unit of each figure takes from the log probability of a draw. Collective.
    """
    sample, edges = Sample(*map(np.concatenate, zip(continued, independent, strict=True))), cut.own_edges
    surprise = sample.figures @ nats
    best = surprise.mean(axis=2).argmin(axis=0)
    stuck = surprise.min(axis=2) > surprise[best, np.arange(len(best))].max(axis=1) + _STUCK
    for chain, panel in np.argwhere(stuck).tolist():
        columns = slice(*edges[panel : panel + 2] - edges[0])
        for each in (sample.mean, sample.squares, sample.probability, sample.supports):
            each[chain, ..., columns] = each[best[panel], ..., columns]
        sample.figures[chain, panel] = sample.figures[best[panel], panel]
    confirmed = np.repeat(~stuck[len(continued.x) :].all(axis=0), np.diff(edges))
    wholes = of_all_panels(problem, *(each.mean(axis=0) for each in sample[1:4]), confirmed)
    mean, second, probability, confirmed = map(cut.unordered, wholes)
    pooled = Pooled(mean, second, probability, confirmed, np.concatenate(sample.supports))
    return pooled, problem.world.sum(sample.figures.sum(axis=1))


def credible_sets(cut: Cut, pooled: Pooled) -> tuple[Array, Array]:
    """The local columns that are in a set within one of this rank's panels, and the number of that set."""
    index, edges = cut.index[cut.places], cut.own_edges - cut.places.start
    probability, labels = pooled.probability[index] * pooled.confirmed[index], np.zeros(len(index), np.int64)
    native.sets_in_panels(
        cut.grams, np.column_stack([edges[:-1], edges[1:]]), probability, pooled.supports, labels
    )
    return index[labels > 0], labels[labels > 0]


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
