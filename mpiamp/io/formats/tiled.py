"""Dense blocks read piece by piece, so that a rank never holds much more than its own block."""

from typing import Any

import numpy as np

from mpiamp.arrays import Array, cut, length, within
from mpiamp.io.formats.stored import PIECE_BYTES, Order, Stored

STRIP_BYTES = 512
"""The least that a transposed tile writes to each line of the block."""

MOST_STRIP_LINES = 512
"""Transposing keeps two cache lines per line of the tile in use, and these must stay in the cache."""


class Tiled(Stored):
    """A subclass fills one tile at a time."""

    stored_dtype: np.dtype[Any]
    """That of the arrays that `_fill` is given."""

    def _fill(self, target: Array, place: tuple[slice, slice], lines: slice, span: slice) -> None:
        """Reads those lines' span into `target[place]`. The target is C-ordered."""
        raise NotImplementedError

    def _tile(self, span: slice, transposing: bool) -> tuple[int, int]:
        """The height and width of the grid that tiles follow."""
        entries, strip = (nbytes // self.stored_dtype.itemsize for nbytes in (PIECE_BYTES, STRIP_BYTES))
        if not transposing or length(span) * strip <= entries:
            return max(1, entries // length(span)), self.stored_shape[1]
        return strip, entries // strip

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Array:
        block = np.empty((length(lines), length(span)), dtype, order)
        if block.size == 0:
            return block
        transposing = not block.flags.c_contiguous
        direct = not transposing and dtype == self.stored_dtype
        height, width = self._tile(span, transposing)
        if not direct:
            room = min(height, length(lines)), self._padded(min(width, length(span)))
            buffer = np.empty(room, self.stored_dtype)
        for band in cut(lines, height):
            for piece in cut(span, width):
                place = within(band, lines), within(piece, span)
                if direct:
                    self._fill(block, place, band, piece)
                    continue
                used = slice(0, length(band)), slice(0, length(piece))
                self._fill(buffer, used, band, piece)
                if transposing and block.nbytes > PIECE_BYTES and dtype.itemsize in (1, 4, 8, 16):
                    _transpose(buffer[used].astype(dtype, copy=False), block[place])
                else:
                    block[place] = buffer[used]
        return block

    def _padded(self, width: int) -> int:
        """Lines that lie a multiple of 1 KiB apart evict each other from the cache while being transposed."""
        itemsize = self.stored_dtype.itemsize
        return width + (64 // itemsize if width * itemsize % 1024 == 0 else 0)


def _transpose(tile: Array, target: Array) -> None:
    """Copies rows into a target whose columns are contiguous."""
    from mpiamp.machine.kernels import native

    for strip in cut(slice(0, len(tile)), MOST_STRIP_LINES):
        native.transpose(tile[strip], target[strip].T)
