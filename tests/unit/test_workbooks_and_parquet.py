"""Workbooks and Parquet files as sources."""

import datetime
import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from small_tables import FRAME, NAMES, SAMPLES, VALUES, WAVES, names_of, opened

from mpiamp import InputError, read
from mpiamp.cli import main


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
        ([[1, 2]] * 9, r"'\[1, 2\]' is not a number"),
    ):
        FRAME.assign(z=column).to_parquet("t.parquet")
        with pytest.raises(InputError, match=cause):
            read("t.parquet")
        assert names_of("t.parquet", drop=("z",)) == NAMES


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
