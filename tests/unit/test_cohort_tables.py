"""A cohort's traits, covariates and lists of samples, as people and programs save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import linked_genotypes, write_bed

from mpiamp import InputError
from mpiamp.cli import main
from mpiamp.io.results import read_result
from mpiamp.io.sources.cohort import Cohort, CohortFiles
from mpiamp.parallel.world import World

COUNT = 150
random = np.random.default_rng(0)
G = linked_genotypes(COUNT, 8)
HEIGHT = np.where(random.random(COUNT) < 0.1, np.nan, (G[:, 3] + random.normal(1.5, 1, COUNT)).round(3))
AGE, SITE = random.uniform(20, 70, COUNT).round(1), random.choice(["New York", "none", "Zürich"], COUNT)
ILL = 1 * (G[:, 3] + random.standard_normal(COUNT) > 0.6)
KNOWN = ~np.isnan(HEIGHT)
IDS = {
    "words": lambda row: (f"f{row // 3}", f"p{row}"),
    "alike": lambda row: (f"s{row}", f"s{row}"),
    "numbers": lambda row: (str(row + 1), str(row + 1)),
    "no families": lambda row: ("0", str(1000 + row)),
}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def frame(ids="words", strangers=5, **columns):
    """Writes the cohort. The table is shuffled, and starts with rows of other samples."""
    people = pd.DataFrame(map(IDS[ids], range(COUNT + strangers)), columns=["FID", "IID"])
    write_bed("c", G, [f"{a} {b} 0 0 1 -9" for a, b in people.to_numpy()[:COUNT]], ["1 . 0 1 A C"] * 8)
    order = np.r_[COUNT : COUNT + strangers, np.random.default_rng(1).permutation(COUNT)]
    return people.iloc[order].assign(
        **{name: np.asarray(each)[order % COUNT] for name, each in columns.items()}
    )


def cohort(traits, *targets, as_values=False, **others):
    files = dict.fromkeys(CohortFiles._fields) | {"genotypes": "c.bed", "traits": traits, "targets": targets}
    return Cohort(CohortFiles(**files | others), as_values, World())


def csv(table, index=False, **style):
    return table.to_csv(index=index, **style)


def spaced(table, **style):
    return csv(table, sep=" ", na_rep="NA", **style)


def one_id(table, name):
    return table.drop(columns="FID").rename(columns={"IID": name})


FORMS = {
    "plink": spaced,
    "plink 2": lambda table: "## made today\n#" + csv(table, sep="\t", na_rep="NA"),
    "no header": lambda table: spaced(table, header=False),
    "no header, one id": lambda table: spaced(one_id(table, "id"), header=False),
    "title, no header": lambda table: "Our mice\n" + spaced(table, header=False),
    "title as wide as the header": lambda table: "Our mice\n" + spaced(one_id(table, "mouse")),
    "eid": lambda table: csv(one_id(table, "eid")),
    "FID alone": lambda table: csv(one_id(table, "FID"), sep="\t"),
    "any name": lambda table: "Trial 7\n" + csv(one_id(table, "mouse"), sep="\t"),
    "two names": lambda table: spaced(table.rename(columns={"FID": "family", "IID": "person"})),
    "id last": lambda table: csv(one_id(table, "Sample ID").iloc[:, ::-1]),
    "write.csv": lambda table: csv(one_id(table, "id").set_axis(range(1, len(table) + 1)), True, quoting=2),
    "write.table": lambda table: spaced(table, index=True, index_label=False, quoting=2),
    "row names": lambda table: spaced(table.set_index("IID")[["height"]], index=True, index_label=False),
    "empty cells": lambda table: csv(table.assign(remark=""), sep="\t"),
    "semicolons": lambda table: csv(table, sep=";", decimal=",", na_rep="#N/A"),
    "tabs and commas": lambda table: csv(table, sep="\t", decimal=",", na_rep="N/A"),
    "spaces and commas": lambda table: spaced(table, decimal=","),
    "quoted commas": lambda table: csv(table, decimal=",").replace("height", '"height, cm"'),
    "trailing commas": lambda table: csv(table, lineterminator=",\r\n") + ",,\r\n,,\r\n",
    "aligned": lambda table: table.to_string(index=False),
    "title and units": lambda table: "Heights,,\n,,\n" + csv(table).replace("height\n", "height\n,,cm\n"),
    "totals": lambda table: csv(table) + "Mean,,2.5\n\nSource: our survey\n",
    "remarks": lambda table: csv(
        table.assign(day="2021-03-01", by=[f"nurse {each}" for each in table.index])
    ),
}


@pytest.mark.parametrize("ids", IDS)
def test_a_trait_is_the_same_in_every_form(ids):
    table = frame(ids, height=HEIGHT)
    for form, save in FORMS.items():
        Path("t").write_text(save(table), newline="")
        found = cohort("t")
        assert found.y.tolist() == HEIGHT[KNOWN, None].tolist(), form
        assert "no header" in form or found.traits[0].name.startswith("height"), form


@pytest.mark.parametrize(
    "save",
    [
        lambda table: table.to_csv("t", encoding="utf-16", sep="\t"),
        lambda table: table.to_csv("t", encoding="cp1252", compression="gzip"),
        lambda table: table.to_parquet("t"),
        lambda table: (table.to_excel("t.xlsx", index=False, startrow=2), Path("t.xlsx").rename("t")),
    ],
)
def test_one_table_of_any_format_holds_trait_covariates_weights_and_counts(save):
    counts = 1 + np.arange(COUNT) % 3
    save(frame("numbers", 120, height=HEIGHT, age=AGE, site=SITE, w=AGE / 7, n=counts))
    found = cohort("t", covariates="t:age,site", weights="t:w", counts="t:n")
    assert found.y.tolist() == HEIGHT[KNOWN, None].tolist()
    assert found.covariates.tolist() == np.c_[AGE, SITE == "Zürich", SITE == "none"][KNOWN].tolist()
    assert found.weights[:, 0] == pytest.approx(AGE[KNOWN] / 7) and np.array_equal(
        found.counts, counts[KNOWN]
    )
    assert "The covariate site is categorical, with 3 levels." in found.notes


@pytest.mark.parametrize("ids", IDS)
def test_lists_of_samples_may_be_ragged_or_have_one_column(ids):
    table = frame(ids, height=AGE)
    table.to_csv("t", index=False)
    some = table.iloc[:40]
    ragged = [f"{a} {b}" + " more" * (row % 3) for row, (a, b, _) in enumerate(some.to_numpy())]
    for text in (
        "\n".join(ragged * 2),
        "\n".join(some["IID"]),
        csv(one_id(some, "#IID")),
        csv(some, sep=";"),
    ):
        Path("keep").write_text(text)
        assert cohort("t", keep="keep").y[:, 0].tolist() == AGE[np.sort(some.index[5:])].tolist()


@pytest.mark.parametrize("gap", ["N/A", "#N/A", "", "-9", "NULL"])
def test_a_column_of_numbers_with_gaps_or_decimal_commas_is_one_covariate(gap):
    ages = np.where(np.arange(COUNT) % 3, gap, np.char.replace(AGE.astype(str), ".", ","))
    frame(height=ILL, age=ages).to_csv("t", sep="\t", index=False)
    assert cohort("t", covariates="t:age").covariates.tolist() == AGE[::3, None].tolist()


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (np.where(np.arange(COUNT) % 3, "unknown", AGE.astype(str)), r"\(z\), holds 'unknown'"),
        (np.where(np.arange(COUNT) % 9, ILL.astype(str), "x"), r"\(z\), holds 'x'"),
        ([f"{each} kg" for each in AGE], r"\(z\), holds '\S+ kg'"),
        ([f"T{row}" for row in range(COUNT)], r"\(z\), has 150 categories for 150 samples"),
        ([""] * COUNT, r"\(z\), has no value"),
        (ILL + 1, "the covariate z is the y"),
        (np.array(["no", "yes"])[ILL], "the covariate z=yes is the y"),
    ],
)
def test_a_column_that_is_no_covariate_is_refused_by_name(column, cause):
    frame(ill=ILL, age=AGE, z=column).to_csv("t", index=False)
    with pytest.raises(InputError, match=cause):
        cohort("t", "ill", covariates="t:age,z")


@pytest.mark.parametrize(
    "classes", [("control", "case"), ("FALSE", "TRUE"), ("unaffected", "affected"), ("Healthy", "Diabetic")]
)
def test_two_words_are_controls_and_cases(classes):
    words = np.where(KNOWN, np.array(classes)[ILL], np.where(np.arange(COUNT) % 2, "NA", "-9"))
    for header in (True, False):
        frame(ill=words).to_csv("t", sep=" ", index=False, header=header)
        found = cohort("t")
        assert found.traits[0].two_classes and found.y[:, 0].tolist() == ILL[KNOWN].tolist()
    assert main(["solve", "c.bed", "t", "--tol", "0.1", "-o", "r.h5"]) == 0
    assert read_result("r.h5").details.get("classes", {"PHENO1": ["FALSE", "TRUE"]}) == {"PHENO1": [*classes]}


@pytest.mark.parametrize(("shift", "stray"), [(0, 2), (0, 11), (1, 3), (0, 0.5)])
def test_a_stray_value_among_classes_is_named(shift, stray):
    frame(ill=(values := np.r_[stray, shift + ILL[1:]])).to_csv("t", index=False)
    with pytest.raises(InputError, match=f"1 of its values are others, such as {stray}"):
        cohort("t")
    assert cohort("t", as_values=True).y[:, 0].tolist() == values.tolist()


@pytest.mark.parametrize("as_values", [False, True])
def test_the_zeros_of_a_trait_of_1_and_2_are_missing_under_any_loss(as_values):
    frame(ill=KNOWN * (ILL + 1)).to_csv("t", index=False)
    assert cohort("t", as_values=as_values).y[:, 0].tolist() == (ILL[KNOWN] + as_values).tolist()


def test_families_and_a_stray_id_do_not_hide_the_second_column_of_ids():
    write_bed("c", G, [f"{row // 2 + 1} {row % 2 + 1} 0 0 1 -9" for row in range(COUNT)], ["1 . 0 1 A C"] * 8)
    Path("t").write_text("".join(f"{row // 2 + 1} 1 {AGE[row]}\n" for row in range(0, COUNT, 2)))
    assert cohort("t", keep="c.fam").y.tolist() == AGE[::2, None].tolist()
    table = frame("numbers", 0, height=AGE).sort_index()
    table.loc[0, "IID"] = "999"
    Path("t").write_text(spaced(table, header=False))
    assert cohort("t").y.tolist() == AGE[1:, None].tolist()


def test_row_numbers_are_not_taken_for_ids():
    frame("numbers", height=AGE)[["height"]].set_axis(range(1, COUNT + 6)).to_csv("t")
    with pytest.raises(InputError, match="no sample ids in common"):
        cohort("t")
