"""Draws from the posterior over supports: an answer, and the error of any other. Nothing here communicates.

native/supports.hpp has the model and the sweep. Arrays have a first axis for the problems that share one A,
and then one for the sides that share a support.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.machine.products import inner_products
from mpiamp.settings import Settings
from mpiamp.solvers.traits import DETECTABLE, TAIL_FACTOR, UNEVEN_NORMS

LARGEST = 200
"""The nonzeros that a chain may hold. The cost of a sweep grows as their square."""
_SWEEP_WORK = 2.5e8
"""That square times the number of columns, at most, which keeps a sweep under a tenth of a second."""
_BURN_IN = 8
"""Sweeps. A chain prolongs them for as long as its fit improves."""
_KEPT = 12
"""Sweeps of each chain, and twice as many where they are cheap."""
_KEPT_IF_REFINING = 96
"""Cheap sweeps of a chain that goes on from an earlier answer, which has left x in doubt."""
_CHEAP_COLUMNS = 500
"""Up to so many, a sweep costs little beside the rest of a solve."""
_FEW_COLUMNS = 50
"""Up to so many, a chain that starts with all of them is cheap."""
_SMOOTH = 0.3
"""The lag-1 autocorrelation from which columns are smooth, as those of an instrument or a time series are."""
_WHOLE_COLUMNS = 1500
"""Up to so many for each problem, the whole Gram matrix is made sooner than a chain's rows one by one."""
_MOST_ENTRIES = 1 << 23
"""Of the Gram matrix's rows that are kept, which is half of the workspace."""
_LEAST_RIDGE = 1e-8
"""It keeps a start from least squares finite."""
_FIRST_NOISE = 1e-3
"""A guess of 30 dB, for a start that would fit any y."""
_UNSEEN = 4
"""The square, over the noise's variance, of an entry that y would not show."""
_STUCK = 3
"""A chain whose best support is so many nats less likely than another's usual one is left out."""
_RIVAL_NOISE = 1.5
"""Where no two chains agree, one counts if it leaves at most this multiple of the best one's noise, ..."""
_RIVAL_NATS = 30
"""... and if it is at most so many nats less likely."""
_QUANTILES = (0.5, 0.93, 0.975)
"""Of the error over the draws: its estimate, its tail and its far tail."""


class Design:
    """A, and as many rows of its Gram matrix as chains have asked for.

    x times `scale` is in proportion to the user's, and y has so many `degrees` of freedom.
    """

    def __init__(self, A: Array, scale: Array, degrees: int) -> None:
        self.A, self.scale, self.degrees, n = A, scale, degrees, A.shape[1]
        self.energies = np.ascontiguousarray(np.vecdot(A.T, A.T).real)
        self.largest = max(min(degrees, n, LARGEST, int(math.sqrt(_SWEEP_WORK / n))), 1)
        self.rows, self.places, self._count = (
            np.empty((min(n, _MOST_ENTRIES // n), n), A.dtype),
            np.full(n, -1),
            0,
        )

    @cached_property
    def units(self) -> list[Array]:
        """Factors on the ridges under which x is even: for the given columns, and for the user's."""
        logs = np.log(self.scale)
        return [np.ones(len(logs)), np.exp(2 * (logs - logs.mean()))][: 1 + (logs.std() > UNEVEN_NORMS)]

    @cached_property
    def smooth(self) -> bool:
        lines = self.A.T[:: max(self.A.shape[1] // 32, 1)]
        return bool(autocorrelation(lines - lines.mean(axis=1, keepdims=True)) > _SMOOTH)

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

    def least_squares(self, correlations: Array, totals: Array) -> list[Array]:
        """A start for what a greedy chain cannot reach, if A allows one: a dense x on few columns, or on a
        tall A the effects that stand out beside all others, such as two that one column mimics."""
        n = self.A.shape[1]
        is_dense = n <= self.largest and (n <= _FEW_COLUMNS or n == self.degrees)
        if not ((is_dense or 2 * n <= self.degrees) and self.fetch(np.arange(n))):
            return []
        inverse = np.linalg.inv(self.rows[self.places] + _LEAST_RIDGE * np.diag(self.energies + 1e-6))
        x = correlations @ inverse.T
        if is_dense:
            return [x]
        noise = (totals - np.vecdot(x, correlations).real.sum(axis=1)) / (self.degrees - n)
        stands_out = np.sum(np.abs(x) ** 2, axis=1) > DETECTABLE * np.outer(noise, inverse.diagonal().real)
        return [x * stands_out[:, np.newaxis]]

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
    settings: Settings
    overdue: Callable[[], bool]

    def chains(self, starts: Sequence[Array | None], kept: int | None = None) -> list[Chain]:
        """From each x, or from nothing, in each of the design's units. If the first is from nothing, there
        may be one more from least squares."""
        design, Y, (count, sides, _), n = self.design, self.Y, self.Y.shape, self.design.A.shape[1]
        design.expect(count)
        refines = all(start is not None for start in starts)
        kept = kept or (_KEPT if n > _CHEAP_COLUMNS else _KEPT_IF_REFINING if refines else 2 * _KEPT)
        correlations = np.ascontiguousarray((Y.reshape(count * sides, -1).conj() @ design.A).conj()).reshape(
            count, sides, n
        )
        totals = np.sum(np.vecdot(Y, Y).real, axis=1)

        def fetch(column: int) -> bool:
            return not self.overdue() and design.fetch(np.array([column]))

        if starts[0] is None and not self.settings.nonnegative:
            starts = [*starts, *design.least_squares(correlations, totals)]
        ridges = np.concatenate([np.zeros((count, n)) if x is None else design.start(x, Y) for x in starts])
        design.fetch(np.flatnonzero(ridges.any(axis=0)))
        # All starts go in one call, in which the threads share them out.
        runs = [np.concatenate([each] * len(starts)) for each in (correlations, totals, self.noises)]
        kinds, by_units = design.units[: None if self.settings.scale_columns is None else 1], []
        for kind, units in enumerate(kinds):
            draws, sums = (len(ridges), kept), (len(ridges), sides, n)
            chain = Chain(
                np.full((*draws, design.largest), -1, np.int32),
                np.zeros((*draws, design.largest, sides), Y.dtype),
                *(np.zeros(draws), np.zeros(draws)),
                *(np.zeros(sums, Y.dtype), np.zeros(sums), np.zeros((len(ridges), n))),
            )
            seeds = [
                (self.settings.seed * 1009 + place * len(kinds) + kind) % 2**64
                for place in range(len(starts))
            ]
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
                )
                each = np.repeat(np.array(seeds, np.uint64), count)
                arguments: Any = (*model, self.settings.nonnegative, _BURN_IN, *runs, ridges, each, *chain)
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
        """Not finite where a chain has failed, as it does if x has too many nonzeros."""
        self._used = ~(drawn.max(axis=2) < self.score - _STUCK)
        self.agreed = self._used.sum(axis=0) > 1
        # If no two agree, the best may be stuck too. Then any that fits y as well, with no fewer columns,
        # counts.
        if len(chains) > 2:
            best = scores.argmax(axis=0), np.arange(scores.shape[1])
            noises = np.array([chain.noises.mean(axis=1) for chain in chains])
            sizes = np.array([chain.probabilities.sum(axis=1) for chain in chains])
            rival = (
                (noises < _RIVAL_NOISE * noises[best])
                & (sizes >= sizes[best])
                & (scores > self.score - _RIVAL_NATS)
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
        median, tail, far = (ranked[rows, (level * count).astype(int)] for level in _QUANTILES)
        return np.maximum(median, np.minimum(far / TAIL_FACTOR, 1)), tail

    def credible_sets(self) -> Array:
        """For each problem and column, the number of its set, or 0."""
        design, labels = self._design, np.zeros(self.probability.shape, np.int64)
        weights = np.repeat(self._used / self._count, self._kept, axis=0).T.copy()
        native.credible_sets(
            design.rows, design.places, design.energies, self.probability, self._members, weights, labels
        )
        return labels


def autocorrelation(values: Array) -> Array:
    """At lag 1 along the last axis, over the last two."""
    shared, size = np.vecdot(values[..., 1:], values[..., :-1]), np.vecdot(values, values)
    return np.asarray(shared.real.sum(-1) / (size.real.sum(-1) + 1e-300))
