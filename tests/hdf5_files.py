"""HDF5 files whose values lie in other files."""

import h5py
import numpy as np


def plain(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def virtual(path, source, shape, name="A", **others):
    """Its A is the data set `name` of the file `source`."""
    layout = h5py.VirtualLayout(shape, float)
    layout[:] = h5py.VirtualSource(str(source), name, shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("A", layout)
        file.update(others)


def raw(path, storage, shape, offset=0, **others):
    """Its A is the bytes of the file `storage`."""
    with h5py.File(path, "w") as file:
        file.create_dataset("A", shape, float, external=[(str(storage), offset, 8 * int(np.prod(shape)))])
        file.update(others)
