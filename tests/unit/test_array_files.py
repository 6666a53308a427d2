"""Reading one array from the binary and exchange formats."""

import gzip
import pickle
import struct
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io
from PIL import Image
from saved_problems import WRITERS, dense, problem, save, save_v73
from scipy import sparse

from mpiamp import InputError, read
from mpiamp.io.formats.opening import open_file

SQUARE = np.array([[1.0, 3.0], [4.0, 2.0]])
BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize("version", ["v6", "v7", "v7.3"])
def test_files_written_by_matlab(data, version):
    random = np.array([[0, 6, 0], [8, 0, 1], [0, 0, 9]])
    expected = {
        "array": {"a1x2": [[1, 2]], "a2x1": [[1], [2]], "a2x2": SQUARE, "empty": np.empty((0, 0))},
        "complex": {"imaginary": [[1, -1, 1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j, 1j]]},
        "logical": {"logical_mat": [[1, 0, 0], [0, 1, 0], [1, 0, 0]]},
        "sparse": {
            "sparse_random": random,
            "sparse_complex": random * (1 + 1j),
            "sparse_eye": np.eye(20),
            "sparse_zeros": np.zeros((20, 20)),
        },
    }
    for kind, arrays in expected.items():
        for name, values in arrays.items():
            found = read(data / f"formats/mat/matjl_{version}_{kind}.mat", name)
            assert sparse.issparse(found) == (kind == "sparse")
            assert found.dtype in ((bool,) if kind == "logical" else (np.float64, np.complex128))
            assert np.array_equal(dense(found), values)


def test_other_public_files(data):
    folder = data / "formats"
    assert np.linalg.norm(read(folder / "hdf5/julia_x_jl.mat", "x_jl")) == pytest.approx(3.7246309124485193)
    from_r = folder / "hdf5/rhdf5_multiple_dtypes.h5"
    assert np.array_equal(read(from_r, "foo/B"), np.arange(1, 19).reshape(9, 2).T)
    assert read(from_r, "foo/A").ravel().tolist() == [1, 2, 3, 4, 5, 6, 7]
    with pytest.raises(InputError, match="NA at entry 3"):
        read(from_r, "logi")
    heart = read(folder / "libsvm/heart_scale")
    assert (heart.shape, heart.nnz, heart.sum()) == ((270, 13), 3378, pytest.approx(-666.4008603))
    small = folder / "libsvm/svmlight_classification.txt"
    assert (read(small).shape, read(small).nnz, read(small, "y").tolist()) == ((6, 21), 7, [1, 2, 3, 4, 1, 2])
    for path in (folder / "mtx").iterdir():
        assert np.array_equal(dense(read(path)), dense(scipy.io.mmread(path)))


@pytest.mark.parametrize("write", [lambda path, **each: scipy.io.savemat(path, each), save_v73])
def test_matlab_structs_cells_and_classes(tmp_path, write):
    path, cell = tmp_path / "w.mat", np.empty(2, object)
    cell[:] = ["text", SQUARE * 1j]
    write(path, A=SQUARE, s={"inner": {"M": SQUARE.astype("f4")}}, c=cell, flags=SQUARE > 2, note="hello")
    assert np.array_equal(read(f"{path}:a"), SQUARE)
    assert np.array_equal(read(path, "A.T"), SQUARE.T)
    assert read(path, "s.inner.M").dtype == np.float32
    assert np.array_equal(read(path, "s/inner/M"), SQUARE)
    assert np.array_equal(read(path, "c{2}"), SQUARE * 1j)
    assert read(path, "flags").dtype == bool
    with pytest.raises(InputError, match="note is no numeric array"):
        read(path, "note")
    with pytest.raises(InputError, match=r"w.mat:A  2 x 2"):
        read(path)


def test_a_workspace_with_a_modern_object_is_read(tmp_path):
    def element(kind, body):
        return struct.pack("=II", kind, len(body)) + body + bytes(-len(body) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("=II", kind, 0)) + b"".join(parts))

    handle = matrix(13, element(5, struct.pack("=ii", 1, 1)), element(1, b""), element(6, bytes(4)))
    string = matrix(17, element(1, b"label"), element(1, b"MCOS"), element(1, b"string"), handle)
    scipy.io.savemat(path := tmp_path / "w.mat", {"A": SQUARE})
    path.write_bytes(path.read_bytes() + string)
    assert np.array_equal(read(path, "A"), SQUARE)


@pytest.mark.parametrize("fields", [("real", "imag"), ("re", "im"), ("i", "r"), ("Real", "Imag")])
def test_complex_records(tmp_path, fields):
    records = np.zeros((2, 2), [(field, ">f8") for field in fields])
    for field in fields:
        records[field] = SQUARE if field[0] in "rR" else SQUARE.T
    with h5py.File(tmp_path / "c.h5", "w") as file:
        file["A"] = records
    assert np.array_equal(read(tmp_path / "c.h5"), SQUARE + 1j * SQUARE.T)


def test_links_are_followed_and_a_missing_virtual_source_is_refused(tmp_path):
    with h5py.File(tmp_path / "l.h5", "w") as file:
        file["g/values"], file["A"], file["g/up"] = SQUARE, h5py.SoftLink("/g/values"), h5py.SoftLink("/")
        layout = h5py.VirtualLayout((2, 2), float)
        layout[:] = h5py.VirtualSource("gone.h5", "A", (2, 2))
        file.create_virtual_dataset("V", layout)
    assert np.array_equal(read(tmp_path / "l.h5", "A"), SQUARE)
    with pytest.raises(InputError, match=r"gone\.h5, which is missing"):
        read(tmp_path / "l.h5", "V")


@pytest.mark.parametrize("dtype", ["i1", "f4", "f8", "c16"])
def test_large_blocks_are_right_and_need_little_more_memory(tmp_path, monkeypatch, dtype):
    for module in ("tiled", "numpy_files", "hdf5.arrays"):
        monkeypatch.setattr(f"mpiamp.io.formats.{module}.PIECE_BYTES", 1 << 17)
    monkeypatch.setattr("mpiamp.io.formats.numpy_files.SHORT_LINE_BYTES", 1500)
    monkeypatch.setattr("mpiamp.io.formats.hdf5.arrays.LEAST_DIRECT_CHUNK_BYTES", 0)
    rng = np.random.default_rng(0)
    A = rng.integers(-100, 100, (601, 1003)).astype(dtype) * (1 + 2j if dtype == "c16" else 1)
    np.save(tmp_path / "c.npy", A)
    np.save(tmp_path / "f.npy", np.asfortranarray(A))
    np.savez(tmp_path / "z.npz", A=A)
    for name, chunks in (("flat.h5", None), ("chunked.h5", (50, 130))):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("A", data=A, chunks=chunks)
    for path in tmp_path.iterdir():
        for order in "CF":
            rows, columns = (slice(rng.integers(60), each - rng.integers(60)) for each in A.shape)
            with open_file(str(path)) as contents:
                contents.only().block(rows, columns, A.dtype, order)
                tracemalloc.start()
                block = contents.only().block(rows, columns, A.dtype, order)
                peak = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
            assert np.array_equal(block, A[rows, columns])
            assert block.flags[f"{order}_CONTIGUOUS"]
            assert peak < block.nbytes + (1 << 20) or path.suffix == ".npz"


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "libsvm" and not name.endswith(".csv")])
def test_a_truncated_file_is_refused(tmp_path, name):
    path = tmp_path / name
    save(name, tmp_path, *problem()[:2])
    whole = path.read_bytes()
    for size in (0, 5, 100, len(whole) // 2, len(whole) - 40):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=name), open_file(str(path)) as contents:
            for each in contents.arrays.values() or [contents.only()]:
                each.whole()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    trap = np.array([Trap(tmp_path / "sprung")], object)
    np.save(tmp_path / "a.npy", trap)
    np.savez(tmp_path / "b.npz", A=trap)
    np.savez(tmp_path / "c.npz", format="csr", shape=(1, 1), data=trap, indices=[0], indptr=[0, 1])
    (tmp_path / "d.npy").write_bytes(pickle.dumps(trap))
    for name in ("a.npy", "b.npz", "c.npz", "d.npy"):
        with pytest.raises(InputError, match="pickle"):
            read(tmp_path / name, "A")
    assert not (tmp_path / "sprung").exists()


def test_a_declared_size_beyond_memory_is_refused(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("A", (10**7, 10**7), float, chunks=(10, 10))
    (tmp_path / "many.mtx").write_text(f"{BANNER}9 9 {10**13}\n1 1 1\n")
    (tmp_path / "wide.mtx").write_text(f"{BANNER}{10**13} 9 1\n1 1 1\n")
    np.savez(tmp_path / "s.npz", format="coo", shape=(10**13, 2), data=[1.0], row=[0], col=[0])
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="of memory"):
            read(path)


def test_sparse_indices_outside_the_matrix_are_refused(tmp_path):
    parts = {"data": [1.0], "indices": [99], "indptr": [0, 1]}
    np.savez(tmp_path / "s.npz", format="csr", shape=(1, 2), **parts)
    with h5py.File(tmp_path / "s.h5", "w") as file:
        file.create_group("A").update(parts)
        file["A"].attrs.update({"encoding-type": "csr_matrix", "shape": (1, 2)})
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged"):
            read(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{BANNER}1 2 2\r\n1 1 1.0D+03\r\n\r\n1 2 +3 ", [[1000, 3]]),
        ("%%MatrixMarket vector coordinate real general\n% note\n3 1\n2 1.5\n", [[0], [1.5], [0]]),
        ("%%MatrixMarket vector array integer general\n2\n7\n8\n", [[7], [8]]),
        (f"{BANNER}1 2 2\n1 1 1\n1 2 1,5\n", "line 4"),
        (f"{BANNER}1 2 1\n1 1 1 5\n", "line 3"),
        (f"{BANNER}1 2 1\n1 2 nan\n", "NaN at row 0, column 1"),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n3\n", "truncated"),
        ("\ufeff+1 qid:3 2:0.5 # note\r\n-1\r\n", [[0, 0.5], [0, 0]]),
        ("1 0:2 1:3\n", [[2, 3]]),
        ("1 1:2\n1 1:2\n1 2:x\n1 1:2\n", "line 3"),
        ("1 1:2\n1 1:2\n1 1:2 2:", "line 3"),
        ("1 1:2\n1 2:nan\n", "NaN at row 1, column 1"),
        ("# Created by Octave 8.4.0\n# name: A\n# type: scalar\n1\n", "save -v7"),
    ],
)
def test_matrix_market_and_libsvm(tmp_path, text, expected):
    (path := tmp_path / "file").write_bytes(gzip.compress(text.encode()))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            read(path)
    else:
        assert dense(read(path)).tolist() == expected


@pytest.mark.filterwarnings("ignore:.*taken in grey")
def test_pictures_are_read_in_grey(tmp_path):
    levels = np.array([[0, 100, 255]], np.uint8)
    for name, pixels in (
        ("g.png", levels),
        ("c.png", np.dstack([levels] * 3)),
        ("d.png", levels * np.uint16(200)),
    ):
        Image.fromarray(pixels).save(tmp_path / name)
        assert read(tmp_path / name) == pytest.approx(pixels.reshape(1, 3, -1)[..., 0])


def test_paths_with_colons_and_paths_that_are_no_files(tmp_path):
    np.savez(path := tmp_path / "12:30.npz", **{"A": SQUARE, "a:b": SQUARE.T})
    assert np.array_equal(read(f"{path}:a:b"), SQUARE.T)
    with pytest.raises(InputError, match=r"gone\.mat: No such file"):
        read(f"{tmp_path}/gone.mat:A")
    with pytest.raises(InputError, match="folder"):
        read(tmp_path)


def test_a_small_npz_needs_only_numpy(tmp_path):
    np.savez(tmp_path / "p.npz", A=SQUARE, y=[1, 2])
    program = (
        "import sys, mpiamp.io.results, mpiamp.io.sources.problem_source as s;"
        "s.open_problem(sys.argv[1], None, None, s.World()).load('columns');"
        "assert not {'scipy', 'h5py', 'pyarrow', 'psutil', 'bs4'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "p.npz"], check=True, timeout=60)
