"""Lets some ranks of a job work on their own while the rest keep off the cores."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from mpiamp.parallel.world import World

if TYPE_CHECKING:
    from mpiamp.parallel.mpi_world import MpiWorld

_NAP_SECONDS = 0.01


def first_ranks(world: World, size: int) -> World | None:
    """A world of ranks 0 to size - 1, and None on the others. Collective."""
    if size == world.size:
        return world
    if size == 1:
        return World() if world.rank == 0 else None
    from mpi4py import MPI

    from mpiamp.parallel.mpi_world import MpiWorld

    member = world.rank < size
    comm = cast(MpiWorld, world).comm.Split(0 if member else MPI.UNDEFINED, world.rank)
    return MpiWorld(cast(MPI.Intracomm, comm)) if member else None


def meet_asleep(world: World, meanwhile: Callable[[], None] = lambda: None) -> None:
    """A barrier for long waits, through which MPI's own would spin. Collective."""
    if world.size > 1:
        request = cast("MpiWorld", world).comm.Ibarrier()
        while not request.Test():
            meanwhile()
            time.sleep(_NAP_SECONDS)
