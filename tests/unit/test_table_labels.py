"""The rows and columns of a table that hold no data: names, dates, counters and totals."""

import numpy as np
import pytest
from small_tables import FRAME, NAMES, SAMPLES, VALUES, names_of, opened, write

from mpiamp import FileWarning, InputError, read


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
    "name", ["Sample Number", "sample_number", "Sample #", "SampleNo.", "Patient No", "S.No", "Row Number"]
)
def test_a_row_counter_is_left_out(name):
    assert names_of(write([name, "fat", *NAMES], labels=range(1, 10))) == NAMES


def test_numbers_of_samples_are_left_out_anywhere_and_other_numbers_are_kept():
    FRAME.assign(**{"sample number": np.arange(9) // 2}).to_csv("t.csv", index=False)
    assert names_of("t.csv") == NAMES
    assert opened(write(["Mach number", "fat", *NAMES], labels=[3, 1, 4, 1, 5, 9, 2, 6, 5])).shape == (9, 11)
