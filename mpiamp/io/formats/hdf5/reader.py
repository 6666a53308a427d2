"""HDF5, as Python, MATLAB (v7.3), Octave, R and Julia write it. Everything is read by block."""

import weakref
from contextlib import suppress
from typing import Any

import h5py
import numpy as np

from mpiamp.io.formats.contents import MOST_CELLS, Contents
from mpiamp.io.formats.hdf5 import anndata
from mpiamp.io.formats.hdf5.arrays import Compressed, Dataset, number_types
from mpiamp.io.formats.hdf5.backing import Backing, Broken, open_hdf5
from mpiamp.io.formats.stored import Loaded
from mpiamp.io.stamp import check_version

COLUMN_MAJOR_MARKS = ("MATLAB_class", "rhdf5-NA.OK")
COLUMN_MAJOR_HEADERS = (b"MATLAB", b"Julia data file", b"HDF5-based Julia")
HIDDEN = ("#refs#", "#subsystem#", "_types", "_creator")
"""Where MATLAB and Julia keep their own records."""
MATLAB_NUMBERS = {"double", "single", "logical"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}


def read_hdf5(contents: Contents) -> None:
    file = contents.enter_context(open_hdf5(contents.path))
    ours = check_version(file.attrs, contents.path)
    with open(contents.path, "rb") as stream:
        column_major = stream.read(32).startswith(COLUMN_MAJOR_HEADERS) or None
    _walk(contents, "", file, False if ours else column_major, ())
    if ours and "column_names" in file and "A" in contents.arrays:
        contents.arrays["A"].column_names = list(file["column_names"].asstr()[()])
    anndata.name_axes(contents, file)


def _walk(
    contents: Contents, name: str, node: Any, column_major: bool | None, above: tuple[Any, ...]
) -> None:
    """Adds every array under `node`. `column_major` is None until something shows who wrote the file."""
    if node.id in above or isinstance(node, h5py.Datatype):
        return
    above = (*above, node.id)
    kind, encoding = _text(node, "MATLAB_class"), _text(node, "encoding-type")
    if any(mark in node.attrs for mark in COLUMN_MAJOR_MARKS):
        column_major = True
    if kind and kind not in MATLAB_NUMBERS | {"struct", "cell"}:
        contents.others[name] = f"a MATLAB {kind}"
    elif "pandas_type" in node.attrs:
        contents.others[name] = "a pandas table, which can be read once it is saved as CSV"
    elif isinstance(node, h5py.Dataset):
        if node.is_virtual or node.external:
            # The files that it draws on are inputs, even if it is never read.
            with suppress(Broken), Backing(contents.paths) as backing:
                list(backing.gaps(node))
        try:
            _add_dataset(contents, name, node, column_major, above)
        except (TypeError, ValueError) as error:
            contents.others[name] = f"a type that h5py cannot read: {error}"
    elif "OCTAVE_NEW_FORMAT" in node.attrs and "value" in node:
        _walk(contents, name, node["value"], True, above)
    elif encoding == "categorical" or encoding.startswith("nullable-"):
        anndata.add_column(contents, name, node, encoding)
    elif (compressed := _as_compressed(contents, name or "A", node)) is not None:
        contents.add(compressed)
    else:
        for key in node:
            inner = f"{name}/{key}".lstrip("/")
            if key not in HIDDEN and (child := _child(contents, inner, node, key)) is not None:
                _walk(contents, inner, child, column_major, above)
    if kind == "logical" and name in contents.arrays:
        contents.arrays[name].dtype = np.dtype(bool)


def _child(contents: Contents, name: str, group: h5py.Group, key: str) -> Any:
    """A member of a group, or None if it is a broken link. The files that a link leads through are inputs."""
    try:
        child = contents.enter_context(Backing(contents.paths)).follow(group, key)
    except Broken as fault:
        contents.others[name] = f"a broken link: it {fault}"
        return None
    if isinstance(child, h5py.Dataset):
        # HDF5 2.0 crashes at exit if the property list that h5py caches for a virtual data set is still open.
        weakref.finalize(contents, vars(child).pop, "_dcpl", None)
    return child


def _add_dataset(
    contents: Contents, name: str, node: h5py.Dataset, column_major: bool | None, above: tuple[Any, ...]
) -> None:
    if node.shape is None:
        contents.others[name] = "nothing"
    elif _text(node, "NAME").startswith("This is a netCDF dimension but not"):
        return
    elif node.attrs.get("MATLAB_empty", 0):
        if node.size <= 32 and 0 in node[()]:
            contents.add(Loaded.of(contents.path, name, np.empty(tuple(node[()].ravel()))))
    elif h5py.check_ref_dtype(node.dtype) is h5py.Reference and node.size <= MOST_CELLS:
        for number, reference in enumerate(np.ravel(node[()]), 1):
            if reference:
                _walk(contents, f"{name}/{number}", node.file[reference], column_major, above)
    elif number_types(node.dtype)[0].kind in "biufc":
        stored = Dataset(contents, name, node, bool(column_major))
        # The coordinates along an axis are often called x or y, and AnnData 0.7 keeps codes of categories.
        stored.by_name_only = _text(node, "CLASS") == "DIMENSION_SCALE" or "categories" in node.attrs
        stored.orientation_known = column_major is not None
        contents.add(stored)
    else:
        contents.others[name] = "records" if node.dtype.names else "text or objects"


def _as_compressed(contents: Contents, name: str, group: h5py.Group) -> Compressed | None:
    """The sparse layouts of MATLAB, AnnData (which `convert` writes) and h5sparse."""
    if "MATLAB_sparse" in group.attrs:
        # A matrix of zeros has neither values nor indices.
        parts = [group.get("data", np.empty(0)), group.get("ir", np.empty(0)), group["jc"]]
        return Compressed(contents, name, parts, int(group.attrs["MATLAB_sparse"]), True)
    layout = (_text(group, "encoding-type") or _text(group, "h5sparse_format"))[:3]
    if layout in ("csr", "csc"):
        shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
        parts = [_child(contents, f"{name}/{key}", group, key) for key in ("data", "indices", "indptr")]
        if any(part is None for part in parts):
            raise contents.refusal(f"a part of the sparse {name} is missing")
        return Compressed(contents, name, parts, int(shape[int(layout == "csr")]), layout == "csc")
    return None


def _text(node: Any, attribute: str) -> str:
    value = node.attrs.get(attribute, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
