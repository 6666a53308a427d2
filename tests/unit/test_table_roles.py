"""Columns of a table that are not part of A: weights, covariates and classes."""

import numpy as np
import pandas as pd
import pytest
from small_tables import FRAME, NAMES, SAMPLES, VALUES, opened, write

from mpiamp import InputError, solve
from mpiamp.cli import main
from mpiamp.io.results import read_result


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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
