"""Blocks, shards, `convert` and result files on any number of ranks."""

import csv
import dataclasses
import os
import resource
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import scipy.io
from saved_problems import WRITERS, dense, problem, save
from scipy import sparse

from mpiamp import InputError, Result, read
from mpiamp.io.conversion import convert
from mpiamp.io.output import check_output
from mpiamp.io.problems import write_problem
from mpiamp.io.results import read_result, write_result
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.partition import own_range

pytestmark = pytest.mark.mpi

A, y, x = problem()
NAMES = ["=1+1", "gène, 2", *(f"c{k}" for k in range(68))]


def own(length, world):
    return own_range(length, world.rank, world.size)


def at_root(world, action):
    return world.agree(action() if world.rank == 0 else None)


def assert_loads(sources, world, A=A, y=y):
    for split, rows, columns in (
        ("rows", own(A.shape[0], world), slice(None)),
        ("columns", slice(None), own(A.shape[1], world)),
    ):
        source = open_problem(*sources, None, world)
        block, part, _ = source.load(split)
        assert source.shape == A.shape
        # LIBSVM files are written with 16 digits.
        np.testing.assert_allclose(dense(block), A[rows, columns], 1e-15)
        np.testing.assert_allclose(part, y[rows], 1e-15)
        if source.sparse:
            assert block.format == ("csr" if split == "rows" else "csc")
        else:
            assert block.flags["C_CONTIGUOUS" if split == "rows" else "F_CONTIGUOUS"]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_loads_and_converts(world, shared_folder, name):
    sources = at_root(world, lambda: save(name, shared_folder, A, y))
    assert_loads(sources, world)
    convert(open_problem(*sources, None, world), f"{shared_folder}/converted.h5", world)
    assert_loads((f"{shared_folder}/converted.h5", None), world)


@pytest.mark.parametrize("suffix", [".h5", ".npz"])
@pytest.mark.parametrize(("shape", "dtype"), [((1, 2), "f8"), ((530, 601), "f8"), ((9, 300), "c16")])
@pytest.mark.parametrize("assembled", [0, 8 << 20])
def test_written_problems(world, shared_folder, monkeypatch, suffix, shape, dtype, assembled):
    monkeypatch.setattr("mpiamp.io.hdf5_output.MOST_CHECKED_BYTES", assembled)
    rng = np.random.default_rng(1)
    values, rows = rng.standard_normal(shape).astype(dtype), own(shape[0], world)
    tiles = (
        (first, 0, values[first : min(first + 100, rows.stop)]) for first in range(rows.start, rows.stop, 100)
    )
    path = f"{shared_folder}/p{suffix}"
    vectors = {"y": values[:, 0], "x": values[0]}
    write_problem(path, shape, values.dtype, tiles, lambda: vectors, world, {"seed": 2**70})
    with h5py.File(path) if suffix == ".h5" else np.load(path) as file:
        assert np.array_equal(file["A"], values)
    assert_loads((path, None), world, values, values[:, 0])
    assert os.listdir(shared_folder) == [f"p{suffix}"]


def test_a_fault_in_one_block_is_raised_on_every_rank(world, shared_folder):
    at_root(world, lambda: np.savez(shared_folder / "p.npz", A=np.where(A[29, 3] == A, np.nan, A), y=y))
    with pytest.raises(InputError, match="NaN at row 29, column 3"):
        open_problem(f"{shared_folder}/p.npz", None, None, world).load("rows")
    with pytest.raises(InputError, match="NaN at row 29, column 3"):
        convert(open_problem(f"{shared_folder}/p.npz", None, None, world), f"{shared_folder}/p.h5", world)
    world.barrier()
    assert os.listdir(shared_folder) == ["p.npz"]


@pytest.mark.parametrize("y_place", ["each shard", "own file", "one file", "first shard"])
@pytest.mark.parametrize("split", ["rows", "columns"])
def test_shards(world, shared_folder, monkeypatch, split, y_place):
    if y_place != "each shard":
        monkeypatch.setattr("mpiamp.io.hdf5_output.MOST_CHECKED_BYTES", 0)
    rows, columns = (own(30, world), slice(None)) if split == "rows" else (slice(None), own(70, world))
    inside = {"each shard": {"y": y[rows]}, "first shard": {} if world.rank else {"y": y}}.get(y_place, {})
    np.savez(shared_folder / f"A-{world.rank:02}.npz", A=A[rows, columns], x=x[columns], **inside)
    np.save(shared_folder / f"y-{world.rank}.npy", y[rows])
    at_root(world, lambda: np.save(shared_folder / "y.npy", y))
    world.barrier()
    y_source = {"own file": f"{shared_folder}/y-{{rank}}.npy", "one file": f"{shared_folder}/y.npy"}.get(
        y_place
    )
    a_source = f"{shared_folder}/A-{{rank:02d}}.npz"
    source = open_problem(a_source, y_source, None, world)
    assert (source.shape, source.forced_split) == (A.shape, split if world.size > 1 else None)
    for found, expected in zip(source.load(split), (A[rows, columns], y[rows], x[columns]), strict=True):
        assert np.array_equal(found, expected)
    convert(open_problem(a_source, y_source, None, world), f"{shared_folder}/all.h5", world)
    for name, expected in zip("Ayx", (A, y, x), strict=True):
        assert np.array_equal(read(shared_folder / "all.h5", name), expected)


def test_row_shards_of_a_square_matrix_are_not_taken_as_transposed(world, shared_folder):
    with h5py.File(shared_folder / f"A{world.rank}.h5", "w") as file:
        file.update(A=A[own(30, world), :30], y=y)
    world.barrier()
    block, _, _ = open_problem(f"{shared_folder}/A{{rank}}.h5", None, None, world).load("rows")
    assert np.array_equal(block, A[own(30, world), :30])


def test_libsvm_shards_agree_on_their_columns(world, shared_folder):
    (shared_folder / f"s{world.rank}").write_text(f"{world.rank + 1} {world.rank}:7\n")
    world.barrier()
    convert(open_problem(f"{shared_folder}/s{{rank}}", None, None, world), f"{shared_folder}/all.h5", world)
    found = read(shared_folder / "all.h5", "A")
    assert sparse.issparse(found)
    assert np.array_equal(dense(found), 7 * np.eye(world.size))


def test_shards_that_do_not_fit(world, shared_folder):
    np.savez(shared_folder / f"p{world.rank}.npz", A=A[:, world.rank :], y=y + world.rank)
    world.barrier()
    if world.size > 1:
        with pytest.raises(InputError, match="neither as rows nor as columns"):
            open_problem(f"{shared_folder}/p{{rank}}.npz", None, None, world)
    at_root(world, lambda: np.savez(shared_folder / f"p{world.size}.npz", A=A, y=y))
    with pytest.raises(InputError, match="one rank for each shard"):
        open_problem(f"{shared_folder}/p{{rank}}.npz", None, None, world)
    with pytest.raises(InputError, match=r"q0\.npz is missing"):
        open_problem(f"{shared_folder}/q{{rank}}.npz", None, None, world)


def result_on(world, split, x=x):
    part = own(len(x), world) if split == "columns" else slice(0, len(x))
    return Result(
        *(x[part], 0.5, "converged", "mp-amp", 3, 1e-9, {"residual_norm": y}, A.shape, split, part.start),
        *(world.size, 1, "avx2", 0.1, {"tol": None, "delay": [[1, 2]]}),
        variance=abs(x[part]),
        per_rank={"iterations": np.arange(world.size)},
        notes=["Déjà vu."],
    )


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_results_in_every_format(world, shared_folder, split):
    result = result_on(world, split)
    for name in ("r.h5", "r.MAT", "r.npy", "r.csv", "part-{rank}.h5"):
        check_output(f"{shared_folder}/{name}", "result", [], world)
        write_result(shared_folder / name, result, world, NAMES)
    whole = dataclasses.replace(result, x=x, variance=abs(x), first_column=0, column_names=NAMES)
    np.testing.assert_equal(vars(read_result(shared_folder / "r.h5")), vars(whole))
    with h5py.File(shared_folder / "r.h5") as file:
        assert (file.attrs["format_version"], list(file["column_names"].asstr())) == (1, NAMES)
    assert np.array_equal(np.load(shared_folder / "r.npy"), x)
    variables = scipy.io.loadmat(shared_folder / "r.MAT", appendmat=False, simplify_cells=True)
    assert (variables["x"].tolist(), list(variables["column_names"])) == (x.tolist(), NAMES)
    with open(shared_folder / "r.csv", encoding="utf-8-sig", newline="") as stream:
        header, *rows = csv.reader(stream)
    assert (header, rows[-1][-1]) == (["name", "x", "variance", "intercept"], "0.5")
    assert [row[0] for row in rows] == ["'=1+1", *NAMES[1:]]
    assert [float(row[1]) for row in rows] == x.tolist()
    part = read_result(shared_folder / f"part-{world.rank}.h5")
    assert (part.first_column, part.x.tolist()) == (own(70, world).start, x[own(70, world)].tolist())


@contextmanager
def files_limited_to(nbytes):
    """Writes fail as on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", ["r.h5", "r.mat", "r.npy", "r.csv", "problem.h5", "problem.npz"])
def test_a_failed_write_keeps_the_earlier_file(world, shared_folder, name):
    path, ones = shared_folder / name, np.ones((world.size, 30_000))
    at_root(world, lambda: path.write_text("earlier"))
    with pytest.raises(InputError, match=r"cannot write .*too large"), files_limited_to(100_000):
        if name.startswith("problem"):
            write_problem(str(path), ones.shape, ones.dtype, [(world.rank, 0, ones[:1])], dict, world, {})
        else:
            write_result(path, result_on(world, "rows", ones[0]), world)
    world.barrier()
    assert (os.listdir(shared_folder), path.read_text()) == ([name], "earlier")


def test_outputs_that_are_refused(world, shared_folder):
    source = shared_folder / "in-0.h5"
    if world.rank == 0:
        source.write_text("input")
        (shared_folder / "soft.h5").symlink_to(source)
        (shared_folder / "hard.h5").hardlink_to(source)
        (shared_folder / "folder.h5").mkdir()
    world.barrier()
    causes = dict.fromkeys(["in-0.h5", "soft.h5", "hard.h5", "in-{rank}.h5"], "would overwrite the input")
    causes |= {"folder.h5": "it is a folder", "gone/r.h5": "no folder", "r.xlsx": "must end in"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            check_output(f"{shared_folder}/{name}", "result", [source], world)
    assert len(os.listdir(shared_folder)) == 4


def test_a_file_of_a_later_format_is_refused(world, shared_folder):
    write_result(path := shared_folder / "r.h5", result_on(world, "rows"), world)
    if world.rank == 0:
        with h5py.File(path, "r+") as file:
            file.attrs["format_version"] = 2
    world.barrier()
    for reader in (read_result, read):
        with pytest.raises(InputError, match="Upgrade"):
            reader(path)
