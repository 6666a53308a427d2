"""A problem in the user's files, from which each rank loads its own block."""

import math
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array, cut, length
from mpiamp.errors import InputError
from mpiamp.io.formats.opening import files_behind
from mpiamp.io.formats.stored import PIECE_BYTES, Loaded, Stored, check_finite, describe
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.io.sources import shards
from mpiamp.io.sources.one_array import read_beside
from mpiamp.io.sources.pick_arrays import Selection, floating
from mpiamp.io.sources.row_names import check_not_y
from mpiamp.machine import memory
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import Result, Split
from mpiamp.settings import Settings


class ProblemSource:
    """Constructing one is collective."""

    losses = None
    """All right-hand sides have the loss that the settings name."""

    def __init__(self, selection: Selection, sharded: bool, world: World) -> None:
        self.selection, self._world = selection, world
        if sharded:
            found = shards.join(selection, world)
        else:
            with world.together():
                found = selection.whole_problem()
        self.shape, self.y, self.x, self.column_names, self.forced_split = found
        A = selection.A
        with world.together():
            if 0 in self.shape:
                raise InputError(f"A is empty: {A.label} has shape {describe(self.shape)}")
            own_paths = [path for each in selection.files for path in each.paths]
            facts = self._own_dtype(A), A.sparse, own_paths, selection.y and selection.y.classes
        dtypes, kinds, paths, classes = zip(*world.share(facts), strict=True)
        if len({str(each).casefold() for each in classes}) > 1 and self.forced_split == "rows":
            world.refuse("the shards do not have the same two words for the classes of y")
        self._classes: tuple[str, str] | None = classes[0]
        self.dtype: np.dtype[Any] = np.result_type(*dtypes)
        """As A will be held."""
        self.sparse: bool = any(kinds)
        self.can_stream = A.can_stream and not self.sparse
        """Whether this rank's block can stay in its file."""
        self.nbytes: int = A.nbytes(self.dtype)
        """Of this rank's file in memory: the whole A, or a shard."""
        self.natural_split: Split = self.forced_split or ("columns" if A.column_major else "rows")
        """The split whose blocks are contiguous in the file."""
        self.paths: list[str] = list(dict.fromkeys(path for some in paths for path in some))
        """Every file that some rank's input draws on."""
        own_notes = selection.notes if world.rank == 0 else A.inspect() if sharded else []
        self.notes: list[str] = [note for some in world.share(own_notes) for note in some]
        self._beside: dict[str, Any] = {}
        self._covariate_names: list[str] | None = None

    def read_beside(self, sources: Mapping[str, str]) -> None:
        """Weights and the like, for all rows or, with {rank} in their source, a shard's. Collective."""
        world, A = self._world, self.selection.A
        paths: list[str] = []
        with world.together():
            for name, source in sources.items():
                values, stored, notes = read_beside(for_rank(source, world.rank), A)
                rows = A.shape[0] if is_per_rank(source) else self.shape[0]
                if values.shape[:1] != (rows,):
                    shape = f"{describe(values.shape)} ({stored.label})"
                    raise InputError(f"A has {rows:,} rows, but the {name} have shape {shape}")
                if name == "covariates":
                    self._check_covariates(values, stored)
                    self._covariate_names = stored.column_names
                self._beside[name] = values
                self.notes += notes
                paths += files_behind(stored.path)
        self.paths += [path for some in world.share(paths) for path in some]

    def completed(self, settings: Settings) -> Settings:
        """With the weights and the like in place of their sources."""
        return replace(settings, **self._beside)

    def label(self, result: Result) -> None:
        """Adds the names that `predict` needs."""
        result.covariate_names = self._covariate_names
        if self._classes:
            result.details["classes"] = {"y": list(self._classes)}

    def _check_covariates(self, values: Array, stored: Stored) -> None:
        """A shard's few rows could agree with y by chance, so shards of rows are left to the solver."""
        covariates = np.column_stack([values]).astype(np.result_type(values, float))
        names = stored.column_names or [f"in column {each + 1}" for each in range(covariates.shape[1])]
        if self.y is not None and self.forced_split != "rows":
            for side in np.column_stack([self.y]).T:
                check_not_y(covariates, names, side, stored.label)

    def _own_dtype(self, A: Stored) -> np.dtype[Any]:
        """Integers are held as int8 if all of them fit. Each rank looks at its share of the file."""
        if A.sparse or A.dtype.kind not in "biu":
            return floating(A.dtype)
        if A.dtype.kind == "b" or A.dtype == np.int8:
            return np.dtype(np.int8)
        rank, size = (0, 1) if self.forced_split else (self._world.rank, self._world.size)
        if not memory.fits(math.prod(A.shape) / size):
            # It cannot be loaded whatever its values, and `convert` may keep its type.
            return A.dtype
        by_lines = A.transposed() if A.column_major else A
        count, width = by_lines.shape
        for band in cut(
            own_range(count, rank, size), 1 + 4 * PIECE_BYTES // max(1, width * A.dtype.itemsize)
        ):
            values = by_lines.block(band, slice(0, width), A.dtype, "C")
            if values.max(initial=0) > 127 or values.min(initial=0) < -128:
                return np.dtype(np.float64)
        return np.dtype(np.int8)

    def load(self, split: Split, in_file: bool = False) -> tuple[Any, Array, Array | None]:
        """This rank's block, y and the true x if there is one. Collective.

        By rows: a C-ordered or CSR block, those rows of y, and the whole x. By columns: an F-ordered or CSC
        block, the whole y, and those entries of x. It closes the files, unless the block stays `in_file`.
        """
        assert self.y is not None and self.forced_split in (None, split)
        rows, columns = self.place(split)
        with nullcontext() if in_file else self.selection, self._world.together():
            block = self._streamed(rows, columns) if in_file else self.read_block(rows, columns, split)
        # A format that is read whole would otherwise stay in memory beside the block.
        del self.selection
        return block, self.y[rows], None if self.x is None else self.x[columns]

    def _streamed(self, rows: slice, columns: slice) -> Any:
        from mpiamp.operators.dense import DenseBlock
        from mpiamp.operators.streamed import StreamedBlock

        selection, by_rows = self.selection, not self.selection.A.column_major
        dtype = self.dtype if self.dtype == np.int8 else floating(self.dtype)

        def read(down: slice, across: slice) -> DenseBlock:
            down = slice(rows.start + down.start, rows.start + down.stop)
            across = slice(columns.start + across.start, columns.start + across.stop)
            return DenseBlock(selection.A.block(down, across, dtype, "C" if by_rows else "F"))

        shape = length(rows), length(columns)
        return StreamedBlock(read, shape, dtype, by_rows, shape[0] * shape[1] * dtype.itemsize)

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

    `beside` are the sources of weights and the like, by role. The columns that they name leave A and y.
    """
    options, beside = options or TableOptions(), beside or {}
    sharded = is_per_rank(a_source) and world.size > 1
    selection = Selection(options, {role: for_rank(each, world.rank) for role, each in beside.items()})
    typed = (a_source, y_source, target, *options.drop)
    with ExitStack() as on_failure:
        on_failure.enter_context(selection)
        with world.together(), shards.without_cells(typed) if sharded else nullcontext():
            shards.check_count(a_source, y_source, world)
            selection.choose(
                for_rank(a_source, world.rank), y_source and for_rank(y_source, world.rank), target
            )
        source = ProblemSource(selection, sharded, world)
        if needs_y and source.y is None:
            world.refuse(str(selection.no_measurements()))
        source.read_beside(beside)
        on_failure.pop_all()
    return source
