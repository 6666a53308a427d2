"""PLINK files from the command line to predictions, against genotypes that the tests write themselves."""

import csv
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cohorts import linked_genotypes, write_bed

import mpiamp
from mpiamp.cli import main
from mpiamp.io.results import read_result
from mpiamp.io.sources.alignment import genetic_values
from mpiamp.io.sources.cohort import Cohort, CohortFiles
from mpiamp.io.sources.genotypes import Genotypes
from mpiamp.parallel.thread_world import on_threads

random = np.random.default_rng(0)
G = np.where(random.random((211, 260)) < 0.03, np.nan, linked_genotypes(211, 260))
FILLED = np.where(np.isnan(G), np.nanmean(G, axis=0), G)
AGE, SITE = random.normal(50, 9, 211).round(1), random.choice(["north", "south", "west"], 211)
y = (FILLED[:, [10, 200]] @ [1.0, -1.0] + AGE / 9 + (SITE == "west") + random.standard_normal(211)).round(6)
SAMPLES = [f"f{row // 3} {row:03}" for row in range(211)]
VARIANTS = [f"{1 + column // 130} rs{column} 0 {100 + column} A C" for column in range(260)]
QUICK = ["--method", "gibbs", "--tol", "0.01", "--threads", "1"]


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bed("c", G, [f"{sample} 0 0 1 {value}" for sample, value in zip(SAMPLES, y, strict=True)], VARIANTS)


def table(name, header, *columns, rows=range(210, -1, -1)):
    lines = [" ".join([SAMPLES[row], *(str(column[row]) for column in columns)]) for row in rows]
    Path(name).write_text("\n".join([header] * bool(header) + lines) + "\n")
    return name


def solved(*words):
    assert main(["solve", *words, *QUICK, "-o", "r.h5"]) == 0
    return read_result("r.h5")


def predictions(*words):
    assert main(["predict", "r.h5", *words, "-o", "p.npy"]) == 0
    return np.load("p.npy")


def refusal(capsys, *words):
    assert main(list(words)) == 2
    return capsys.readouterr().err


def by_hand(A, measured, **options):
    return mpiamp.solve(A, measured, method="gibbs", tol=0.01, intercept=True, **options)


@pytest.mark.parametrize("by_variant", [True, False])
def test_read_counts_the_first_allele_with_nan_where_missing(by_variant):
    write_bed("c", G, [f"{sample} 0 0 1 -9" for sample in SAMPLES], VARIANTS, by_variant)
    np.testing.assert_array_equal(mpiamp.read("c.bed"), G)


def test_the_mice_are_read_as_in_the_published_matrix(data):
    mice = mpiamp.read(data / "plink/mouse_hs1940.bed")
    present = [line.split()[5] != "NA" for line in (data / "plink/mouse_hs1940.fam").read_text().splitlines()]
    published = np.load(data / "mouse_cd8.npz")["A"]
    assert np.all((mice[present] == published).all(axis=0) | (mice[present] == 2 - published).all(axis=0))


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_ranks_load_their_shares_of_kept_samples_and_variants_from_several_files(split):
    order, rows, columns = random.permutation(211), np.flatnonzero(np.arange(211) % 7), np.arange(5, 250, 2)
    fam = Path("c.fam").read_text().splitlines()
    write_bed("chr2", G[:, :130], fam, VARIANTS[:130])
    write_bed("chr10", G[order, 130:], [fam[row] for row in order], VARIANTS[130:])
    Path("some").write_text("\n".join(f"rs{column}" for column in columns[::-1]))
    files = CohortFiles("chr*.bed", None, [], None, None, None, table("keep", "", rows=[*rows, 1]), "some")
    parts = on_threads(
        3, lambda world: Cohort(files, False, world).load(split)[0].panel(slice(None), slice(None))
    )
    wanted = G[np.ix_(rows, columns)]
    wanted = np.where(np.isnan(wanted), np.nanmean(wanted, axis=0), wanted)
    assert np.concatenate(parts, axis=int(split == "columns")) == pytest.approx(wanted)


def test_traits_and_covariates_are_matched_by_id_and_each_trait_keeps_its_samples(capsys):
    height, ill = (
        np.where(np.arange(211) % 10, y, -9),
        np.where(np.arange(211) % 9, 1 + (y > np.median(y)), 0),
    )
    traits = table("traits", "#FID IID height ill", height, ill)
    covariates = table("covariates", "FID IID age site", AGE, SITE, rows=range(1, 211))
    result = solved("c.bed", traits, "--covariates", covariates)
    assert "cases and" in capsys.readouterr().err and result.covariate_names == [
        "age",
        "site=south",
        "site=west",
    ]
    used, C = (height != -9) | (ill > 0), np.c_[AGE, SITE == "south", SITE == "west"]
    A, found = (
        np.where(np.isnan(G), np.nanmean(G[used], axis=0), G),
        predictions("c.bed", "--covariates", covariates),
    )
    first = by_hand(A[height != -9], y[height != -9], covariates=C[height != -9])
    second = by_hand(A[ill > 0], ill[ill > 0], covariates=C[ill > 0], loss="logistic")
    assert found[1:] == pytest.approx(np.c_[first.predict(A, C), second.predict_proba(A, C)][1:], abs=1e-6)
    assert np.isnan(found[0]).all() and list(map(list, result.credible_sets[0])) == list(
        map(list, first.credible_sets)
    )
    assert main(["plot", "r.h5", "--side", "2", "-o", "genome.svg"]) == 0
    for name in ("r.csv", "r.mat"):
        assert (
            main(
                [
                    "solve",
                    "c.bed",
                    traits,
                    "--covariates",
                    covariates,
                    *QUICK,
                    "--max-iterations",
                    "2",
                    "-o",
                    name,
                ]
            )
            == 3
        )


def test_both_codings_of_cases_give_one_fit_and_squared_takes_them_as_numbers():
    case, absent = 1 * (y > np.median(y)), np.arange(211) % 8
    coded = np.select([absent == 0, absent == 1], [0, -9], case + 1)
    traits = table("traits", "", np.where(absent < 2, "NA", case), coded)
    one, other = (solved("c.bed", traits, "--target", name) for name in ("PHENO1", "2"))
    assert one.two_classes and np.array_equal(one.x, other.x)
    assert solved("c.bed", traits, "--target", "2", "--loss", "squared").shape[0] == np.sum(absent > 1)


def test_predictions_survive_shuffling_swapping_flipping_and_renaming(capsys):
    result, fam = solved("c.bed"), Path("c.fam").read_text().splitlines()
    assert predictions("c.bed") == pytest.approx(result.predict(FILLED))
    order, swapped = random.permutation(260)[:230], random.random(260) < 0.5
    alleles = np.array(["A C", "C A", "T G", "G T"])[swapped + 2 * (random.random(260) < 0.3)]
    bim = [f"chr{1 + j // 130} {f'rs{j}' if j % 3 else '.'} 0 {100 + j} {alleles[j]}" for j in order]
    write_bed("new", np.where(swapped, 2 - G, G)[:, order], fam, bim)
    wanted = result.predict(np.where(np.isin(range(260), order), FILLED, FILLED.mean(axis=0)))
    assert (
        predictions("new.bed") == pytest.approx(wanted) and "230 of the fit's 260" in capsys.readouterr().err
    )
    for _ in range(2):
        assert main(["predict", "r.h5", "new.bed", "-o", "p.csv"]) == 0
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert (rows[7]["IID"], float(rows[7]["prediction"])) == ("007", pytest.approx(wanted[7]))
    write_bed("other", G[:, 60:70], fam, VARIANTS[60:70])
    assert "only 10 of the fit's 260" in refusal(capsys, "predict", "r.h5", "other.bed", "-o", "p.npy")


@pytest.mark.parametrize("seed", range(12))
def test_any_subset_repetition_and_order_of_the_variants_predicts_as_numpy_does(seed):
    random, fam = np.random.default_rng(seed), Path("c.fam").read_text().splitlines()
    # Neighbours share a position and an id, and differ in their alleles. Some ids are unknown.
    bim = [f"1 {f'rs{j // 2}' if j % 12 > 1 else '.'} 0 {1 + j // 2} A {'CG'[j % 2]}" for j in range(24)]
    write_bed("c", G[:, :24], fam, bim)
    x, means = random.standard_normal((30, 2)), FILLED.mean(axis=0)
    old = random.integers(24, size=30)
    fitted = {name: each[old] for name, each in Genotypes("c.bed").variants.items()} | {"mean": means[old]}
    fitted["id"][::7] = [f"other{k}" for k in range(5)]
    for new in (old, np.sort(old), np.arange(24), np.r_[:24, :24][random.permutation(48)[:36]]):
        write_bed("new", G[:, new], fam, [bim[j] for j in new], by_variant=bool(seed % 3))
        wanted = np.where(np.isin(old, new), FILLED[:, old], means[old]) @ x
        assert genetic_values(x, fitted, Genotypes("new.bed"))[0] == pytest.approx(wanted)


def test_variants_that_differ_only_in_the_order_of_their_alleles_or_not_at_all_are_told_apart():
    bim = ["1 rs0 0 100 A C", "1 rs0 0 100 C A", *["1 rs1 0 200 A C"] * 3, *["0 . 0 0 A C"] * 2]
    write_bed("c", G[:, 4:11], Path("c.fam").read_text().splitlines(), bim)
    assert solved("c.bed").predict(FILLED[:, 4:11]) == pytest.approx(predictions("c.bed"), abs=1e-12)


def test_chromosomes_are_matched_in_any_spelling_and_a_bim_may_have_five_columns():
    fam = Path("c.fam").read_text().splitlines()
    write_bed("c", G[:, 7:12], fam, [f"{name} . 0 9 A C" for name in ("25", "X", "2", "chrM", "10")])
    write_bed("new", G[:, 7:12], fam, [f"{name} . 9 A C" for name in ("PAR1", "0X", "02", "26", "chr10")])
    assert solved("c.bed").predict(FILLED[:, 7:12]) == pytest.approx(predictions("new.bed"), abs=1e-12)


@pytest.mark.parametrize("samples", [209, 211])
def test_a_last_sample_that_resembles_padding_is_read(samples):
    counts = np.tile(G[:samples], 4)
    counts[-1] = np.where(np.arange(1040) == 2, 1, 2)
    write_bed("c", counts, Path("c.fam").read_text().splitlines()[:samples], VARIANTS * 4)
    np.testing.assert_array_equal(mpiamp.read("c.bed"), counts)


def test_scores_that_plink_will_count_otherwise_are_announced(capsys):
    bim = [f"{name} rs{j} 0 {j - 1} A C" for j, name in enumerate(["1", "X", "chrY", "MT", "PAR1"])]
    write_bed("c", G[:, 7:12], Path("c.fam").read_text().splitlines(), bim)
    assert main(["solve", "c.bed", *QUICK, "-o", "r.score"]) == 0
    said = capsys.readouterr().err
    assert "3 variants are on X, Y or MT" in said and "1 variants have a negative position" in said


def test_ambiguous_variants_are_left_out_only_if_the_strands_differ():
    fam, bim = Path("c.fam").read_text().splitlines(), [*VARIANTS[:-1], "2 rs259 0 359 A T"]
    write_bed("c", G, fam, bim)
    result = solved("c.bed")
    assert predictions("c.bed") == pytest.approx(result.predict(FILLED), abs=1e-12)
    write_bed("new", G, fam, ["1 rs0 0 100 T G", *bim[1:]])
    wanted = result.predict(np.c_[FILLED[:, :-1], np.full(211, FILLED[:, -1].mean())])
    assert predictions("new.bed") == pytest.approx(wanted, abs=1e-12)


def test_the_score_file_holds_id_allele_and_weight():
    for _ in range(2):
        assert main(["solve", "c.bed", *QUICK, "-o", "r.score"]) == 0
    names, alleles, weights = zip(
        *(line.split() for line in Path("r.score").read_text().splitlines()), strict=True
    )
    assert (names[3], set(alleles)) == ("rs3", {"A"}) and np.array_equal(
        np.array(weights, float), solved("c.bed").x
    )
    if shutil.which("plink1.9"):
        words = ["plink1.9", "--bfile", "c", "--nonfounders", "--score", "r.score", "sum"]
        subprocess.run([*words, "--memory", "256", "--threads", "1"], check=True, capture_output=True)
        assert np.ptp(np.loadtxt("plink.profile", skiprows=1, usecols=5) - predictions("c.bed")) < 1e-4


def test_predict_matches_a_tables_columns_by_name(capsys):
    np.savetxt("t.csv", np.c_[FILLED[:, 8:12], y], delimiter=",", header="p,q,r,s,y", comments="")
    np.savetxt("age.csv", AGE, header="age", comments="")
    np.save("w.npy", weights := np.arange(211) % 3)
    result = solved("t.csv", "--intercept", "--covariates", "age.csv", "--weights", "w.npy")
    wanted = by_hand(FILLED[:, 8:12], y, covariates=AGE, weights=weights).predict(FILLED[:, 8:12], AGE)
    np.savetxt(
        "new.csv", np.c_[y * np.nan, FILLED[:, 11:7:-1]], delimiter=",", header="y,s,r,q,p", comments=""
    )
    assert result.column_names == ["p", "q", "r", "s"]
    assert predictions("new.csv", "--covariates", "age.csv") == pytest.approx(wanted)
    assert "--covariates" in refusal(capsys, "predict", "r.h5", "new.csv", "-o", "p.npy")
    assert "overwrite" in refusal(capsys, "solve", "t.csv", "--weights", "w.npy", "-o", "w.npy")


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("c.bed", lambda text: text[:-5], "truncated"),
        ("c.bed", lambda text: b"abc" + text[3:], "no PLINK 1 .bed"),
        ("c.bim", lambda text: text.replace(b"rs2 ", b"r\0002 "), "c.bim, line 3, has a NUL"),
        ("c.bim", lambda text: text.split(b"\n", 1)[1], "c.bim has the wrong length"),
        ("c.fam", lambda text: text.split(b"\n", 1)[1], "c.fam has the wrong length"),
        ("c.fam", lambda text: text.split(b"\n", 9)[9], "c.fam has the wrong length"),
        ("c.fam", lambda text: text + b"x x 0 0 1 1\n", "c.fam has the wrong length"),
        ("c.fam", lambda text: text.replace(b"f0 001", b"f0 000"), "duplicate sample ids: f0 000"),
        ("traits", lambda text: text.replace(b"f0 001", b"f0 000"), "duplicate sample ids: f0 000"),
        ("traits", lambda text: text.replace(b"f", b"g"), "no sample ids in common"),
        ("traits", lambda text: b"f0 000 -9\nf0 001 -8.5\n", "real values lie near it"),
        ("traits", lambda text: b"f0 000 tall\n", "'tall', which is no finite number"),
        ("traits", lambda text: b"IID ill\n000 2\n001 2\n002 0\n", "only one class"),
        ("traits", lambda text: text + b"f0\n", "line 212, has 1 fields"),
    ],
)
def test_a_faulty_file_is_refused_by_its_cause(capsys, name, change, cause):
    table("traits", "", y)
    Path(name).write_bytes(change(Path(name).read_bytes()))
    assert cause in refusal(capsys, "solve", "c.bed", "traits")
