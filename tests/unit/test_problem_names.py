"""Which arrays of a file are taken as A, y and the true x."""

import h5py
import numpy as np
import pytest
from saved_problems import problem

from mpiamp import InputError
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.world import World

A, y, x = problem(5, 8)
X = np.outer(x, [1, 2, 3])


def load(tmp_path, name="", target=None, **arrays):
    np.savez(tmp_path / "p.npz", **arrays)
    return open_problem(f"{tmp_path}/p.npz{name}", None, target, World()).load("rows")


@pytest.mark.parametrize(
    ("arrays", "truth"),
    [
        ({"a": A, "Y": y[:, None], "X": x[None]}, x),
        ({"x": A, "y": y[None]}, None),
        ({"PHI": A, "b": y, "b_noise": -y, "x0": x, "Psi": np.eye(8)}, x),
        ({"A": A, "y": y, "b": x}, None),
        ({"design": A, "response": y, "x": x, "tau": 3}, x),
        ({"A": A, "y": y, "x": np.ones(3)}, None),
        ({"A": A, "y": y, "x": x * np.nan}, None),
    ],
)
def test_usual_names(tmp_path, arrays, truth):
    for found, expected in zip(load(tmp_path, **arrays), (A, y, truth), strict=True):
        assert np.array_equal(found, expected)


def test_several_right_hand_sides(tmp_path):
    for found, expected in zip(load(tmp_path, A=A, X=X, Y=A @ X), (A, A @ X, X), strict=True):
        assert np.array_equal(found, expected)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"A": A, "Phi": A, "y": y}, r"(?s)A could be A or Phi.*FILE:NAME.*p.npz:Phi  5 x 8"),
        ({"A": A, "X": A, "y": y}, "A could be A or X"),
        ({"M": A, "W": A, "y": y}, "no matrix is named"),
        ({"A": A, "y": y, "b": y}, "y could be y or b"),
        ({"A": A, "u": y, "v": y}, "several could be y"),
        ({"A": A}, "Give y as a second source"),
        ({"A": A.T, "y": y}, r"A has 8 rows.*p.npz:A.T"),
        ({"A": A, "y": y[1:]}, "A has 5 rows.*y has shape 4"),
        ({"A": A, "y": (A @ X).T}, r"p.npz:y.T"),
        ({"A": A[None], "y": y}, "no matrix"),
        ({"A": A[:, :0], "y": y}, "empty"),
        ({"A": A, "y": y * [1, 1, np.inf, 1, 1]}, "y has Inf at entry 2"),
        ({"A": np.where(A[3, 6] == A, np.nan, A), "y": y}, "NaN at row 3, column 6"),
    ],
)
def test_refusals(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, **arrays)


def test_names_that_the_user_gives(tmp_path):
    found = load(tmp_path, ":W.T", "v", A=2 * A, W=A.T, y=2 * y, v=y)
    assert np.array_equal(found[0], A)
    assert np.array_equal(found[1], y)


def test_y_and_x_come_from_the_group_of_A(tmp_path):
    with h5py.File(tmp_path / "p.h5", "w") as file:
        file.update({"test/A": A, "test/y": -y, "test/x": -x, "train/A": A, "train/y": y, "train/x": x})
    _, found_y, found_x = open_problem(f"{tmp_path}/p.h5:train/A", None, None, World()).load("rows")
    assert np.array_equal(found_y, y)
    assert np.array_equal(found_x, x)


@pytest.mark.parametrize(
    ("stored", "peak", "held"),
    [
        ("?", 1, "i1"),
        ("u1", 127, "i1"),
        ("u1", 128, "f8"),
        ("i8", -129, "f8"),
        ("f2", 1, "f4"),
        ("c8", 1, "c8"),
    ],
)
def test_the_type_in_memory(tmp_path, stored, peak, held):
    values = (np.eye(5, 8) * peak).astype(stored)
    block = load(tmp_path, A=values, y=y)[0]
    assert block.dtype == held
    assert np.array_equal(block, values)


def test_the_target_of_a_table(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b,c\n1,2,3\n4,5,6\n")
    with pytest.raises(InputError, match=r"--target.*a, b, c"):
        open_problem(str(path), None, None, World())
    for y_source, target in ((None, "B"), (f"{path}:b", None), (None, "2")):
        source = open_problem(str(path), y_source, target, World())
        assert source.column_names == ["a", "c"]
        assert [each.tolist() for each in source.load("rows")[:2]] == [[[1, 3], [4, 6]], [2, 5]]


def test_tables_whose_rows_are_in_different_orders_are_refused(tmp_path):
    (tmp_path / "A.csv").write_text("id,p,q\nann,1,2\nbob,3,4\n")
    (tmp_path / "y.csv").write_text("id,y\nbob,1\nann,2\n")
    with pytest.raises(InputError, match="different orders"):
        open_problem(f"{tmp_path}/A.csv", f"{tmp_path}/y.csv", None, World())
