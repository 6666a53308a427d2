"""Telling by its content whether mpiamp wrote a file, and as what."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import BinaryIO, Literal

import numpy as np

from mpiamp.io.stamp import is_stamped

Kind = Literal[
    "result", "prediction", "problem file", "checkpoint", "figure", "table of trials", "table of tests"
]

NPY_HEADER_BYTES: dict[Kind, int] = {"result": 448, "prediction": 512}
"""The format has no place for a stamp, so a file is marked by padding its header to this length."""

PICTURE_MARK = "mpiamp result"
"""A PNG or TIFF file names this as its software, in its header."""

_RESULT_CSV = re.compile(rb'(\xef\xbb\xbf)?"name","x(_1)?"(,"\w+")*\r\n')
_SCORES = re.compile(rb"\S+\t\S+(\t[-+]\d\.\d{16}e[-+]\d+)+\n")
_PREDICTION_CSV = re.compile(rb'(\xef\xbb\xbf)?("row"|"FID","IID"),"(prediction|probability)[^\n]*\r\n')
_TESTS_CSV = re.compile(rb'(\xef\xbb\xbf)?"id","chromosome","position","allele","effect[^\n]*\r\n')
_TRIALS_CSV = re.compile(rb"(\xef\xbb\xbf)?name,(problem,)?trial,seed,.*\r\n")
_FIGURE_STARTS = (b"\x89PNG", b"%PDF", b"<?xml")
_HEADER_BYTES = 1024
_LOOK_BYTES = 1 << 20
"""Matplotlib signs a figure within this much of its start or, in a PDF file, of its end."""


def kind_of(path: str | os.PathLike[str]) -> Kind | None:
    """None for anyone else's file, and for one that cannot be read."""
    # On a damaged file the libraries raise every kind of exception.
    with suppress(Exception), open(path, "rb") as stream:
        head = stream.read(_LOOK_BYTES)
        stream.seek(0)
        if head.startswith(b"\x89HDF"):
            return _hdf5_kind(os.fspath(path))
        if head.startswith(b"MATLAB 5"):
            return _matlab_kind(stream)
        if head.startswith(b"PK"):
            with np.load(stream) as archive:
                return "problem file" if is_stamped(json.loads(archive["attributes"].item())) else None
        if head.startswith(b"\x93NUMPY"):
            return {size: kind for kind, size in NPY_HEADER_BYTES.items()}.get(head.find(b"\n", 10) + 1)
        if head.startswith((b"\x89PNG", b"II*\0")) and PICTURE_MARK.encode() in head[:_HEADER_BYTES]:
            return "result"
        if head.startswith(_FIGURE_STARTS):
            stream.seek(max(0, os.path.getsize(path) - _LOOK_BYTES))
            return "figure" if b"Matplotlib" in head + stream.read() else None
        if _TESTS_CSV.match(head):
            return "table of tests"
        if _PREDICTION_CSV.match(head):
            return "prediction"
        return (
            "result"
            if _RESULT_CSV.match(head) or _SCORES.match(head)
            else "table of trials"
            if _TRIALS_CSV.match(head)
            else None
        )
    return None


def unmarked_length(path: str) -> int | None:
    """The length of the x in a .npy file that has no mark, but could be a result of release 0.1.0."""
    with suppress(Exception), open(path, "rb") as stream:
        if np.lib.format.read_magic(stream) == (1, 0) and kind_of(path) is None:
            shape, by_columns, dtype = np.lib.format.read_array_header_1_0(stream)
            return shape[0] if len(shape) <= 2 and dtype.kind in "fc" and not by_columns else None
    return None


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
