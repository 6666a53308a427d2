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
from mpiamp.io import pictures
from mpiamp.io.atomic import backup_name, replacing, replacing_together, writing
from mpiamp.io.csv_output import write_csv
from mpiamp.io.formats.plink import HAPLOID, chromosome_code
from mpiamp.io.formats.stored import reading
from mpiamp.io.kinds import NPY_HEADER_BYTES, kind_of, unmarked_length
from mpiamp.io.output import HDF5_SUFFIXES, check_target, suffix_among
from mpiamp.io.rank_names import beyond, for_rank, is_per_rank
from mpiamp.io.stamp import STAMP, check_version
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import Result

SUFFIXES = (*HDF5_SUFFIXES, ".mat", ".npy", ".csv", ".score", *pictures.SUFFIXES)
PER_COLUMN = ("x", "support_probability", "variance")
GROUPS = ("history", "per_rank")
AS_JSON = ("settings", "details", "notes")
NAMES = ("column_names", "covariate_names")
_PER_VARIANT = ("variants", "association")
_NOT_SCALARS = (*PER_COLUMN, *GROUPS, *AS_JSON, *NAMES, "covariate_effects", "credible_sets", *_PER_VARIANT)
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
    own = slice(result.first_column, result.first_column + len(result.x))
    parts: dict[str, Any] = {
        group: {name: each[own] for name, each in arrays.items()}
        for group, arrays in _per_variant(result).items()
    }
    result = dataclasses.replace(result, column_names=column_names and column_names[own], **parts)
    path = for_rank(path, world.rank)
    write = {".mat": _write_matlab, ".npy": _write_npy, ".csv": _write_csv, ".score": _write_scores}.get(
        suffix, _write_hdf5
    )
    notes = []
    with (
        replacing_together(path, per_rank or world.rank == 0, world) as temporary,
        world.together(),
        writing(path),
    ):
        if temporary is not None and suffix in pictures.SUFFIXES:
            notes = pictures.write_picture(temporary, suffix, _shaped(result, {"x": result.x})["x"])
        elif temporary is not None:
            write(temporary, result)
            notes = _keep_unmarked(path) + (_unscorable(result) if suffix == ".score" else [])
    return [note for some in world.share(notes) for note in some]


def _keep_unmarked(path: str) -> list[str]:
    """A result of release 0.1.0 in a .npy file cannot be told from the user's own true x."""
    if unmarked_length(path) is None:
        return []
    copy = backup_name(path)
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
            found |= {name: file[name][()] for name in (*PER_COLUMN, "covariate_effects") if name in file}
            found |= {name: _values(file[name]).tolist() for name in NAMES if name in file}
            for group in filter(file.__contains__, _PER_VARIANT):
                found[group] = {name: _values(each) for name, each in file[group].items()}
            if "credible_set" in file:
                found["credible_sets"] = _sets_of(file["credible_set"][()], found["first_column"])
            found |= {name: {key: each[()] for key, each in file[name].items()} for name in GROUPS}
    found.setdefault("uncertain", any("is uncertain" in note for note in found["notes"]))  # for release 0.1.0
    return Result(**found)


def _arrays(result: Result) -> dict[str, Array]:
    return {name: each for name in PER_COLUMN if (each := getattr(result, name)) is not None}


def _per_variant(result: Result) -> dict[str, dict[str, Array]]:
    return {group: arrays for group in _PER_VARIANT if (arrays := getattr(result, group))}


def _columns(result: Result) -> dict[str, Array]:
    """With `credible_set`, like x: the number of each column's set from 1, 0 for none, -1 where none was
    sought."""
    if result.credible_sets is None:
        return _arrays(result)
    numbers = np.zeros((result.shape[1], *result.x.shape[1:]), np.int32)
    sides = result.credible_sets if result.x.ndim == 2 else [result.credible_sets]
    for own, sets in zip(np.atleast_2d(numbers.T), sides, strict=True):
        own -= sets is None
        for number, index in enumerate(sets or (), 1):
            own[index] = number
    return _arrays(result) | {
        "credible_set": numbers[result.first_column : result.first_column + len(result.x)]
    }


def _shaped(result: Result, arrays: dict[str, Array]) -> dict[str, Array]:
    """With those that are a whole picture in its shape."""
    shape = result.settings.get("x_shape") if len(result.x) == result.shape[1] else None
    return {
        name: each.reshape(*shape, *each.shape[1:]) if shape and name in PER_COLUMN else each
        for name, each in arrays.items()
    }


def _sets_of(numbers: Array, first_column: int) -> Any:
    if numbers.ndim == 2:
        return [_sets_of(each, first_column) for each in numbers.T]
    found = [first_column + np.flatnonzero(numbers == number) for number in np.unique(numbers[numbers > 0])]
    return None if (numbers < 0).any() else found


def _effects(result: Result) -> dict[str, Array]:
    return {} if result.covariate_effects is None else {"covariate_effects": result.covariate_effects}


def _values(dataset: Any) -> Array:
    return np.asarray((dataset.asstr() if dataset.dtype.kind == "O" and dataset.size else dataset)[()])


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


def _write_hdf5(path: Path, result: Result) -> None:
    from mpiamp.io.hdf5_output import editing, put_arrays, put_attributes, put_text

    with editing(path, "w") as file:
        put_arrays(file, _shaped(result, _columns(result)) | _effects(result))
        for name in GROUPS:
            file.create_group(name).update(getattr(result, name))
        for name in NAMES:
            put_text(file, name, getattr(result, name))
        for group, arrays in _per_variant(result).items():
            for name, each in arrays.items():
                if each.dtype.kind == "O":
                    put_text(file, f"{group}/{name}", each.tolist())
                else:
                    put_arrays(file, {f"{group}/{name}": each})
        put_attributes(file, _attributes(result))


def _write_matlab(path: Path, result: Result) -> None:
    from scipy.io import savemat

    if result.x.nbytes >= 2**31:
        raise InputError("x is too long for a .mat file, which holds 2 GB per array. Write .h5")
    variables = (
        _shaped(result, _columns(result))
        | _effects(result)
        | {name: getattr(result, name) for name in GROUPS}
    )
    variables |= _attributes(result) | _per_variant(result)
    variables |= {
        name: np.array(each, object) for name in NAMES if (each := getattr(result, name)) is not None
    }
    with open(path, "wb") as stream:
        savemat(stream, variables, oned_as="column", long_field_names=True)


def _write_npy(path: Path, result: Result) -> None:
    write_marked_npy(path, _shaped(result, _arrays(result))["x"], NPY_HEADER_BYTES["result"])


def write_marked_npy(path: Path, array: Array, header_bytes: int) -> None:
    x = np.ascontiguousarray(array)
    start = np.lib.format.magic(1, 0) + (header_bytes - 10).to_bytes(2, "little")
    header = start + repr(np.lib.format.header_data_from_array_1_0(x)).encode()
    with open(path, "wb") as stream:
        stream.write(header.ljust(header_bytes - 1) + b"\n")
        stream.write(x.data)


def _write_csv(path: Path, result: Result) -> None:
    """One row per column of A. An intercept is repeated in a column, so that the rows are just x."""
    sides = [""] if result.x.ndim == 1 else [f"_{side + 1}" for side in range(result.x.shape[1])]
    arrays = {name: each.reshape(len(each), len(sides)) for name, each in _columns(result).items()}
    column_names = result.column_names
    facts = {name: each.tolist() for name, each in (result.variants or {}).items() if name != "id"}
    if np.any(result.intercept):
        arrays["intercept"] = np.broadcast_to(result.intercept, arrays["x"].shape)
    numbers = range(result.first_column + 1, result.first_column + len(result.x) + 1)
    labels = [f"x{number}" for number in numbers] if column_names is None else column_names
    header = ["name", *(name + side for name in arrays for side in sides), *facts]
    rows = (
        [
            label,
            *(value for some in values for value in some.tolist()),
            *(each[row] for each in facts.values()),
        ]
        for row, (label, *values) in enumerate(zip(labels, *arrays.values(), strict=True))
    )
    write_csv(path, itertools.chain([header], rows), labels, quoted=True)


def _write_scores(path: Path, result: Result) -> None:
    """For `plink --score`: id, allele, and a weight for each trait."""
    assert result.variants is not None
    rows = zip(
        result.variants["id"], result.variants["allele1"], np.column_stack([result.x]).tolist(), strict=True
    )
    with open(path, "w", encoding="utf-8") as stream:
        for name, allele, weights in rows:
            print(name, allele, *(f"{weight:+.16e}" for weight in weights), sep="\t", file=stream)


def _unscorable(result: Result) -> list[str]:
    """How PLINK's scores will differ from the predictions."""
    assert result.variants is not None
    names, chromosomes = result.variants["id"], map(chromosome_code, result.variants["chromosome"])
    counts = {
        "repeat an id, and PLINK scores by id": len(names) - len(set(names)),
        "are on X, Y or MT, where PLINK may count one copy": sum(each in HAPLOID for each in chromosomes),
        "have several ALT alleles, and PLINK scores one": sum(
            "," in each for each in result.variants["allele1"]
        ),
        "have a negative position, and PLINK drops them": np.sum(result.variants["position"] < 0),
    }
    advice = "Its scores will differ from those of `predict`, which applies the effects as they were fitted."
    return [f"{count:,} variants {cause}. {advice}" for cause, count in counts.items() if count]
