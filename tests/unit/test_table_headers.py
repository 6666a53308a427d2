"""Headers that have numbers among their names, or several rows."""

import numpy as np
import pandas as pd
import pytest
from small_tables import FRAME, NAMES, SAMPLES, VALUES, WAVES, names_of, write

from mpiamp import InputError, read


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "axis",
    [WAVES, range(10), range(1, 11), np.linspace(4000.5, 3990.1, 10).round(3), [7157, 672, 1956, *range(7)]],
)
@pytest.mark.parametrize(
    ("corner", "labels"),
    [
        ([], None),
        ([""], range(9)),
        ([""], [5, 3, 80, 1, 9, 2, 7, 6, 4]),
        (["Sample"], SAMPLES),
        (["id"], range(9)),
    ],
)
def test_numbered_columns_beside_a_named_one(axis, corner, labels):
    assert names_of(write([*corner, "fat", *axis], labels=labels)) == list(map(str, axis))


@pytest.mark.parametrize("target", ["fat", "-1"])
def test_named_columns_after_or_among_numbered_ones(target):
    write([*WAVES[:3], "water", *WAVES[4:], "fat"], values=np.roll(VALUES, -1, axis=1))
    assert names_of("t.csv", target=target)[2:5] == ["904", "water", "908"]


@pytest.mark.parametrize(
    ("header", "labels", "last"),
    [
        ([[*WAVES, 920]], None, "920"),
        ([["", *WAVES, 920]], range(9), "920"),
        ([["nm", *WAVES, 920], ["1/cm", *(round(1e7 / each) for each in [*WAVES, 920])]], SAMPLES, "920"),
        ([["fat", *NAMES], ["", *WAVES]], None, "gène 9"),
        ([["Reference", "Spectrum"], ["fat", *WAVES]], None, "918"),
        ([["id", "fat", "Spectrum"], ["", "", *NAMES]], SAMPLES, "gène 9"),
        ([["", "fat", *NAMES[:9], ""]], range(9), ""),
        ([["fat", *NAMES], ["%", "kg", "cm", "years", *["mg/L"] * 7]], None, "gène 9"),
    ],
)
def test_headers_of_numbers_and_of_two_rows(header, labels, last):
    assert names_of(write(*header, labels=labels), target="1")[-1] == last


def test_two_levels_of_pandas():
    frame = FRAME.set_axis(
        pd.MultiIndex.from_tuples([("fat", ""), *((g, s) for g in "pqrst" for s in ("lo", "hi"))]), axis=1
    )
    frame.index.name = "row"
    for name in ("t.csv", "t.xlsx", "t.parquet"):
        getattr(frame, {"t.csv": "to_csv", "t.xlsx": "to_excel", "t.parquet": "to_parquet"}[name])(name)
        assert names_of(name)[:3] == ["p lo", "p hi", "q lo"]


@pytest.mark.parametrize(
    "matrix",
    [
        0.9 ** abs(np.subtract.outer(range(12), range(12))),
        np.cos(np.outer(np.arange(12) + 0.5, np.arange(12) + 0.5) * np.pi / 12),
        np.arange(120.0).reshape(10, 12),
        np.vander(np.arange(1.0, 11), 6).T,
    ],
)
def test_an_ordered_first_row_of_a_matrix_is_data(matrix):
    assert np.array_equal(read(write(values=matrix)), matrix)


def test_a_doubtful_first_row_needs_the_option():
    write(np.linspace(0, 1, 11))
    with pytest.raises(InputError, match="--header 1 if it is a header, and --header 0 if not"):
        read("t.csv")
    assert np.array_equal(read("t.csv", header=1), VALUES)
    assert np.array_equal(read("t.csv", header=0)[1:], VALUES)


@pytest.mark.filterwarnings("ignore::mpiamp.FileWarning")
def test_layouts_of_real_files(data):
    shapes = {"spectra_with_index": 7, "spectra_two_targets": 8, "two_header_rows": 6, "nitric_oxide": 4}
    for name, width in (shapes | {"repeated_dates": 3}).items():
        assert read(data / f"formats/tables/{name}.csv").shape == (8, width)
