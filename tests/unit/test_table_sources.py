"""Headers of numbers, what is left out, the options for tables, workbooks and Parquet."""

import os

import numpy as np
import pandas as pd
import pytest
import scipy.io
from scipy import sparse
from small_tables import FRAME, NAMES, SAMPLES, VALUES, WAVES, names_of, opened, write

from mpiamp import FileWarning, InputError, read
from mpiamp.cli import main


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


def test_the_header_option():
    write(["A title"], [], ["fat", *NAMES], [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5])
    assert names_of("t.csv", header=4)[0] == NAMES[0]
    np.savetxt("y.txt", VALUES[:, 0])
    assert opened("t.csv", "y.txt", None, header=4, drop=("fat",)).shape == (9, 10)
    with pytest.raises(InputError, match=r"line 1.*no row of the table"):
        read("t.csv", header=0)


@pytest.mark.parametrize(
    ("name", "labels", "kept"),
    [
        ("NO", [3, 8, 12, 17, 21, 30, 34, 41, 50], True),
        ("No", range(1, 10), False),
        ("day", ["2021-03-01"] * 5 + ["2021-03-02"] * 4, False),
        ("day", ["1 Mar 2021"] * 5 + ["2 Mar 2021"] * 4, False),
        ("when", ["3/1/21 9:30 AM"] * 5 + ["3/1/21 10:30 AM"] * 4, False),
        ("", range(9), False),
        ("Visit date", [45301] * 5 + [45302] * 4, False),
        ("day", [1] * 5 + [2] * 4, True),
    ],
)
def test_read_warns_of_the_columns_that_it_leaves_out(name, labels, kept, recwarn):
    assert read(write([name, "fat", *NAMES], labels=labels)).shape == (9, 11 + kept)
    assert ["holds labels and is left out" in str(each.message) for each in recwarn] == [True] * (not kept)


def test_totals_with_gaps_are_left_out():
    with open(write(["", "fat", *NAMES], labels=SAMPLES), "a") as stream:
        stream.write(",,\nMean,0.5\nSD,0.3\n,,\n")
    with pytest.warns(FileWarning, match="line 12 holds totals"):
        assert np.array_equal(read("t.csv"), VALUES)


def test_a_column_whose_numbers_start_late_is_not_left_out():
    write(["p", "dose"], *([k + 0.5, "pending" if k < 120 else k] for k in range(300)), values=VALUES[:0])
    with pytest.raises(InputError, match=r"\(dose\) holds numbers, but also 'pending'"):
        read("t.csv")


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


@pytest.mark.parametrize("start", ["FID IID", "#FID IID"])
def test_a_plink_table_of_traits(start):
    def traits(people, header=f"{start} fat\n"):
        with open("y.txt", "w") as stream:
            stream.writelines(
                [header, *(f"7 {who} {y}\n" for who, y in zip(people, VALUES[:, 0], strict=True))]
            )
        return "A.csv", "y.txt"

    people = list(range(101, 110))
    write(["id", *NAMES], labels=people, values=VALUES[:, 1:], name="A.csv")
    assert names_of(*traits(people), target=None) == NAMES
    for sources, cause in ((people[::-1], "different orders"), ([*people[1:], 200], "row 1 is '101' in one")):
        with pytest.raises(InputError, match=cause):
            opened(*traits(sources), None)
    with pytest.raises(InputError, match="look like identifiers"):
        opened(*traits(people, ""), None)
    np.save("A.npy", VALUES[:, 1:])
    assert any("by position" in note for note in opened("A.npy", traits(people)[1], None).notes)


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"sep": ";", "decimal": ","},
        {"sep": " ", "quoting": 2},
        {"lineterminator": ",\r\n"},
        {"decimal": ","},
    ],
)
def test_a_large_table_is_read_as_a_small_one_is(monkeypatch, style):
    monkeypatch.setattr("mpiamp.io.formats.tables.delimited.LEAST_BULK_BYTES", 0)
    monkeypatch.setattr("mpiamp.io.formats.tables.bulk.BLOCK_BYTES", (200, 300))
    text = FRAME.set_axis(SAMPLES).rename_axis("name").to_csv(**style).replace("\ns4", "\n# a remark\ns4")
    with open("t.csv", "w", newline="", encoding="utf-8") as stream:
        stream.write(text)
    with monkeypatch.context() as only_in_bulk:
        only_in_bulk.delattr("mpiamp.io.formats.tables.delimited.TextTable._row_by_row")
        assert names_of("t.csv") == NAMES
    FRAME.mask(VALUES[5, 3] == FRAME).to_csv("t.csv", na_rep="NaN", **style)
    with pytest.raises(InputError, match="line 7, column 5"):
        read("t.csv")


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


@pytest.mark.filterwarnings("ignore::mpiamp.FileWarning")
def test_layouts_of_real_files(data):
    shapes = {"spectra_with_index": 7, "spectra_two_targets": 8, "two_header_rows": 6, "nitric_oxide": 4}
    for name, width in (shapes | {"repeated_dates": 3}).items():
        assert read(data / f"formats/tables/{name}.csv").shape == (8, width)


@pytest.mark.parametrize(
    "name", ["Sample Number", "sample_number", "Sample #", "SampleNo.", "Patient No", "S.No", "Row Number"]
)
def test_a_row_counter_is_left_out(name):
    assert names_of(write([name, "fat", *NAMES], labels=range(1, 10))) == NAMES


def test_numbers_of_samples_are_left_out_anywhere_and_other_numbers_are_kept():
    FRAME.assign(**{"sample number": np.arange(9) // 2}).to_csv("t.csv", index=False)
    assert names_of("t.csv") == NAMES
    assert opened(write(["Mach number", "fat", *NAMES], labels=[3, 1, 4, 1, 5, 9, 2, 6, 5])).shape == (9, 11)


def test_tabs_are_the_separator_between_names_and_decimal_commas():
    pd.DataFrame({"a": SAMPLES, "b": SAMPLES, "fat": VALUES[:, 0]}).to_csv("t.csv", sep="\t", decimal=",")
    assert read("t.csv:fat").tolist() == VALUES[:, 0].tolist()


def test_convert_pools_shards_only_if_allowed_and_opens_them_to_nobody(capsys):
    np.savez("s0.npz", A=VALUES[:, 1:], y=VALUES[:, 0])
    os.chmod("s0.npz", 0o600)
    words = ["convert", "s{rank}.npz", "-o", "p.h5"]
    assert main(words) == 2 and "--no-private" in capsys.readouterr().err and not os.path.exists("p.h5")
    for _ in range(2):
        assert main([*words, "--no-private"]) == 0
        assert os.stat("p.h5").st_mode & 0o777 == 0o600 and np.array_equal(read("p.h5:A"), VALUES[:, 1:])
        os.chmod("p.h5", 0o644)
