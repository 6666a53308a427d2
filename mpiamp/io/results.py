"""The result file: HDF5, MATLAB, NumPy or CSV."""

from __future__ import annotations

import dataclasses
import itertools
import json
import os
import platform
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.atomic import replacing, replacing_together, writing
from mpiamp.io.csv_output import write_csv
from mpiamp.io.formats.stored import reading
from mpiamp.io.kinds import NPY_HEADER_BYTES, kind_of, unmarked_length
from mpiamp.io.output import HDF5_SUFFIXES, check_target, suffix_among
from mpiamp.io.rank_names import beyond, for_rank, is_per_rank
from mpiamp.io.stamp import STAMP, check_version
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import Result

SUFFIXES = (*HDF5_SUFFIXES, ".mat", ".npy", ".csv")
PER_COLUMN = ("x", "support_probability", "variance")
GROUPS = ("history", "per_rank")
AS_JSON = ("settings", "details", "notes")
NAMES = ("column_names", "covariate_names")
_NOT_SCALARS = (*PER_COLUMN, *GROUPS, *AS_JSON, *NAMES, "covariate_effects", "credible_sets")
SCALARS = tuple(field.name for field in dataclasses.fields(Result) if field.name not in _NOT_SCALARS)


def check_output(
    path: str | os.PathLike[str], inputs: Iterable[Any], world: World, columns: int | None = None
) -> None:
    """Refuses a result file that breaks the rule for writing, or would leave stale parts. Collective.

    Release 0.1.0 did not mark its .npy results. These pass if they hold an entry for each of A's `columns`.
    """
    path = os.fspath(path)
    own = unmarked_length(for_rank(path, world.rank)) if world.rank == 0 or is_per_rank(path) else None
    fits = sum(each or 0 for each in world.share(own)) == columns and path.lower().endswith(".npy")
    with world.together():
        for stale in beyond(path, world.size) if world.rank == 0 else ():
            if kind_of(stale) == "result" or unmarked_length(stale) is not None:
                raise InputError(
                    f"{stale} is left from a run on more ranks, and would be taken for a part of this x. "
                    "Delete it, or choose another name"
                )
    check_target(path, SUFFIXES, inputs, world, None if fits and own is not None else "result")


def write_result(
    path: str | os.PathLike[str], result: Result, world: World, column_names: list[str] | None = None
) -> list[str]:
    """Collective. With {rank} in the path each rank writes its own entries of x, and none is gathered.

    Returns what the user should be told.
    """
    path = os.fspath(path)
    with world.together():
        suffix = suffix_among(path, SUFFIXES)
    per_rank = is_per_rank(path)
    held = _arrays(result)
    if per_rank and result.split == "rows":
        own = own_range(len(result.x), world.rank, world.size)
        result = _with(result, {name: each[own] for name, each in held.items()}, own.start)
    elif not per_rank and result.split == "columns":
        result = _with(result, {name: world.concatenate_at_root(each) for name, each in held.items()}, 0)
    if column_names is not None:
        column_names = column_names[result.first_column : result.first_column + len(result.x)]
    path = for_rank(path, world.rank)
    write = {".mat": _write_matlab, ".npy": _write_npy, ".csv": _write_csv}.get(suffix, _write_hdf5)
    notes = []
    with (
        replacing_together(path, per_rank or world.rank == 0, world) as temporary,
        world.together(),
        writing(path),
    ):
        if temporary is not None:
            write(temporary, result, column_names)
            notes = _keep_unmarked(path)
    return [note for some in world.share(notes) for note in some]


def _keep_unmarked(path: str) -> list[str]:
    """A result of release 0.1.0 in a .npy file cannot be told from the user's own true x."""
    if unmarked_length(path) is None:
        return []
    copy = next(name for count in itertools.count(1) if not os.path.lexists(name := f"{path}.~{count}~"))
    with replacing(copy) as temporary:
        shutil.copy(path, temporary)
    return [f"The earlier {path} may not have been a result, so it is kept as {copy}."]


def read_result(path: str | os.PathLike[str]) -> Result:
    """The result in an HDF5 result file. Not collective."""
    from mpiamp.io.formats.hdf5.backing import open_hdf5

    path = os.fspath(path)
    with reading(path):
        with open(path, "rb") as stream:
            if stream.read(4) != b"\x89HDF":
                raise InputError(f"{path} is no HDF5 result file. Solve with -o NAME.h5 to get one")
        with open_hdf5(path) as file:
            if not check_version(file.attrs, path) or "status" not in file.attrs:
                raise InputError(f"{path} is no result file of mpiamp")
            found = {name: _plain(file.attrs[name]) for name in SCALARS if name in file.attrs}
            found["shape"] = tuple(int(each) for each in found["shape"])
            found |= {name: json.loads(file.attrs[name]) for name in AS_JSON}
            found |= {name: file[name][()] for name in PER_COLUMN if name in file}
            found |= {name: {key: each[()] for key, each in file[name].items()} for name in GROUPS}
    found.setdefault("uncertain", any("is uncertain" in note for note in found["notes"]))  # for release 0.1.0
    return Result(**found)


def _arrays(result: Result) -> dict[str, Array]:
    return {name: each for name in PER_COLUMN if (each := getattr(result, name)) is not None}


def _with(result: Result, arrays: dict[str, Any], first_column: int) -> Result:
    return dataclasses.replace(result, first_column=first_column, **arrays)


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _attributes(result: Result) -> dict[str, Any]:
    from mpiamp.io.hdf5_output import as_json

    loaded = [name for name in ("mpiamp", "numpy", "scipy", "h5py", "mpi4py", "numba") if name in sys.modules]
    versions = {"python": platform.python_version()} | {
        name: sys.modules[name].__version__ for name in loaded
    }
    attributes = {name: each for name in SCALARS if (each := getattr(result, name)) is not None}
    attributes |= {name: as_json(getattr(result, name)) for name in AS_JSON}
    return attributes | STAMP | {"shape": np.array(result.shape), "versions": as_json(versions)}


def _write_hdf5(path: Path, result: Result, column_names: list[str] | None) -> None:
    from mpiamp.io.hdf5_output import editing, put_arrays, put_attributes, put_text

    with editing(path, "w") as file:
        put_arrays(file, _arrays(result))
        for name in GROUPS:
            file.create_group(name).update(getattr(result, name))
        put_text(file, "column_names", column_names)
        put_attributes(file, _attributes(result))


def _write_matlab(path: Path, result: Result, column_names: list[str] | None) -> None:
    from scipy.io import savemat

    if result.x.nbytes >= 2**31:
        raise InputError("x is too long for a .mat file, which holds 2 GB per array. Write .h5")
    variables = _arrays(result) | {name: getattr(result, name) for name in GROUPS} | _attributes(result)
    if column_names is not None:
        variables["column_names"] = np.array(column_names, object)
    with open(path, "wb") as stream:
        savemat(stream, variables, oned_as="column", long_field_names=True)


def _write_npy(path: Path, result: Result, column_names: list[str] | None) -> None:
    x = np.ascontiguousarray(result.x)
    start = np.lib.format.magic(1, 0) + (NPY_HEADER_BYTES - 10).to_bytes(2, "little")
    header = start + repr(np.lib.format.header_data_from_array_1_0(x)).encode()
    with open(path, "wb") as stream:
        stream.write(header.ljust(NPY_HEADER_BYTES - 1) + b"\n")
        stream.write(x.data)


def _write_csv(path: Path, result: Result, column_names: list[str] | None) -> None:
    """One row per column of A. An intercept is repeated in a column, so that the rows are just x."""
    sides = [""] if result.x.ndim == 1 else [f"_{side + 1}" for side in range(result.x.shape[1])]
    arrays = {name: each.reshape(len(each), len(sides)) for name, each in _arrays(result).items()}
    if np.any(result.intercept):
        arrays["intercept"] = np.broadcast_to(result.intercept, arrays["x"].shape)
    numbers = range(result.first_column + 1, result.first_column + len(result.x) + 1)
    labels = [f"x{number}" for number in numbers] if column_names is None else column_names
    header = ["name", *(name + side for name in arrays for side in sides)]
    rows = (
        [label, *(value for some in values for value in some.tolist())]
        for label, *values in zip(labels, *arrays.values(), strict=True)
    )
    write_csv(path, itertools.chain([header], rows), labels, quoted=True)
