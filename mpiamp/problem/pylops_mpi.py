"""A distributed operator of PyLops-MPI, as an operator of rank 0 whose products all ranks work on.

Its products are collective and may mix any rows and columns, so no rank has a block of its own. Rank 0
solves, and the others wait for its requests.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.parallel.world import World

T = TypeVar("T")


def is_distributed(A: Any) -> bool:
    library = sys.modules.get("pylops_mpi")
    return library is not None and isinstance(A, library.MPILinearOperator | library.MPIStackedLinearOperator)


def whole(values: Any) -> Any:
    """An array in place of a DistributedArray. Collective."""
    return values.asarray() if hasattr(values, "local_array") else values


def _local_shapes(operator: Any, rows: bool) -> Any:
    """Each rank's part of the rows or of the columns, if the operator or its outermost factor states them.

    Such an operator can take entries only from a neighbouring rank, and so fails on a very different layout.
    """
    if shapes := getattr(operator, "local_shapes_n" if rows else "local_shapes_m", None):
        return shapes
    kind, parts = type(operator).__name__, getattr(operator, "args", None) or [getattr(operator, "A", None)]
    if kind == "_ProductLinearOperator":
        parts = parts[:1] if rows else parts[1:]
    rows ^= kind in ("_AdjointLinearOperator", "_TransposedLinearOperator")
    return next(filter(None, (_local_shapes(part, rows) for part in parts if is_distributed(part))), None)


class Served:
    """Making one is collective. It learns how the operator lays out each side from a product each way."""

    def __init__(self, operator: Any, y: Any, world: World) -> None:
        from pylops_mpi import DistributedArray, MPILinearOperator, Partition

        if not isinstance(operator, MPILinearOperator):
            world.refuse("a stacked operator of PyLops-MPI has no single y: join its parts with MPIVStack")
        self._operator, self._world = operator, world
        self._make = partial(DistributedArray, base_comm=operator.base_comm)
        self.shape, self.dtype = tuple(map(int, operator.shape)), np.dtype(operator.dtype)
        self.dims, self.dimsd = getattr(operator, "dims", ()), getattr(operator, "dimsd", ())

        def back_from(partition: Any, shapes: Any = None) -> Any:
            probe = self._make(self.shape[0], partition=partition, local_shapes=shapes, dtype=self.dtype)
            probe.local_array[:] = 0
            return operator.rmatvec(probe)

        if shapes := _local_shapes(operator, rows=True):
            x = back_from(Partition.SCATTER, shapes)
        elif getattr(y, "global_shape", None) == self.shape[:1]:
            x = operator.rmatvec(y)
        else:
            try:
                x = back_from(Partition.BROADCAST)
            except ValueError:  # Every rank's operator has asked for the other partition.
                x = back_from(Partition.SCATTER)
        self._layouts = {
            name: (like.partition, like.local_shapes, like.partition is Partition.SCATTER)
            for name, like in (("matvec", x), ("rmatvec", operator.matvec(x)))
        }

    def run(self, solve: Callable[[], T]) -> T:
        """What `solve` returns on rank 0, where it may use this operator, on every rank. Collective."""
        world = self._world
        answer: Any = None
        with world.together():  # The others are released before any refusal is shared.
            if world.rank == 0:
                try:
                    answer = solve()
                finally:
                    world.agree(None)
            else:
                while request := world.agree(None):
                    self._product(request[0], np.empty(*request[1:]))
        agreed: T = world.agree(answer)
        return agreed

    def matvec(self, x: Array) -> Array:
        return self._requested("matvec", x)

    def rmatvec(self, z: Array) -> Array:
        return self._requested("rmatvec", z)

    def _requested(self, name: str, vector: Array) -> Array:
        self._world.agree((name, len(vector), vector.dtype))
        return self._product(name, np.ascontiguousarray(vector))

    def _product(self, name: str, vector: Array) -> Array:
        world, (partition, shapes, scattered) = self._world, self._layouts[name]
        given = self._make(len(vector), partition=partition, local_shapes=shapes, dtype=vector.dtype)
        if scattered:
            parts = np.split(vector, np.cumsum([length for (length,) in shapes])[:-1])
            world.scatter(None if world.rank else parts, given.local_array)
        else:
            given.local_array[:] = world.broadcast(vector)
        own = np.ravel(getattr(self._operator, name)(given).local_array)
        *_, image_is_scattered = self._layouts["rmatvec" if name == "matvec" else "matvec"]
        return world.concatenate_at_root(own) if image_is_scattered else own
