"""One file per rank. The shapes tell whether the files hold rows or columns; no value of A is exchanged."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.opening import split_source
from mpiamp.io.formats.stored import Loaded, describe
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.io.sources.pick_arrays import Found, Selection, read_vectors
from mpiamp.parallel.world import World

SAME_Y = 1e-3
"""Copies of one y may differ this much, relative to its norm, from having been saved with few digits."""

QUOTED = re.compile(r"""(?<!\w)b?(['"])((?:\\.|[^\\])*?)\1""")
"""Text as `repr` shows it."""


def check_count(source: str, y_source: str | None, world: World) -> None:
    """Leaving a shard out would solve another problem without a sign."""
    if not is_per_rank(source):
        if is_per_rank(y_source or ""):
            raise InputError(f"y is in shards ({y_source}), so A must be in shards too")
        return
    own, surplus = (split_source(for_rank(source, rank))[0] for rank in (world.rank, world.size))
    if not os.path.exists(own):
        raise InputError(f"the shard {own} is missing. Shards are numbered from 0, one for each rank")
    if os.path.exists(surplus):
        raise InputError(f"no rank would read the shard {surplus}. Start one rank for each shard")


@contextmanager
def without_cells(typed: Collection[str | None]) -> Iterator[None]:
    """A refusal reaches every rank, so what it quotes from a shard is taken out. What was `typed` stays."""
    try:
        yield
    except InputError as error:
        typed = [*typed, *(split_source(each)[1] for each in typed if each)]
        message = QUOTED.sub(lambda quote: quote[0] if quote[2] in typed else "(withheld)", str(error))
        if message == str(error):
            raise
        raise InputError(f"{message}. To see what is withheld, read that shard by itself") from None


def join(selection: Selection, world: World) -> Found:
    """Collective."""
    stacked_height = sum(world.share(selection.A.shape[0]))
    with world.together():
        if selection.y is not None and stacked_height not in selection.y.shape:
            selection.orient()
        y: Any = None if selection.y is None else read_vectors(selection.y, selection.A.shape[0])
    shapes = world.share(selection.A.shape)
    sketches = world.share(None if y is None else (world.rank, y.shape, _sketch(y)))
    held, heights = list(filter(None, sketches)), [shape[0] for shape in shapes]
    if not held:
        world.refuse(world.agree(str(selection.no_measurements())))
    holder, y_shape, first = held[0]
    one_y = all(shape == y_shape and abs(each - first).max() <= SAME_Y * first[0] for _, shape, each in held)
    if one_y and (set(heights) == {y_shape[0]} or sum(heights) == y_shape[0]):
        y = world.share(y if world.rank == holder else None)[holder]
        if set(heights) == {len(y)}:
            return _join_columns(selection, y, world)
        y = y[sum(heights[: world.rank]) :][: heights[world.rank]]
    elif [shape for _, shape, _ in held] != [(height, *y_shape[1:]) for height in heights]:
        world.refuse(_misfit(shapes, "y has shape " + ", ".join(describe(shape) for _, shape, _ in held)))
    return _join_rows(selection, y, world)


def _join_columns(selection: Selection, y: Array, world: World) -> Found:
    A = selection.A
    widths, names = zip(*world.share((A.shape[1], A.column_names)), strict=True)
    selection.notes.append(f"The {world.size} shards hold columns of A, since they have one y in common.")
    x = selection.truth((A.shape[1], *y.shape[1:]))
    if x is None and (x := selection.truth((sum(widths), *y.shape[1:]))) is not None:
        x = x[sum(widths[: world.rank]) :][: A.shape[1]]
    every_name = None if None in names else [name for some in names for name in some]
    return Found((len(y), sum(widths)), y, None if world.any(x is None) else x, every_name, "columns")


def _join_rows(selection: Selection, y: Array, world: World) -> Found:
    _widen(selection, world)
    A = selection.A
    shapes, names = world.share(A.shape), world.agree(A.column_names)
    with world.together():
        if len({shape[1] for shape in shapes}) > 1:
            raise InputError(_misfit(shapes, "their y are not one and the same"))
        if names and A.column_names and names != A.column_names:
            raise InputError(
                f"the shards have different y, so they must hold rows, but {A.path} names its columns "
                "otherwise than the first shard. Shards of columns need the same y in the same order"
            )
    selection.notes.append(f"The {world.size} shards hold rows of A, each with its own part of y.")
    x = selection.truth((A.shape[1], *y.shape[1:]))
    y = y.astype(np.result_type(*world.share(y.dtype)), copy=False)
    shape = sum(shape[0] for shape in shapes), A.shape[1]
    return Found(shape, y, None if world.any(x is None) else x, names, "rows")


def _widen(selection: Selection, world: World) -> None:
    """A LIBSVM file shows neither its width nor its first index, so all shards together must tell."""
    A, first = selection.A, selection.files[0].first_index
    ranges = world.share((first, A.shape[1]))
    if first is not None:
        from scipy import sparse

        lowest = min(start for start, _ in ranges if start is not None)
        width = max(count + (lowest if start is None else start) for start, count in ranges) - lowest
        own = A.whole().tocsr()
        parts = own.data, own.indices + (first - lowest), own.indptr
        selection.A = Loaded.of(A.path, A.name, sparse.csr_array(parts, shape=(A.shape[0], width)))


def _sketch(y: Array) -> Array:
    """The norm and three fixed projections: enough to tell whether two ranks hold the same y."""
    flat = y.reshape(-1).astype(np.complex128)
    squares = np.arange(len(flat), dtype=float) ** 2
    return np.array([np.linalg.norm(flat), *(flat @ np.cos(rate * squares) for rate in (0.7, 1.3, 2.9))])


def _misfit(shapes: list[tuple[int, ...]], about_y: str) -> str:
    return (
        f"the shards of A ({', '.join(map(describe, shapes))}) fit together neither as rows nor as columns: "
        f"{about_y}. Shards of rows need equal widths and their own parts of y; shards of columns need "
        "equal heights and one y"
    )
