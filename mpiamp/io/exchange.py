"""The text formats of sparse data: Matrix Market through SciPy, and LIBSVM through scikit-learn."""

from __future__ import annotations

import codecs
import io
from typing import Any

import numpy as np
from scipy import sparse

from mpiamp import memory
from mpiamp.errors import InputError
from mpiamp.io.contents import Contents
from mpiamp.io.formats import open_unpacked
from mpiamp.io.stored import Loaded, checked_sparse, describe


def read_matrix_market(contents: Contents) -> None:
    from scipy.io import mminfo, mmread

    text = _unpacked(contents.path)
    rows, columns, entries, layout, field, _ = mminfo(io.BytesIO(text))
    size = 16 if field == "complex" else 8
    needed = (
        entries * (size + 16) + 8 * max(rows, columns) if layout == "coordinate" else rows * columns * size
    )
    memory.require(needed, f"{contents.path} ({describe((rows, columns))})")
    matrix = mmread(io.BytesIO(text), spmatrix=False)
    contents.add(Loaded.of(contents.path, "", checked_sparse(matrix) if sparse.issparse(matrix) else matrix))


def read_libsvm(contents: Contents) -> None:
    """Columns are numbered from 1, unless some line has a column 0."""
    text = _unpacked(contents.path)
    try:
        A, y = _parse_libsvm(text)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{contents.path}, {_first_bad_line(text)}") from error
    first = int(0 not in A.indices)
    parts = A.data, A.indices - first, A.indptr
    A = sparse.csr_array(parts, shape=(A.shape[0], max(A.shape[1] - first, 0)))
    A.eliminate_zeros()
    if max(A.nnz, *A.shape) < 2**31:
        A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)
    contents.main, contents.first_index = Loaded.of(contents.path, "A", A), first
    contents.add(contents.main)
    contents.add(Loaded.of(contents.path, "y", y))


def _unpacked(path: str) -> bytes:
    with open_unpacked(path) as stream:
        return stream.read().removeprefix(codecs.BOM_UTF8)


def _parse_libsvm(text: bytes) -> Any:
    from sklearn.datasets import load_svmlight_file

    return load_svmlight_file(io.BytesIO(text), zero_based=True)


def _first_bad_line(text: bytes) -> str:
    """The library's message names no line, so it is found by halving."""
    lines = text.split(b"\n")
    start, stop, cause = 0, len(lines), ""
    while True:
        middle = (start + stop + 1) // 2
        try:
            _parse_libsvm(b"\n".join(lines[start:middle]))
        except (ValueError, OverflowError) as error:
            stop, cause = middle, str(error)
        else:
            start = middle
        if stop == start or (stop == start + 1 and stop == middle):
            return f"line {stop}: expected one label, then INDEX:VALUE pairs in rising order ({cause})"
