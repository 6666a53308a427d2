"""Finding A, y and the true x among a file's arrays. A choice that is not forced is refused."""

import math

from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.naming import leaf
from mpiamp.io.formats.stored import Stored

MATRIX_NAMES = ("a", "phi", "x")
MEASUREMENT_NAMES = ("y", "b")
TRUTH_NAMES = ("x_true", "xtrue", "x", "x0")
"""The first that fits is taken."""


def is_vector(stored: Stored) -> bool:
    """Whether the shape is (n,), (n, 1) or (1, n)."""
    return len(stored.shape) <= 2 and math.prod(stored.shape) == max(stored.shape, default=1)


def find_matrix(contents: Contents) -> Stored:
    # An x that holds no numbers may be anything, but an X is meant to be the matrix.
    unread = [name for name in contents.others if leaf(name) in ("a", "phi") or name == "X"]
    if contents.main is not None or (len(contents.candidates()) == 1 and not unread):
        return contents.only()
    flat = [each for each in contents.candidates() if len(each.shape) == 2]
    matrices = [each for each in flat if not is_vector(each) and leaf(each.name) not in MEASUREMENT_NAMES]
    named = _called(matrices, MATRIX_NAMES) or _called(flat, ("a", "phi"))
    if len(named) == 2:
        # With several right-hand sides, the true X is a matrix too.
        sides = {each.shape for each in _called(flat, MEASUREMENT_NAMES)}
        A, x = sorted(named, key=lambda each: leaf(each.name) == "x")
        # A file that does not tell its orientation may hold all three transposed.
        solves = _solves(A, x, sides) or (not A.orientation_known and _solves(x, A, sides))
        if leaf(x.name) == "x" != leaf(A.name) and solves:
            return A
    if len(named) == 1:
        return named[0]
    if named:
        raise contents.refusal(f"A could be {' or '.join(each.name for each in named)}")
    if unread:
        raise contents.not_numeric(unread[0])
    if len(matrices) == 1:
        return matrices[0]
    raise contents.refusal("no matrix is named A, X or Phi")


def find_measurements(contents: Contents, A: Stored) -> Stored | None:
    """The y that goes with A, or None if nothing in the file could be it."""
    arrays = [each for each in contents.candidates() if each.label != A.label]
    named = _beside(A, _called(arrays, MEASUREMENT_NAMES))
    if len(named) > 1:
        named = [each for each in named if _has_length(each, A.shape[0])] or named
    if len(named) == 1:
        return named[0]
    if named:
        raise contents.refusal(f"y could be {' or '.join(each.name for each in named)}")
    for other in contents.others:
        if leaf(other) in MEASUREMENT_NAMES:
            raise contents.not_numeric(other)
    if contents.path != A.path and len(arrays) == 1:
        return arrays[0]
    vectors = [each for each in arrays if is_vector(each) and leaf(each.name) not in TRUTH_NAMES]
    fitting = [each for each in vectors if _has_length(each, A.shape[0])]
    if len(fitting) > 1:
        raise contents.refusal("no array is named y or b, and several could be y")
    return fitting[0] if fitting else None


def find_truth(files: list[Contents], A: Stored, y: Stored | None, shape: tuple[int, ...]) -> Stored | None:
    """The true x of that shape, (N,) or (N, K), if a file holds it beside A or y."""
    taken = [each for each in (A, y) if each is not None]
    labels, groups = {each.label for each in taken}, set(map(_group, taken))
    arrays = [each for contents in files for each in contents.candidates()]
    arrays = [each for each in arrays if each.label not in labels and _group(each) in groups]
    for name in TRUTH_NAMES:
        for each in _called(arrays, (name,)):
            if each.shape == shape or (len(shape) == 1 and is_vector(each) and _has_length(each, shape[0])):
                return each
    return None


def check_matrix(A: Stored) -> None:
    if len(A.shape) != 2:
        raise InputError(f"A must be a matrix, but {A.label} has shape {A.shape}")


def _called(arrays: list[Stored], names: tuple[str, ...]) -> list[Stored]:
    return [each for each in arrays if leaf(each.name) in names]


def _group(stored: Stored) -> tuple[str, str]:
    return stored.path, stored.name.rpartition("/")[0]


def _beside(A: Stored, arrays: list[Stored]) -> list[Stored]:
    """Those in A's own group or struct, if there are any."""
    return [each for each in arrays if _group(each) == _group(A)] or arrays


def _has_length(stored: Stored, length: int) -> bool:
    return math.prod(stored.shape) == length if is_vector(stored) else stored.shape[0] == length


def _solves(A: Stored, x: Stored, sides: set[tuple[int, ...]]) -> bool:
    """Whether A x has the shape of some y."""
    return A.shape[1] == x.shape[0] and (A.shape[0], x.shape[1]) in sides
