"""A problem of the gate, and the pieces that its families share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.result import Split

Random = np.random.Generator


class Problem(NamedTuple):
    A: Any
    y: Array
    x: Array | None
    """The truth, which real data lack. If it is a vector and y is not, it is that of y's first column."""
    options: Mapping[str, Any] = {}
    """For `mpiamp.solve`."""
    test_rows: tuple[Array, Array] | None = None
    """Further rows of A and y. If there are any, the answer is judged by how well it predicts them."""
    split: Split | None = None
    """If given, two ranks hold private shards of A."""


def generator(name: str, seed: int) -> Random:
    """A stream of its own for each family and seed."""
    return np.random.default_rng([seed, *name.encode()])


def standard_normal(random: Random, shape: Any, like: Any) -> Array:
    """Complex if `like` is."""
    values = random.standard_normal(shape)
    return values + 1j * random.standard_normal(shape) if like.dtype.kind == "c" else values


def add_noise(clean: Array, noise: Array, snr_db: float) -> Array:
    return clean + noise * np.linalg.norm(clean) / np.linalg.norm(noise) * 10 ** (-snr_db / 20)


def measured(random: Random, A: Any, x: Array, snr_db: float) -> Problem:
    """The problem whose y is A x plus white noise."""
    clean = A @ x
    return Problem(A, add_noise(clean, standard_normal(random, clean.shape, clean), snr_db), x)
