"""Orthonormal bases for a few vectors along an axis. Everything is collective."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis

RESOLVED = 1e-12
"""An eigenvalue of a Gram matrix below this share of the largest is rounding error."""


def orthonormal(vectors: Array, axis: Axis, world: World, beside: Array | None = None) -> Array:
    """A basis of what the orthonormal stack `beside` leaves of a stack, without its dependent directions."""
    for _ in range(2):  # A Gram matrix squares the condition number, and the second round repairs that.
        if beside is not None and len(beside):
            vectors = vectors - axis.total(vectors @ beside.conj().T) @ beside
        values, rotation = world.settled(np.linalg.eigh(axis.total(vectors @ vectors.conj().T)))
        kept = values > RESOLVED * values.max(initial=0)
        vectors = (rotation[:, kept] / np.sqrt(values[kept])).conj().T @ vectors
    return vectors
