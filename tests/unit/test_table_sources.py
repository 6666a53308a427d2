"""Headers of numbers, what is left out, the options for tables, workbooks and Parquet."""

import datetime
import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from mpiamp import FileWarning, InputError, read, solve
from mpiamp.cli import main
from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.results import read_result
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.world import World

VALUES = np.random.default_rng(0).random((9, 11)).round(5)
WAVES = list(range(900, 920, 2))
NAMES = [f"gène {k}" for k in range(10)]
FRAME = pd.DataFrame(VALUES, columns=["fat", *NAMES])
SAMPLES = [f"s{k}" for k in range(9)]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(source, y_source=None, target="fat", **options):
    return open_problem(source, y_source, target, World(), options=TableOptions(**options))


def names_of(*sources, **options):
    """Requires the usual A and y."""
    source = opened(*sources, **options)
    A, y, _ = source.load("rows")
    assert (A.tolist(), y.tolist()) == (VALUES[:, 1:].tolist(), VALUES[:, 0].tolist())
    return source.column_names


def write(*header, labels=None, values=VALUES, name="t.csv", encoding="utf-8"):
    rows = [[*([] if labels is None else [labels[at]]), *row] for at, row in enumerate(values.tolist())]
    with open(name, "w", encoding=encoding) as stream:
        stream.writelines(",".join(map(str, row)) + "\n" for row in [*header, *rows])
    return name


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


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("t.xlsx")


def test_workbooks():
    day = datetime.date(2021, 3, 1)
    rows = [[None, f"#{k}", day, *row] for k, row in enumerate(VALUES.tolist())]
    header = [[None, None, None, "Reference", "Spectrum"], [None, "sample", "day", "fat", *WAVES]]
    data = [["Trial 7"], [], *header, [], *rows[:4], [], *rows[4:]]
    workbook(About=[["Measured in spring"]], Data=data, Empty=[])
    assert names_of("t.xlsx") == names_of("t.xlsx:data", header=4) == list(map(str, WAVES))
    workbook(Data=data, X=VALUES[:, 1:].tolist(), traits=[["fat", "water"], *([y] for y in VALUES[:, 0])])
    assert names_of("t.xlsx:X", "t.xlsx:traits") == names_of("t.xlsx:X", "t.xlsx:traits/fat", None) is None
    assert np.array_equal(read("t.xlsx:X.T"), VALUES[:, 1:].T)
    with pytest.raises(InputError, match=r"FILE:SHEET\. Its sheets are Data, X, traits"):
        read("t.xlsx")
    with pytest.raises(InputError, match=r"t\.xlsx:traits, row 2, column 2 \(water\): the value is missing"):
        read("t.xlsx:traits")
    os.truncate("t.xlsx", 3000)
    with pytest.raises(InputError, match="truncated"):
        read("t.xlsx")


def test_parquet():
    days = pd.to_datetime(["2021-03-01"] * 5 + ["2021-03-02"] * 4)
    FRAME.assign(day=days, name=SAMPLES, id=range(9)).set_axis(np.arange(9) ** 2).to_parquet("t.parquet")
    assert names_of("t.parquet") == NAMES
    FRAME.rename(columns={"fat": "f\0"}).to_parquet("t.parquet")
    with pytest.raises(InputError, match="NUL byte"):
        read("t.parquet")
    FRAME.astype("f4").to_parquet("t.parquet")
    assert read("t.parquet").dtype == np.float32
    for column, cause in (
        (pd.array([1, None, *range(7)], "Int64"), r"row 2, column 12 \(z\): the value is missing"),
        (pd.Categorical(list("pq") * 4 + ["p"]), "holds categories"),
        ([[1, 2]] * 9, "is not a finite number"),
    ):
        FRAME.assign(z=column).to_parquet("t.parquet")
        with pytest.raises(InputError, match=cause):
            read("t.parquet")
        assert names_of("t.parquet", drop=("z",)) == NAMES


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


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!"])
@pytest.mark.parametrize("place", [np.s_[0], np.s_[4], np.s_[-1], np.s_[:, 0], np.s_[:, -1], np.s_[3, 3]])
def test_errors_in_a_sheet_are_refused(error, place):
    cells = VALUES.astype(object)
    cells[place] = error
    for header in ([["fat", *NAMES]], []):
        workbook(Data=[*header, *cells.tolist()])
        with pytest.raises(InputError, match=f"the value is missing \\('{error}"):
            read("t.xlsx")


def test_an_error_that_opendocument_stores_as_zero_is_refused():
    def save(last):
        cell = '<table:table-cell office:value-type="float" office:value="{}">'
        cell += "<text:p>{}</text:p></table:table-cell>"
        rows = [[(1.5, 1.5), (2, 2)], [(3, 3), (0, last)]]
        tags = ["office:document-content", "office:body", "office:spreadsheet"]
        body = "".join(
            f"<table:table-row>{''.join(cell.format(*each) for each in row)}</table:table-row>"
            for row in rows
        )
        body = f'<table:table table:name="Data">{body}</table:table>'
        for tag in tags[::-1]:
            body = f"<{tag}>{body}</{tag}>"
        with zipfile.ZipFile("t.ods", "w") as archive:
            archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
            archive.writestr("META-INF/manifest.xml", "<manifest/>")
            archive.writestr("content.xml", body)
        return "t.ods"

    assert read(save("0.00")).tolist() == [[1.5, 2], [3, 0]]
    for error in ("#DIV/0!", "Err:502"):
        with pytest.raises(InputError, match=f"row 2, column 2: .*{error}"):
            read(save(error))


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_typed_numbers_keep_their_value_beside_numbers_in_text():
    for text, number in (("1,5", 1.5), ("1.5", 1.5), ("1.234,5", 1234.5)):
        workbook(Data=[["p", "q"], [text, 1.011], [2.125, 3]])
        assert read("t.xlsx").tolist() == [[number, 1.011], [2.125, 3]]
    workbook(Data=[["p", "q"], [0.5, 1.011], ["1,234", 3]])
    with pytest.raises(InputError, match="row 3: '1,234' could have a decimal mark"):
        read("t.xlsx")


def test_a_hidden_sheet_is_read_only_by_name_and_a_far_cell_is_an_error():
    workbook(Lists=[[1, 2], [3, 4]], Data=[["fat", *NAMES], *VALUES.tolist()])
    book = openpyxl.load_workbook("t.xlsx")
    book["Lists"].sheet_state, book.active = "hidden", 1
    book.save("t.xlsx")
    assert names_of("t.xlsx") == NAMES and read("t.xlsx:Lists").tolist() == [[1, 2], [3, 4]]
    book["Data"]["XFD1048576"] = 1
    book.save("t.xlsx")
    with pytest.raises(InputError, match="limit"):
        read("t.xlsx")


@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(9), pd.RangeIndex(100, 118, 2, name="id"), pd.period_range("2020", periods=9, freq="Q")],
)
def test_the_index_of_a_parquet_file_names_its_rows(index):
    table = FRAME.set_axis(index)
    table[NAMES].to_parquet("A.parquet")
    table[["fat"]].to_parquet("y.parquet")
    assert names_of("A.parquet", "y.parquet") == NAMES
    for order in (np.s_[::-1], [3, 1, 4, 0, 5, 8, 2, 6, 7]):
        table[["fat"]].iloc[order].to_parquet("y.parquet")
        with pytest.raises(InputError, match="different orders"):
            opened("A.parquet", "y.parquet")


def test_predictions_keep_the_ids_of_a_parquet_file():
    FRAME.set_axis(pd.RangeIndex(101, 110)).to_parquet("t.parquet")
    assert main(["solve", "t.parquet", "--target", "fat", "--penalty", "0.1", "-o", "r.h5"]) == 0
    assert main(["predict", "r.h5", "t.parquet", "-o", "p.csv"]) == 0
    assert pd.read_csv("p.csv")["row"].tolist() == list(range(101, 110))


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "D", "h", "15min"])
def test_periods_are_left_out(frequency):
    FRAME.assign(when=pd.period_range("2020", periods=3, freq=frequency).repeat(3)).to_parquet("t.parquet")
    assert names_of("t.parquet") == NAMES


def test_a_folder_of_parquet_parts():
    os.mkdir("parts")
    for number, rows in ((1, np.s_[:2]), (2, np.s_[2:5]), (10, np.s_[5:])):
        FRAME.iloc[rows].to_parquet(f"parts/part.{number}.parquet")
    open("parts/_SUCCESS", "w").close()
    assert names_of("parts") == NAMES
    FRAME.assign(year=[2020] * 4 + [2021] * 5).to_parquet("years", partition_cols=["year"])
    assert np.array_equal(read("years"), np.c_[VALUES, [2020] * 4 + [2021] * 5])
    FRAME[NAMES].to_parquet("parts/part.11.parquet")
    with pytest.raises(InputError, match="only some have the column 'fat'"):
        read("parts")


@pytest.mark.parametrize("option", ["weights", "counts", "covariates"])
def test_a_column_that_has_another_role_leaves_A(option, capsys):
    values = np.arange(9) % 3 + 1
    FRAME.assign(w=values).to_csv("t.csv", index=False)
    FRAME[["fat"]].assign(w=values).to_excel("y.xlsx", index=False)
    np.save("A.npy", VALUES[:, 1:])
    wanted = solve(VALUES[:, 1:], VALUES[:, 0], penalty=0.01, **{option: values}).x
    for words in (
        ["t.csv", "--target", "fat", f"--{option}", "./t.csv:W"],
        ["A.npy", "y.xlsx", f"--{option}", "y.xlsx:w"],
    ):
        assert main(["solve", *words, "--penalty", "0.01", "-o", "x.npy"]) == 0
        assert np.load("x.npy") == pytest.approx(wanted, abs=1e-6)
    assert main(["solve", "t.csv", "--target", "fat", f"--{option}", "t.csv:fat"]) == 2
    assert f"(fat) is both asked for and taken as {option}" in capsys.readouterr().err


def test_several_covariates_leave_A_and_y_is_none_of_them(capsys):
    FRAME.assign(p=range(9), q=np.arange(9) % 2).to_csv("t.csv", index=False)
    words = ["solve", "t.csv", "--target", "fat", "--penalty", "0.01", "-o", "r.h5", "--covariates"]
    assert main([*words, "t.csv:q,p"]) == 0
    result = read_result("r.h5")
    assert (result.column_names, result.covariate_names) == (NAMES, ["q", "p"])
    assert main([*words, "t.csv"]) == 2 and "the covariate fat is the y" in capsys.readouterr().err


@pytest.mark.parametrize(
    "classes", [("adulterated", "pure"), ("control", "Case"), ("not ill", "ill"), ("none", "average")]
)
def test_two_classes_in_words(classes):
    coded = [0, 0, 1, 0, 1, 1, 0, 0, 1]
    table = FRAME.assign(fat=np.array(classes)[coded])
    table.to_csv("t.csv", index=False), table.to_parquet("t.parquet"), table.to_excel("t.xlsx")
    table["fat"].to_csv("y.csv", index=False), table["fat"].to_csv("bare.csv", index=False, header=False)
    table["fat"].to_csv("counted.csv"), table["fat"].set_axis(SAMPLES).to_csv("named.csv", sep=";")
    np.save("A.npy", VALUES[:, 1:])
    sources = [opened(name) for name in ("t.csv", "t.parquet", "t.xlsx")] + [opened("A.npy", "t.csv")]
    sources += [opened("A.npy", f"{name}.csv", None) for name in ("y", "bare", "counted", "named")]
    for source in sources:
        assert (source.shape, source.y.tolist()) == ((9, 10), coded)
        assert any(f"{classes[1]!r} is the case" in note for note in source.notes)


@pytest.mark.parametrize(("last", "cause"), [("r", "has 3: 'p', 'q', 'r'"), ("NA", r"line 10.*is missing")])
def test_a_third_class_or_a_gap_is_refused(last, cause):
    FRAME.assign(fat=[*"pqpqpqpq", last]).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=cause):
        opened("t.csv")


def test_classes_are_not_taken_for_y_beside_other_data_and_do_not_disturb_predict():
    table = FRAME.assign(ill=list("ynynnyyny"), sex=list("mmffmfmfm"))
    for columns in (["fat", "ill"], ["sex", "ill"]):
        table[columns].to_csv("y.csv", index=False)
        with pytest.raises(InputError):
            opened(write(values=VALUES), "y.csv", None)
    table.to_csv("t.csv", index=False)
    assert main(["solve", "t.csv", "--target", "ill", "--drop", "sex", "--penalty", "0.1", "-o", "r.h5"]) == 0
    assert main(["predict", "r.h5", "t.csv", "-o", "p.csv"]) == 0
    wanted = {"row": list(range(1, 10)), "prediction": pytest.approx(VALUES @ read_result("r.h5").x)}
    assert pd.read_csv("p.csv").to_dict("list") == wanted


def test_convert_pools_shards_only_if_allowed_and_opens_them_to_nobody(capsys):
    np.savez("s0.npz", A=VALUES[:, 1:], y=VALUES[:, 0])
    os.chmod("s0.npz", 0o600)
    words = ["convert", "s{rank}.npz", "-o", "p.h5"]
    assert main(words) == 2 and "--no-private" in capsys.readouterr().err and not os.path.exists("p.h5")
    for _ in range(2):
        assert main([*words, "--no-private"]) == 0
        assert os.stat("p.h5").st_mode & 0o777 == 0o600 and np.array_equal(read("p.h5:A"), VALUES[:, 1:])
        os.chmod("p.h5", 0o644)
