"""Which GPU each rank takes, and whether the ranks that share one fit on it."""

from mpiamp.errors import InputError
from mpiamp.machine import gpus
from mpiamp.machine.memory import in_words
from mpiamp.parallel.world import World


def rank_on_node(world: World) -> int:
    seats = world.placement.seats
    return sum(seat.host == seats[world.rank].host for seat in seats[: world.rank])


def claim_gpu(block_bytes: int | None, world: World) -> int | None:
    """The number of this rank's GPU, if there is room for its block. With None it needs none. Collective."""
    host, place = world.placement.seats[world.rank].host, rank_on_node(world)
    with world.together():
        gpu = None if block_bytes is None else gpus.gpu_for(place)
    claims = world.share((host, gpu and gpu.bus, block_bytes or 0))
    with world.together():
        if gpu is None:
            return None
        blocks = [nbytes for *where, nbytes in claims if where == [host, gpu.bus]]
        if (needed := sum(blocks) + len(blocks) * gpus.WORKSPACE_BYTES) > gpu.free_bytes:
            raise InputError(
                f"A needs {in_words(needed)} on GPU {gpu.number} ({gpu.name}) for {len(blocks)} of the "
                f"ranks, but only {in_words(gpu.free_bytes)} is free there. Use more GPUs, or the device cpu"
            )
    return gpu.number
