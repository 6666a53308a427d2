"""Trials on the user's own matrix: A comes from a file, while x and the noise are drawn afresh."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io import read
from mpiamp.machine import memory
from mpiamp.synthetic import Recipe


@dataclass(frozen=True, eq=False)
class RecipeOnFile(Recipe):
    """A is the first rows and columns of the matrix in `source`."""

    source: str = ""
    digest: str = ""

    def panels(self, rows: slice, columns: slice) -> Iterator[tuple[int, Array]]:
        entries, digest = load(self.source)
        if digest != self.digest:
            raise InputError(f"{self.source} has changed since the job was started")
        yield rows.start, entries[rows, columns]


def completed(parameters: dict[str, Any], folder: str) -> dict[str, Any]:
    """A case's parameters, completed from its `matrix_file`, which is relative to `folder`."""
    if "matrix" in parameters:
        raise InputError("give matrix or matrix_file, not both")
    entries, digest = load(os.path.join(folder, parameters["matrix_file"]))
    facts = {"cols": entries.shape[1], **({} if "rows_per_col" in parameters else {"rows": len(entries)})}
    facts |= parameters | {"matrix_digest": digest, "complex": entries.dtype.kind == "c"}
    wanted = facts.get("rows") or round(facts["rows_per_col"] * facts["cols"]), facts["cols"]
    if np.any(np.greater(wanted, entries.shape)):
        raise InputError(f"{parameters['matrix_file']} has shape {entries.shape}, too small for {wanted}")
    return facts


@lru_cache(maxsize=1)
def load(source: str) -> tuple[Array, str]:
    """The entries, and a digest that tells whether they have changed."""
    stored = read(source)
    if stored.ndim != 2:
        raise InputError(f"{source} is no matrix: its shape is {stored.shape}")
    memory.require(stored.dtype.itemsize * stored.shape[0] * stored.shape[1], f"a dense copy of {source}")
    entries = np.ascontiguousarray(stored.toarray() if hasattr(stored, "toarray") else stored)
    return entries, hashlib.sha256(entries.data).hexdigest()[:16]
