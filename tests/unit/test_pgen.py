"""PLINK 2 files, against the dosages that the tests write, and against plink2 where it is installed."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cohorts import linked_genotypes, write_bed, write_pgen

import mpiamp
from mpiamp.cli import main
from mpiamp.io.results import read_result
from mpiamp.io.sources.cohort import Cohort, CohortFiles
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.dosages import DosageBlock
from mpiamp.operators.gram import GramTerms, Offset, Spans
from mpiamp.parallel.thread_world import on_threads

HALF_STEP = 0.5 / 127 + 1e-4
random = np.random.default_rng(0)
CALLS = np.where(random.random((203, 140)) < 0.03, np.nan, linked_genotypes(203, 140))
DOSAGES = np.clip(CALLS + random.normal(0, 0.1, CALLS.shape), 0, 2).round(3)
y = (np.nan_to_num(DOSAGES[:, [10, 100]], nan=0.6) @ [1.0, -1.0] + random.standard_normal(203)).round(6)
PSAM = ["#IID\tSEX\theight", *(f"s{row}\t2\t{value}" for row, value in enumerate(y))]
PVAR = ["#CHROM\tPOS\tID\tREF\tALT", *(f"{1 + j // 70}\t{100 + j}\trs{j}\tC\tA" for j in range(140))]
needs_plink2 = pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")


@pytest.fixture(autouse=True)
def cohort(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pgen("c", DOSAGES, PSAM, PVAR)


def filled(values, means=None):
    return np.where(np.isnan(values), np.nanmean(values, axis=0) if means is None else means, values)


def loaded(source, traits=None, keep=None, extract=None, split="rows"):
    """The entries that three ranks hold, and their bytes."""
    files = CohortFiles(source, traits, [], None, None, None, keep, extract)
    blocks = on_threads(3, lambda world: Cohort(files, False, world).load(split)[0])
    entries = [block.panel(slice(None), slice(None)) for block in blocks]
    return np.concatenate(entries, axis=int(split == "columns")), sum(block.nbytes for block in blocks)


def listed(name, prefix, numbers):
    Path(name).write_text("".join(f"{prefix}{number}\n" for number in numbers))
    return name


def plink2(words):
    subprocess.run(
        ["plink2", *words.split(), "--memory", "640", "--threads", "1"], check=True, capture_output=True
    )


def exported(words):
    """plink2 counts REF."""
    plink2(f"{words} --export A --out exported")
    return 2 - np.genfromtxt("exported.raw", skip_header=1, missing_values="NA")[:, 6:]


def write_vcf(name, alternatives, calls):
    header = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT " + " ".join(
        f"s{row}" for row in range(len(calls))
    )
    fields = "GT:DS" if ":" in calls[0][0] else "GT"
    lines = [
        f"{1 + j // 70} {100 + j} rs{j} C {alt} . PASS . {fields} " + " ".join(row[j] for row in calls)
        for j, alt in enumerate(alternatives)
    ]
    declared = '##FORMAT=<ID=DS,Number=A,Type=Float,Description="dosage">\n'
    Path(name).write_text(
        "##fileformat=VCFv4.2\n" + declared + "\n".join([header, *lines, ""]).replace(" ", "\t")
    )


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("values, bits, error", [(CALLS, 2, 1e-12), (DOSAGES, 8, 2 * HALF_STEP)])
def test_ranks_hold_their_shares_of_several_files_in_two_bits_or_eight(split, values, bits, error):
    order, rows, columns = random.permutation(203), np.flatnonzero(np.arange(203) % 7), np.arange(5, 135, 2)
    write_pgen("chr2", CALLS[:, :70], PSAM, PVAR[:71])
    write_pgen(
        "chr10", values[order, 70:], [PSAM[0], *(PSAM[1 + row] for row in order)], PVAR[:1] + PVAR[71:]
    )
    found, size = loaded("chr*.pgen", None, listed("keep", "s", rows), listed("some", "rs", columns), split)
    wanted = filled(np.c_[CALLS[:, :70], values[:, 70:]][np.ix_(rows, columns)])
    assert found == pytest.approx(wanted, abs=error) and size == pytest.approx(
        found.size * bits / 8, rel=0.05
    )
    assert np.array_equal(found[wanted % 1 == 0], wanted[wanted % 1 == 0])


@needs_plink2
@pytest.mark.parametrize("source", ["c.vcf.gz", "c.bcf", "c.bgen"])
def test_the_command_that_is_named_converts_a_file_with_its_dosages(source, capsys):
    write_vcf("c.vcf", "A" * 140, [[f"./.:{each}".replace("nan", ".") for each in row] for row in DOSAGES])
    kind = {"c.vcf.gz": "vcf bgz vcf-dosage=DS-force", "c.bcf": "bcf vcf-dosage=DS-force"}
    plink2(f"--vcf c.vcf dosage=DS --export {kind.get(source, 'bgen-1.2 ref-first')} --out c")
    keep, some = listed("keep", "s", range(3, 190, 2)), listed("some", "rs", range(0, 140, 3))
    assert main(["solve", source, "c.psam", "--keep", keep]) == 2
    command = re.search("plink2 (.*)", capsys.readouterr().err)[1]
    plink2(command.replace("FILE.sample", "c.sample").replace("FILE", source))
    assert mpiamp.read("cohort.pgen") == pytest.approx(DOSAGES, abs=2e-3, nan_ok=True)
    wanted = exported("--pfile cohort --keep keep --extract some")
    found = loaded("cohort.pgen", "c.psam:height", keep, some)[0]
    assert np.nanmax(np.abs(found - wanted)) < HALF_STEP and found == pytest.approx(filled(wanted), abs=0.006)


@needs_plink2
@pytest.mark.parametrize("form", ["--make-pgen vzs", "--make-pgen erase-phase"])
def test_the_alternatives_of_a_multi_allelic_variant_are_counted_together(form, capsys):
    alternatives = ["A", "A,G", "A,G,TT"] * 10
    alleles = random.integers([2, 3, 4] * 10, size=(2, 203, 30)).astype(str)
    calls = np.where(random.random((203, 30)) < 0.05, "./.", alleles[0] + "|" + alleles[1])
    write_vcf("m.vcf", alternatives, calls)
    plink2(f"--vcf m.vcf {form} --out m")
    wanted = exported(f"--pfile m {'vzs' * ('vzs' in form)}")
    assert loaded("m.pgen", "c.psam:height")[0] == pytest.approx(filled(wanted), abs=1e-12)
    assert main(["solve", "m.pgen", "c.psam:height", "-o", "r.h5"]) == 0
    assert read_result("r.h5").variants["allele1"].tolist() == alternatives
    assert "20 variants are multi-allelic" in capsys.readouterr().err


def test_a_model_fitted_on_either_format_predicts_on_the_other():
    swapped, fam = np.arange(140) % 3 == 0, [f"f s{row} 0 0 2 {value}" for row, value in enumerate(y)]
    bim = [f"{1 + j // 70} rs{j} 0 {100 + j} {'C A' if swapped[j] else 'A C'}" for j in range(140)]
    write_bed("b", np.where(swapped, 2 - CALLS, CALLS), fam, bim)
    for fitted, new, values in (
        ("c.pgen", "b.bed", CALLS),
        ("b.bed", "c.pgen", np.where(swapped, 2 - DOSAGES, DOSAGES)),
    ):
        assert main(["solve", fitted, "-o", "r.h5"]) == main(["predict", "r.h5", new, "-o", "p.npy"]) == 0
        result = read_result("r.h5")
        assert np.load("p.npy") == pytest.approx(
            result.predict(filled(values, result.variants["mean"])), abs=0.02
        )
        assert np.corrcoef(np.load("p.npy"), y)[0, 1] > 0.5


def test_a_table_with_families_serves_a_cohort_without_them():
    Path("t").write_text(
        "FID IID height\n" + "".join(f"f{row} s{row} {y[row]}\n" for row in range(202, 2, -1))
    )
    Path("c.psam").write_text("\ufeff##source=test\r\n" + "\r\n".join(PSAM))
    assert (
        main(["solve", "c.pgen", "t", "--method", "gibbs-amp", "--covariates", "c.psam:SEX", "-o", "r.h5"])
        == 0
    )
    result = read_result("r.h5")
    assert result.shape == (200, 140) and set(result.variants["allele1"]) == {"A"}
    assert result.x[8:13].sum() == pytest.approx(1, abs=0.35)


def test_a_psam_may_hold_the_covariates_beside_the_trait():
    ages = random.integers(20, 70, 203)
    write_pgen(
        "c",
        DOSAGES,
        ["#IID age height", *(f"s{row} {ages[row]} {y[row] + ages[row]}" for row in range(203))],
        PVAR,
    )
    assert main(["solve", "c.pgen", "--covariates", "c.psam:age", "--method", "gibbs-amp", "-o", "r.h5"]) == 0
    assert read_result("r.h5").covariate_effects == pytest.approx([1], abs=0.03)


def test_a_block_of_dosages_multiplies_as_its_entries_do():
    steps = np.asfortranarray(random.integers(-127, 128, (90, 30), np.int8))
    block, A = DosageBlock(DenseBlock(steps)), 1 + steps / 127
    x, z, weights = random.standard_normal((2, 30)), random.standard_normal((2, 90)), random.random(90)
    (mean, spread, correlation), rough = block.compacted(z[0], 0, lambda part: part)
    assert np.c_[mean, spread, correlation] == pytest.approx(np.c_[A.mean(0), 90 * A.var(0), z[0] @ A])
    for products, error in ((block, 1e-12), (rough, 0.01)):
        assert products.forward(x) == pytest.approx(x @ A.T, abs=error)
        assert products.adjoint(z[0]) == pytest.approx(z[0] @ A, abs=error)
    for each in (weights, np.full(90, 3.0)):
        assert block.columns(np.array([4, 2])).energies(each) == pytest.approx(each @ A[:, [4, 2]] ** 2)
    for is_rough in (False, True):
        spans = Spans(np.arange(30), np.array([[3, 20]]), np.ones(30), is_rough)
        gram = block.grams(spans, GramTerms(weights, Offset(z.T, x))).reshape(17, 17)
        B = (A - z.T @ x)[:, 3:20]
        assert gram == pytest.approx(B.T * weights @ B, abs=1e-3)


@pytest.mark.parametrize(
    "name, change, cause",
    [
        ("c.pgen", lambda text: text[:-5], "c.pgen is truncated"),
        ("c.pgen", lambda text: text[:40], "truncated"),
        ("c.pgen", lambda text: text[:7], "truncated"),
        ("c.pgen", lambda text: b"abc" + text[3:], "no PLINK 2 .pgen"),
        ("c.pgen", lambda text: text[:2000] + b"\xee" * 2000 + text[4000:], "damaged"),
        ("c.pvar", lambda text: text.rsplit(b"\n", 2)[0], "c.pvar has the wrong length"),
        ("c.pvar", lambda text: text.replace(b"\trs2\tC\tA", b""), "c.pvar"),
        ("c.pvar", None, "c.pvar: No such file"),
        ("c.psam", lambda text: text + b"x 1 1\n", "c.psam has the wrong length"),
        ("c.psam", lambda text: text.replace(b"s1\t", b"s0\t"), "duplicate sample ids"),
        ("c.psam", lambda text: re.sub(rb"\t\S+\n", b"\n", text), "has no trait"),
    ],
)
def test_a_faulty_file_is_refused_by_its_cause(capsys, name, change, cause):
    Path(name).write_bytes(change(Path(name).read_bytes())) if change else Path(name).unlink()
    assert main(["solve", "c.pgen"]) == 2 and cause in capsys.readouterr().err


def test_a_vcf_file_under_any_name_is_named_with_its_command(capsys):
    Path("calls").write_bytes(gzip.compress(b"##fileformat=VCFv4.3\n"))
    assert (
        main(["solve", "calls"]) == 2 and "plink2 --vcf FILE dosage=DS --make-pgen" in capsys.readouterr().err
    )
