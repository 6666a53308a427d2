"""Which entries of x share a prior: as the user says, as the operator says, or as the data suggest."""

from __future__ import annotations

import math
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError

if TYPE_CHECKING:
    from mpiamp.problem import Problem

MOST_GROUPS = 100_000
_SHORTEST_RUN, _FEWEST_RUNS, _MOST_RUNS = 256, 4, 64


class Grouping(NamedTuple):
    which: Array
    """The group of each of this rank's entries, as a place in `labels`."""
    labels: list[Any]
    """Of all groups, sorted. Replicated."""
    sizes: Array
    """Over all of x. Replicated."""


def from_labels(problem: Problem, given: Any) -> Grouping | None:
    """The groups that one label per local entry makes, unless no rank has any. Collective."""
    world, count = problem.world, problem.block.shape[1]
    if all(world.share(given is None)):
        return None
    with world.together():
        own, which = _numbered([] if given is None and not count else given, count)
    shared = world.share((own, zlib.crc32(which.tobytes())))
    with world.together():
        if problem.split == "rows" and any(each != shared[0] for each in shared):
            raise InputError("split by rows, all ranks need the same groups")
        try:
            labels = sorted({label for each, _ in shared for label in each})
        except TypeError:
            raise InputError("the ranks' groups mix numbers and strings") from None
        _require_few(len(labels))
    place = {label: number for number, label in enumerate(labels)}
    which = np.array([place[label] for label in own], int)[which]
    return Grouping(which, labels, _totals(problem, which, None, len(labels)).astype(int))


def from_data(problem: Problem) -> Grouping | None:
    """Runs of neighbouring entries, if the large entries of A^H y crowd into some of them. Collective.

    Transforms list their coefficients by scale and position, so runs stand in for unnamed subbands.
    """
    n = problem.shape[1]
    runs = min(n // _SHORTEST_RUN, _MOST_RUNS)
    if runs < _FEWEST_RUNS:
        return None
    which = np.arange(problem.columns.start, problem.columns.stop) * runs // n
    power = np.abs(problem.correlation) ** 2
    large = power > 6 * problem.over_columns(power.sum()) / n
    sizes, found = (_totals(problem, which, weights, runs) for weights in (None, large))
    expected = np.maximum(sizes * found.sum() / n, 1)
    # Pearson's statistic. By chance alone it is about `runs`, give or take sqrt(2 runs).
    if np.sum((found - expected) ** 2 / expected) < runs + 5 * math.sqrt(2 * runs):
        return None
    starts = np.cumsum(sizes) - sizes
    labels = [f"{start:.0f}:{start + size:.0f}" for start, size in zip(starts, sizes, strict=True)]
    return Grouping(which, labels, sizes.astype(int))


def _numbered(given: Any, count: int) -> tuple[list[Any], Array]:
    """The distinct labels, and each entry's place among them."""
    if given is None:
        raise InputError("some ranks have groups and some have none")
    try:
        labels = np.asarray(given)
        if labels.dtype.kind == "O":
            labels = np.asarray(labels.tolist())
    except ValueError:
        raise InputError("groups must hold one label per entry of x, not lists of entries") from None
    if labels.size != count or labels.squeeze().ndim > 1:
        raise InputError(f"groups needs one label per entry of x, {count} here, but has shape {labels.shape}")
    if labels.dtype.kind not in "biufU" or (labels.dtype.kind == "f" and not np.isfinite(labels).all()):
        raise InputError("the labels in groups must be numbers or strings, and none may be missing")
    own, which = np.unique(labels.ravel(), return_inverse=True)
    _require_few(len(own))
    return own.tolist(), which


def _require_few(count: int) -> None:
    if count > MOST_GROUPS:
        raise InputError(f"groups has {count:,} different labels, but at most {MOST_GROUPS:,} can be learned")


def _totals(problem: Problem, which: Array, weights: Array | None, count: int) -> Array:
    return problem.over_columns(np.bincount(which, weights, count).astype(float))
