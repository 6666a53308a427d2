"""Tells PLINK 1 files from PLINK 2 files, and offers either as an array."""

from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError, reading
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.plink import SIGNATURE, BedFileset, Fileset
from mpiamp.io.formats.stored import Order, Stored
from mpiamp.io.formats.text import open_unpacked
from mpiamp.io.formats.unread import why_unread

_HEAD_BYTES = 32
"""Enough to tell the formats of genotypes apart."""


def open_fileset(path: str) -> Fileset:
    with reading(path), open_unpacked(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if cause := why_unread(head):
        raise InputError(f"{path} {cause}")
    named = path.lower().endswith(".pgen")
    if named and not (head.startswith(SIGNATURE) and head[2:]):
        raise InputError(f"{path} is no PLINK 2 .pgen file: it does not start with the bytes 6c 1b")
    if named or (head.startswith(SIGNATURE) and head[2:3] > b"\1" and not path.lower().endswith(".bed")):
        from mpiamp.io.formats.pgen import PgenFileset

        return PgenFileset(path)
    return BedFileset(path)


class _Genotypes(Stored):
    dtype = np.dtype(np.float32)
    has_gaps = True

    def __init__(self, fileset: Fileset) -> None:
        super().__init__(fileset.path, "", fileset.shape[::-1], column_major=True)
        self._fileset = fileset
        self.column_names = fileset.variants["id"].tolist()
        self.row_names = [own for _, own in fileset.samples]

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Array:
        variants, samples = (np.arange(part.start, part.stop) for part in (lines, span))
        block = np.empty((len(variants), len(samples)), dtype, order)
        for part, counts in self._fileset.counts(samples, variants):
            block[part] = counts
        return block


def read_genotypes(contents: Contents) -> None:
    fileset = open_fileset(contents.path)
    contents.paths = fileset.paths
    contents.add(_Genotypes(fileset))
