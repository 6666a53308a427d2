"""LIBSVM (svmlight), through scikit-learn."""

import io
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.stored import Loaded, describe
from mpiamp.io.formats.text import plain_text
from mpiamp.machine import memory


def read_libsvm(contents: Contents) -> None:
    """Columns are numbered from 1, unless some line has a column 0."""
    text = plain_text(contents.path).encode()
    try:
        A, y = _parse(text)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{contents.path}, {_first_bad_line(text)}") from error
    first = int(0 not in A.indices)
    parts = A.data, A.indices - first, A.indptr
    A = sparse.csr_array(parts, shape=(A.shape[0], max(A.shape[1] - first, 0)))
    memory.require(8 * A.shape[1], f"{contents.path} ({describe(A.shape)})")
    A.eliminate_zeros()
    if max(A.nnz, *A.shape) < 2**31:
        A.indices, A.indptr = A.indices.astype(np.int32), A.indptr.astype(np.int32)
    contents.main, contents.first_index = Loaded.of(contents.path, "A", A), first
    contents.add(contents.main)
    contents.add(Loaded.of(contents.path, "y", y))


def _parse(text: bytes) -> Any:
    return load_svmlight_file(io.BytesIO(text), zero_based=True)


def _first_bad_line(text: bytes) -> str:
    """The library's message names no line, so it is found by halving."""
    lines = text.split(b"\n")
    start, stop, cause = 0, len(lines), ""
    while True:
        middle = (start + stop + 1) // 2
        try:
            _parse(b"\n".join(lines[start:middle]))
        except (ValueError, OverflowError) as error:
            stop, cause = middle, str(error)
        else:
            start = middle
        if stop == start or (stop == start + 1 and stop == middle):
            return f"line {stop}: expected one label, then INDEX:VALUE pairs in rising order ({cause})"
