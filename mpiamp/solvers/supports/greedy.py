"""A floating search for the best support of each size. Nothing here communicates.

Each new best is expanded by its best add, drop and swap. Once none is left, the winner tries pairs of columns
that help only together, such as the two steps of a short pulse.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.solvers.supports.support import Dictionary, Support, row_energies

_LARGEST, _SHARE_OF_ROWS = 200, 2 / 3
"""Bounds on a support. Beyond the second, some support fits any y closely by chance."""
_WORK, _EXPANSION, _SLOWER = 3e10, 1e7, 20
"""Multiplications in all, about a second's worth; what the overhead of an expansion counts for; and how much
slower than a matrix product its other steps are."""
_WORN = 1e6
"""Dropping a column whose variance is inflated this much would cost an update too many digits."""
_AHEAD = 10
"""The search looks at supports this much larger than the winner, or half as large again."""
_BETTER = 1 - 1e-4
_ALL_PAIRS, _NEAR_PAIRS = 1100, 32
"""Pairs are taken from so many columns, or after a drop from so many that most resemble what was dropped."""
_ENTANGLED = 0.3
"""The partial correlation from which two members are dropped together."""


def largest_support(dictionary: Dictionary) -> int:
    m, n = dictionary.A.shape
    return min(int(_SHARE_OF_ROWS * m), n, _LARGEST)


def description_length(dictionary: Dictionary, size: int, misfit: float) -> float:
    """Twice the nats that state Y by such a support: Hansen and Yu's gMDL, and the choice of the columns."""
    (m, n), total = dictionary.A.shape, energy(dictionary.Y)
    noise, signal = misfit / (m - size), (total - misfit) / max(size, 1)
    fit = (
        (m - size) * math.log(noise) + size * math.log(signal) if signal > noise else m * math.log(total / m)
    )
    return dictionary.parts * fit + 2 * math.log((size + 1) * math.comb(n, size))


class Greedy:
    """A misfit of `floor` is rounding error, and no support can beat it."""

    def __init__(self, dictionary: Dictionary, overdue: Callable[[], bool]) -> None:
        self.dictionary, self.floor, self._overdue = dictionary, dictionary.rounding(), overdue
        self.best: dict[int, tuple[float, Array]] = {}
        """By size: the misfit and the columns."""
        self._offers: dict[int, tuple[float, Array]] = {}
        self._lengths: dict[int, float] = {}
        self._largest, self._work = largest_support(dictionary), _WORK
        self._paired: list[int] | None = None

    @property
    def winner(self) -> int:
        """The least size that is exact, or else that of the shortest description."""
        exact = [size for size, (misfit, _) in self.best.items() if misfit <= self.floor]
        return min(exact) if exact else min(self._lengths, key=self._lengths.__getitem__)

    @property
    def exact(self) -> bool:
        return self.best[self.winner][0] <= self.floor

    def run(self, starts: Iterable[Array]) -> None:
        """From no column, and then from each start while nothing is exact. A start is pruned backward."""
        self._consider(Support.of(self.dictionary, np.empty(0, np.int64)))
        self._settle()
        for start in () if self.exact else starts:
            self._prune(Support.of(self.dictionary, start[: self._largest]))
            self._settle()
            if self.exact:
                return

    def _prune(self, support: Support) -> None:
        while len(index := support.index) and self._work > 0 and not self._overdue():
            self._offer(index, self._misfit(support))
            place = int(support.losses().argmin())
            if support.H[place, place].real * self.dictionary.energies[index[place]] < _WORN:
                support = support.without(place)
            else:
                support = self._fitted(np.delete(index, place))

    def _misfit(self, support: Support) -> float:
        exact = support.misfit <= self.dictionary.rounding(support.index, support.beta)
        return self.floor if exact else support.misfit

    def _fitted(self, index: Array) -> Support:
        m, n = self.dictionary.A.shape
        self._work -= _EXPANSION + len(index) * (m * n + _SLOWER * (m * len(index) + n))
        return Support.of(self.dictionary, index)

    def _settle(self) -> None:
        while self._work > 0 and not self._overdue():
            if near := [size for size in self._offers if size <= self._reach() or self._promising(size)]:
                self._consider(self._fitted(self._offers.pop(min(near))[1]))
            elif not self.exact and (index := self.best[self.winner][1]).tolist() != self._paired:
                self._paired = index.tolist()
                self._try_pairs(Support.of(self.dictionary, index))
            else:
                return

    def _reach(self) -> int:
        return self.winner + (0 if self.exact else max(_AHEAD, self.winner // 2))

    def _promising(self, size: int) -> bool:
        length = description_length(self.dictionary, size, self._offers[size][0])
        return not self.exact and length < self._lengths[self.winner]

    def _offer(self, index: Array, misfit: float) -> None:
        """With the misfit that an update predicts."""
        size, misfit = len(index), max(misfit, self.floor)
        known = min(table.get(size, (math.inf,))[0] for table in (self.best, self._offers))
        if size <= self._largest and misfit < _BETTER * known:
            self._offers[size] = misfit, np.sort(index)

    def _consider(self, support: Support) -> None:
        index, size, misfit = support.index, len(support.index), self._misfit(support)
        if not misfit < _BETTER * self.best.get(size, (math.inf,))[0]:
            return
        self.best[size], self._lengths[size] = (
            (misfit, index),
            description_length(self.dictionary, size, misfit),
        )
        gains = support.prospects()[1]
        if gains[column := _first_best(gains)] > 0:
            self._offer(np.append(index, column), support.misfit - gains[column])
        if size:
            losses = support.losses()
            self._offer(np.delete(index, losses.argmin()), misfit + losses.min() * (misfit > self.floor))
            swaps = np.array([support.prospects(place)[1] for place in range(size)]) - losses[:, np.newaxis]
            place, column = divmod(_first_best(swaps.ravel()), swaps.shape[1])
            self._offer(np.append(np.delete(index, place), column), support.misfit - swaps[place, column])

    def _try_pairs(self, support: Support) -> None:
        self._offer_pair(support, np.argsort(-support.prospects()[1])[:_ALL_PAIRS])
        deviations = np.sqrt(support.H.diagonal().real)
        entangled = np.abs(support.H) / np.outer(deviations, deviations) - np.eye(len(deviations))
        for place, ties in enumerate(entangled):
            fewer, other = [support.without(place)], int(ties.argmax())
            if ties[other] > _ENTANGLED:
                fewer.append(fewer[0].without(other - (other > place)))
            for each in fewer:
                resemblance = (each.s - support.s) / each.prospects()[0]
                self._offer_pair(each, np.argsort(-resemblance)[:_NEAR_PAIRS])

    def _offer_pair(self, support: Support, columns: Array) -> None:
        columns = columns[np.isfinite(support.prospects()[0][columns])]
        if len(columns) < 2:
            return
        new = support.novelties(columns)
        lengths = np.sqrt(row_energies(new.T))
        new, q = new / lengths, support.q[columns] / lengths[:, np.newaxis]
        cosines, alone = new.conj().T @ new, row_energies(q)
        apart = 1 - np.abs(cosines) ** 2
        gains = alone[:, np.newaxis] + alone - 2 * (cosines * (q.conj() @ q.T)).real
        gains /= np.where(apart > 1e-10, apart, np.inf)
        self._work -= _EXPANSION + len(columns) * new.size
        if gains.max() > 0:
            pair = columns[list(divmod(int(gains.argmax()), len(columns)))]
            self._offer(np.append(support.index, pair), support.misfit - gains.max())


def _first_best(gains: Array) -> int:
    """Ties go to the first, whatever the rounding on this number of ranks."""
    return int(np.argmax(gains >= gains.max() - 1e-10 * abs(gains.max())))
