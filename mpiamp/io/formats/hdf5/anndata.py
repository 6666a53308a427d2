"""What AnnData adds to HDF5: the names of rows and columns, and columns with gaps or categories."""

from __future__ import annotations

from functools import partial
from typing import Any

import h5py
import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.stored import Loaded


def add_column(contents: Contents, name: str, group: h5py.Group, encoding: str) -> None:
    """A group that stands for one column, whose gaps hold placeholders."""
    path = contents.path
    if encoding == "categorical":
        inner, load = "codes", partial(_codes, group, f"{path}:{name}")
        categories = group["categories"]
        if _numeric(categories):
            contents.add(Loaded(path, name, group[inner].shape, lambda: categories[()][load()]))
        else:
            contents.others[name] = f"categories, which {name}/codes numbers"
    elif _numeric(group["values"]):
        inner, load = "values", partial(_unmasked, group, f"{path}:{name}")
        contents.add(Loaded(path, name, group[inner].shape, load))
    else:
        contents.others[name] = "text"
        return
    contents.add(part := Loaded(path, f"{name}/{inner}", group[inner].shape, load))
    part.by_name_only = True


def name_axes(contents: Contents, file: h5py.File) -> None:
    """Gives X and its layers the names of the observations and variables, if the file is AnnData's."""
    if "X" not in contents.arrays or "obs" not in file or "var" not in file:
        return
    contents.main = contents.arrays["X"]
    rows, columns, raw_columns = (_index(file.get(name)) for name in ("obs", "var", "raw/var"))
    for name, stored in contents.arrays.items():
        if name in ("X", "raw/X") or name.startswith("layers/"):
            stored.orientation_known = True
            names = raw_columns if name == "raw/X" else columns
            stored.column_names = names if names and stored.shape[1:] == (len(names),) else None
        if name in ("X", "raw/X") or name.startswith(("layers/", "obs/", "obsm/")):
            stored.row_names = rows if rows and stored.shape[:1] == (len(rows),) else None


def _index(frame: Any) -> list[str] | None:
    if isinstance(frame, h5py.Group):
        index = frame.get(frame.attrs.get("_index", "_index"))
        index = index.get("values") if isinstance(index, h5py.Group) else index
    else:
        # Before AnnData 0.7 a frame was an array of records.
        index = frame["index"] if frame is not None and "index" in (frame.dtype.names or ()) else None
    if index is None:
        return None
    return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in index[()]]


def _numeric(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and node.dtype.kind in "biuf"


def _unmasked(group: h5py.Group, label: str) -> Array:
    _refuse_gaps(group["mask"][()], label)
    return group["values"][()]


def _codes(group: h5py.Group, label: str) -> Array:
    _refuse_gaps((codes := group["codes"][()]) < 0, label)
    return codes


def _refuse_gaps(missing: Array, label: str) -> None:
    if missing.any():
        raise InputError(
            f"{label} has a missing value at entry {np.argmax(missing)} (counted from 0), and "
            f"{np.count_nonzero(missing):,} in all"
        )
