"""`solve --association`, against least squares, exact tails, and chromosomes that are known to be null."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import linked_genotypes, write_bed, write_pgen
from scipy import stats

import mpiamp
from mpiamp.association.saddlepoint import Saddlepoint
from mpiamp.association.traits import associate
from mpiamp.cli import main
from mpiamp.io.results import read_result
from mpiamp.io.sources.cohort import Cohort, CohortFiles
from mpiamp.parallel.thread_world import on_threads


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(name, **columns):
    pd.DataFrame(columns).rename(index="s{}".format).to_csv(name, index_label="IID")
    return name


def scanned(counts, chromosomes, traits, *words):
    bim = [f"{name} v{j} 0 {j + 1} A C" for j, name in enumerate(chromosomes)]
    write_bed("c", counts, [f"f s{row} 0 0 1 -9" for row in range(len(counts))], bim)
    words = ["c.bed", write_table("traits.csv", **traits), "--threads", "1", "--method", "gibbs-amp", *words]
    assert main(["solve", *words, "--association", "tests.csv", "-o", "r.h5"]) == 0
    return pd.read_csv("tests.csv")


def squares(p):
    return stats.chi2.isf(p, 1)


def populations(random, samples, variants):
    group = np.arange(samples) % 2
    return random.binomial(2, random.beta(3, 3, (2, variants))[group]), 2 * group


def families(random, samples, variants):
    """Of ten siblings, who share their environment too."""
    group = np.arange(samples) // 10
    parents = random.random((2, 2, samples // 10, variants)) < 0.4
    passed = random.random((2, samples, variants)) < 0.5
    return np.where(passed, parents[0][:, group], parents[1][:, group]).sum(axis=0), random.normal(
        0, 0.5, samples
    )[group]


@pytest.mark.parametrize("cohort", [populations, families])
def test_null_chromosomes_are_calibrated_where_plain_regression_is_inflated(cohort):
    random, chromosomes = np.random.default_rng(0), 1 + np.arange(3000) // 500
    counts, environment = cohort(random, 600, 3000)
    causes = random.choice(np.flatnonzero(chromosomes % 2), 30, replace=False)
    genetic = counts[:, causes] @ random.standard_normal(30)
    y = genetic / genetic.std() + environment + random.standard_normal(600)
    found, null = squares(scanned(counts, chromosomes, {"y": y}).p), chromosomes % 2 == 0
    plain = 600 * np.corrcoef(y, counts[:, null].T)[0, 1:] ** 2
    assert plain.mean() > 1.8 and 0.9 < found[null].mean() < 1.15 and found[null].max() < 17
    assert found[causes].mean() > 6


def test_a_difference_between_populations_is_not_pushed_onto_duplicate_variants():
    random = np.random.default_rng(5)
    counts, environment = populations(random, 1000, 1000)
    counts = np.repeat(counts, 4, axis=1).astype(np.int8)
    y = counts[:, ::400] @ random.normal(0, 0.7, 10) + environment + random.standard_normal(1000)
    assert mpiamp.solve(counts, y, intercept=True, method="gibbs-amp").residual_norm ** 2 < 1100


def test_the_other_chromosomes_effects_are_taken_out_of_the_noise():
    random, counts = np.random.default_rng(1), linked_genotypes(500, 300)
    weak = 0.3 * counts[:, 50] + random.standard_normal(500)
    table = scanned(counts, 1 + np.arange(300) // 150, {"y": weak + 4 * counts[:, 250]})
    told = stats.linregress(counts[:, 50], weak)
    assert table.effect[50] == pytest.approx(told.slope, abs=told.stderr)
    assert table.standard_error[50] == pytest.approx(told.stderr, rel=0.15)
    assert table.effect[250] == pytest.approx(4, abs=0.25)
    assert list(table) == ["id", "chromosome", "position", "allele", "effect", "standard_error", "p"]
    assert table.iloc[250, :4].tolist() == ["v250", 2, 251, "A"]


def test_on_one_chromosome_it_is_least_squares_with_the_covariates_on_each_traits_rows(capsys):
    random, counts = np.random.default_rng(2), linked_genotypes(400, 60)
    counts[:, 7], age, times = 1, random.normal(50, 9, 400), random.integers(1, 4, 400)
    first = 0.3 * counts[:, 20] + age / 9 + random.standard_normal(400)
    traits = {"first": first, "second": np.where(np.arange(400) % 5, random.standard_normal(400), np.nan)}
    write_table("other.csv", age=age, times=times)
    table = scanned(
        counts,
        [1] * 60,
        traits | {"flat": 3.5},
        "--covariates",
        "other.csv:age",
        "--counts",
        "other.csv:times",
    )
    said = capsys.readouterr().err
    assert "With one chromosome" in said and "heritability" in said and table.iloc[7, 4:].isna().all()
    assert table.p_flat.isna().all()
    for name, y in traits.items():
        rows = np.repeat(np.arange(400), times * np.isfinite(y))
        for j in (3, 20, 41):
            design = np.c_[counts[rows, j], age[rows], np.ones(len(rows))]
            (effect, *_), (misfit,) = np.linalg.lstsq(design, y[rows])[:2]
            error = np.sqrt(np.linalg.inv(design.T @ design)[0, 0] * misfit / (len(rows) - 3))
            found = table[[f"effect_{name}", f"standard_error_{name}"]].iloc[j].tolist()
            assert found == pytest.approx([effect, error], rel=0.04, abs=error / 10)
    for source in ("tests.csv", "r.h5"):
        assert main(["plot", source, "--side", "2", "-o", "plots.svg"]) == 0
        assert all(title in Path("plots.svg").read_text() for title in ("second", "Manhattan", "Q-Q"))


def test_rare_variants_stay_calibrated_with_rare_cases_and_a_skewed_trait():
    random = np.random.default_rng(3)
    counts = random.binomial(2, np.r_[0.3, np.full(1499, 0.002)], (3000, 1500))
    ill = random.random(3000) < 0.008 * 2.5 ** counts[:, 0]
    traits = {"ill": 1 * ill, "skewed": np.exp(1.2 * random.standard_normal(3000))}
    table = scanned(counts, 1 + np.arange(1500) // 500, traits)
    for name, y in traits.items():
        plain = 3000 * (stats.zscore(y) @ stats.zscore(counts[:, 1:]) / 3000) ** 2
        assert np.sum(plain > squares(1e-3)) > 12 and np.sum(table[f"p_{name}"][1:] < 1e-3) <= 5
    assert table.effect_ill[0] == pytest.approx(np.log(2.5), abs=2 * table.standard_error_ill[0])
    assert table.p_ill[0] < 0.01


def test_the_saddlepoint_gives_the_tails_of_a_sum_of_skewed_residuals():
    values, sizes = np.arange(40), 1000 * stats.poisson.pmf(np.arange(40), 0.5)
    carriers, z = 2 * 1000 * 0.01, np.array([3.0, 5.0, 8.0])
    deviate, _ = Saddlepoint(values, sizes).solved(z, np.full(3, 0.01))
    # The carriers' sum is Poisson, and is taken as continuous by its mid-p-value.
    sums = 0.5 * carriers + z * np.sqrt(0.5 * carriers)
    exact = stats.gamma.cdf(0.5 * carriers, sums + 0.5)
    assert np.log(2 * stats.norm.sf(deviate)) == pytest.approx(np.log(exact), rel=0.05)


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_ranks_agree_with_one_on_dosages_whose_chromosomes_are_interleaved(split):
    random = np.random.default_rng(4)
    dosages = np.clip(linked_genotypes(200, 150) + random.normal(0, 0.1, (200, 150)), 0, 2)
    psam = [
        "#IID y",
        *(f"s{row} {each}" for row, each in enumerate(dosages[:, 9] + random.standard_normal(200))),
    ]
    write_pgen(
        "c",
        dosages,
        psam,
        ["#CHROM POS ID REF ALT", *(f"{1 + j // 25 % 3} {j + 1} v{j} C A" for j in range(150))],
    )
    assert main(["solve", "c.pgen", "--association", "tests.csv", "-o", "r.h5"]) == 0

    def on_rank(world):
        cohort, result = Cohort(CohortFiles("c.pgen", None, [], *[None] * 5), False, world), whole
        if split == "columns":
            own = slice(50 * world.rank, 50 * world.rank + 50)
            result = replace(whole, x=whole.x[own], support_probability=whole.support_probability[own])
        return associate(cohort, cohort.load(split)[0], split, result, world)[0]

    whole = read_result("r.h5")
    assert (
        whole.association["p"] == pytest.approx(pd.read_csv("tests.csv").p)
        and whole.association["p"][9] < 1e-8
    )
    for found in on_threads(3, on_rank):
        assert np.log(found["p"]) == pytest.approx(np.log(whole.association["p"]), abs=1e-6)


@pytest.mark.parametrize(
    "words, cause",
    [
        ("c.bed traits.csv --association traits.csv", "would overwrite the input"),
        ("c.bed traits.csv --association notes.csv", "it would replace"),
        ("c.bed traits.csv --association r.csv -o r.csv", "both name"),
        ("c.bed traits.csv --association r.txt", "must end in"),
        ("c.bed traits.csv --association r.csv --penalty 2,1", "path of penalties"),
        ("traits.csv --association r.csv", "is for a cohort"),
    ],
)
def test_what_cannot_be_tested_or_written_is_refused_before_the_fit(capsys, words, cause):
    write_bed("c", np.eye(4), [f"f s{row} 0 0 1 -9" for row in range(4)], ["1 v 0 1 A C"] * 4)
    write_table("traits.csv", y=[1.5, 2, 3, 4])
    Path("notes.csv").write_text("mine\n")
    assert main(["solve", *words.split()]) == 2 and cause in capsys.readouterr().err
