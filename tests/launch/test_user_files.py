"""Users' files through the command line."""

import h5py
import numpy as np
import pytest
from launching import launch, launch_json

from mpiamp import read, solve


@pytest.mark.parametrize("ranks", [None, 3])
def test_a_matlab_file_needs_no_other_argument(data, ranks):
    record = launch_json("solve", data / "formats/mat/spgl1_vars_lasso_v7.3.mat", ranks=ranks)
    assert record["nmse"] < 1e-12


def test_a_table_is_converted_and_solved_with_its_names(tmp_path):
    A = np.random.default_rng(0).standard_normal((60, 80))
    header = ",".join([*(f"g{k}" for k in range(80)), "trait"])
    np.savetxt(
        tmp_path / "t.csv", np.c_[A, 2 * A[:, 5] - A[:, 70]], delimiter=",", header=header, comments=""
    )
    done = launch("convert", tmp_path / "t.csv", "--target", "Trait", "-o", tmp_path / "p.h5")
    assert done.returncode == 0, done.stderr
    launch_json("solve", tmp_path / "p.h5", "-o", tmp_path / "x.csv", ranks=2)
    assert read(tmp_path / "x.csv", "x")[[5, 6, 70]] == pytest.approx([2, 0, -1], abs=1e-8)
    assert (tmp_path / "x.csv").read_text().splitlines()[6].startswith('"g5",')


@pytest.mark.parametrize(("output", "code"), [("x.npy", 0), ("part.h5", 2)])
def test_the_command_ends_in_order_after_reading_a_virtual_data_set(tmp_path, output, code):
    A = np.random.default_rng(0).standard_normal((40, 30))
    layout = h5py.VirtualLayout(A.shape, float)
    with h5py.File(tmp_path / "part.h5", "w") as file:
        layout[:] = h5py.VirtualSource(file.create_dataset("A", data=A))
    with h5py.File(tmp_path / "p.h5", "w") as file:
        file.create_virtual_dataset("A", layout)
        file["y"] = A[:, 3]
    assert launch("solve", "p.h5", "-o", output, cwd=tmp_path).returncode == code


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_each_rank_takes_its_part_of_the_arrays_that_options_name(tmp_path, split):
    random = np.random.default_rng(0)
    A, y = random.standard_normal((41, 31)), random.standard_normal(41)
    arrays = {"weights": random.random(41), "covariates": A[:, :2] ** 2, "penalty_weights": random.random(31)}
    np.savez(tmp_path / "p.npz", A=A, y=y, **arrays)
    words = [f"--{name.replace('_', '-')}=p.npz:{name}" for name in arrays]
    words += ["--penalty", 1, "--tol", 1e-10, "--split", split, "-o", "x.npy"]
    launch_json("solve", "p.npz", *words, ranks=2, cwd=tmp_path)
    wanted = solve(A, y, penalty=1, tol=1e-10, **arrays).x
    assert np.load(tmp_path / "x.npy") == pytest.approx(wanted, abs=1e-4)
