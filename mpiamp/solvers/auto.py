"""Chooses the method."""

from __future__ import annotations

from collections.abc import Sequence

from mpiamp.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import amp
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.outcome import Outcome


def solve(problem: Problem, settings: Settings, monitor: Monitor) -> Outcome:
    return amp.solve(problem, settings, monitor)


def solve_many(problems: Sequence[Problem], settings: Settings, monitors: Sequence[Monitor]) -> list[Outcome]:
    """Several right-hand sides on one block."""
    return amp.solve_many(problems, settings, monitors)
