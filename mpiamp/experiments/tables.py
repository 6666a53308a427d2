"""The journal as a tidy CSV table and as HDF5, one row per trial."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np

from mpiamp.experiments import keys
from mpiamp.experiments.job import Job
from mpiamp.experiments.store import ARCHIVE, TABLE, Store
from mpiamp.io.atomic import replacing
from mpiamp.io.csv_output import write_csv
from mpiamp.io.hdf5_output import editing, put
from mpiamp.io.stamp import STAMP

_FIRST = ("name", "problem", "trial", "seed", *keys.PARAMETERS)

Row = dict[str, Any]


def write_tables(store: Store, job: Job) -> int:
    """Writes every finished trial, whoever ran it, and returns their number. Not collective."""
    store.refresh()
    while True:
        if rows := _rows(store, job):
            present = dict.fromkeys(name for row in rows for name in row if name not in ("case", "history"))
            names = [name for name in dict.fromkeys([*_FIRST, *present]) if name in present]
            columns = {name: [row.get(name) for row in rows] for name in names}
            with replacing(store.folder / TABLE) as table, replacing(store.folder / ARCHIVE) as archive:
                write_csv(table, list(columns.items()), quoted=False)
                with editing(archive, "w") as file:
                    trials = {name: _filled(cells) for name, cells in columns.items()}
                    put(file, {"trials": trials}, STAMP | {"job": asdict(job)})
                    _put_histories(file, [row.get("history", {}) for row in rows])
        # Another task may have finished meanwhile, and its fuller tables have just been replaced.
        if not store.refresh():
            return len(rows)


def _rows(store: Store, job: Job) -> list[Row]:
    rows = []
    for case, records in zip(job.cases, store.finished(job), strict=True):
        recipe = case.recipe()
        fixed: Row = {"name": case.name, "problem": case.problem or None, "method": case.method}
        fixed |= {"ranks": case.ranks, "rows": recipe.rows, "sparsity": recipe.sparsity}
        for name, value in case.parameters.items():
            fixed[name] = json.dumps(value) if isinstance(value, list | bool) else value
        rows += [{name: each for name, each in (fixed | own).items() if each is not None} for own in records]
    return rows


def _filled(cells: list[Any]) -> list[Any]:
    """With empty text or NaN in the gaps."""
    if any(isinstance(cell, str) for cell in cells):
        return ["" if cell is None else str(cell) for cell in cells]
    return [np.nan if cell is None else cell for cell in cells]


def _put_histories(file: Any, histories: list[dict[str, list[float]]]) -> None:
    """Row by row, since one long run among many short ones would make a whole array huge."""
    for name in dict.fromkeys(name for history in histories for name in history):
        rows = [history.get(name, []) for history in histories]
        shape = len(rows), max(1, *map(len, rows))
        padded = file.create_dataset(f"history/{name}", shape, float, fillvalue=np.nan, chunks=True)
        for index, row in enumerate(rows):
            padded[index, : len(row)] = row
