"""How netCDF and R mark missing values in an HDF5 data set, and how netCDF packs the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from mpiamp.arrays import Array

NETCDF_MARKS = ("_Netcdf4Dimid", "_Netcdf4Coordinates")
NETCDF_FILLS = {
    **{"i2": -32767, "u2": 65535, "i4": -2147483647, "u4": 4294967295},
    **{"i8": -9223372036854775806, "u8": 18446744073709551614},
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
}
"""What netCDF leaves where nothing was written. Bytes have no such value."""


@dataclass(frozen=True)
class Packing:
    """value = scale * stored + offset, unless the stored number stands for a gap."""

    dtype: np.dtype[Any]
    """Of the values. It holds the stored numbers too, so they are unpacked in place."""
    scale: float
    offset: float
    gaps: Array
    gap_name: str
    wrap: int
    """What to add to a negative number, where unsigned ones are stored in a signed type."""

    def first_gap(self, stored: Array) -> Array | None:
        places = (np.argwhere(stored == gap) for gap in self.gaps)
        return next((each[0] for each in places if len(each)), None)

    def unpack(self, stored: Array) -> None:
        if self.wrap:
            stored[stored < 0] += self.wrap
        if (self.scale, self.offset) != (1, 0):
            stored *= self.scale
            stored += self.offset


def packing_of(dataset: h5py.Dataset, dtype: np.dtype[Any]) -> Packing | None:
    """None if the stored numbers, which are of that type, are just the values."""
    attributes = dataset.attrs
    if dtype.kind not in "iuf":
        return None
    if "rhdf5-NA.OK" in attributes and dtype.kind == "i":
        return Packing(dtype, 1, 0, np.array([np.iinfo(dtype).min], dtype), "NA", 0)

    def numbers(name: str) -> Array:
        found = np.ravel(attributes.get(name, []))
        return found if found.dtype.kind in "iuf" else np.empty(0)

    gaps = [*numbers("_FillValue"), *numbers("missing_value")]
    netcdf = "_NCProperties" in dataset.file.attrs or any(mark in attributes for mark in NETCDF_MARKS)
    if netcdf and "_FillValue" not in attributes and dtype.str[1:] in NETCDF_FILLS:
        gaps.append(NETCDF_FILLS[dtype.str[1:]])
    gaps = [gap for gap in gaps if not np.isnan(gap)]
    scale, offset = numbers("scale_factor"), numbers("add_offset")
    unsigned = dtype.kind == "i" and "true" in str(attributes.get("_Unsigned", "")).lower()
    wrap = 256**dtype.itemsize if unsigned else 0
    if factors := [*scale, *offset]:
        dtype = np.result_type(dtype, np.float32, *factors)
    elif wrap:
        dtype = np.dtype(np.float64)
    elif not gaps:
        return None
    held = np.array(gaps, dtype if dtype.kind == "f" else object)
    name = "a missing value (netCDF's _FillValue or missing_value)"
    return Packing(dtype, float([*scale, 1][0]), float([*offset, 0][0]), held, name, wrap)
