"""Tables as people and programs save them."""

import itertools

import numpy as np
import pandas as pd
import pytest
import small_tables
from small_tables import FRAME, SAMPLES, names_of

from mpiamp import InputError, read
from mpiamp.io.formats.opening import open_file
from mpiamp.io.formats.tables.table import TableOptions

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.FileWarning")

VALUES = [[1.5, -2, 1234.5], [0.25, 3, 2000], [-1, 0.125, 12]]
NAMES = ["âge", "b", "y"]
BARE = "1.5,-2,1234.5\n0.25,3,2000\n-1,0.125,12\n"
GERMAN = BARE.replace(",", ";").replace(".", ",")


def table(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "t.csv").write_bytes(text.encode(encoding))
    with open_file(str(path)) as contents:
        matrix = contents.table(None, TableOptions()).matrix()
    return matrix.whole().tolist(), matrix.column_names


def labelled(body, labels, separator=","):
    return "".join(f"{a}{separator}{b}\n" for a, b in zip(labels, body.splitlines(), strict=True))


WITH_HEADER = {
    "clean": f"âge,b,y\n{BARE}",
    "windows": f"\ufeffâge,b,y\n{BARE}\n,,\n".replace("\n", "\r\n"),
    "old mac": f"âge,b,y\n{BARE}".replace("\n", "\r"),
    "decimal commas": f"âge;b;y\n{GERMAN}",
    "tabs and decimal commas": f"âge;b;y\n{GERMAN}".replace(";", "\t"),
    "thousands points": f"âge;b;y\n{GERMAN}".replace("1234", "1.234").replace("2000", "2.000"),
    "quoted decimal commas": 'âge,b,y\n"1,5",-2,"1234,5"\n"0,25",3,2000\n-1,"0,125",12',
    "thousands commas": f"âge,b,y\n{BARE}".replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "title": f"Trial 7, second day, 2024\nExported:,12\n\nâge,b,y\n\n{BARE}",
    "padded title": f"sep=;\nMesures;;\n;;\nâge;b;y\n{GERMAN}",
    "units": f"âge,b,y\n(years),[kg],-\n{BARE}",
    "groups": f"Inputs,,Output\nâge,b,y\n{BARE}",
    "trailing separator": f"âge,b,y\n{BARE}".replace("\n", ",\n"),
    "spaces": f"âge , b , y \n{BARE.replace(',', ', ')}",
    "savetxt": f"# made today\n# âge b y\n{BARE}".replace(",", " "),
    "savetxt commas": f"# âge,b,y\n{BARE}",
    "aligned": "A short title\n  âge   b      y\n  1.5  -2  1234.5\n .25\t3  2.0D+03\n -1 0.125 12 # end\n",
    "write.csv": '"","âge","b","y"\n' + labelled(BARE, ['"1"', '"2"', '"3"']),
    "write.table": '"âge" "b" "y"\n' + labelled(BARE.replace(",", " "), ['"4"', '"2"', '"9"'], " "),
    "row names": "name,âge,b,y\n" + labelled(BARE, ['"Smith, J"', "1_2", "Zoë"]),
    "row numbers": "ID,âge,b,y\n" + labelled(BARE, [101, 102, 107]),
    "dates": "day;âge;b;y\n" + labelled(GERMAN, ["01.02.2024", "02.02.2024", "03.02.2024"], ";"),
    "totals": "name,âge,b,y\n" + labelled(BARE, "pqr") + "Total,0.75,1.125,3246.5\n",
    "remarks": "âge,b,y,remark\n" + BARE.replace("\n", ",checked\n"),
    "a remark of two lines": "âge,b,y,remark\n" + BARE.replace("\n", ',"seen\ntwice"\n', 1),
    "empty first column": ",âge,b,y\n" + labelled(BARE, ["", "", ""]),
}


@pytest.mark.parametrize("form", WITH_HEADER)
def test_forms_with_a_header(tmp_path, form):
    assert table(tmp_path, WITH_HEADER[form]) == (VALUES, NAMES)


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        GERMAN,
        GERMAN.replace(";", " "),
        f"My data\n{BARE}",
        f"Run 7\n{BARE.replace(',', ' ')}",
        f"% a remark\n{BARE.replace(',', '|')}",
        labelled(BARE, "pqr"),
        labelled(BARE, ["", "", ""]),
    ],
)
def test_forms_without_a_header(tmp_path, text):
    assert table(tmp_path, text) == (VALUES, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_encodings(tmp_path, encoding):
    assert table(tmp_path, f"âge;b;y\n{GERMAN}", encoding) == (VALUES, NAMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1.5\n-2\n", [1.5, -2]),
        ("signal\n0\n1\n2\n", [0, 1, 2]),
        ("My signal\n\ny\n1.5\n2\n", [1.5, 2]),
        ("y\n1,5\n2,25\n", [1.5, 2.25]),
        ("1,5\n2\n-0,25\n", [1.5, 2, -0.25]),
        ("y\n1.5\n\N{MINUS SIGN}2.25\n1234.5\n3\n", [1.5, -2.25, 1234.5, 3]),
        ("1.5,\n2.5,\n", [1.5, 2.5]),
        ('"","x"\n"1",1.5\n"2",3\n', [1.5, 3]),
        ("p,q\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("1,2,3\n", [[1, 2, 3]]),
        ("100 200\n300 400\n", [[100, 200], [300, 400]]),
        ("0,1,2\n2,1,0\n", [[0, 1, 2], [2, 1, 0]]),
        ("1,2,3\n4.5,5.5,6.5\n", [[1, 2, 3], [4.5, 5.5, 6.5]]),
        ("0,1,2\n4.5,5.0,6.5\n", [[4.5, 5, 6.5]]),
        ("0,1,2,3,4,5,6,7\n2,0,1,1,0,0,2,1\n", [[2, 0, 1, 1, 0, 0, 2, 1]]),
        ("My data\n7 2 3\n4 5 6\n", [[7, 2, 3], [4, 5, 6]]),
        ("p q\n1 2 3\n2 5 6\n", [[2, 3], [5, 6]]),
        ("gene,p,q\nabc,1,2\n2e5,3,4\nxyz,5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("0,1,y\n4.5,5.0,6.5\n1.0,2.0,3.0\n", [[4.5, 5, 6.5], [1, 2, 3]]),
        ("fat,900,902,904,906,908\n1,2,3,4,5,6\n", [[1, 2, 3, 4, 5, 6]]),
        ("p,q\nTRUE,1\nFALSE,2\n", [[1, 1], [0, 2]]),
        (" (1+2j)  (3-4j)\n (0+1j) (2+0j)\n", [[1 + 2j, 3 - 4j], [1j, 2]]),
        ("1+2i,3\n1i,-2.5-1i\n", [[1 + 2j, 3], [1j, -2.5 - 1j]]),
    ],
)
def test_narrow_tables_and_headers_of_numbers(tmp_path, text, expected):
    (tmp_path / "t.txt").write_text(text, "utf-8")
    assert read(tmp_path / "t.txt").tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("p,q,r\n1,2,3\n4,,6\n", r"line 3, column 2 \(q\): the value is missing"),
        ("p,q,r\n1,2,3\n4,5", r"line 3, column 3 \(r\): the value is missing"),
        ("p,q,r\nNA,NA,NA\n4,5,6\n", "line 2, column 1"),
        ("p,q,r\n1,2,\n4,5,\n", "line 2, column 3"),
        ("p,q,r\n1,2,3\n#N/A,5,6\n", "line 3, column 1"),
        ("1,2,3\n4,NaN,6\n", "line 2, column 2: 'NaN' is not a finite"),
        ("1,oops,3\n4,5,6\n7,8,9\n", "line 1, column 2: 'oops' is not a number"),
        ("1 oops 3\n4 5 6\n7 8 9\n", "line 1, column 2: 'oops' is not a number"),
        ("oops,2,3\n4,5,6\n7,8,9\n", "line 1, column 1: 'oops' is not a number"),
        ("1,2,3\noops,5,6\n", "line 2, column 1: 'oops' is not a number"),
        ("p,q,r\n1,2,3\n4,5,oops\n", "line 3, column 3"),
        (",2,3\n4,5,6\n7,8,9\n", "line 1, column 1: the value is missing"),
        ("1 2\n4 5 6\n7 8 9\n", "line 1, column 3"),
        ("1,2,3\n4,5,6\n7,8,9,10\n", "line 3 has 4 cells"),
        ("1,5\n2,25\n", "two whole numbers, or one with a decimal comma"),
        ("p;q\n1.234;5\n2.000;7\n", "line 2: '1.234' could have a decimal mark or a thousands"),
        ("p;q\n1,5;2\n2.25;7\n", "line 3, column 1 .*decimal mark"),
        ("sex,p\nm,1\nf,2\nm,3\nf,4\n", r"column 1 \(sex\) holds categories"),
        ("p,q\n1,12%\n2,15%\n", "'12%' is not a number"),
        ("p,q,r\n1,2,3\n4,5,6\nSource: survey\n", "line 4: 'Source: survey' is no row"),
        ("y\n#DIV/0!\n2\n3\n", "line 2, column 1"),
        ("y\nabout 1.5\n2\n3\n", "line 2, column 1"),
        ("p\ty\n1\t\n2\t\n", "line 2, column 2"),
        ('p,q,r\n1,2,a\n3,4,b\n5,6,"c\n7,8,d\n', "line 4 has a quotation mark that is not closed"),
        ("p,q\n", "no rows of numbers"),
    ],
)
def test_faults_are_located(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text)


def test_whatever_pandas_writes_is_read_back(tmp_path):
    rng = np.random.default_rng(0)
    styles = [(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), (" ", ".")]
    shapes = [(2, 3), (7, 2), (130, 4), (3, 230)]
    for (separator, decimal), shape, index, header in itertools.product(styles, shapes, *[(False, True)] * 2):
        values = rng.standard_normal(shape) * 10.0 ** rng.integers(-8, 8, shape)
        frame = pd.DataFrame(values).add_prefix("col ")
        frame.index = frame.index if header and shape[0] > 3 else "row " + frame.index.astype(str)
        text = frame.to_csv(sep=separator, decimal=decimal, index=index, header=header)
        assert table(tmp_path, text) == (values.tolist(), list(frame.columns) if header else None), text


def test_a_name_or_number_picks_a_column(tmp_path):
    (path := tmp_path / "t.csv").write_text(WITH_HEADER["row names"], "utf-8")
    assert read(path, "ÂGE").tolist() == read(path, "1").tolist() == [1.5, 0.25, -1]
    assert read(f"{path}:-1").tolist() == [1234.5, 2000, 12]
    with pytest.raises(InputError, match="Its columns are âge, b, y"):
        read(path, "z")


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
def test_a_large_table_is_read_as_a_small_one_is(tmp_path, monkeypatch, style):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mpiamp.io.formats.tables.delimited.LEAST_BULK_BYTES", 0)
    monkeypatch.setattr("mpiamp.io.formats.tables.bulk.BLOCK_BYTES", (200, 300))
    text = FRAME.set_axis(SAMPLES).rename_axis("name").to_csv(**style).replace("\ns4", "\n# a remark\ns4")
    with open("t.csv", "w", newline="", encoding="utf-8") as stream:
        stream.write(text)
    with monkeypatch.context() as only_in_bulk:
        only_in_bulk.delattr("mpiamp.io.formats.tables.delimited.TextTable._row_by_row")
        assert names_of("t.csv") == small_tables.NAMES
    FRAME.mask(small_tables.VALUES[5, 3] == FRAME).to_csv("t.csv", na_rep="NaN", **style)
    with pytest.raises(InputError, match="line 7, column 5"):
        read("t.csv")


def test_tabs_are_the_separator_between_names_and_decimal_commas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"a": SAMPLES, "b": SAMPLES, "fat": small_tables.VALUES[:, 0]}).to_csv(
        "t.csv", sep="\t", decimal=","
    )
    assert read("t.csv:fat").tolist() == small_tables.VALUES[:, 0].tolist()
