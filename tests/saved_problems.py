"""One problem in every format, each written by the library that users would use."""

import bz2
import gzip

import h5py
import hdf5storage
import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file


def problem(rows=30, columns=70, seed=0):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((rows, columns))
    x = np.zeros(columns)
    x[rng.choice(columns, 4, replace=False)] = rng.standard_normal(4)
    return A, A @ x, x


def save_v73(path, **variables):
    hdf5storage.savemat(str(path), variables, store_python_metadata=False)


def _hdf5(path, A, y, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/1/Phi", data=A, **options)
        file["run/1/b"] = y


def _with_y(path, y, suffix=".npy"):
    other = path.with_name(f"y{suffix}")
    {".npy": np.save, ".txt": np.savetxt, ".mtx": scipy.io.mmwrite}[suffix](other, y)
    return other


def _frame(A, y):
    return pd.DataFrame(A, columns=[f"gène {k}" for k in range(A.shape[1])]).assign(Y=y)


def _libsvm(opener, **options):
    def write(path, A, y):
        with opener(path, "wb") as stream:
            dump_svmlight_file(A, y, stream, **options)

    return write


def _packed_mtx(path, A, y):
    with gzip.open(path, "wb") as stream:
        scipy.io.mmwrite(stream, sparse.coo_array(A))
    return _with_y(path, y[:, None], ".mtx")


WRITERS = {
    "c.npy": lambda path, A, y: np.save(path, A) or _with_y(path, y),
    "fortran.npy": lambda path, A, y: np.save(path, np.asfortranarray(A)) or _with_y(path, y[None]),
    "big_endian.npy": lambda path, A, y: np.save(path, A.astype(">f8")) or _with_y(path, y.astype(">f8")),
    "plain.npz": lambda path, A, y: np.savez(path, A=A, y=y),
    "packed.npz": lambda path, A, y: np.savez_compressed(path, X=np.asfortranarray(A), Y=y[:, None]),
    "sparse.npz": lambda path, A, y: sparse.save_npz(path, sparse.coo_matrix(A)) or _with_y(path, y),
    "nested.h5": _hdf5,
    "packed.h5": lambda path, A, y: _hdf5(path, A.astype(">f8"), y, chunks=(7, 9), compression="gzip"),
    "julia.h5": lambda path, A, y: _hdf5(path, A.T, y),
    "v4.mat": lambda path, A, y: scipy.io.savemat(path, {"A": A, "b": y}, format="4"),
    "v7.mat": lambda path, A, y: scipy.io.savemat(path, {"x": A, "y": y, "tau": 2}, do_compression=True),
    "struct.mat": lambda path, A, y: scipy.io.savemat(path, {"p": {"A": sparse.csc_array(A), "b": y}}),
    "v73.mat": lambda path, A, y: save_v73(path, A=A, b=y),
    "array.mtx": lambda path, A, y: scipy.io.mmwrite(path, A) or _with_y(path, y, ".txt"),
    "coordinate.mtx.gz": _packed_mtx,
    "libsvm": _libsvm(open, zero_based=False),
    "ranked.svm.bz2": _libsvm(bz2.open, query_id=np.arange(30) // 10),
    "pandas.csv": lambda path, A, y: _frame(A, y).to_csv(path),
    "excel.csv": lambda path, A, y: _frame(A, y).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "bare.tsv.gz": lambda path, A, y: np.savetxt(path, A, delimiter="\t") or _with_y(path, y, ".txt"),
}


def save(name, folder, A, y):
    """Returns the sources of A and y, as a user would type them."""
    y_path = WRITERS[name](folder / name, A, y)
    return str(folder / name), y_path and str(y_path)


def dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix
