"""From each rank's block and measurements to the Problem that solvers see, in one pass over A."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.errors import InputError
from mpiamp.inputs import rounding_error
from mpiamp.operators.block import Block, Survey
from mpiamp.operators.compact import COPY_ERROR, SAMPLE_ROWS, CompactBlock, sample_energy, worthwhile
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.standardised import Standardised
from mpiamp.parallel.world import World
from mpiamp.problem import Problem
from mpiamp.result import Split
from mpiamp.settings import Settings

_EPSILON = float(np.finfo(float).eps)
_LEAST_ORTHOGONAL_ROWS = 200


class _Facts(NamedTuple):
    """What each rank tells the others about its input."""

    shape: tuple[int, int]
    y_tail: tuple[int, ...]
    is_complex: bool
    rounding: float
    explicit: bool


def standardise(
    raw: Block, given: Array, world: World, split: Split, settings: Settings, compact: bool
) -> list[Problem]:
    """One Problem per right-hand side, all on the same block. Collective."""
    # Scaling the columns would spoil orthogonal rows, which VAMP can exploit.
    intercept, find_orthogonal = settings.intercept, settings.method in ("auto", "vamp")
    is_complex = "c" in (raw.dtype.kind, given.dtype.kind)
    rounding = rounding_error(raw.dtype, given.dtype)
    facts = world.share(_Facts(raw.shape, given.shape[1:], is_complex, rounding, raw.explicit))
    y = np.array(given.T, complex if any(each.is_complex for each in facts) else float, order="C", ndmin=2)
    frame = _frame(raw, y, world, split, facts)
    m = frame.shape[0]
    single = max(each.rounding for each in facts) > _EPSILON
    explicit = all(each.explicit for each in facts)
    if world.size > 1 and not explicit:
        raw.row_energy = _whole_row_energy(frame, single)

    y_means = frame.over_rows(y.sum(axis=1)) / m
    centred = y - y_means[:, np.newaxis]
    (mean, spread, correlations), copy = _first_pass(frame, centred, compact and len(y) == 1)

    if explicit and find_orthogonal and not intercept and _LEAST_ORTHOGONAL_ROWS <= m < frame.shape[1]:
        # A A^H = c I implies ||A^H y||^2 = c ||y||^2, which costs nothing to test first.
        back = correlations[0] + m * y_means[0] * mean.conj()
        size, gain = frame.over_columns([np.sum(spread + m * np.abs(mean) ** 2), energy(back)])
        if abs(gain - size / m * frame.over_rows(energy(y[0]))) < 1e-5 * gain:
            raw.row_energy = _whole_row_energy(frame, single)

    kept = 0.0 if intercept else 1.0 if raw.row_energy else _share_of_mean(frame, mean, spread)
    norms = np.sqrt(spread + kept**2 * m * np.abs(mean) ** 2)
    if raw.row_energy:
        norms = np.full_like(norms, np.sqrt(raw.row_energy * m / frame.shape[1]))
    scale = np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)
    block = Standardised(raw, scale, None if kept == 1 else (1 - kept) * mean)
    total, live = frame.over_columns([energy(norms), np.count_nonzero(norms)])
    frame = replace(
        frame, block=block, mean_kept=kept, compact=copy.standardised_like(block) if copy else None
    )

    problems = []
    for own, y_mean, varying, correlation in zip(y, y_means, centred, correlations, strict=True):
        shifted = own if kept == 1 else varying + kept * y_mean
        size, given_size = np.sqrt(frame.over_rows([energy(shifted), energy(own)]) / m)
        unit = float(size) if size > 8 * _EPSILON * given_size else 0.0
        inverse = 1 / unit if unit else 0.0
        problems.append(
            replace(
                frame,
                y=shifted * inverse,
                correlation=(correlation + kept**2 * m * y_mean * mean.conj()) * (scale * inverse),
                y_unit=unit,
                x_unit=unit * float(np.sqrt(live / total)) if live else 0.0,
                given_y=own,
                means=(mean, y_mean) if intercept else None,
                precision=max(1e-12, 8 * max(each.rounding for each in facts) * given_size * inverse),
            )
        )
    return problems


def _frame(raw: Block, y: Array, world: World, split: Split, facts: list[_Facts]) -> Problem:
    """Checks that the ranks' parts make one problem; returns it with only its layout filled in."""
    along = 0 if split == "rows" else 1
    sizes = [each.shape[along] for each in facts]
    across = [each.shape[1 - along] for each in facts]
    part = slice(sum(sizes[: world.rank]), sum(sizes[: world.rank + 1]))
    whole = slice(0, across[0])
    shape = (sum(sizes), across[0]) if split == "rows" else (across[0], sum(sizes))
    rows, columns = (part, whole) if split == "rows" else (whole, part)
    with world.together():
        if len(set(across)) > 1:
            other = "columns" if split == "rows" else "rows"
            raise InputError(
                f"split by {split}, all blocks need equally many {other}, but they have {across}"
            )
        if len({each.y_tail for each in facts}) > 1:
            raise InputError("the ranks hold different numbers of right-hand sides")
        if 0 in shape:
            raise InputError(f"A is empty: its shape is {shape}")
        if not np.isfinite(y).all():
            side, row = np.argwhere(~np.isfinite(y))[0]
            raise InputError(f"y holds {y[side, row]} at row {rows.start + row} (counting from 0)")
        if y.any() and not 1e-100 < np.abs(y).max() < 1e100:
            raise InputError(f"y reaches {np.abs(y).max():.1e}; rescale it to between 1e-100 and 1e100")
    if split == "columns" and world.size > 1:
        same = all([np.array_equal(world.broadcast(side), side) for side in y])  # noqa: C419 (collective)
        with world.together():
            if not same:
                raise InputError(
                    f"split by columns, all ranks need the same y, but rank {world.rank}'s differs"
                )
    unscaled = Standardised(raw, np.empty(0), None)
    return Problem(world, split, shape, rows, columns, unscaled, y, y, 0.0, 0.0, y, None, 0.0)


def _first_pass(frame: Problem, sides: Array, compact: bool) -> tuple[Survey, CompactBlock | None]:
    """The survey over all rows and, from the same read of A, a compact copy if that is worth having."""
    raw, world, (m, n) = frame.block.raw, frame.world, frame.shape
    probe, copy = sides[0] if len(sides) == 1 else sides, None
    copying = compact and all(world.share(worthwhile(raw, frame.shape, len(world.placement.neighbours))))
    with np.errstate(all="ignore"):  # NaN and Inf are found from what they do to the sums.
        if copying and isinstance(raw, DenseBlock):
            copy = CompactBlock(raw, frame.add_row_parts(sample_energy(raw, frame.rows.start)) / SAMPLE_ROWS)
            survey = raw.survey(probe, (copy.gain, copy.lines, copy.peak))
        else:
            survey = raw.survey(probe)
    with world.together():
        _require_in_range(frame, survey)
    survey = _over_all_rows(frame, survey)
    if copy is None or not world.sum(np.array(copy.error(survey.spread / m))) <= COPY_ERROR**2 * m * n:
        return survey, None
    assert isinstance(raw, DenseBlock)
    raw.spare_bytes -= copy.lines.nbytes
    return survey, copy


def _whole_row_energy(frame: Problem, single: bool) -> float | None:
    """A block can tell only whether its own rows are orthogonal."""
    from mpiamp.operators.matrix_free import row_energy

    raw = frame.block.raw
    return row_energy(
        lambda x: frame.add_column_parts(raw.forward(x.astype(frame.y.dtype))),
        lambda z: frame.add_row_parts(raw.adjoint(z.astype(frame.y.dtype))),
        frame.shape,
        np.dtype("float32" if single else float),
        frame.rows,
        frame.over_rows,
    )


def _require_in_range(frame: Problem, survey: Survey) -> None:
    """Entries must be finite, and their squares must neither overflow nor underflow."""
    tiny = np.flatnonzero((survey.spread < 1e-280) & (survey.mean != 0) & (np.abs(survey.mean) < 1e-140))
    if tiny.size and tiny.size == np.count_nonzero(survey.mean):
        raise InputError("the entries of A are too small to square; rescale it to above 1e-100")
    suspects = np.flatnonzero(~(survey.spread + np.abs(survey.mean) < 1e250))
    if not suspects.size:
        return
    raw = frame.block.raw
    if not raw.explicit:
        raise InputError("the operator A returns NaN or Inf")
    entries = raw.panel(slice(None), suspects[:1])[:, 0]
    row = int(np.argmax(np.where(np.isfinite(entries), np.abs(entries), np.inf)))
    place = f"row {frame.rows.start + row}, column {frame.columns.start + suspects[0]} (counting from 0)"
    remedy = "; rescale it to below 1e100" if np.isfinite(entries[row]) else ""
    raise InputError(f"A holds {entries[row]} at {place}{remedy}")


def _over_all_rows(frame: Problem, survey: Survey) -> Survey:
    mean, spread, correlation = survey
    m = frame.shape[0]
    if frame.split == "rows" and frame.world.size > 1:
        count = frame.block.shape[0]
        mean = frame.world.sum(np.asarray(count * mean, frame.y.dtype)) / m
        spread = frame.world.sum(spread + count * np.abs(survey.mean - mean) ** 2)
        correlation = frame.world.sum(correlation)
    constant = spread <= m * np.abs(8 * _EPSILON * mean) ** 2
    return Survey(mean, np.where(constant, 0, spread), np.where(constant, 0, np.atleast_2d(correlation)))


def _share_of_mean(frame: Problem, mean: Array, spread: Array) -> float:
    """How much of the columns' means to keep when no intercept is fitted.

    Means give A one huge singular value, which AMP cannot bear. Shrinking the mean of A's columns and of y
    by one factor leaves y = A x true, and turns that direction into a measurement like any other.
    """
    m = frame.shape[0]
    varies = spread > 0
    along_mean, live = frame.over_columns(
        [m * np.sum(np.abs(mean[varies]) ** 2 / spread[varies]), varies.sum()]
    )
    bearable = 1 + live / m
    return float(np.sqrt(bearable / along_mean)) if along_mean > 2 * bearable else 1.0
