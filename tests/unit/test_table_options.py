"""The options for tables, and sources that are transposed or in a format that is not read."""

import numpy as np
import pytest
import scipy.io
from scipy import sparse
from small_tables import FRAME, NAMES, VALUES, WAVES, names_of, opened, write

from mpiamp import FileWarning, InputError, read
from mpiamp.cli import main


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_header_option():
    write(["A title"], [], ["fat", *NAMES], [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5])
    assert names_of("t.csv", header=4)[0] == NAMES[0]
    np.savetxt("y.txt", VALUES[:, 0])
    assert opened("t.csv", "y.txt", None, header=4, drop=("fat",)).shape == (9, 10)
    with pytest.raises(InputError, match=r"line 1.*no row of the table"):
        read("t.csv", header=0)


def test_drop():
    FRAME.assign(kind=list("pq") * 4 + ["p"], gappy=[1.5, np.nan] * 4 + [2]).to_csv("t.csv", index=False)
    for drop, cause in ((("kind",), "line 3.*gappy.*--drop"), (("gappy",), "holds categories.*--drop")):
        with pytest.raises(InputError, match=cause):
            opened("t.csv", drop=drop)
    assert names_of("t.csv", drop=("Kind", "-1")) == NAMES
    assert np.array_equal(read("t.csv", drop=["kind", "gappy", "fat"]), VALUES[:, 1:])
    assert np.array_equal(read("t.csv:fat"), VALUES[:, 0])
    for drop, cause in (("fat", "both asked for and dropped"), ("colour", "no column 'colour'")):
        with pytest.raises(InputError, match=cause):
            opened("t.csv", drop=(drop,))


@pytest.mark.parametrize("option", [{"drop": "a"}, {"header": 1}, {"encoding": "utf-8"}, {"header": "1"}])
def test_options_that_cannot_take_effect_are_refused(option):
    np.save("A.npy", VALUES)
    with pytest.raises(InputError, match=f"--{next(iter(option))}"):
        read("A.npy", **option)


def test_encoding():
    write(["fat", "długość", *NAMES[1:]], encoding="utf-8-sig", name="marked.csv")
    write(["fat", "długość", *WAVES[1:]], encoding="cp1250")
    for name, encoding in (("t.csv", "Windows-1250"), ("marked.csv", "utf8")):
        assert names_of(name, encoding=encoding)[0] == "długość"
    with pytest.warns(FileWarning, match="--encoding"):
        read("t.csv")
    for encoding, cause in (("utf-8", "not in the --encoding"), ("klingon", "unknown")):
        with pytest.raises(InputError, match=cause):
            read("t.csv", encoding=encoding)


def test_the_options_on_the_command_line():
    write(["Próba"], ["fat", "ciężar", *WAVES[1:]], encoding="cp1250")
    words = ["t.csv", "--target", "fat", "--header", "2", "--drop", "1", "--encoding", "cp1250"]
    assert main(["convert", *words, "-o", "p.h5"]) == 2
    words[6] = "2"
    assert main(["convert", *words, "-o", "p.h5"]) == 0
    assert np.array_equal(read("p.h5:A"), VALUES[:, 2:])
    assert main(["solve", *words, "-o", "x.npy"]) in (0, 3)
    assert np.load("x.npy").shape == (9,)


def test_a_transposed_table_takes_y_from_a_row():
    FRAME.T.to_csv("t.csv")
    assert names_of("t.csv:.T") == NAMES


@pytest.mark.parametrize(
    ("save", "name"),
    [
        (lambda: FRAME.to_json("t"), "JSON"),
        (lambda: FRAME.to_json("t", orient="values"), "JSON"),
        (lambda: FRAME["fat"].to_json("t", orient="values"), "JSON"),
        (lambda: scipy.io.hb_write("t", sparse.csc_array(VALUES)), "Harwell-Boeing"),
        (lambda: scipy.io.netcdf_file("t", "w").close(), "netCDF-3"),
        (lambda: FRAME.to_feather("t"), "Feather"),
        (lambda: FRAME[["fat"]].to_stata("t"), "Stata"),
        (lambda: FRAME.to_html("t"), "HTML"),
    ],
)
def test_other_formats_are_named(save, name):
    save()
    with pytest.raises(InputError, match=f"{name}.*does not read that format"):
        read("t")
