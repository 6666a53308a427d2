"""How netCDF and R mark missing values in an HDF5 data set, and how netCDF packs the others."""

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


class Packing:
    """value = scale * stored + offset, unless the stored number, of type `stored`, stands for a gap."""

    gap_name = "a missing value (netCDF's _FillValue or missing_value)"

    def __init__(self, dataset: h5py.Dataset, stored: np.dtype[Any]) -> None:
        attributes = dataset.attrs if stored.kind in "iuf" else {}
        fills, missing, scale, offset = (
            list(found) if (found := np.ravel(attributes.get(name, []))).dtype.kind in "iuf" else []
            for name in ("_FillValue", "missing_value", "scale_factor", "add_offset")
        )
        netcdf = "_NCProperties" in dataset.file.attrs or any(mark in attributes for mark in NETCDF_MARKS)
        if "rhdf5-NA.OK" in attributes and stored.kind == "i":
            fills, self.gap_name = [np.iinfo(stored).min], "NA"
        elif netcdf and "_FillValue" not in attributes and stored.str[1:] in NETCDF_FILLS:
            fills = [NETCDF_FILLS[stored.str[1:]]]
        unsigned = stored.kind == "i" and "true" in str(attributes.get("_Unsigned", "")).lower()
        self._wrap = 256**stored.itemsize if unsigned else 0
        """What to add to a negative number, where unsigned ones are stored in a signed type."""
        self.scale, self.offset = float([*scale, 1][0]), float([*offset, 0][0])
        self.rescales = (self.scale, self.offset) != (1, 0)
        self.dtype = np.dtype(np.float64) if unsigned else stored
        """Of the values. It holds the stored numbers too, so they are unpacked in place."""
        if scale or offset:
            self.dtype = np.result_type(stored, np.float32, *scale, *offset)
        gaps = [gap for gap in fills + missing if not np.isnan(gap)]
        self._gaps = np.array(gaps, self.dtype if self.dtype.kind == "f" else object)

    def unpack(self, stored: Array) -> Array | None:
        """In place. If there is a gap, it returns its index."""
        for gap in self._gaps:
            for index in np.argwhere(stored == gap):
                return index
        if self._wrap:
            stored[stored < 0] += self._wrap
        if self.rescales:
            stored *= self.scale
            stored += self.offset
        return None
