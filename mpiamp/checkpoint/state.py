"""A solver's state, in the form that a checkpoint can store and split anew."""

from __future__ import annotations

from dataclasses import dataclass, field

from mpiamp.arrays import Array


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
