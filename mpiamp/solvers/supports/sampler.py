"""Draws from the posterior over supports: an answer, and the error of any other. Nothing here communicates.

native/supports.hpp has the model and the sweep. Arrays have a first axis for the problems that share one A,
and then one for the sides that share a support.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.linalg.products import inner_products
from mpiamp.machine.kernels import native
from mpiamp.solvers.supports.limits import TAIL_FACTOR

_LARGEST, _LARGEST_IN_TABLE, _SWEEP_WORK = 200, 100, 6e7
"""Bounds on the k of a support, and on k^2 N. A table with so many effects is not sparse."""
_FEW_COLUMNS = 50
"""Up to so many, a chain with all of them is cheap."""
_SMOOTH, _SMOOTH_TABLE = 0.3, 0.8
"""Correlations of neighbouring rows. A table that is merely sorted stays below the second."""
_WHOLE_COLUMNS = 1500
"""Up to so many for each problem, the whole Gram matrix is made sooner than a chain's rows one by one."""
_MOST_ENTRIES = 1 << 23
"""Of the rows that are kept."""
_UNEVEN = 0.35
"""Above this deviation of the logarithms of the column norms, the units of x matter."""
_LEAST_RIDGE, _FIRST_NOISE = 1e-8, 1e-3
"""For starts: what keeps least squares finite, and a guess of 30 dB."""
_UNSEEN = 4
"""The square, over the noise's variance, of an entry that y would not show."""
_COHERENT = 0.65
"""A cosine."""
_CHEAP_COLUMNS, MANY = 500, 32
"""Of columns, and of problems."""
_RIVAL_NATS = 3
"""A chain whose best support is this much less likely than another's usual one is stuck, and is left out."""
_AS_WELL, _AS_WELL_NATS = 1.5, 30
"""Of its noise's variance, and of its score."""
_TAIL, _FAR = 0.93, 0.975
"""Quantiles of the error."""


class Design:
    """A, and as many rows of its Gram matrix as chains have asked for.

    x times `scale` is in proportion to the user's, and y has so many `degrees` of freedom. The columns of a
    table have no units in common. If they are a shortlist, it is of so many `candidates`.
    """

    def __init__(self, A: Array, scale: Array, degrees: int, is_table: bool, candidates: int = 0) -> None:
        self.A, self.scale, self.degrees, self.is_table = A, scale, degrees, is_table
        self.energies = np.ascontiguousarray(np.vecdot(A.T, A.T).real)
        n, self.candidates = A.shape[1], candidates
        most = _LARGEST_IN_TABLE if is_table else _LARGEST
        self.largest = max(min(degrees, n, most, int(math.sqrt(_SWEEP_WORK / n))), 1)
        self.rows, self.places, self._count = (
            np.empty((min(n, _MOST_ENTRIES // n), n), A.dtype),
            np.full(n, -1),
            0,
        )

    @cached_property
    def units(self) -> list[Array]:
        """Factors on the ridges under which x is even: for the given columns, and for the user's."""
        logs = np.log(self.scale)
        return [np.ones(len(logs)), np.exp(2 * (logs - logs.mean()))][
            : 1 + (logs.std() > _UNEVEN and not self.is_table)
        ]

    @cached_property
    def smooth(self) -> bool:
        """Whether neighbouring rows are alike, as an instrument's or those of a time series are."""
        lines = self.A.T[:: max(self.A.shape[1] // 32, 1)]
        likeness = neighbour_likeness(lines - lines.mean(axis=1, keepdims=True))
        return bool(likeness > (_SMOOTH_TABLE if self.is_table else _SMOOTH))

    @cached_property
    def coherent(self) -> bool:
        """Whether most columns have a neighbour too like them for AMP or a greedy search."""
        units = (self.A / np.sqrt(self.energies + 1e-300)).T
        step = max(len(units) // 32, 1)
        cosines = np.sort(np.abs(units[::step].conj() @ units.T))
        return len(units) > 1 and bool(np.median(cosines[:, -2]) > _COHERENT)

    def like(self, A: Array, degrees: int | None = None) -> Design:
        """For other rows of the same columns."""
        return Design(A, self.scale, degrees or self.degrees, self.is_table, self.candidates)

    def expect(self, problems: int) -> None:
        """Makes the whole matrix, if so many problems repay that."""
        n = self.A.shape[1]
        if self._count < n == len(self.rows) and n <= _WHOLE_COLUMNS * problems:
            inner_products(self.A.T, self.A.T, self.rows)
            self.places[:], self._count = np.arange(n), n

    def fetch(self, index: Array) -> bool:
        """Makes those rows, unless there is no room."""
        index = index[self.places[index] < 0]
        first, end = self._count, self._count + len(index)
        if end <= len(self.rows):
            inner_products(self.A.T[index], self.A.T, self.rows[first:end])
            self.places[index], self._count = np.arange(first, end), end
        return end <= len(self.rows)

    def start(self, x: Array, Y: Array) -> Array:
        """The ridges with which a chain starts from the entries of x that stand out of its residual."""
        noise = np.mean(np.abs(Y - x @ self.A.T) ** 2, axis=(1, 2))[:, np.newaxis] + 1e-12
        sizes, n = np.mean(np.abs(x) ** 2, axis=1), x.shape[-1]
        # An x that could fit any y says nothing about the noise, and a chain is slow to raise that.
        noise = np.where(
            np.count_nonzero(sizes, axis=1, keepdims=True) < self.degrees,
            noise,
            np.maximum(noise, _FIRST_NOISE),
        )
        most = n if self.largest == n else max(2 * self.largest // 3, 1)
        least = np.maximum(np.partition(sizes * self.energies, n - most)[:, n - most, np.newaxis], 2 * noise)
        return np.divide(noise, sizes, np.zeros(sizes.shape), where=sizes * self.energies >= least)


class Effort(NamedTuple):
    """Sweeps of each chain."""

    burn_in: int
    kept: int
    whitens: bool = True

    @classmethod
    def worth(cls, columns: int, problems: int) -> Effort:
        """Few columns make a sweep cheap beside all else. Many problems average out what short chains
        miss."""
        return cls(4, 5, False) if problems >= MANY else cls(8, 24 if columns <= _CHEAP_COLUMNS else 12)


class Chain(NamedTuple):
    """The first four have an axis for the draws, and the others are sums over them."""

    members: Array
    values: Array
    noises: Array
    scores: Array
    means: Array
    squares: Array
    probabilities: Array


class Sampler(NamedTuple):
    """`noises` has the variance for each problem, or 0 where that is unknown."""

    design: Design
    Y: Array
    noises: Array
    nonnegative: bool
    overdue: Callable[[], bool]
    own_units: bool = False
    """Whether the prior must apply to the columns as they are."""

    def chains(self, starts: Sequence[Array | None], seed: int, effort: Effort) -> list[Chain]:
        """From each x, or from nothing, in each of the design's units. If the first is from nothing, a small
        or square A also has one from least squares."""
        design, Y, (count, sides, _), n = self.design, self.Y, self.Y.shape, self.design.A.shape[1]
        design.expect(count)
        correlations = np.ascontiguousarray((Y.reshape(count * sides, -1).conj() @ design.A).conj()).reshape(
            count, sides, n
        )
        totals = np.sum(np.vecdot(Y, Y).real, axis=1)

        def fetch(column: int) -> bool:
            return not self.overdue() and design.fetch(np.array([column]))

        # A dense x is out of reach from a sparse one.
        if (
            n <= design.largest
            and (n <= _FEW_COLUMNS or n == design.degrees)
            and starts[0] is None
            and not self.nonnegative
        ):
            design.fetch(np.arange(n))
            gram = design.rows[design.places] + _LEAST_RIDGE * np.diag(design.energies + 1e-6)
            starts = [
                *starts,
                np.linalg.solve(gram, correlations.reshape(-1, n).T).T.reshape(count, sides, n),
            ]
        ridges = np.concatenate([np.zeros((count, n)) if x is None else design.start(x, Y) for x in starts])
        design.fetch(np.flatnonzero(ridges.any(axis=0)))
        # All starts go in one call, in which the threads share them out.
        runs = [np.concatenate([each] * len(starts)) for each in (correlations, totals, self.noises)]
        kinds, by_units = design.units[: 1 if self.own_units else None], []
        for kind, units in enumerate(kinds):
            draws, sums = (len(ridges), effort.kept), (len(ridges), sides, n)
            chain = Chain(
                np.full((*draws, design.largest), -1, np.int32),
                np.zeros((*draws, design.largest, sides), Y.dtype),
                *(np.zeros(draws), np.zeros(draws)),
                *(np.zeros(sums, Y.dtype), np.zeros(sums), np.zeros((len(ridges), n))),
            )
            seeds = [(seed * 1009 + place * len(kinds) + kind) % 2**64 for place in range(len(starts))]
            if self.overdue():
                chain.scores[:] = math.nan
            else:
                model = (
                    design.rows,
                    design.places,
                    fetch,
                    design.energies,
                    units,
                    design.degrees,
                    design.candidates,
                )
                each = np.repeat(np.array(seeds, np.uint64), count)
                arguments: Any = (*model, self.nonnegative, effort.burn_in, *runs, ridges, each, *chain)
                native.sample_supports(*arguments)
            by_units.append(chain)
        return [
            Chain(*(part[first : first + count] for part in chain))
            for first in range(0, len(ridges), count)
            for chain in by_units
        ]


class Draws:
    """The chains of each problem that are not stuck, pooled."""

    def __init__(self, design: Design, chains: Sequence[Chain]) -> None:
        self._design, self._kept = design, chains[0].scores.shape[1]
        drawn = np.array([chain.scores for chain in chains])
        scores = drawn.mean(axis=2)
        self.score = scores.max(axis=0)
        self.valid = np.isfinite(self.score)
        """False where a chain has failed, as it does if x has too many nonzeros."""
        self._used = ~(drawn.max(axis=2) < self.score - _RIVAL_NATS)
        self.agreed = self._used.sum(axis=0) > 1
        # If no two agree, the best may be stuck too. Then any that fits y as well, with no fewer columns,
        # counts.
        if len(chains) > 2:
            best = scores.argmax(axis=0), np.arange(scores.shape[1])
            noises = np.array([chain.noises.mean(axis=1) for chain in chains])
            sizes = np.array([chain.probabilities.sum(axis=1) for chain in chains])
            rival = (
                (noises < _AS_WELL * noises[best])
                & (sizes >= sizes[best])
                & (scores > self.score - _AS_WELL_NATS)
            )
            self._used |= ~self.agreed & rival
        self._count = self._used.sum(axis=0) * self._kept
        weights = self._used / self._count

        def pooled(parts: Sequence[Array]) -> Array:
            return np.einsum(
                "cr,cr...->r...", weights, np.where(np.isfinite(stack := np.array(parts)), stack, 0)
            )

        self.mean = pooled([chain.means for chain in chains])
        self.variance = np.maximum(pooled([chain.squares for chain in chains]) - np.abs(self.mean) ** 2, 0)
        self.probability = np.minimum(pooled([chain.probabilities for chain in chains]), 1)
        self.noise = pooled([chain.noises.sum(axis=1) for chain in chains])
        width = max(int((chain.members >= 0).any(axis=(0, 1)).sum()) for chain in chains)
        self._members = np.concatenate([chain.members[..., :width] for chain in chains], axis=1)
        self._values = np.concatenate([chain.values[..., :width, :] for chain in chains], axis=1)

    def errors(self, answers: Array) -> tuple[Array, Array]:
        """||answer - x||^2 / ||x||^2 in the user's units, over the draws of x: an estimate, and the tail."""
        scale = self._design.scale / self._design.scale.max()
        answers, drawn = answers * scale, self._values * scale[self._members, np.newaxis]
        own = (
            answers[np.arange(len(answers))[:, None, None], :, self._members]
            * (self._members >= 0)[..., None]
        )
        elsewhere = np.sum(np.abs(answers) ** 2, axis=(1, 2))[:, np.newaxis] - np.sum(
            np.abs(own) ** 2, axis=(2, 3)
        )
        losses = np.maximum(elsewhere, 0) + np.sum(np.abs(drawn - own) ** 2, axis=(2, 3))
        sizes = np.sum(np.abs(drawn) ** 2, axis=(2, 3))
        # Where y shows nothing, x may be anything too small to show, and no answer to it is any good.
        least = _UNSEEN * self.noise[:, np.newaxis] * np.median(scale) ** 2
        ratios = (losses + np.maximum(least - sizes, 0)) / np.maximum(sizes, least)
        used, count = np.repeat(self._used.T, self._kept, axis=1), self._count
        ranked, rows = np.sort(np.where(used, ratios, math.inf)), np.arange(len(count))
        median, tail, far = (ranked[rows, (level * count).astype(int)] for level in (0.5, _TAIL, _FAR))
        return np.maximum(median, np.minimum(far / TAIL_FACTOR, 1)), tail


def neighbour_likeness(values: Array) -> Array:
    """The correlation of neighbouring entries along the last axis, over the last two."""
    shared, size = np.vecdot(values[..., 1:], values[..., :-1]), np.vecdot(values, values)
    return np.asarray(shared.real.sum(-1) / (size.real.sum(-1) + 1e-300))
