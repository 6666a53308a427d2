"""A cohort's outputs that have a row for each variant: the table of tests, and the scores for PLINK."""

from pathlib import Path

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import reading
from mpiamp.io.atomic import replacing
from mpiamp.io.csv_output import by_side, write_csv
from mpiamp.io.formats.plink import HAPLOID, chromosome_code
from mpiamp.result import ASSOCIATION, Result

_VARIANT = {"id": "id", "chromosome": "chromosome", "position": "position", "allele": "allele1"}
"""The first columns of the tests, and their names in `Result.variants`."""


def write_association(path: str, result: Result) -> None:
    """With several traits, each has three columns that end in its name."""
    assert result.variants is not None and result.association is not None
    columns = [(name, result.variants[own]) for name, own in _VARIANT.items()]
    tests = (by_side(name, result.association[name], result.settings["traits"]) for name in ASSOCIATION)
    with replacing(path) as temporary:
        write_csv(temporary, columns + [column for trait in zip(*tests, strict=True) for column in trait])


def read_association(path: str) -> tuple[dict[str, Array], list[tuple[str, Array]]]:
    """The variants, and each trait's name and p-values."""
    from pyarrow import csv

    types = dict.fromkeys(("id", "chromosome", "allele"), "string")
    with reading(path):
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=types))
        variants = {own: table[name].to_numpy() for name, own in _VARIANT.items()}
        places = range(len(_VARIANT) + ASSOCIATION.index("p"), table.num_columns, len(ASSOCIATION))
        return variants, [(table.column_names[at][2:], table[at].to_numpy().astype(float)) for at in places]


def write_scores(path: Path, result: Result) -> list[str]:
    """For `plink --score`: id, allele, and a weight for each trait. Returns how its scores will differ."""
    assert result.variants is not None
    names, alleles = result.variants["id"], result.variants["allele1"]
    with open(path, "w", encoding="utf-8") as stream:
        for name, allele, weights in zip(names, alleles, np.column_stack([result.x]).tolist(), strict=True):
            print(name, allele, *(f"{weight:+.16e}" for weight in weights), sep="\t", file=stream)
    chromosomes = map(chromosome_code, result.variants["chromosome"])
    counts = {
        "repeat an id, and PLINK scores by id": len(names) - len(set(names)),
        "are on X, Y or MT, where PLINK may count one copy": sum(each in HAPLOID for each in chromosomes),
        "have several ALT alleles, and PLINK scores one": sum("," in each for each in alleles),
        "have a negative position, and PLINK drops them": np.sum(result.variants["position"] < 0),
    }
    advice = "Its scores will differ from those of `predict`, which applies the effects as they were fitted."
    return [f"{count:,} variants {cause}. {advice}" for cause, count in counts.items() if count]
