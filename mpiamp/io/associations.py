"""The table that `solve --association` writes."""

from __future__ import annotations

import itertools

import numpy as np

from mpiamp.arrays import Array
from mpiamp.io.atomic import replacing
from mpiamp.io.csv_output import write_csv
from mpiamp.io.formats.stored import reading
from mpiamp.result import ASSOCIATION, Result

_VARIANT = {"id": "id", "chromosome": "chromosome", "position": "position", "allele": "allele1"}
"""The first columns, and their names in `Result.variants`."""


def write_association(path: str, result: Result) -> None:
    """With several traits, each has three columns that end in its name."""
    assert result.variants is not None and result.association is not None
    columns = {name: result.variants[own].tolist() for name, own in _VARIANT.items()}
    texts = [*columns["id"], *columns["chromosome"], *columns["allele"], *result.settings["traits"]]
    header, values = list(columns), list(columns.values())
    for side, trait in enumerate(result.settings["traits"]):
        header += [f"{name}_{trait}" if result.x.ndim == 2 else name for name in ASSOCIATION]
        values += [map(float, np.column_stack([result.association[name]])[:, side]) for name in ASSOCIATION]
    with replacing(path) as temporary:
        write_csv(temporary, itertools.chain([header], zip(*values, strict=True)), texts, quoted=True)


def read_association(path: str) -> tuple[dict[str, Array], list[tuple[str, dict[str, Array]]]]:
    """The variants, and each trait's name and tests."""
    from pyarrow import csv

    types = dict.fromkeys(("id", "chromosome", "allele"), "string")
    with reading(path):
        table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=types))
        variants = {own: table[name].to_numpy() for name, own in _VARIANT.items()}
        traits = []
        for first in range(len(_VARIANT), table.num_columns, len(ASSOCIATION)):
            tests = {name: table[first + k].to_numpy().astype(float) for k, name in enumerate(ASSOCIATION)}
            traits.append((table.column_names[first].partition("_")[2], tests))
    return variants, traits
