"""Which entries of x share a prior: as the user says, as the operator says, or as the data suggest."""

import math
import zlib
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.grouped import Grouping
from mpiamp.errors import InputError
from mpiamp.parallel.guard import unguarded
from mpiamp.problem.problem import Problem

MOST_GROUPS = 100_000
_SMALLEST_PATCH, _FEWEST_PATCHES, _MOST_PATCHES = 256, 4, 64


def from_labels(problem: Problem, given: Any) -> Grouping | None:
    """The groups that one label per local entry makes, unless no rank has any. Collective."""
    world, count = problem.world, problem.block.shape[1]
    if not world.any(given is not None):  # Some ranks' operators may name groups, and others not.
        return None
    with world.together():
        own, which = _numbered([] if given is None and not count else given, count)
    shared = unguarded(world).share((own, zlib.crc32(which.tobytes())))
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
    sizes = problem.columns.total(np.bincount(which, minlength=len(labels)).astype(float))
    return Grouping(which, labels, sizes.astype(int))


def from_data(problem: Problem) -> Grouping | None:
    """Patches of neighbouring entries, if the large entries of A^H y crowd into some of them. Collective.

    Transforms lay out their coefficients by scale and position, either as a list or as a picture, so runs
    or tiles stand in for unnamed subbands.
    """
    n = problem.shape[1]
    count = min(n // _SMALLEST_PATCH, _MOST_PATCHES)
    if count < _FEWEST_PATCHES:
        return None
    own = np.arange(problem.columns.own.start, problem.columns.own.stop)
    power = np.abs(problem.correlation) ** 2
    large = own[power > 6 * problem.columns.total(power.sum()) / n]
    large = problem.columns.gather_product(large)

    layouts = [_Tiling(1, n, 1, count)]
    if width := _row_length(large, n):
        across = min(max(round(width * math.sqrt(count / n)), 1), count)
        layouts.append(_Tiling(n // width, width, count // across, across))
    evidence, best = max((layout.crowding(large), layout) for layout in layouts)
    return Grouping(best.tile_of(own), best.labels(), best.sizes()) if evidence > 5 else None


class _Tiling(NamedTuple):
    """x read as a picture of `height` rows and `width` columns, and cut into `down` by `across` tiles."""

    height: int
    width: int
    down: int
    across: int

    def tile_of(self, index: Array) -> Array:
        row, column = np.divmod(index, self.width)
        return np.asarray(row * self.down // self.height * self.across + column * self.across // self.width)

    def sizes(self) -> Array:
        return np.outer(*map(np.diff, self._edges())).ravel()

    def labels(self) -> list[str]:
        rows, columns = ([f"{start}:{stop}" for start, stop in pairwise(edges)] for edges in self._edges())
        return columns if self.height == 1 else [f"{row}, {column}" for row in rows for column in columns]

    def crowding(self, index: Array) -> float:
        """Pearson's statistic for those entries, in standard deviations above what chance gives."""
        sizes = self.sizes()
        expected = np.maximum(sizes * len(index) / sizes.sum(), 1)
        found = np.bincount(self.tile_of(index), minlength=len(sizes))
        return float(np.sum((found - expected) ** 2 / expected) - len(sizes)) / math.sqrt(2 * len(sizes))

    def _edges(self) -> list[Array]:
        sides = (self.height, self.down), (self.width, self.across)
        return [-(-np.arange(cuts + 1) * side // cuts) for side, cuts in sides]


def _row_length(large: Array, n: int) -> int | None:
    """The width of the picture in which large entries most often lie below one another, if n has any."""
    side = math.isqrt(n)
    widths = [width for width in range(side // 4, 4 * side + 1) if n % width == 0]
    pairs = [np.isin(large + width, large).sum() for width in widths]
    # Multiples of the true width do nearly as well, so the first good one is taken.
    return next((width for width, own in zip(widths, pairs, strict=True) if own >= 0.8 * max(pairs)), None)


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
