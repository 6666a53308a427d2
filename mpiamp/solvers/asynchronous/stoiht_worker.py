"""One rank of Bayesian asynchronous StoIHT: Algorithm 1 of Zaeemzadeh, Haddock, Rahnavard and Needell.

The paper's ranks draw from all blocks and share only the tally. A rank that owns its rows has too few to
find x by itself. So it also publishes its iterate, and starts each step from the mean of the fresh ones.
"""

import math
from bisect import bisect
from functools import partial

import numpy as np

from mpiamp.arrays import Array, as_reals, energy
from mpiamp.machine.kernels import native
from mpiamp.parallel.board import MEAN, Board, Fields, Sums, shard_count
from mpiamp.problem.state import State
from mpiamp.settings import Settings
from mpiamp.solvers.asynchronous import tally
from mpiamp.solvers.asynchronous.blocks import Layout
from mpiamp.solvers.asynchronous.tally import largest
from mpiamp.solvers.asynchronous.worker import BLOWN_UP, COMMON_FIELDS, Rows, Worker

STALE_AFTER = 10
"""Iterations by the ranks that set the pace, after which another's iterate would hold them back."""
SAMPLE_ROWS = 64
"""The residual is estimated from about this many of the rows last drawn, and from at least two blocks."""
STALL_EPOCHS = 4
"""The residual is averaged over so many passes through A, since single blocks scatter."""
STALL_RATIO = 0.9
"""Progress has stalled when that average keeps this share of its least value so far."""


def slot(layout: Layout, settings: Settings, dtype: np.dtype) -> tuple[Fields, Sums]:
    """That of a StoIHT rank, for an x of that type."""
    ranks, length, most = len(layout.rank_rows), layout.shape[1], 2 * layout.sparsity
    kind = tally.TALLIES[settings.tally]
    fields: Fields = [
        *COMMON_FIELDS,
        ("began", np.int64),  # The `_pace` at which this iteration read the board.
        ("misfit", np.float64),  # The mean square residual on recent blocks.
        ("size", np.int64),  # The nonzeros of its iterate.
        *kind.fields(length),
    ]
    if not layout.owned:
        return fields, Sums(kind.summed)
    # A mean that is summed in shards moves four dense vectors, which is less than many sparse ones.
    if shard_count(ranks) > 1 and ranks * most * (8 + dtype.itemsize) > 4 * length * dtype.itemsize:
        sums = Sums((MEAN, *kind.summed), partial(_weights, layout, kind))
        return [(MEAN, dtype, (length,)), *fields], sums
    return [*fields, ("positions", np.int64, (most,)), ("values", dtype, (most,))], Sums(kind.summed)


def _pace(layout: Layout, counts: Array) -> int:
    """The iterations done by the quickest ranks that could do without the rest."""
    order = np.argsort(-counts)
    enough = min(layout.ample_rows, layout.shape[0] / 2)
    return int(counts[order[np.cumsum(layout.rank_rows[order]).searchsorted(enough)]])


def _weights(layout: Layout, kind: type[tally.Tally], slots: Array) -> Array:
    """As a column, the reliability of each fresh iterate."""
    trust = kind.trust(slots) * (slots["size"] > 0)
    # Age runs from the moment when an iterate's inputs were read: one that has just arrived may be old.
    fresh = trust * (_pace(layout, slots["iterations"]) - slots["began"] <= STALE_AFTER)
    return (fresh if fresh.any() else trust)[:, np.newaxis]


class StoihtWorker(Worker):
    """`blocks` and `chances` come from `Layout.blocks_of`."""

    def __init__(
        self, board: Board, layout: Layout, blocks: list[Rows], chances: Array, settings: Settings, x: Array
    ) -> None:
        super().__init__(board, x)
        self.goal = 0.0
        """The residual at which to call for a check."""
        self.patience = 1
        """Multiplies the time that a stall must last before it calls for a check."""
        self.least_boost = 1.0
        """Multiplies the step. Longer steps let a missing column past the smallest of those kept."""
        self.stalled = False
        self.tally = tally.build(board, layout.sparsity, settings)
        self._layout, self._blocks, self._chances = layout, blocks, chances.tolist()
        self._cumulative = np.cumsum(chances)[:-1].tolist()
        self.step_size = settings.step_size or 1.0
        self._random = np.random.default_rng([settings.seed, board.rank])
        self._memory = max(2.0, SAMPLE_ROWS * layout.block_count / layout.shape[0])
        self._heard = np.zeros(board.size, np.int64)
        self._trusted = np.empty(0, np.int64)
        self.watch_afresh()

    def watch_afresh(self) -> None:
        """Forget the progress so far, after a check that failed."""
        self._window: list[float] = []
        self._epochs, self._best, self.stalled = 0.0, math.inf, False
        self._heard_at_best = self.board.slots["iterations"].copy()

    def agreed_support(self) -> Array:
        """The s columns that the tally favoured at the last step, or with no tally this rank's own."""
        return self._trusted if len(self._trusted) else largest(self.x, self._layout.sparsity)

    def reliabilities(self) -> Array:
        return self.tally.reliabilities()

    def snapshot(self) -> State:
        return State(like_x={"x": self.x})

    def _iterate(self) -> None:
        layout, draft = self._layout, self.board.draft
        counts = self.board.slots["iterations"]
        missed = max(max((counts - self._heard).tolist()) - 1, 0)
        self._heard = counts.copy()
        if layout.owned:
            draft["began"] = _pace(layout, counts)
        if not self._blocks:
            self.awaited = layout.rank_rows > 0
            self.x, shares = self._mean_iterate()
            self.residual = math.sqrt(layout.shape[0] * (shares @ self.board.slots["misfit"]))
            return
        x, weights = self._mean_iterate() if layout.owned else (self.x, None)
        # A mean over P ranks has divided each one's step by P, and has averaged out their noise.
        ranks = 1.0 if weights is None else min(1 / float(weights @ weights), layout.block_count)
        boost = max(self.least_boost, 0.5 * ranks)

        drawn = bisect(self._cumulative, self._random.random())  # 1: randomize
        block = self._blocks[drawn]
        z, gradient = block.sweep(x, block.y)  # 2: proxy
        block.block.fitted(block.y, z)
        proxy = np.ascontiguousarray(gradient, x.dtype)
        factor = boost * self.step_size / (len(self._blocks) * self._chances[drawn])
        native.ascend(as_reals(x), factor, as_reals(proxy))
        detected = largest(proxy, layout.sparsity)  # 3: identify
        self._trusted = self.tally.read()
        kept = np.empty(2 * layout.sparsity, np.int64)
        kept = kept[: native.unite(detected, self._trusted, kept)]
        values = proxy[kept]  # 4: estimate
        self.tally.report(detected, kept, missed)  # 5 to 9

        if layout.owned:
            self.x, draft["size"] = x, len(kept)
            if self.board.sums.weigh:
                draft[MEAN] = 0
                draft[MEAN][kept] = values
            else:
                draft["positions"][: len(kept)], draft["values"][: len(kept)] = kept, values
        else:
            self.x = np.zeros(len(x), x.dtype)
            self.x[kept] = values
        self._watch(energy(z) / len(block.y), weights, boost, missed)

    def _mean_iterate(self) -> tuple[Array, Array]:
        """The reliability-weighted mean of the fresh iterates, and its weights."""
        board, slots = self.board, self.board.slots
        weights = _weights(self._layout, type(self.tally), slots)[:, 0]
        x, totals = board.mean() if board.sums.weigh else (np.zeros_like(self.x), weights.sum())
        if not totals.all():
            return self.x, np.eye(1, board.size, board.rank)[0]
        weights /= weights.sum()
        if not board.sums.weigh:
            native.blend(weights, slots["size"], slots["positions"], as_reals(slots["values"]), as_reals(x))
        return x, weights

    def _watch(self, block_misfit: float, weights: Array | None, boost: float, missed: int) -> None:
        """Decide whether to call for a check."""
        layout, slots, draft = self._layout, self.board.slots, self.board.draft
        # The mean iterate moves at the quickest ranks' pace, and a slow rank must forget as quickly.
        memory = max(self._memory / (1 + missed * layout.owned), 1.0)
        misfit = float(draft["misfit"])
        draft["misfit"] = misfit = misfit + (block_misfit - misfit) / min(int(draft["iterations"]), memory)
        if weights is not None:
            rank = self.board.rank
            misfit = float(weights @ slots["misfit"] + weights[rank] * (misfit - slots["misfit"][rank]))
        self.residual = math.sqrt(layout.shape[0] * max(misfit, 0.0))
        self.diverged = not block_misfit < BLOWN_UP

        self._window.append(misfit)
        self._epochs += boost * min(self.step_size, 1.0) / layout.block_count
        if self._epochs >= STALL_EPOCHS * self.patience and len(self._window) >= 2 * STALE_AFTER:
            level = sum(self._window) / len(self._window)
            self._window, self._epochs = [], 0.0
            self.stalled = level >= STALL_RATIO * self._best
            if not self.stalled:
                self._best, self._heard_at_best = level, slots["iterations"].copy()
        # A check needs every rank. While one is silent it is better to go on trying than to block.
        self.awaited = None
        if self.stalled and (silent := slots["iterations"] == self._heard_at_best).any():
            self.awaited = silent
        fitted = self.residual <= self.goal
        if fitted and weights is not None:  # Any y can be fitted on fewer than 2 s rows.
            fitted = layout.rank_rows[weights > 0].sum() >= min(2 * layout.sparsity, layout.shape[0])
        self.ready = fitted or (self.stalled and self.awaited is None)
