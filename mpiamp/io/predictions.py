"""The file that `predict` writes."""

from __future__ import annotations

import itertools

import numpy as np

from mpiamp.arrays import Array
from mpiamp.io.atomic import replacing
from mpiamp.io.csv_output import write_csv
from mpiamp.io.kinds import NPY_HEADER_BYTES
from mpiamp.io.results import write_marked_npy
from mpiamp.result import Result

SUFFIXES = (".npy", ".csv")


def write_predictions(path: str, result: Result, values: Array, ids: dict[str, list[str]]) -> None:
    """`values` are the linear predictions. Those of two classes are written as probabilities."""
    if result.two_classes.any():
        from scipy.special import expit

        values = np.where(result.two_classes, expit(values), values)
    columns = np.column_stack([values])
    sides = result.settings.get("traits") or range(1, columns.shape[1] + 1)
    kinds = np.where(np.broadcast_to(result.two_classes, len(sides)), "probability", "prediction").tolist()
    names = kinds if values.ndim == 1 else [f"{kind}_{side}" for kind, side in zip(kinds, sides, strict=True)]
    with replacing(path) as temporary:
        if path.lower().endswith(".npy"):
            return write_marked_npy(temporary, values, NPY_HEADER_BYTES["prediction"])
        rows = [[*labels, *row] for *labels, row in zip(*ids.values(), columns.tolist(), strict=True)]
        write_csv(temporary, [[*ids, *names], *rows], itertools.chain(names, *ids.values()), quoted=True)
