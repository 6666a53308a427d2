"""Whether the nodes of a job can hold a problem."""

import math

from mpiamp.errors import InputError
from mpiamp.machine.memory import CERTAIN, address_headroom, in_words, node_headroom, rss
from mpiamp.parallel.world import World

_FILL = 0.85
"""Advice fills nodes this far, which leaves the solver room for its copies of columns."""


def require_room(
    what: str, block: int, divided: int, replicated: int, can_stream: bool, world: World
) -> None:
    """Refuses a problem that the ranks of some node cannot hold, and says how many nodes could. Collective.

    This rank is about to take `block` bytes of A, `divided` more that would shrink likewise with more ranks,
    and `replicated` that would not.
    """
    seats = world.placement.seats
    blocks, shares, held = zip(*world.share((block, block + divided, rss())), strict=True)
    local = [rank for rank, seat in enumerate(seats) if seat.host == seats[world.rank].host]
    needed = sum(shares[rank] + replicated for rank in local)
    with world.together():
        if needed < CERTAIN:
            return
        limits = node_headroom(sum(held[rank] for rank in local))
        limits["under `ulimit -v`"] = len(local) * address_headroom()
        where, free = min(limits.items(), key=lambda limit: limit[1])
        if needed <= free:
            return
        if (room := _FILL * free - len(local) * replicated) > 0:
            nodes = max(math.ceil(sum(shares) / room), world.placement.nodes + 1)
            remedy = f"{nodes:,} such nodes would do{', or --memory leaves A in its file' * can_stream}"
        else:
            remedy = "Every rank holds whole vectors, so try the other --split, or fewer ranks per node"
        raise InputError(
            f"{what} takes {in_words(sum(blocks))}. To solve it, node {seats[world.rank].host} needs "
            f"{in_words(needed)} of memory, but only {in_words(max(free, 0))} is free {where}. {remedy}"
        )
