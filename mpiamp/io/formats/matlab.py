"""MATLAB files of versions 4 to 7, through SciPy. Version 7.3 is HDF5."""

import math
import os
import struct
import threading
import warnings
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse
from scipy.io import loadmat, whosmat

from mpiamp.errors import InputError
from mpiamp.io.formats.contents import MOST_CELLS, Contents
from mpiamp.io.formats.stored import Loaded, checked_sparse, describe
from mpiamp.machine import memory

CLASSES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
MAY_BE_SPARSE = ("sparse", "logical")
"""SciPy lists a sparse logical matrix as plain logical, so only loading tells them apart."""
MATRIX_TAG = 14
TAGS = {*range(1, 8), 9, *range(12, 19)}
"""The types of element that version 5 of the format has."""
_FILTERS = threading.Lock()
"""All threads share the warning filters, so two that swapped them at once would leave the wrong ones."""


def read_matlab(contents: Contents) -> None:
    """Plain variables load on first use, so a workspace's other large arrays cost nothing."""
    path = contents.path
    with open(path, "rb") as stream:
        head = stream.read(128)
        if 0 not in head[:4] and (order := {b"IM": "<", b"MI": ">"}.get(head[126:])):
            _check_variables(stream, order, path)
        try:
            variables = whosmat(stream)
        except TypeError:
            # SciPy cannot list a file with a string, table or other modern object in it, but can load it.
            return _add_eagerly(contents, None)
    for name, shape, kind in variables:
        if name.startswith("__"):
            continue
        if kind in MAY_BE_SPARSE:
            contents.add(Loaded.of(path, name, _load(path, name, shape, kind)))
        elif kind in CLASSES:
            contents.add(Loaded(path, name, shape, partial(_load, path, name, shape, kind)))
        elif kind in ("struct", "cell") and math.prod(shape) <= MOST_CELLS:
            _add_eagerly(contents, [name])
        else:
            contents.others[name] = f"a MATLAB {kind}"


def _check_variables(stream: BinaryIO, order: str, path: str) -> None:
    """SciPy lists a variable that is cut short, and crashes on an element whose type is changed."""
    end, size = stream.tell(), os.path.getsize(path)
    while end + 8 <= size:
        stream.seek(end)
        tag, length = struct.unpack(f"{order}II", stream.read(8))
        if (end := end + 8 + length) > size:
            raise InputError(f"{path} is truncated: it ends at byte {size:,} of {end:,}")
        while tag == MATRIX_TAG and (start := stream.tell()) + 8 <= end:
            inner, length = struct.unpack(f"{order}II", stream.read(8))
            if inner & 0xFFFF not in TAGS:
                raise InputError(f"{path} is damaged: the element at byte {start:,} has no known type")
            # A small element has its length beside its type, and its data in place of the length.
            if inner != MATRIX_TAG and not inner >> 16:
                stream.seek(length + -length % 8, os.SEEK_CUR)


def _variables(path: str, names: list[str] | None, **options: Any) -> dict[str, Any]:
    with _FILTERS, warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=np.exceptions.ComplexWarning)
        warnings.filterwarnings("ignore", message='Duplicate variable name "None"')
        warnings.filterwarnings("error", message="Unreadable variable")
        found = loadmat(path, appendmat=False, variable_names=names, spmatrix=False, **options)
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _load(path: str, name: str, shape: tuple[int, ...], kind: str) -> Any:
    dtype = np.dtype(CLASSES.get(kind, "f8"))
    least_bytes = 8 * max(shape) if kind in MAY_BE_SPARSE else math.prod(shape) * dtype.itemsize
    memory.require(least_bytes, f"{path}:{name} ({describe(shape)})")
    return _as_class(_variables(path, [name])[name], dtype)


def _as_class(values: Any, dtype: np.dtype[Any]) -> Any:
    """MATLAB saves whole-number doubles as small integers. SciPy's remedy drops imaginary parts."""
    if values.dtype.kind == "c":
        dtype = np.dtype(np.complex64 if dtype == np.float32 else np.complex128)
    values = values.astype(dtype.newbyteorder("="), copy=False)
    return checked_sparse(values) if sparse.issparse(values) else values


def _add_eagerly(contents: Contents, names: list[str] | None) -> None:
    """One reading keeps imaginary parts, and only the other tells each field's class."""
    typed = _variables(contents.path, names, mat_dtype=True)
    for name, value in _variables(contents.path, names).items():
        _walk(contents, name, value, typed[name])


def _walk(contents: Contents, name: str, value: Any, typed: Any) -> None:
    if sparse.issparse(value):
        contents.add(Loaded.of(contents.path, name, _as_class(value, np.dtype("f8"))))
    elif type(value) is not np.ndarray or (value.dtype.hasobject and value.size > MOST_CELLS):
        contents.others[name] = "MATLAB objects"
    elif value.dtype.kind in "biufc":
        contents.add(Loaded.of(contents.path, name, _as_class(value, typed.dtype)))
    elif value.dtype.names:
        for field in value.dtype.names:
            inner = [each[field].item() if value.size == 1 else each[field] for each in (value, typed)]
            _walk(contents, f"{name}/{field}", *inner)
    elif value.dtype.hasobject:
        for number, inner_pair in enumerate(zip(value.ravel("F"), typed.ravel("F"), strict=True), 1):
            _walk(contents, f"{name}/{number}", *inner_pair)
    else:
        contents.others[name] = "text"
