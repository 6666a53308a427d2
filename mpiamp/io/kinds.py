"""The kinds of file that mpiamp writes, and how to tell each by its content."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from mpiamp.arrays import Array
from mpiamp.io.stamp import is_stamped

Kind = Literal[
    "result", "prediction", "problem file", "checkpoint", "figure", "table of trials", "table of tests"
]

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
PICTURE_SUFFIXES = (".png", ".tif", ".tiff")
SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "result": (*HDF5_SUFFIXES, ".mat", ".npy", ".csv", ".score", *PICTURE_SUFFIXES),
    "prediction": (".npy", ".csv"),
    "problem file": (*HDF5_SUFFIXES, ".npz"),
    "figure": (".png", ".pdf", ".svg"),
    "table of tests": (".csv",),
}

PICTURE_MARK = "mpiamp result"
"""A PNG or TIFF file names this as its software, in its header."""

_NPY_HEADER_BYTES: dict[Kind, int] = {"result": 448, "prediction": 512}
"""The format has no place for a stamp, so a file is marked by padding its header to this length."""

_STARTS: dict[bytes, Kind] = {
    rb'"name","x(_1)?"(,"\w+")*\r\n': "result",
    rb"\S+\t\S+(\t[-+]\d\.\d{16}e[-+]\d+)+\n": "result",
    rb"(\x89PNG|II\*\0)(?s:.{,1024})" + PICTURE_MARK.encode(): "result",
    rb'("row"|"FID","IID"),"(prediction|probability).*\r\n': "prediction",
    rb'"id","chromosome","position","allele","effect.*\r\n': "table of tests",
    rb"name,(problem,)?trial,seed,.*\r\n": "table of trials",
}
_LOOK_BYTES = 1 << 20
"""Matplotlib signs a figure within this much of its start or, in a PDF file, of its end."""


def kind_of(path: str | os.PathLike[str]) -> Kind | None:
    """None for anyone else's file, and for one that cannot be read."""
    # On a damaged file the libraries raise every kind of exception.
    with suppress(Exception), open(path, "rb") as stream:
        head = stream.read(_LOOK_BYTES).removeprefix("\N{BYTE ORDER MARK}".encode())
        stream.seek(0)
        if head.startswith(b"\x89HDF"):
            return _hdf5_kind(os.fspath(path))
        if head.startswith(b"MATLAB 5"):
            return _matlab_kind(stream)
        if head.startswith(b"PK\3\4"):
            with np.load(stream) as archive:
                return "problem file" if is_stamped(json.loads(archive["attributes"].item())) else None
        if head.startswith(b"\x93NUMPY"):
            return {size: kind for kind, size in _NPY_HEADER_BYTES.items()}.get(head.find(b"\n", 10) + 1)
        for pattern, kind in _STARTS.items():
            if re.match(pattern, head):
                return kind
        if head.startswith((b"\x89PNG", b"%PDF", b"<?xml")):
            stream.seek(max(0, os.path.getsize(path) - _LOOK_BYTES))
            return "figure" if b"Matplotlib" in head + stream.read() else None
    return None


def write_npy(path: Path, array: Array, kind: Kind) -> None:
    """With the mark of its kind."""
    array, size = np.ascontiguousarray(array), _NPY_HEADER_BYTES[kind]
    start = np.lib.format.magic(1, 0) + (size - 10).to_bytes(2, "little")
    header = start + repr(np.lib.format.header_data_from_array_1_0(array)).encode()
    with open(path, "wb") as stream:
        stream.writelines([header.ljust(size - 1), b"\n", array.data])


def _hdf5_kind(path: str) -> Kind | None:
    from mpiamp.io.formats.hdf5.backing import open_hdf5

    with open_hdf5(path) as file:
        if not is_stamped(file.attrs):
            return None
        if "A" in file:
            return "problem file"
        if "status" in file.attrs and "x" in file:
            return "result"
        return "table of trials" if "job" in file.attrs else "checkpoint"


def _matlab_kind(stream: BinaryIO) -> Kind | None:
    from scipy.io import loadmat, whosmat

    # Someone who loads a result and saves the workspace under its name keeps the stamp among their own data.
    names = [name for name, _, _ in whosmat(stream)]
    if names[0] != "x" or "A" in names:
        return None
    return "result" if is_stamped(loadmat(stream, variable_names=["creator"], simplify_cells=True)) else None
