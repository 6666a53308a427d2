"""HDF5, as Python, MATLAB (v7.3), Octave, R and Julia write it. Everything is read by block."""

from __future__ import annotations

import os
from typing import Any

import h5py
import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.contents import MOST_CELLS, Contents
from mpiamp.io.layout import check_version
from mpiamp.io.stored import PIECE_BYTES, Loaded, Order, Stored, checked_sparse, cut, length
from mpiamp.io.tiled import Tiled

COLUMN_MAJOR_MARKS = ("MATLAB_class", "rhdf5-NA.OK")
COLUMN_MAJOR_HEADERS = (b"MATLAB", b"Julia data file", b"HDF5-based Julia")
COMPLEX_FIELDS = {("real", "imag"), ("re", "im"), ("r", "i"), ("re_", "im_"), ("real", "imaginary")}
MATLAB_NUMBERS = {"double", "single", "logical"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}

MOST_CHUNKS = 512
"""HDF5 keeps some kilobytes for each chunk that one read touches."""


class Dataset(Tiled):
    """A dense array."""

    def __init__(self, path: str, name: str, dataset: h5py.Dataset, column_major: bool) -> None:
        super().__init__(path, name, dataset.shape, column_major)
        self._dataset = dataset
        self.stored_dtype, self._memory_type = _types(dataset.dtype)
        self._logical = _text(dataset, "MATLAB_class") == "logical"
        self._from_r = "rhdf5-NA.OK" in dataset.attrs

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool) if self._logical else self.stored_dtype

    def _tile(self, span: slice, direct: bool) -> tuple[int, int]:
        chunks = self._dataset.chunks
        if chunks is None:
            # HDF5 reads 64 KiB for every shorter run, so narrow tiles would read the file many times.
            entries = 4 * PIECE_BYTES // self.stored_dtype.itemsize
            return max(1, entries // length(span)), self.stored_shape[1]
        # Whole chunks, so that none is read or unpacked twice.
        count = min(MOST_CHUNKS, max(1, PIECE_BYTES // (chunks[0] * chunks[1] * self.stored_dtype.itemsize)))
        across = min(count, -(-self.stored_shape[1] // chunks[1]))
        return chunks[0] * (count // across), chunks[1] * across

    def _whole(self) -> Array:
        if len(self.stored_shape) == 2:
            return np.asarray(super()._whole())
        self._check_sources()
        whole = np.empty(self.stored_shape, self.stored_dtype)
        if whole.size:
            self._dataset.read_direct(whole.view(self._memory_type))
        self._check_missing(whole, (0,) * whole.ndim)
        return whole.astype(self.dtype, copy=False)

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Array:
        self._check_sources()
        return super()._block(lines, span, dtype, order)

    def _fill(self, target: Array, place: tuple[slice, slice], lines: slice, span: slice) -> None:
        self._dataset.read_direct(target.view(self._memory_type), (lines, span), place)
        self._check_missing(target[place], (lines.start, span.start))

    def _check_missing(self, values: Array, origin: tuple[int, ...]) -> None:
        """R stores NA among integers as the most negative one."""
        if self._from_r and values.dtype.kind == "i":
            for place in np.argwhere(values == np.iinfo(values.dtype).min)[:1]:
                entry = ", ".join(map(str, (place + origin)[::-1]))
                raise InputError(f"{self.label} has NA at entry {entry} (counted from 0)")

    def _check_sources(self) -> None:
        """HDF5 would silently give zeros for the part of a virtual data set whose file is gone."""
        folder = os.path.dirname(self._dataset.file.filename)
        for source in self._dataset.virtual_sources() if self._dataset.is_virtual else ():
            if not (
                os.path.exists(source.file_name) or os.path.exists(os.path.join(folder, source.file_name))
            ):
                raise InputError(f"{self.label} takes its values from {source.file_name}, which is missing")


class Compressed(Stored):
    """A sparse matrix as three data sets: values, their places within a line, and where each line starts."""

    sparse = True

    def __init__(
        self, path: str, name: str, parts: list[Any], width: int, column_major: bool, logical: bool = False
    ) -> None:
        self._values, self._indices, self._starts = parts
        super().__init__(path, name, (len(self._starts) - 1, width), column_major)
        self._logical = logical

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(bool) if self._logical else _types(self._values.dtype)[0]

    @property
    def entries(self) -> int:
        return len(self._values)

    def _block(self, lines: slice, span: slice, dtype: np.dtype[Any], order: Order) -> Any:
        from scipy import sparse

        starts = self._starts[lines.start : lines.stop + 1].astype(np.int64)
        if starts[0] < 0 or starts[-1] > self.entries or (np.diff(starts) < 0).any():
            raise ValueError("its index pointers are out of order")
        width = self.stored_shape[1]
        index_type = np.int32 if max(width, self.entries) < 2**31 else np.int64
        values, indices = [np.empty(0, dtype)], [np.empty(0, index_type)]
        own_starts: Array = np.zeros(len(starts), index_type)
        number_type, memory_type = _types(self._values.dtype)
        for piece in cut(slice(int(starts[0]), int(starts[-1])), PIECE_BYTES // 8):
            found = self._indices[piece]
            if found.min() < 0 or found.max() >= width:
                raise ValueError("an index lies outside the matrix")
            kept = np.flatnonzero((found >= span.start) & (found < span.stop))
            indices.append((found[kept] - span.start).astype(index_type))
            values.append(self._values.astype(memory_type)[piece].view(number_type)[kept].astype(dtype))
            own_starts += np.searchsorted(kept, starts - piece.start)
        parts = np.concatenate(values), np.concatenate(indices), own_starts
        block = checked_sparse(sparse.csr_array(parts, shape=(length(lines), length(span))))
        return block if order == "C" else block.tocsc()


def open_hdf5(path: str) -> h5py.File:
    """Read-only, and without the lock that many cluster file systems refuse."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        # HDF5 wants one policy per file, and the caller may have this one open.
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")


def read_hdf5(contents: Contents) -> None:
    file = contents.keep(open_hdf5(contents.path))
    ours = check_version(file.attrs, contents.path)
    with open(contents.path, "rb") as stream:
        column_major = stream.read(32).startswith(COLUMN_MAJOR_HEADERS) or None
    _walk(contents, "", file, False if ours else column_major, ())
    if ours and "column_names" in file and "A" in contents.arrays:
        contents.arrays["A"].column_names = list(file["column_names"].asstr()[()])


def _walk(
    contents: Contents, name: str, node: Any, column_major: bool | None, above: tuple[Any, ...]
) -> None:
    """Adds every array under `node`. `column_major` is None until something shows who wrote the file."""
    if node is None:
        contents.others[name] = "a broken link"
        return
    if node.id in above or isinstance(node, h5py.Datatype):
        return
    above = (*above, node.id)
    kind = _text(node, "MATLAB_class")
    if any(mark in node.attrs for mark in COLUMN_MAJOR_MARKS):
        column_major = True
    if kind and kind not in MATLAB_NUMBERS | {"struct", "cell"}:
        contents.others[name] = f"a MATLAB {kind}"
    elif isinstance(node, h5py.Dataset):
        _add_dataset(contents, name, node, column_major, above)
    elif "OCTAVE_NEW_FORMAT" in node.attrs and "value" in node:
        _walk(contents, name, node["value"], True, above)
    elif (compressed := _as_compressed(contents.path, name or "A", node)) is not None:
        contents.add(compressed)
    else:
        for key in node:
            if key not in ("#refs#", "#subsystem#", "_types", "_creator"):
                _walk(contents, f"{name}/{key}".lstrip("/"), node.get(key), column_major, above)


def _add_dataset(
    contents: Contents, name: str, node: h5py.Dataset, column_major: bool | None, above: tuple[Any, ...]
) -> None:
    if node.shape is None:
        contents.others[name] = "nothing"
    elif node.attrs.get("MATLAB_empty", 0):
        if node.size <= 32 and 0 in node[()]:
            contents.add(Loaded.of(contents.path, name, np.empty(tuple(node[()].ravel()))))
    elif h5py.check_ref_dtype(node.dtype) is h5py.Reference and node.size <= MOST_CELLS:
        for number, reference in enumerate(np.ravel(node[()]), 1):
            if reference:
                _walk(contents, f"{name}/{number}", node.file[reference], column_major, above)
    elif _types(node.dtype)[0].kind in "biufc":
        stored = Dataset(contents.path, name, node, bool(column_major))
        stored.orientation_known = column_major is not None
        contents.add(stored)
    else:
        contents.others[name] = "records" if node.dtype.names else "text or objects"


def _as_compressed(path: str, name: str, group: h5py.Group) -> Compressed | None:
    """The sparse layouts of MATLAB, AnnData (which `convert` writes) and h5sparse."""
    if "MATLAB_sparse" in group.attrs:
        logical = _text(group, "MATLAB_class") == "logical"
        # A matrix of zeros has neither values nor indices.
        parts = [group.get("data", np.empty(0)), group.get("ir", np.empty(0)), group["jc"]]
        return Compressed(path, name, parts, int(group.attrs["MATLAB_sparse"]), True, logical)
    layout = (_text(group, "encoding-type") or _text(group, "h5sparse_format"))[:3]
    if layout in ("csr", "csc"):
        shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
        parts = [group["data"], group["indices"], group["indptr"]]
        return Compressed(path, name, parts, int(shape[int(layout == "csr")]), layout == "csc")
    return None


def _types(dtype: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The type of the numbers, and the same bytes as HDF5 must be told of them: complex is a record there."""
    names = dtype.names or ()
    for fields in (names, names[::-1]):
        if tuple(map(str.lower, fields)) in COMPLEX_FIELDS:
            part = np.dtype("f4" if dtype[0].kind == "f" and dtype[0].itemsize <= 4 else "f8")
            return np.dtype(f"c{2 * part.itemsize}"), np.dtype([(field, part) for field in fields])
    native = dtype.newbyteorder("=")
    return np.dtype(native.str), native


def _text(node: Any, attribute: str) -> str:
    value = node.attrs.get(attribute, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
