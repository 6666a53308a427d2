"""A problem in the user's files, from which each rank loads its own block."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.opening import files_behind, split_source
from mpiamp.io.formats.stored import PIECE_BYTES, Loaded, Stored, check_finite, cut, describe, length
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.io.sources import shards
from mpiamp.io.sources.one_array import read_beside
from mpiamp.io.sources.pick_arrays import Selection, floating, read_vectors
from mpiamp.io.sources.row_names import check_not_y
from mpiamp.machine import memory
from mpiamp.operators.block import Block
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import Split


class ProblemSource:
    """Constructing one is collective."""

    shape: tuple[int, int]
    """(m, N) of the whole A."""
    forced_split: Split | None = None
    """Set by shards."""
    column_names: list[str] | None
    weights: Array | None = None
    counts: Array | None = None
    covariates: Array | None = None
    """Like y, these three are cut to this rank's rows by `load`."""
    covariate_names: list[str] | None = None

    def __init__(self, selection: Selection, sharded: bool, world: World, needs_y: bool) -> None:
        self.selection = selection
        self._world = world
        self.y: Array | None = None
        self.x: Array | None = None
        """y and the true x are whole, but for the one that shards split."""
        if sharded:
            joined = shards.join(selection, world)
            self.shape, self.forced_split, self.column_names = joined.shape, joined.split, joined.column_names
            self.y, self.x = joined.y, joined.x
        else:
            with world.together():
                self._take_whole(needs_y)
        with world.together():
            if 0 in self.shape:
                raise InputError(f"A is empty: {selection.A.label} has shape {describe(self.shape)}")
            A = selection.A
            facts = (
                self._own_dtype(A, sharded),
                A.sparse,
                [path for each in selection.files for path in each.paths],
                selection.y and selection.y.classes,
            )
        dtypes, kinds, paths, classes = zip(*world.share(facts), strict=True)
        if len({str(each).casefold() for each in classes}) > 1 and self.forced_split == "rows":
            world.refuse("the shards do not have the same two words for the classes of y")
        self.classes: dict[str, tuple[str, str]] = {"y": classes[0]} if classes[0] else {}
        """The control and the case, if y is in words."""
        self.dtype: np.dtype[Any] = np.result_type(*dtypes)
        """As A will be held."""
        self.sparse: bool = any(kinds)
        self.can_stream = A.can_stream and not self.sparse
        """Whether this rank's block can stay in its file."""
        self.own_bytes = own_bytes = A.nbytes(self.dtype)
        self.nbytes: int = sum(world.share(own_bytes)) if sharded else own_bytes
        """Of the whole A in memory."""
        self.natural_split: Split = self.forced_split or ("columns" if A.column_major else "rows")
        """The split whose blocks are contiguous in the file."""
        self.paths: list[str] = list(dict.fromkeys(path for some in paths for path in some))
        """Every file that some rank's input draws on."""
        self.notes: list[str] = world.agree(selection.notes)
        if sharded:
            others = world.share([] if world.rank == 0 else A.inspect())
            self.notes = self.notes + [note for some in others for note in some]

    def read_beside(self, sources: Mapping[str, str]) -> None:
        """Weights and the like, for all rows or, with {rank} in their source, a shard's. Collective."""
        world, A = self._world, self.selection.A
        paths: list[str] = []
        first = sum(world.share(A.shape[0])[: world.rank]) if self.forced_split == "rows" else 0
        with world.together():
            for name, source in sources.items():
                values, stored, notes = read_beside(for_rank(source, world.rank), A)
                rows = A.shape[0] if is_per_rank(source) else self.shape[0]
                if values.shape[:1] != (rows,):
                    raise InputError(
                        f"A has {rows:,} rows, but the {name} have shape {describe(values.shape)} "
                        f"({stored.label})"
                    )
                setattr(self, name, values if is_per_rank(source) else values[first : first + A.shape[0]])
                if name == "covariates":
                    self.covariate_names = stored.column_names
                    self._check_covariates(stored)
                self.notes, paths = self.notes + notes, paths + files_behind(stored.path)
        self.paths += [path for some in world.share(paths) for path in some]

    def _check_covariates(self, stored: Stored) -> None:
        """A shard's few rows could agree with y by chance, so shards of rows are left to the solver."""
        assert self.y is not None and self.covariates is not None
        covariates = np.column_stack([self.covariates]).astype(np.result_type(self.covariates, float))
        names = stored.column_names or [f"in column {each + 1}" for each in range(covariates.shape[1])]
        for side in np.column_stack([self.y]).T if self.forced_split != "rows" else ():
            check_not_y(covariates, names, side, stored.label)

    def _take_whole(self, needs_y: bool) -> None:
        selection = self.selection
        selection.orient()
        A, y = selection.A, selection.y
        self.shape, self.column_names = (A.shape[0], A.shape[1]), A.column_names
        if y is None:
            if needs_y:
                raise selection.no_measurements()
            return
        # A picture or a sinogram is read row by row, unless MATLAB's order may be meant.
        is_picture = (
            math.prod(y.shape) == self.shape[0] and y.orientation_known and not y.path.endswith(".mat")
        )
        if not (is_picture or self.shape[0] in (y.shape or (1,))):
            raise selection.misfit(y, self.shape)
        self.y = read_vectors(y, self.shape[0])
        self.y = self.y.ravel() if is_picture and self.shape[0] > 1 else self.y
        if len(self.y) != self.shape[0]:
            raise selection.misfit(y, self.shape)
        selection.notes.append(
            f"A is {A.label} ({describe(A.shape)}) and y is {y.label} ({describe(y.shape)})."
        )
        self.x = selection.truth((self.shape[1], *self.y.shape[1:]))

    def _own_dtype(self, A: Stored, sharded: bool) -> np.dtype[Any]:
        """Integers are held as int8 if all of them fit. Each rank looks at its share of the file."""
        if A.sparse or A.dtype.kind not in "biu":
            return floating(A.dtype)
        if A.dtype.kind == "b" or A.dtype == np.int8:
            return np.dtype(np.int8)
        if not memory.fits(A.entries if sharded else A.entries / self._world.size):
            # It cannot be loaded whatever its values, and `convert` may keep its type.
            return A.dtype
        by_lines = A.transposed() if A.column_major else A
        count, width = by_lines.shape
        lines = slice(0, count) if sharded else own_range(count, self._world.rank, self._world.size)
        for band in cut(lines, max(1, 4 * PIECE_BYTES // max(1, width * A.dtype.itemsize))):
            values = by_lines.block(band, slice(0, width), A.dtype, "C")
            if values.max(initial=0) > 127 or values.min(initial=0) < -128:
                return np.dtype(np.float64)
        return np.dtype(np.int8)

    def load(self, split: Split, in_file: bool = False) -> tuple[Any, Array, Array | None]:
        """This rank's block, y and the true x if there is one. Collective.

        By rows: a C-ordered or CSR block, those rows of y, and the whole x. By columns: an F-ordered or CSC
        block, the whole y, and those entries of x. It closes the files, unless the block stays `in_file`.
        """
        assert self.y is not None
        world, A, y, x = self._world, self.selection.A, self.y, self.x
        rows, columns = self.place(split)
        if self.forced_split is None:
            y, x = y[rows], None if x is None else x[columns]
            self.weights, self.counts, self.covariates = (
                None if each is None else each[rows] for each in (self.weights, self.counts, self.covariates)
            )
        with nullcontext() if in_file else self.selection:
            self._check_room(
                0 if in_file else length(rows) * length(columns) / max(1, A.shape[0] * A.shape[1])
            )
            with world.together():
                if self.forced_split not in (None, split):
                    raise InputError(
                        f"the shards hold {self.forced_split} of A, and cannot be split by {split}"
                    )
                block = self._streamed(rows, columns) if in_file else self.read_block(rows, columns, split)
        # A format that is read whole would otherwise stay in memory beside the block.
        del self.selection
        return block, y, x

    def _streamed(self, rows: slice, columns: slice) -> Block:
        from mpiamp.operators.dense import DenseBlock
        from mpiamp.operators.streamed import StreamedBlock

        selection, by_rows = self.selection, not self.selection.A.column_major
        dtype = self.dtype if self.dtype == np.int8 else floating(self.dtype)

        def read(down: slice, across: slice) -> Block:
            down, across = (
                slice(whole.start + part.start, whole.start + part.stop)
                for whole, part in ((rows, down), (columns, across))
            )
            return DenseBlock(selection.A.block(down, across, dtype, "C" if by_rows else "F"))

        shape = length(rows), length(columns)
        return StreamedBlock(read, shape, dtype, by_rows, shape[0] * shape[1] * dtype.itemsize)

    def _check_room(self, share: float) -> None:
        """A node's ranks draw on one memory, so they ask together before any of them takes. Collective."""
        A, node = self.selection.A, os.uname().nodename
        wanted = self._world.share((node, share * A.nbytes(self.dtype)))
        with self._world.together():
            what = f"this node's share of {A.label} ({describe(A.shape)})"
            memory.require(sum(nbytes for where, nbytes in wanted if where == node), what)

    def place(self, split: Split) -> tuple[slice, slice]:
        """This rank's block within its file."""
        rows, columns = (slice(0, each) for each in self.selection.A.shape)
        if self.forced_split is not None:
            return rows, columns
        own = own_range(self.shape[split == "columns"], self._world.rank, self._world.size)
        return (own, columns) if split == "rows" else (rows, own)

    def read_block(self, rows: slice, columns: slice, split: Split) -> Any:
        """Part of this rank's file, in the storage order that suits `split`. Not collective."""
        A = self.selection.A
        block = A.block(rows, columns, self.dtype, "C" if split == "rows" else "F")
        # A large dense block is left to the solver, which finds NaN in its first pass at no cost.
        if self.sparse or isinstance(A, Loaded) or block.nbytes <= PIECE_BYTES:
            check_finite(block, A.label, (rows.start, columns.start))
        if self.sparse and not A.sparse:
            from scipy import sparse

            return (sparse.csr_array if split == "rows" else sparse.csc_array)(block)
        return block


def open_problem(
    a_source: str,
    y_source: str | None,
    target: str | None,
    world: World,
    needs_y: bool = True,
    options: TableOptions | None = None,
    beside: Mapping[str, str] | None = None,
) -> ProblemSource:
    """Finds A, y and the true x. Collective, and cheap for formats that can be read by block.

    The columns of their tables that the sources `beside` name, by role, are no part of them.
    """
    sharded = is_per_rank(a_source)
    typed = (
        target,
        *(options.drop if options else ()),
        *(split_source(each or "")[1] for each in (a_source, y_source)),
    )
    with world.together(), shards.without_cells(typed) if sharded and world.size > 1 else nullcontext():
        if sharded:
            shards.check_count(a_source, world)
        elif y_source is not None and is_per_rank(y_source):
            raise InputError(f"y is in shards ({y_source}), so A must be in shards too")
        selection = Selection(
            for_rank(a_source, world.rank),
            y_source and for_rank(y_source, world.rank),
            target,
            options or TableOptions(),
            {role: for_rank(source, world.rank) for role, source in (beside or {}).items()},
        )
    try:
        return ProblemSource(selection, sharded and world.size > 1, world, needs_y)
    except BaseException:
        selection.close()
        raise
