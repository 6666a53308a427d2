"""A small table, and how the tests write and open it."""

import numpy as np
import pandas as pd

from mpiamp.io.formats.tables.table import TableOptions
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.world import World

VALUES = np.random.default_rng(0).random((9, 11)).round(5)
WAVES = list(range(900, 920, 2))
NAMES = [f"gène {k}" for k in range(10)]
FRAME = pd.DataFrame(VALUES, columns=["fat", *NAMES])
SAMPLES = [f"s{k}" for k in range(9)]


def opened(source, y_source=None, target="fat", **options):
    return open_problem(source, y_source, target, World(), options=TableOptions(**options))


def names_of(*sources, **options):
    """Requires the usual A and y."""
    source = opened(*sources, **options)
    A, y, _ = source.load("rows")
    assert (A.tolist(), y.tolist()) == (VALUES[:, 1:].tolist(), VALUES[:, 0].tolist())
    return source.column_names


def write(*header, labels=None, values=VALUES, name="t.csv", encoding="utf-8"):
    rows = [[*([] if labels is None else [labels[at]]), *row] for at, row in enumerate(values.tolist())]
    with open(name, "w", encoding=encoding) as stream:
        stream.writelines(",".join(map(str, row)) + "\n" for row in [*header, *rows])
    return name
