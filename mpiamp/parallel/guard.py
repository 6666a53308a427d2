"""The World of a problem whose rows are private."""

from typing import Any, cast

from mpiamp.errors import LeakError
from mpiamp.parallel.world import World

_PERMITTED = frozenset(
    {"rank", "size", "alike", "placement", "wait_seconds", "bytes_sent"}
    | {"barrier", "together", "refuse", "require_all_alive"}
    | {"sum", "each", "any", "settled", "open_board"}
)
"""Facts, sums, single numbers, values that all ranks already hold, and the asynchronous methods' board."""


class _Guard:
    _world: World

    def __init__(self, world: World) -> None:
        vars(self)["_world"] = world

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._world, name)
        if name not in _PERMITTED:
            raise LeakError(f"World.{name} could send entries of private rows, which only sums may leave")
        return member

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._world, name, value)


def guarded(world: World) -> World:
    """The same ranks, without any collective that hands one rank's array to another."""
    return cast(World, _Guard(world))


def unguarded(world: World) -> World:
    """For options, reports and files. The linter keeps solvers from importing it."""
    return world._world if isinstance(world, _Guard) else world
