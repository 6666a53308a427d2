"""Checks the lasso's options, and a start, against the problem."""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.parallel.guard import unguarded
from mpiamp.problem.inputs import as_numbers
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings


def check_lasso(problems: list[Problem], settings: Settings) -> None:
    """Collective."""
    if settings.method != "lasso" and settings.start is None:
        return
    problem = problems[0]
    world, width, marks = problem.world, problem.block.shape[1], []
    if problem.columns.secret and settings.method == "lasso":
        world.refuse(
            "lasso cannot keep columns private, since the product with a sparse x shows them: choose auto, "
            "or permit pooling with --no-private"
        )
    with world.together():
        if settings.penalty_weights is not None:
            marks.append(weights := _checked(settings.penalty_weights, "penalty_weights", (width,)))
            if weights.dtype.kind == "c" or not (weights >= 0).all():
                raise InputError("penalty_weights must be real numbers of at least 0")
        if settings.start is not None:
            shape = (width, len(problems)) if len(problems) > 1 else (width,)
            marks.append(start := _checked(settings.start, "start", shape))
            if not np.isfinite(start).all():
                raise InputError("start holds NaN or Inf")
            if start.dtype.kind == "c" and problem.y.dtype.kind != "c":
                raise InputError("start is complex, but A and y are real")
    if marks and problem.split == "rows":
        sums = unguarded(world).share([zlib.crc32(np.asarray(each, complex).tobytes()) for each in marks])
        if any(each != sums[0] for each in sums):
            world.refuse("split by rows, all ranks need the same penalty_weights and start")


def for_side(settings: Settings, side: int) -> Settings:
    """With that right-hand side's own `start`."""
    if np.ndim(settings.start) < 2:
        return settings
    return replace(settings, start=np.asarray(settings.start)[:, side])


def _checked(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    values = as_numbers(given, name)
    if values.shape != shape:
        raise InputError(f"{name} must be shaped like x, {shape} here, but has shape {values.shape}")
    return values
