"""HDF5 whose values are elsewhere, missing or packed, and the conventions of netCDF and AnnData."""

import os

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t
from hdf5_files import plain, raw, virtual
from saved_problems import problem

from mpiamp import FileWarning, InputError, read
from mpiamp.io.formats.hdf5.backing import chunk_offsets
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.world import World

pytestmark = pytest.mark.filterwarnings("error")

A, y, _ = problem(6, 8)


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(source, target=None):
    return open_problem(source, None, target, World())


def cut_short(path, size):
    os.truncate(path, size)


SPOILED = {
    "gone": (lambda: os.remove("s.h5"), r"s\.h5, which is missing"),
    "cut short": (lambda: cut_short("s.h5", 900), r"s\.h5, which cannot be read"),
    "empty": (lambda: cut_short("s.h5", 0), r"s\.h5, which cannot be read"),
    "lacks its data set": (lambda: plain("s.h5", B=A), r"s\.h5:A, which is missing"),
    "a group": (lambda: plain("s.h5", **{"A/B": A}), r"s\.h5:A, which is no data set"),
    "smaller": (lambda: plain("s.h5", A=A[:3]), r"s\.h5:A, which has shape \(3, 8\)"),
    "virtual": (lambda: virtual("s.h5", "gone.h5", A.shape), r"gone\.h5, which is missing"),
    "a link": (lambda: plain("s.h5", A=h5py.ExternalLink("gone.h5", "A")), r"gone\.h5, which is missing"),
    "a circle": (lambda: virtual("s.h5", "v.h5", A.shape), "is its own source"),
    "raw": (lambda: raw("s.h5", "A.bin", A.shape) or A[:5].tofile("A.bin"), "ends at byte 320 of 384"),
    "raw and gone": (lambda: raw("s.h5", "A.bin", A.shape), r"A\.bin, which is missing"),
}


@pytest.mark.parametrize("fault", SPOILED)
def test_a_virtual_source_that_lacks_values_is_named(fault):
    plain("s.h5", A=A)
    virtual("v.h5", "s.h5", A.shape, y=y)
    assert np.array_equal(read("v.h5:A"), A)
    spoil, message = SPOILED[fault]
    spoil()
    for reader in (read, opened):
        with pytest.raises(InputError, match=message):
            reader("v.h5:A")
    assert np.array_equal(read("v.h5:y"), y)


def test_raw_storage_must_be_whole():
    A.tofile("A.bin")
    raw("r.h5", "A.bin", A.shape)
    assert np.array_equal(read("r.h5"), A)
    cut_short("A.bin", 383)
    with pytest.raises(InputError, match=r"A\.bin, which is truncated"):
        read("r.h5")


def test_a_broken_link_is_named_and_nothing_takes_its_place():
    plain("l.h5", A=h5py.ExternalLink("gone.h5", "A"), other=A, y=y)
    with pytest.raises(InputError, match=r"A is no numeric array.*gone\.h5, which is missing"):
        opened("l.h5")


def test_parts_of_sources_and_of_the_same_file():
    plain("100%.h5", big=np.vstack([A, A]))
    layout = h5py.VirtualLayout(A.shape, float)
    layout[:2] = h5py.VirtualSource(".", "top", (2, 8))
    layout[2:5] = h5py.VirtualSource("100%%.h5", "big", (12, 8))[8:11]
    with h5py.File("v.h5", "w") as file:
        file["top"] = A[:2]
        file.create_virtual_dataset("A", layout)
    with pytest.warns(FileWarning, match="no source for 8 of its values"):
        assert np.array_equal(read("v.h5:A")[:5], A[:5])
    plain("100%.h5", big=A)
    with pytest.raises(InputError, match="has shape"):
        read("v.h5:A")


def test_numbered_sources_without_an_end():
    for block in range(3):
        plain(f"s{block}.h5", A=A[2 * block : 2 * block + 2])
    space, options = h5s.create_simple((0, 8), (h5s.UNLIMITED, 8)), h5p.create(h5p.DATASET_CREATE)
    space.select_hyperslab((0, 0), (h5s.UNLIMITED, 1), (2, 1), (2, 8))
    options.set_virtual(space, b"s%b.h5", b"A", h5s.create_simple((2, 8)))
    with h5py.File("v.h5", "w") as file:
        h5d.create(file.id, b"A", h5t.NATIVE_DOUBLE, space, options)
        file["y"] = y
    source = opened("v.h5")
    assert {os.path.basename(path) for path in source.paths} == {"v.h5", "s0.h5", "s1.h5", "s2.h5"}
    assert np.array_equal(source.load("rows")[0], A)


def test_unwritten_values_are_reported():
    with h5py.File("holes.h5", "w") as file:
        file.create_dataset("A", A.shape, float, chunks=(2, 4))[:4] = A[:4]
        file.create_dataset("y", y.shape, float)
    with pytest.warns(FileWarning, match=r"never written \(2 of 6\)"):
        assert np.array_equal(read("holes.h5:A"), np.vstack([A[:4], 0 * A[4:]]))
    assert sum("never written" in note for note in opened("holes.h5").notes) == 2


def test_a_virtual_file_behind_a_symbolic_link_or_moved(tmp_path):
    (tmp_path / "first").mkdir()
    plain("first/s.h5", A=A)
    virtual("first/relative.h5", "s.h5", A.shape)
    virtual("first/absolute.h5", tmp_path / "first/s.h5", A.shape)
    os.rename("first", "second")
    os.symlink("second/relative.h5", "link.h5")
    for path in ("link.h5", "second/absolute.h5"):
        assert np.array_equal(read(path), A)


@pytest.mark.parametrize("maxshape", [(1030, None), (None, 1100), (None, None), (2000, 2000)])
def test_large_arrays_that_can_grow(maxshape):
    values = np.arange(1030 * 1100.0).reshape(1030, 1100)
    with h5py.File("g.h5", "w", libver="latest") as file:
        file.create_dataset("A", data=values, chunks=(128, 128), maxshape=maxshape)
    assert np.array_equal(read("g.h5"), values)


@pytest.mark.parametrize("size", [512, 1 << 16, 1 << 21])
def test_user_blocks(size):
    with h5py.File("u.h5", "w", userblock_size=size) as file:
        file["A"] = A
    assert np.array_equal(read("u.h5"), A)


def test_a_missing_filter_is_named():
    with h5py.File("z.h5", "w") as file:
        options = {"chunks": A.shape, "compression": 32015, "allow_unknown_filter": True}
        file.create_dataset("A", A.shape, float, **options).id.write_direct_chunk((0, 0), b"packed")
        file.create_dataset("skipped", data=A, **options)
    with pytest.raises(InputError, match=r"filter 32015 \(Zstandard\)"):
        read("z.h5:A")
    assert np.array_equal(read("z.h5:skipped"), A)


def test_chunks_are_found_by_an_hdf5_without_chunk_iter():
    class Older:
        def __init__(self, dataset):
            self.get_chunk_info, self.get_num_chunks = dataset.get_chunk_info, dataset.get_num_chunks

    with h5py.File("c.h5", "w") as file:
        offsets = chunk_offsets(Older(file.create_dataset("A", data=A, chunks=(3, 4)).id))
    assert len(offsets) == 4
    for (row, column), offset in offsets.items():
        assert np.fromfile("c.h5", float, 1, offset=offset) == A[row, column]


def netcdf(values, **attributes):
    with h5py.File("n.nc", "w") as file:
        file.attrs["_NCProperties"] = "version=2"
        file.create_dataset("A", data=values).attrs.update(attributes)
        file.create_dataset("y", data=np.arange(2.0)).make_scale("y")
        file.create_dataset("b", (2,), "f4").make_scale(
            "This is a netCDF dimension but not a netCDF variable."
        )
        file["rain"] = [5.0, 6.0]


def test_netcdf_is_unpacked_and_its_axes_are_not_taken_for_y():
    netcdf(np.array([[1, -2, 3], [4, 5, 6]], "i2"), scale_factor=[0.5], add_offset=[10.0], _FillValue=[-9])
    block, found, _ = opened("n.nc").load("columns")
    assert (block.tolist(), found.tolist()) == ([[10.5, 9, 11.5], [12, 12.5, 13]], [5, 6])
    assert read("n.nc:y").tolist() == [0, 1]
    netcdf(np.array([[1, -2], [3, 4]], "i1"), _Unsigned="true")
    assert read("n.nc:A").tolist() == [[1, 254], [3, 4]]


@pytest.mark.parametrize(
    ("gap", "dtype", "attributes"),
    [
        (-9, "i2", {"_FillValue": np.int16(-9), "scale_factor": np.float32(2)}),
        (-9, "i4", {"_FillValue": -9}),
        (1e20, "f4", {"missing_value": 1e20}),
        (-32767, "i2", {}),
        (9.969209968386869e36, "f8", {}),
    ],
)
def test_gaps_in_netcdf_are_refused(gap, dtype, attributes):
    netcdf(np.array([[1, 2, 3], [4, 5, gap]], dtype), **attributes)
    with pytest.raises(InputError, match=r"A has a missing value .* at entry 1, 2"):
        opened("n.nc").load("rows")


def test_anndata():
    genes, gaps = [f"gène{k}" for k in range(8)], np.arange(6) == 4
    with h5py.File("d.h5ad", "w") as file:
        file.update({"X": A, "raw/X": A[:, :7], "var/symbol": genes, "obs/_index": list("pqrstu")})
        file["var"].attrs["_index"] = "symbol"
        for name, encoding, parts in (
            ("whole", "nullable-integer", {"values": np.arange(6), "mask": gaps & False}),
            ("gappy", "nullable-integer", {"values": np.arange(6), "mask": gaps}),
            ("dose", "categorical", {"codes": [0, 1, 1, 0, 0, 1], "categories": [2.5, 10]}),
            ("kind", "categorical", {"codes": 1 - 2 * gaps, "categories": ["B", "T"]}),
        ):
            file.create_group(f"obs/{name}").update(parts)
            file[f"obs/{name}"].attrs["encoding-type"] = encoding
    source = opened("d.h5ad", "whole")
    assert (source.column_names, source.y.tolist()) == (genes, list(range(6)))
    assert read("d.h5ad:dose").tolist() == [2.5, 10, 10, 2.5, 2.5, 10]
    for name in ("obs/gappy", "obs/gappy/values", "obs/kind/codes"):
        with pytest.raises(InputError, match="missing value at entry 4"):
            opened("d.h5ad", name)
    with pytest.raises(InputError, match="holds categories"):
        opened("d.h5ad", "kind")
