"""The journal as a tidy CSV table and as HDF5, one row per trial."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from mpiamp.experiments import keys
from mpiamp.experiments.job import Job
from mpiamp.experiments.store import ARCHIVE, TABLE, Store
from mpiamp.io.atomic import replacing
from mpiamp.io.csv_output import write_csv
from mpiamp.io.stamp import STAMP

_FIRST = ("name", "problem", "trial", "seed", *keys.PARAMETERS)

Row = dict[str, Any]


def write_tables(store: Store, job: Job) -> int:
    """Writes every finished trial, whoever ran it, and returns their number. Not collective."""
    store.refresh()
    while True:
        rows = _rows(store, job)
        if rows:
            present = dict.fromkeys(name for row in rows for name in row if name not in ("case", "history"))
            columns = [name for name in dict.fromkeys([*_FIRST, *present]) if name in present]
            with replacing(store.folder / TABLE) as table:
                _write_csv(table, columns, rows)
                with replacing(store.folder / ARCHIVE) as archive:
                    _write_hdf5(archive, job, columns, rows)
        # Another task may have finished meanwhile, and its fuller tables have just been replaced.
        if not store.refresh():
            return len(rows)


def _rows(store: Store, job: Job) -> list[Row]:
    rows = []
    for case, records in zip(job.cases, store.finished(job), strict=True):
        recipe = case.recipe()
        fixed = {
            "name": case.name,
            "problem": case.problem or None,
            "method": case.method,
            "ranks": case.ranks,
        }
        fixed |= {"rows": recipe.rows, "sparsity": recipe.sparsity} | case.parameters
        fixed = {
            name: json.dumps(each) if isinstance(each, list | bool) else each for name, each in fixed.items()
        }
        rows += [
            {name: each for name, each in (fixed | record).items() if each is not None} for record in records
        ]
    return rows


def _write_csv(path: Path, columns: list[str], rows: list[Row]) -> None:
    cells = [[row.get(name) for name in columns] for row in rows]
    write_csv(path, [columns, *cells], (row["name"] + row.get("problem", "") for row in rows))


def _write_hdf5(path: Path, job: Job, columns: list[str], rows: list[Row]) -> None:
    from mpiamp.io.hdf5_output import editing, put_attributes, put_text

    with editing(path, "w") as file:
        put_attributes(file, STAMP | {"job": job.as_record()})
        trials = file.create_group("trials", track_order=True)
        for name in columns:
            if any(isinstance(row.get(name), str) for row in rows):
                put_text(trials, name, [str(row.get(name, "")) for row in rows])
            else:
                trials[name] = np.array([row.get(name, np.nan) for row in rows])
        for name in dict.fromkeys(name for row in rows for name in row.get("history", ())):
            histories = [row.get("history", {}).get(name, []) for row in rows]
            shape = len(rows), max(1, *map(len, histories))
            padded = file.create_dataset(f"history/{name}", shape, float, fillvalue=np.nan, chunks=True)
            for index, history in enumerate(histories):
                padded[index, : len(history)] = history
