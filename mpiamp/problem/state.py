"""A solver's state, in the form that a checkpoint can store and split anew."""

from __future__ import annotations

from dataclasses import dataclass, field, is_dataclass
from types import UnionType
from typing import Annotated, Any, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from mpiamp.arrays import Array

LikeX: TypeAlias = Annotated[Array, "like_x"]
"""A vector or a stack, whose last axis runs over this rank's columns."""
LikeY: TypeAlias = Annotated[Array, "like_y"]
"""The same over its rows."""
Own: TypeAlias = Annotated[Array, "private"]
"""A vector of one length on all ranks, that each has its own of. It comes back as None on other blocks."""

T = TypeVar("T")


@dataclass
class State:
    """Named arrays, sorted by how they are distributed."""

    like_x: dict[str, Array] = field(default_factory=dict)
    """The first axis runs over this rank's columns."""
    like_y: dict[str, Array] = field(default_factory=dict)
    """The first axis runs over this rank's rows."""
    replicated: dict[str, Array] = field(default_factory=dict)
    private: dict[str, Array] = field(default_factory=dict)
    """Each rank's own. Comes back empty if the blocks have changed."""


def pack(**named: Any) -> State:
    """Dataclasses, with each field under `name.field`. They may hold others, or dictionaries of others."""
    state = State()
    for key, value in named.items():
        _put(state, key, value, "replicated")
    return state


def _put(state: State, key: str, value: Any, kind: str) -> None:
    if is_dataclass(value):
        for name, (_, own_kind) in _fields(type(value)).items():
            _put(state, f"{key}.{name}", getattr(value, name), own_kind)
    elif isinstance(value, dict):
        for name, each in value.items():
            _put(state, f"{key}.{name}", each, kind)
    elif value is not None:
        getattr(state, kind)[key] = np.asarray(value).T


def unpack(cls: type[T], state: State, key: str) -> T | None:
    """What `pack` stored under that name, if anything. An array that the state lacks is None."""
    if not _names_under(state, key):
        return None
    values: dict[str, Any] = {}
    for name, (hint, kind) in _fields(cls).items():
        place = f"{key}.{name}"
        if isinstance(hint, type) and is_dataclass(hint):
            values[name] = unpack(hint, state, place)
        elif get_origin(hint) is dict:
            names, inner = _names_under(state, place), get_args(hint)[1]
            values[name] = {each: unpack(inner, state, f"{place}.{each}") for each in names}
        elif hint not in (bool, int, float):
            stored = getattr(state, kind).get(place)
            values[name] = None if stored is None else np.ascontiguousarray(stored.T)
        elif place in state.replicated:
            values[name] = hint(state.replicated[place])
    return cls(**values)


def _names_under(state: State, key: str) -> list[str]:
    keys = (each for arrays in vars(state).values() for each in arrays if each.startswith(f"{key}."))
    return sorted({each.removeprefix(f"{key}.").split(".")[0] for each in keys})


def _fields(cls: type) -> dict[str, tuple[Any, str]]:
    """Each field's type, less any `| None`, and how it is distributed."""
    fields = {}
    for name, hint in get_type_hints(cls, include_extras=True).items():
        hint = get_args(hint)[0] if get_origin(hint) in (Union, UnionType) else hint
        fields[name] = get_args(hint) if get_origin(hint) is Annotated else (hint, "replicated")
    return fields
