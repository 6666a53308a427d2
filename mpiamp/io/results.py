"""The result file, in each of its formats."""

import json
import os
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError, reading, writing
from mpiamp.io.atomic import replacing_together
from mpiamp.io.csv_output import by_side, write_csv
from mpiamp.io.kinds import PICTURE_SUFFIXES, write_npy
from mpiamp.io.pictures import write_picture
from mpiamp.io.rank_names import for_rank, is_per_rank
from mpiamp.io.stamp import STAMP, as_json, check_version
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import PER_COLUMN, Result

_NAMES = ("column_names", "covariate_names")
_PER_VARIANT = ("variants", "association")
_DATA_SETS = (*PER_COLUMN, *_NAMES, *_PER_VARIANT, "covariate_effects", "history", "per_rank")
"""The fields that are stored as arrays, or as groups of them. All others are attributes."""
_AS_JSON = ("settings", "details", "notes")
_LIBRARIES = ("mpiamp", "numpy", "scipy", "h5py", "mpi4py", "numba")


def write_result(
    path: str | os.PathLike[str], result: Result, world: World, column_names: list[str] | None = None
) -> list[str]:
    """Collective. With {rank} in the path each rank writes its own entries of x, and none is gathered.

    Returns what the user should be told.
    """
    per_rank, notes = is_per_rank(path := os.fspath(path)), []
    result, path = _part_to_write(result, column_names, per_rank, world), for_rank(path, world.rank)
    with replacing_together(path, per_rank or world.rank == 0, world) as own, world.together(), writing(path):
        if own is not None:
            notes = _write(own, result)
    return [note for some in world.share(notes) for note in some]


def read_result(path: str | os.PathLike[str]) -> Result:
    """The result in an HDF5 result file. Not collective."""
    from mpiamp.io.formats.hdf5.backing import open_hdf5

    with reading(path := os.fspath(path)):
        with open(path, "rb") as stream:
            if stream.read(4) != b"\x89HDF":
                raise InputError(f"{path} is no HDF5 result file. Solve with -o NAME.h5 to get one")
        with open_hdf5(path) as file:
            if not check_version(file.attrs, path) or "status" not in file.attrs:
                raise InputError(f"{path} is no result file of mpiamp")
            found = {name: np.asarray(each).tolist() for name, each in file.attrs.items()} | _loaded(file)
            if np.ndim(found["intercept"]):
                found["intercept"] = np.array(found["intercept"])
        found |= {name: json.loads(found[name]) for name in _AS_JSON} | {"shape": tuple(found["shape"])}
        found |= {name: found[name].tolist() for name in _NAMES if name in found}
        if "credible_set" in found:
            found["credible_sets"] = _sets_of(found["credible_set"], found["first_column"])
    found.setdefault("uncertain", any("is uncertain" in note for note in found["notes"]))  # for release 0.1.0
    return Result(**{field.name: found[field.name] for field in fields(Result) if field.name in found})


def _loaded(node: Any) -> Any:
    """A data set as an array, or a group as a dictionary."""
    if hasattr(node, "items"):
        return {name: _loaded(each) for name, each in node.items()}
    return (node.asstr() if node.dtype.kind == "O" and node.size else node)[()]


def _part_to_write(result: Result, names: list[str] | None, per_rank: bool, world: World) -> Result:
    """With this rank's own columns or, on rank 0, with all. Collective."""
    arrays: dict[str, Any] = result.per_column()
    first = result.first_column
    if per_rank and result.split == "rows":
        own = own_range(len(result.x), world.rank, world.size)
        arrays, first = {name: each[own] for name, each in arrays.items()}, own.start
    elif not per_rank and result.split == "columns":
        arrays, first = {name: world.concatenate_at_root(each) for name, each in arrays.items()}, 0
    own = slice(first, first + len(arrays["x"]))
    for group in _PER_VARIANT:
        arrays[group] = (whole := getattr(result, group)) and {name: whole[name][own] for name in whole}
    return replace(result, first_column=first, column_names=names and names[own], **arrays)


def _write(path: Path, result: Result) -> list[str]:
    """In the format that the suffix names. Returns notes for the user."""
    suffix, variables = path.suffix.lower(), _variables(result)
    if suffix in PICTURE_SUFFIXES:
        return write_picture(path, variables["x"])
    if suffix == ".score":
        from mpiamp.io.variant_tables import write_scores

        return write_scores(path, result)
    if suffix == ".npy":
        write_npy(path, variables["x"], "result")
    elif suffix == ".csv":
        write_csv(path, _columns(result))
    elif suffix == ".mat":
        from scipy.io import savemat

        if result.x.nbytes >= 2**31:
            raise InputError("x is too long for a .mat file, which holds 2 GB per array. Write .h5")
        with open(path, "wb") as stream:
            savemat(stream, variables | _attributes(result), oned_as="column", long_field_names=True)
    else:
        from mpiamp.io.hdf5_output import editing, put

        with editing(path, "w") as file:
            put(file, variables, _attributes(result))
    return []


def _variables(result: Result) -> dict[str, Any]:
    """The data sets, x first. Those that are a whole picture have its shape."""
    variables = {name: each for name in _DATA_SETS if (each := getattr(result, name)) is not None}
    variables |= {name: np.array(variables[name], object) for name in _NAMES if name in variables}
    if (shape := result.settings.get("x_shape")) and len(result.x) == result.shape[1]:
        for name, each in result.per_column().items():
            variables[name] = each.reshape(*shape, *each.shape[1:])
    return variables | _set_numbers(result)


def _attributes(result: Result) -> dict[str, Any]:
    stored = {*_DATA_SETS, "credible_sets"}
    attributes = {
        name: each for name, each in vars(result).items() if name not in stored and each is not None
    }
    versions = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    attributes |= {
        "shape": np.array(result.shape),
        "versions": {"python": sys.version.split()[0]} | versions,
    }
    return attributes | {name: as_json(attributes[name]) for name in (*_AS_JSON, "versions")} | STAMP


def _columns(result: Result) -> list[tuple[str, Any]]:
    """Of a table with a row for each column of A. An intercept is repeated, so that the rows are just x."""
    arrays = result.per_column() | _set_numbers(result)
    if np.any(result.intercept):
        arrays["intercept"] = np.broadcast_to(result.intercept, result.x.shape)
    names = result.column_names or [f"x{result.first_column + 1 + row}" for row in range(len(result.x))]
    numbers = [column for name, each in arrays.items() for column in by_side(name, each)]
    return [("name", names), *numbers, *(each for each in (result.variants or {}).items() if each[0] != "id")]


def _set_numbers(result: Result) -> dict[str, Array]:
    """`credible_set`, like x: the number of a column's set from 1, 0 for none, -1 where none was sought."""
    if result.credible_sets is None:
        return {}
    numbers = np.zeros((result.shape[1], *result.x.shape[1:]), np.int32)
    sides = result.credible_sets if result.x.ndim == 2 else [result.credible_sets]
    for own, sets in zip(np.atleast_2d(numbers.T), sides, strict=True):
        own -= sets is None
        for number, index in enumerate(sets or (), 1):
            own[index] = number
    return {"credible_set": numbers[result.first_column : result.first_column + len(result.x)]}


def _sets_of(numbers: Array, first_column: int) -> Any:
    """The inverse."""
    if numbers.ndim == 2:
        return [_sets_of(each, first_column) for each in numbers.T]
    found = [first_column + np.flatnonzero(numbers == number) for number in np.unique(numbers[numbers > 0])]
    return None if (numbers < 0).any() else found
