"""What AnnData adds to HDF5: the names of rows and columns, and columns with gaps or categories."""

from typing import Any

import h5py
import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.stored import Loaded


def add_column(contents: Contents, name: str, group: h5py.Group, encoding: str) -> None:
    """A group that stands for one column, whose gaps hold placeholders."""
    path, coded = contents.path, encoding == "categorical"
    part, meanings = ("codes", group["categories"]) if coded else ("values", group["values"])
    numeric = isinstance(meanings, h5py.Dataset) and meanings.dtype.kind in "biuf"

    def load() -> Array:
        values = group[part][()]
        if (gaps := values < 0 if coded else group["mask"][()]).any():
            raise InputError(
                f"{path}:{name} has a missing value at entry {np.argmax(gaps)} (counted from 0), and "
                f"{np.count_nonzero(gaps):,} in all"
            )
        return values

    if numeric:
        contents.add(Loaded(path, name, group[part].shape, (lambda: meanings[()][load()]) if coded else load))
    else:
        contents.others[name] = f"categories, which {name}/codes numbers" if coded else "text"
    if numeric or coded:
        contents.add(inner := Loaded(path, f"{name}/{part}", group[part].shape, load))
        inner.by_name_only = True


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
