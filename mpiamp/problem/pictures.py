"""Checks the options for pictures against the problem."""

import math
from dataclasses import replace

import numpy as np

from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings

MOST_AXES = 3
"""A cell of the prior has 2^axes corners, and its cost grows with their cube."""


def for_pictures(problems: list[Problem], settings: Settings) -> list[Problem]:
    """The problems, in which a pixel that A does not measure is an unknown like any other. Collective."""
    problem, shape, refuse = problems[0], settings.x_shape or [], problems[0].world.refuse
    pixels = problem.shape[1] // (1 + problem.block.paired)
    if shape and math.prod(shape) != pixels:
        sides = " x ".join(map(str, shape))
        refuse(f"x_shape is {sides}, which has {math.prod(shape):,} entries, but A has {pixels:,} columns")
    if settings.loss == "poisson" and settings.weights is not None:
        refuse("the loss poisson weighs the rows itself, so it cannot be used with weights other than 0 or 1")
    if not settings.is_picture:
        if settings.norm == "tv" or settings.picture_denoiser:
            refuse(f"{'the norm tv' if settings.norm == 'tv' else 'picture_denoiser'} needs x_shape")
        return problems
    if problem.columns.secret:
        refuse("every rank needs the whole picture, so its columns cannot stay private: split A by rows")
    if sum(side > 1 for side in shape) > MOST_AXES:
        refuse(f"x_shape may have at most {MOST_AXES} axes, but is {tuple(shape)}")
    scale = problem.block.scale
    if not problem.world.any(not scale.all()):
        return problems
    typical = problem.x_unit / (problem.y_unit or 1) or 1.0
    first = problem.rescaled(np.where(scale > 0, scale, typical))
    return [replace(each, block=first.block, compact=None, memo=first.memo) for each in problems]
