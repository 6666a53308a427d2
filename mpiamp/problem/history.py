"""What has happened in a solve so far."""

from dataclasses import dataclass, field

import numpy as np

from mpiamp.arrays import Array
from mpiamp.parallel.guard import unguarded
from mpiamp.problem.problem import Problem


@dataclass
class History:
    """Over all methods and all resumed runs."""

    method: str = ""
    """The one that is running."""
    first_iteration: int = 0
    """Of that method."""
    notes: list[str] = field(default_factory=list)
    records: list[tuple[float, float, float]] = field(default_factory=list)
    """Per iteration: the residual, the seconds, and the squared error of this rank's part of x, or NaN."""

    def table(self, problem: Problem) -> Array:
        """The records, with the error of all of x. Collective if the columns are split."""
        records = np.array(self.records).reshape(-1, 3)
        records[:, 2] = problem.columns.sum(records[:, 2])
        return records

    def arrays(self, problem: Problem, length: int, with_errors: bool, alone: bool) -> dict[str, Array]:
        """The record of each of rank 0's `length` iterations, for `Result.history`. Collective.

        Ranks that iterated in step, and not `alone`, have the same records but for their clocks.
        """
        table = self.table(problem) if with_errors else np.array(self.records).reshape(-1, 3)
        if length and alone:
            world = unguarded(problem.world)
            table = world.broadcast(table if world.rank == 0 else np.zeros((length, 3)))
        history = {"residual_norm": table[:length, 0], "seconds": table[:length, 1]}
        return history | {"mse": table[:length, 2] / problem.shape[1]} if with_errors else history
