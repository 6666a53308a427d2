"""Going on in place after a rank has died, under Open MPI's user-level failure mitigation (ULFM)."""

import gc
import signal
import time
from collections.abc import Callable
from typing import cast

from mpi4py import MPI

from mpiamp.errors import InputError, MpiampError
from mpiamp.parallel import notices
from mpiamp.parallel.mpi_world import MpiWorld
from mpiamp.parallel.world import World

_NEWS_SECONDS = 1.0
"""The news of a death reaches every rank within this time of the first one's hearing of it."""


def survive(world: World, work: Callable[[list[int]], int]) -> int:
    """Runs `work`, and after each death runs it anew on the survivors, in the same `world`. Collective.

    It is given the ranks' first numbers, and must take up its state from a checkpoint. That is where the
    survivors agree on an iteration: their own counts can differ.
    """
    survivors, first_number, first_size = cast(MpiWorld, world), world.rank, world.size
    survivors.tolerant, size = True, None
    while True:
        try:
            if size is not None:
                survivors.regroup()
            numbers = world.each(first_number)
            if size == world.size:
                raise RuntimeError("MPI has failed, though no rank has died")
            size = world.size
            notices.tell("joined", size)
            return work(numbers)
        except Exception as error:
            if not _follows_a_death(error, survivors):
                if not isinstance(error, InputError) or world.size == first_size:
                    raise
                notices.tell("stuck")  # The survivors may lack the memory, where a new start would not.
                while True:
                    signal.pause()
            survivors.comm.Revoke()
            size = size or first_size
        gc.collect()  # The old block goes before the new one comes.


def _follows_a_death(error: Exception, world: MpiWorld) -> bool:
    """A rank that has met a death can pass on garbage, which may then cause any error here.

    Garbage reaches no file, since every write is followed by collectives before it takes effect.
    """
    if isinstance(error, MPI.Exception):  # Its class varies with the call and the transport.
        return True
    try:
        if isinstance(error, MpiampError) and error.on_every_rank:
            world.barrier()
        else:
            until = time.monotonic() + _NEWS_SECONDS
            while time.monotonic() < until:
                world.comm.Iprobe()
                world.require_all_alive()
                time.sleep(_NEWS_SECONDS / 100)
    except MPI.Exception:
        return True
    return False
