"""Gibbs sampling of supports, with x integrated out. Nothing here communicates.

Y = A_S X + noise, where the noise and the entries of X are Gaussian with unknown variances, and a support of
k columns has a prior proportional to 1 / ((k + 1) C(N, k)). A sweep empties and refills each of a few slots,
so that it adds, drops and swaps. The draws give an answer, and the error of any other answer.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.operators.matrix_free_probes import gaussian
from mpiamp.solvers.supports.greedy import description_length, largest_support
from mpiamp.solvers.supports.support import Dictionary, Support

_BURN_IN, _KEPT = 8, 16
"""Sweeps of a chain."""
_SPARE_SLOTS = 8
"""Slots beyond one and a half times the largest start."""
_RIVAL_NATS = 10
"""A chain whose supports are this much less likely than another's is stuck, and is left out."""
_TAIL, _TAIL_FACTOR = 0.95, 5
"""An error is at least that quantile over this factor, so that a rival explanation counts."""


@dataclass(frozen=True)
class Draw:
    index: Array
    mean: Array
    x: Array
    """The posterior mean on that support, and a draw around it, with one column for each side."""
    noise: float
    length: float
    """Of the support's description."""


@dataclass(frozen=True)
class Draws:
    columns: int
    draws: list[Draw]

    @property
    def noise(self) -> float:
        return float(np.mean([draw.noise for draw in self.draws]))

    def mean(self) -> Array:
        return self._average(lambda draw: draw.mean)

    def variance(self) -> Array:
        between = np.maximum(self._average(lambda draw: np.abs(draw.mean) ** 2) - np.abs(self.mean()) ** 2, 0)
        return np.asarray(between + self._average(lambda draw: np.abs(draw.x - draw.mean) ** 2))

    def support_probability(self) -> Array:
        return self._average(lambda draw: np.ones(len(draw.index)))

    def squared_error(self, answer: Array) -> float:
        """||answer - true x||^2, for any answer with one column for each side."""
        errors = []
        for draw in self.draws:
            difference = answer.copy()
            difference[draw.index] -= draw.x
            errors.append(energy(difference))
        return max(float(np.mean(errors)), float(np.quantile(errors, _TAIL)) / _TAIL_FACTOR)

    def _average(self, values: Callable[[Draw], Array]) -> Array:
        first = values(self.draws[0])
        total = np.zeros((self.columns, *first.shape[1:]), first.dtype)
        for draw in self.draws:
            total[draw.index] += values(draw)
        return total / len(self.draws)


def sample(
    dictionary: Dictionary,
    starts: list[Array],
    noise: float | None,
    seed: int,
    overdue: Callable[[], bool],
) -> Draws | None:
    """One chain from each start. `noise` is its variance, if that is known. None if time has run out."""
    random = np.random.default_rng(seed)
    slots = min(3 * max(map(len, starts)) // 2 + _SPARE_SLOTS, largest_support(dictionary))
    chains = [list(_chain(dictionary, start, slots, noise, random, overdue))[_BURN_IN:] for start in starts]
    if overdue():
        return None
    lengths = [np.mean([draw.length for draw in chain]) for chain in chains]
    rivals = (
        chain for chain, own in zip(chains, lengths, strict=True) if own <= min(lengths) + 2 * _RIVAL_NATS
    )
    return Draws(dictionary.A.shape[1], [draw for chain in rivals for draw in chain])


def _chain(
    dictionary: Dictionary,
    start: Array,
    slots: int,
    given: float | None,
    random: np.random.Generator,
    overdue: Callable[[], bool],
) -> Iterable[Draw]:
    support, (m, sides) = Support.of(dictionary, start), dictionary.Y.shape
    x, noise = support.beta, given or support.misfit / (m - len(start)) / sides
    for _ in range(_BURN_IN + _KEPT):
        if overdue():
            return
        # One imaginary entry, as large as if the support shared out y evenly, keeps the variance proper.
        size = energy(x) + energy(dictionary.Y) / max(len(x), 1)
        variance = _drawn_variance(dictionary, size, len(x) + 1, random)
        support = _sweep(Support.of(dictionary, support.index, noise / variance), slots, noise, random)
        values, vectors = np.linalg.eigh(support.H)
        spread = vectors * np.sqrt(noise * np.maximum(values, 0))
        x = support.beta + spread @ gaussian(random, support.beta.shape, support.beta.dtype)
        left = energy(dictionary.Y - dictionary.A[:, support.index] @ x)
        noise = given or _drawn_variance(dictionary, left, m, random)
        length = description_length(dictionary, len(x), energy(support.residual()))
        yield Draw(support.index, support.beta, x, noise, length)


def _drawn_variance(dictionary: Dictionary, size: float, rows: int, random: np.random.Generator) -> float:
    """Of so many rows of that energy, under Jeffreys' prior."""
    return size / dictionary.Y.shape[1] * dictionary.parts / random.chisquare(dictionary.parts * rows)


def _sweep(support: Support, slots: int, noise: float, random: np.random.Generator) -> Support:
    dictionary = support.dictionary
    n, sides = dictionary.A.shape[1], dictionary.Y.shape[1]
    for occupant in random.permutation(np.pad(support.index + 1, (0, slots - len(support.index)))) - 1:
        place = int(np.argmax(support.index == occupant)) if occupant >= 0 else None
        s, gains = support.prospects(place)
        k = len(support.index) - (place is not None)
        prior = (k + 1) ** 2 / ((n - k) * (k + 2) * (slots - k))
        logs = dictionary.parts / 2 * (math.log(support.ridge) - np.log(s) + gains / (noise * sides))
        logs = np.append(-math.log(prior), logs)
        odds = np.cumsum(np.exp(logs - logs.max()))
        column = int(np.searchsorted(odds, random.random() * odds[-1], "right")) - 1
        if column != occupant:
            support = support if place is None else support.without(place)
            support = support if column < 0 else support.plus(column)
    return support
