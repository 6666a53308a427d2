"""Which rows are observations, and how often: the first step in preparing a problem.

A row of weight 0 or count 0 is absent, and so is one in which A and y are both 0. A row of count c is there c
times. All later steps see only those rows, so their answer is that of a user who had deleted and repeated
rows by hand. Only a small A is copied.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.operators.adjusted import Adjusted, Weighting
from mpiamp.operators.block import Block
from mpiamp.operators.dense import DenseBlock
from mpiamp.parallel.world import World
from mpiamp.problem.inputs import as_counts, as_covariates, as_weights, rounding_error
from mpiamp.problem.standardise import Frame, Wishes, lay_out
from mpiamp.result import Result, Split
from mpiamp.settings import ROW_OPTIONS, Settings

MOST_ADDED_ROWS = 2_000_000
"""That counts may add. Methods keep some dozens of vectors like y, which then take about a gigabyte."""
_MOST_COPIED_BYTES = 32 << 20
"""A copy of this size is small beside the workspace that a rank has anyway."""


@dataclass(frozen=True)
class Observations:
    """This rank's part of the problem on the observed rows."""

    block: Block
    y: Array
    settings: Settings
    """Without counts. Its weights are positive, and are None if they would change nothing."""
    sides_differ: bool = False
    """Whether the right-hand sides need rows or weights of their own, and so must be solved in turn."""
    given: _Given | None = None

    def restored(self, result: Result) -> Result:
        """The result, with the user's shape, row numbers and settings. Collective."""
        if self.given is None:
            return result
        frame, index = self.given.frame, self.given.index
        result.shape, result.settings = frame.shape, result.settings | self.given.options
        if outliers := result.details.get("outliers"):
            places = np.array(outliers) - frame.rows.place(len(index)).start
            own = (places >= 0) & (places < len(index))
            numbers = np.zeros(len(places))
            numbers[own] = index[places[own]] + frame.rows.own.start
            result.details["outliers"] = np.unique(frame.rows.total(numbers)).astype(int).tolist()
        return result


@dataclass(frozen=True)
class _Given:
    frame: Frame
    index: Array
    """The local row behind each observation."""
    options: dict[str, Any]
    """The record of those that have an entry for each row."""


def observe(block: Block, y: Array, world: World, split: Split, settings: Settings) -> Observations:
    """Collective. A is read only if y holds an exact zero."""
    # Under an intercept a row of zeros says that the intercept is near 0, and is a sample like any other.
    may_be_empty = not settings.intercept and world.any(not y.all())
    if not may_be_empty and all(getattr(settings, name) is None for name in ROW_OPTIONS):
        return Observations(block, y, settings)
    with world.together():
        weights, counts = as_weights(settings.weights, len(y)), as_counts(settings.counts, len(y))
        used = (weights > 0) & (counts > 0)
        covariates = as_covariates(settings.covariates, len(y))
        y, covariates = (np.where(used, each.T, 0).T for each in (y, covariates))
        if not np.isfinite(covariates).all():
            row, column = np.argwhere(~np.isfinite(covariates))[0]
            raise InputError(
                f"covariates hold {covariates[row, column]} at row {row}, column {column} (counting from 0)"
            )
    frame, sides, _ = lay_out(block, y, world, split, Wishes(False, settings.private, False, False))
    _require_alike({"weights": weights, "counts": counts, "covariates": covariates}, world, split)
    rows, differ = frame.rows, False
    if not rows.total(np.count_nonzero(used)):
        names = " or ".join(name for name in ("weights", "counts") if getattr(settings, name) is not None)
        world.refuse(f"the {names} are all zero, so no row is left")

    if may_be_empty:
        empty = _empty_rows(frame, used & ~sides.all(axis=0) & ~covariates.any(axis=1))
        in_all = empty & ~sides.any(axis=0)
        differ = bool(rows.total(np.count_nonzero(empty != in_all)))
        if rows.total(np.count_nonzero(used & ~in_all)):
            used &= ~in_all
    added = rows.total(np.sum(counts[used] - 1))
    if added > MOST_ADDED_ROWS:
        world.refuse(
            f"the counts would add {added:,.0f} rows, and may add at most {MOST_ADDED_ROWS:,}. If each y is "
            "the mean of that many measurements, give the counts as weights"
        )

    index = np.repeat(np.flatnonzero(used), counts[used].astype(np.int64))
    # The lasso's objective is stated in the units of the weights.
    unit = 1.0 if settings.method == "lasso" else rows.cut(weights[used], 1)
    uneven = bool(rows.total(np.count_nonzero(weights[used] != unit)))
    differ |= uneven and settings.loss == "logistic" and len(sides) > 1
    observed = replace(
        settings,
        weights=weights[index] if uneven else None,
        counts=None,
        background=None if settings.background is None else settings.background[index],
        covariates=None if settings.covariates is None else covariates[index],
    )
    if added or rows.total(np.count_nonzero(~used)):
        # Copies of one private row must not pass for several rows.
        copy = None if rows.secret else _copy_of_rows(block, index)
        view = Adjusted(block, Weighting.selecting(len(y), index))
        block = view if world.any(copy is None) or copy is None else copy
    options = {name: value for name, value in settings.as_record().items() if name in ROW_OPTIONS}
    return Observations(block, y[index], observed, differ, _Given(frame, index, options))


def _copy_of_rows(block: Block, index: Array) -> Block | None:
    """Of a small dense block. It takes the fused kernels, and gives the very bits that those rows would.

    None also if there is a NaN, which a later step names by its given row.
    """
    (height, width), size = block.shape, block.dtype.itemsize
    if not isinstance(block, DenseBlock) or max(height, len(index)) * width * size > _MOST_COPIED_BYTES:
        return None
    return DenseBlock(block.entries[index]) if np.isfinite(block.entries).all() else None


def _require_alike(arrays: dict[str, Any], world: World, split: Split) -> None:
    covariates = arrays["covariates"]
    if len(set(world.each(covariates.shape[1] * 2 + (covariates.dtype.kind == "c")))) > 1:
        world.refuse("the ranks hold different numbers or types of covariates")
    for name, own in arrays.items() if split == "columns" else ():
        if world.any(not np.array_equal(world.broadcast(own), own)):
            world.refuse(f"split by columns, all ranks need the same {name}")


def _empty_rows(frame: Frame, candidates: Array) -> Array:
    """Those of the candidates in which A is 0. No other row has a zero product with a random vector."""
    if not frame.rows.total(np.count_nonzero(candidates)):
        return candidates
    raw = frame.raw
    probe = np.random.default_rng(0).uniform(1, 2, frame.shape[1])[frame.columns.own]
    with np.errstate(all="ignore"):  # NaN and Inf in A are named by a later step.
        sizes = np.abs(raw.forward(probe))
        # A fast transform leaves rounding error where a stored matrix has zeros.
        floor = 0.0 if raw.explicit or not len(sizes) else 8 * rounding_error(raw.dtype) * np.mean(sizes)
        filled = ~(sizes <= floor)
    return candidates & (frame.columns.sum(filled.astype(float)) == 0)
