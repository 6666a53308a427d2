"""Checks on what lies beside A: its rows are paired by position, so their names must not say otherwise."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.stored import Stored
from mpiamp.io.formats.tables.cells import is_row_count

_SAME = 1 - 1e-10
"""A correlation that only rounding keeps from 1."""


def check_row_names(A: Stored, y: Stored) -> list[str]:
    """Refuses names that disagree. Returns a note if the names of y's rows could not be checked."""
    ours, theirs = A.row_names, y.row_names
    if not theirs or ours == theirs:
        return []
    if ours and sorted(ours) == sorted(theirs):
        raise InputError(f"{A.label} and {y.label} name the same rows in different orders. Sort them alike")
    if is_row_count(theirs) and (not ours or is_row_count(ours)):
        return []
    if not ours or set(ours).isdisjoint(theirs) or is_row_count(ours) or is_row_count(theirs):
        return [f"The rows of {y.label} are paired with A's by position: A lacks their names."]
    for row, (one, other) in enumerate(zip(ours, theirs, strict=False), 1):
        if one != other:
            raise InputError(
                f"{A.label} and {y.label} name different rows: row {row} is {one!r} in one and {other!r} "
                "in the other. Keep the same rows in both, in the same order"
            )
    return []


def check_unnamed_ids(y: Stored) -> None:
    """Refuses to fit the FID and IID that start a PLINK table of traits which has no header."""
    if y.column_names is None and len(y.shape) == 2 and y.shape[0] > 2 < y.shape[1]:
        values = y.whole().real
        family, person, whole = values[:, 0], values[:, 1], (values == np.round(values)).all(axis=0)
        distinct = whole[:2].all() and person.min() >= 0 and len(set(person)) == len(person)
        if distinct and ((family == person).all() or len(set(family)) == 1 or not whole.all()):
            raise InputError(
                f"{y.label}: its first two columns look like identifiers, not right-hand sides. Pick y "
                "with --target 3, or add a header line such as FID IID trait"
            )


def check_not_y(covariates: Array, names: list[str], y: Array, label: str) -> None:
    """Refuses a covariate that is y in other units or codes. NaN in y is missing."""
    rows = ~np.isnan(y)
    covariates, y = (each[rows] - each[rows].mean(axis=0) for each in (covariates, y))
    sizes = np.linalg.norm(covariates, axis=0) * np.linalg.norm(y)
    for column in np.flatnonzero(abs(y.conj() @ covariates) > _SAME * sizes) if len(y) > 2 else ():
        raise InputError(
            f"{label}: the covariate {names[column]} is the y to be fitted, and would leave nothing to "
            "explain. Name the covariates as FILE:NAME,NAME"
        )
