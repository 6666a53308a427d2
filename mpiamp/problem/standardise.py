"""From each rank's block and measurements to the Problem that solvers see, in one pass over A."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.errors import InputError
from mpiamp.machine import memory
from mpiamp.operators.block import Block, CompactCopy, Survey
from mpiamp.operators.compact import COPY_ERROR, SAMPLE_ROWS
from mpiamp.operators.standardised import FEWEST_SECRET_ROWS, Standardised
from mpiamp.parallel.guard import guarded
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis, SplitAxis
from mpiamp.problem.inputs import rounding_error
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import Watch
from mpiamp.result import Split
from mpiamp.theory.cost import LEAST_COMPACTED

SIDES_AT_A_TIME = 32
"""Right-hand sides that share a pass. More would gain nothing, and a time limit would wait for them."""
_EPSILON = float(np.finfo(float).eps)
_LEAST_ORTHOGONAL_ROWS = 200
"""On fewer rows of a stored matrix the general methods are as quick as those for orthogonal rows."""
_LARGEST_X = 1e140
"""Beyond this size, or below its inverse, the variance of x leaves double precision."""
_SHARE_FOR_GRAMS = 0.4
"""Of what a memory budget leaves. The rest is for gathered columns and for temporary arrays."""
_LEAST_FOR_GRAMS = 4e6
"""Bytes, without which no engine could hold a panel."""


class Wishes(NamedTuple):
    """What the settings ask of standardisation."""

    intercept: bool
    private: bool
    compact: bool
    keep_orthogonal: bool
    """Whether to look for orthogonal rows in a stored matrix. Scaling the columns would spoil them."""
    frugal: bool = False
    """Whether bytes are dear. Unless the means are to be removed, rough sums over the rows then do."""


class _Part(NamedTuple):
    """What each rank tells the others about its input."""

    rows: int
    columns: int
    sides: int
    """-1 for a vector."""
    is_complex: bool
    rounding: float
    y_rounding: float
    explicit: bool
    nbytes: int
    y_in_range: bool
    compacts: bool
    on_device: bool
    in_file: bool
    spare_bytes: float


@dataclass(frozen=True)
class Frame:
    """A rank's block in its place in the whole A."""

    raw: Block
    world: World
    rows: Axis
    columns: Axis
    dtype: np.dtype
    """Of vectors."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.length, self.columns.length


def standardise(
    raw: Block, given: Array, world: World, split: Split, wishes: Wishes, watch: Watch
) -> list[Problem]:
    """One Problem per right-hand side, all on the same block. Collective."""
    frame, y, parts = lay_out(raw, given, world, split, wishes)
    rows, columns, m, private = frame.rows, frame.columns, frame.shape[0], wishes.private and world.size > 1
    rounding, explicit = max(part.rounding for part in parts), all(part.explicit for part in parts)
    row_energy = _whole_row_energy(frame, rounding) if world.size > 1 and not explicit else raw.row_energy

    y_means, powers = rows.total([y.sum(axis=1), np.vecdot(y, y)]) / m
    centred = y - y_means[:, np.newaxis]
    raw = raw.within(row_energy, watch.overdue)
    stored_bytes = sum(part.nbytes for part in parts)
    copying = (
        stored_bytes >= LEAST_COMPACTED and m >= 2 * SAMPLE_ROWS and all(part.compacts for part in parts)
    )
    (mean, spread, correlations), copy = _first_pass(
        frame, raw, centred, wishes._replace(compact=copying), watch
    )
    in_mean = m * squares(mean)

    if (
        explicit
        and wishes.keep_orthogonal
        and not wishes.intercept
        and _LEAST_ORTHOGONAL_ROWS <= m < columns.length
    ):
        # A A^H = c I implies ||A^H y||^2 = c ||y||^2, which costs nothing to test first.
        back = correlations[0] + m * y_means[0] * mean.conj()
        with np.errstate(over="ignore", invalid="ignore"):
            size, gain = columns.total([(spread + in_mean).sum(), energy(back)]).tolist()
            likely = abs(gain - size * powers[0].real) < 1e-5 * gain
        row_energy = _whole_row_energy(frame, rounding) if likely else None

    kept = 0.0 if wishes.intercept else 1.0 if row_energy else _share_of_mean(frame, in_mean, spread)
    if wishes.frugal and kept != 1:
        return standardise(raw, given, world, split, wishes._replace(frugal=False), watch)
    norms = np.sqrt(spread + kept**2 * in_mean)
    if row_energy:
        norms = np.full_like(norms, np.sqrt(row_energy * m / columns.length))
    scale = _over(1.0, norms)
    block = Standardised(raw, scale, None if kept == 1 else (1 - kept) * mean, private)
    total, live = columns.total([energy(norms), np.count_nonzero(norms)]).tolist()
    on_copy = block.on_copy(copy) if copy else None
    if (spare := min(part.spare_bytes for part in parts)) < math.inf:
        spare = max(min(world.each(memory.spare())) * _SHARE_FOR_GRAMS, _LEAST_FOR_GRAMS)

    shifted = y if kept == 1 else centred + kept * y_means[:, np.newaxis]
    sizes = np.sqrt(
        [powers.real if kept == 1 else rows.total(np.vecdot(shifted, shifted).real) / m, powers.real]
    )
    # An offset that the intercept takes is rounded only as y is. A's rounding acts on its own means.
    y_rounding, with_means = max(part.y_rounding for part in parts), math.inf
    if wishes.intercept and total:
        with_means = math.sqrt(1 + m * columns.total(energy(mean)) / total)
    problems: list[Problem] = []
    for side, (size, given_size) in enumerate(sizes.T.tolist()):
        unit = size if size > 8 * _EPSILON * given_size else 0.0
        inverse, x_unit = 1 / unit if unit else 0.0, unit * (live / total) ** 0.5 if live else 0.0
        if x_unit and not 1 / _LARGEST_X < x_unit < _LARGEST_X:
            world.refuse(f"x would be about {x_unit:.0e}, too far from 1 to square; rescale A or y")
        blur = max(y_rounding * given_size, rounding * min(given_size, with_means * unit)) if unit else 0.0
        problems.append(
            Problem(
                *(guarded(world) if rows.secret else world, split, frame.shape, rows, columns, watch),
                *(block, on_copy, explicit, stored_bytes, row_energy, kept),
                y=shifted[side] * inverse,
                correlation=(correlations[side] + kept**2 * m * y_means[side] * mean.conj())
                * scale
                * inverse,
                y_unit=unit,
                x_unit=x_unit,
                given_y=y[side],
                means=(mean, y_means[side]) if wishes.intercept else None,
                column_means=mean,
                precision=max(1e-12, 8 * blur * inverse),
                on_device=any(part.on_device for part in parts),
                in_file=any(part.in_file for part in parts),
                spare_bytes=spare,
                workspace_bytes=int(min(Problem.workspace_bytes, spare)),
                memo=problems[0].memo if problems else {},
            )
        )
    return problems


def lay_out(
    raw: Block, given: Array, world: World, split: Split, wishes: Wishes
) -> tuple[Frame, Array, list[_Part]]:
    """The block's place, and y as a stack, if the ranks' inputs make one problem. Collective."""
    is_complex, rounding = "c" in (raw.dtype.kind, given.dtype.kind), rounding_error(raw.dtype, given.dtype)
    sides, peak = given.shape[1] if given.ndim > 1 else -1, float(np.abs(given).max(initial=0))
    parts = [
        _Part(
            *raw.shape,
            sides,
            is_complex,
            rounding,
            rounding_error(given.dtype),
            raw.explicit,
            raw.nbytes,
            peak == 0 or 1e-100 < peak < 1e100,
            wishes.compact and raw.compacts(len(world.placement.neighbours)),
            raw.on_device,
            raw.in_file,
            memory.spare(),
        )
    ]
    if world.size > 1:
        kinds = int, int, int, bool, float, float, bool, int, bool, bool, bool, bool, float
        table = world.stack(np.array(parts[0], float)).tolist()
        parts = [_Part._make(kind(value) for kind, value in zip(kinds, row, strict=True)) for row in table]
    rows, columns = _axes(parts, world, split, wishes.private and world.size > 1)
    y = np.array(given.T, complex if any(part.is_complex for part in parts) else float, order="C", ndmin=2)
    replicated = split == "columns" and world.size > 1
    if replicated or not all(part.y_in_range for part in parts):
        _check_measurements(y, rows, world, replicated)
    return Frame(raw, world, rows, columns, y.dtype), y, parts


def _axes(parts: list[_Part], world: World, split: Split, private: bool) -> tuple[Axis, Axis]:
    """The rows and the columns, if the ranks' parts make one problem."""
    by_rows = split == "rows"
    lengths, across = zip(*(part[:2] if by_rows else part[1::-1] for part in parts), strict=True)
    if len(set(across)) > 1:
        other = "columns" if by_rows else "rows"
        world.refuse(f"split by {split}, all blocks need equally many {other}, but they have {list(across)}")
    if len({part.sides for part in parts}) > 1:
        world.refuse("the ranks hold different numbers of right-hand sides")
    divided = SplitAxis(guarded(world) if private and by_rows else world, lengths, private)
    whole = Axis(world, across[0])
    rows, columns = (divided, whole) if by_rows else (whole, divided)
    if not rows.length * columns.length:
        world.refuse(f"A is empty: its shape is {rows.length, columns.length}")
    for rank, length in enumerate(lengths):
        if private and 0 < length < (FEWEST_SECRET_ROWS if by_rows else 2):
            world.refuse(
                f"rank {rank} holds only {length} of the {split}, which any product would give away, so A "
                "cannot stay private. Give it more, or permit pooling with --no-private"
            )
    return rows, columns


def _check_measurements(y: Array, rows: Axis, world: World, replicated: bool) -> None:
    first = world.broadcast(y) if replicated else y
    with world.together():
        if not np.isfinite(y).all():
            side, row = np.argwhere(~np.isfinite(y))[0]
            place = f"row {rows.own.start + row}" + f", column {side}" * (len(y) > 1)
            raise InputError(f"y holds {y[side, row]} at {place} (counting from 0)")
        if y.any() and not 1e-100 < np.abs(y).max() < 1e100:
            raise InputError(f"y reaches {np.abs(y).max():.1e}; rescale it to between 1e-100 and 1e100")
        if first is not y and not np.array_equal(first, y):
            raise InputError(f"split by columns, all ranks need the same y, but rank {world.rank}'s differs")


def _first_pass(
    frame: Frame, raw: Block, sides: Array, wishes: Wishes, watch: Watch
) -> tuple[Survey, CompactCopy | None]:
    """The survey over all rows and, from the same read of A, a compact copy if that is worth having."""
    world, rows, (m, n) = frame.world, frame.rows, frame.shape
    add = rows.sum_roughly if wishes.frugal else rows.sum
    with np.errstate(all="ignore"):  # NaN and Inf are found from what they do to the sums.
        own, copy = (
            raw.compacted(sides[0], rows.own.start, rows.sum)
            if wishes.compact
            else (raw.survey(sides[0]), None)
        )
        correlations = np.zeros((len(sides), raw.shape[1]), sides.dtype)
        correlations[0] = own.correlation
        for first in range(0, len(sides), SIDES_AT_A_TIME):
            if first and watch.poll():
                break  # No method will start on the rest.
            if len(group := sides[max(first, 1) : first + SIDES_AT_A_TIME]):
                correlations[max(first, 1) : first + SIDES_AT_A_TIME] = raw.adjoint(group)

        mean, spread = own.mean, own.spread
        if len(rows.lengths) > 1:
            sums = add(np.vstack([raw.shape[0] * mean, correlations]))
            mean, correlations = sums[0] / m, sums[1:]
            spread = add(spread + raw.shape[0] * squares(own.mean - mean))
    ordinary = 1e-280 <= spread.max(initial=0) < 1e249 and energy(mean) < math.inf
    if frame.columns.total(int(not ordinary)):
        with world.together():
            require_in_range(frame.raw, own, rows.own.start, frame.columns.own.start)
    constant = (spread <= squares(8 * _EPSILON * math.sqrt(m) * mean)).nonzero()[0]
    if len(constant):
        spread = spread.copy()
        spread[constant] = correlations[:, constant] = 0
    survey = Survey(mean, spread, correlations)
    if copy is None or not world.sum(np.array(copy.error(survey.spread / m))) <= COPY_ERROR**2 * m * n:
        return survey, None
    return survey, copy


def _whole_row_energy(frame: Frame, rounding: float) -> float | None:
    """A block can tell only whether its own rows are orthogonal."""
    from mpiamp.operators.matrix_free import row_energy

    return row_energy(
        lambda x: frame.columns.sum(frame.raw.forward(x.astype(frame.dtype))),
        lambda z: frame.rows.sum(frame.raw.adjoint(z.astype(frame.dtype))),
        frame.shape,
        np.dtype("float32" if rounding > _EPSILON else float),
        frame.rows.own,
        frame.rows.total,
    )


def require_in_range(raw: Block, survey: Survey, first_row: int, first_column: int) -> None:
    """Entries must be finite, and their squares must neither overflow nor underflow."""
    tiny = np.flatnonzero((survey.spread < 1e-280) & (survey.mean != 0) & (np.abs(survey.mean) < 1e-140))
    if tiny.size and tiny.size == np.count_nonzero(survey.mean):
        raise InputError("the entries of A are too small to square; rescale it to above 1e-100")
    suspects = np.flatnonzero(~(survey.spread + np.abs(survey.mean) < 1e250))
    if not suspects.size:
        return
    if not raw.explicit:
        raise InputError("the operator A returns NaN or Inf")
    entries = raw.panel(slice(None), suspects[:1])[:, 0]
    row = int(np.argmax(np.where(np.isfinite(entries), np.abs(entries), np.inf)))
    place = f"row {first_row + row}, column {first_column + suspects[0]}"
    # The message goes to every rank, so it does not hold a finite entry.
    found, remedy = (
        ("a huge entry", "; rescale it to below 1e100") if np.isfinite(entries[row]) else (entries[row], "")
    )
    raise InputError(f"A holds {found} at {place} (counting from 0){remedy}")


def _share_of_mean(frame: Frame, in_mean: Array, spread: Array) -> float:
    """How much of the columns' means to keep when no intercept is fitted.

    Means give A one huge singular value, which AMP cannot bear. Shrinking the mean of A's columns and of y
    by one factor leaves y = A x true, and turns that direction into a measurement like any other.
    """
    m = frame.shape[0]
    along_mean, live = frame.columns.total([_over(in_mean, spread).sum(), np.count_nonzero(spread)]).tolist()
    bearable = 1 + live / m
    return math.sqrt(bearable / along_mean) if along_mean > 2 * bearable else 1.0


def _over(numerator: Array | float, sizes: Array) -> Array:
    """The quotient, or 0 where the size is."""
    return numerator / (sizes if sizes.all() else np.where(sizes > 0, sizes, math.inf))
