"""AMP's first iterate, and its iterates in a checkpoint."""

from __future__ import annotations

import math

import numpy as np

from mpiamp.checkpoint.state import State
from mpiamp.operators.compact import Anchored
from mpiamp.problem.problem import Problem
from mpiamp.solvers.amp_iterate import Iterate
from mpiamp.solvers.sweeps import Sweeper


def first(problem: Problem) -> Iterate:
    """x = 0."""
    m, y = problem.shape[0], problem.y
    carried = problem.correlation if problem.split == "rows" else np.zeros_like(y)
    nothing = np.zeros(1)
    return Iterate(
        problem.zeros(), np.zeros_like(y), y, carried, problem.correlation, 1.0, nothing, m, m**0.5, math.inf
    )


def store(problem: Problem, iterate: Iterate, name: str, state: State) -> None:
    state.like_x |= {f"{name}_x": iterate.x, f"{name}_f": iterate.f}
    state.like_y |= {f"{name}_z": iterate.z, f"{name}_fitted": iterate.fitted}
    (state.like_x if problem.split == "rows" else state.private)[f"{name}_carried"] = iterate.carried
    scalars = [iterate.tau2, iterate.z_energy, iterate.residual, iterate.step]
    state.replicated[f"{name}_scalars"] = np.array([*scalars, *iterate.statistics])


def fetch(problem: Problem, name: str, state: State) -> Iterate:
    """The iterate that `store` kept, on any number of ranks and under either split. Collective."""
    x, f = state.like_x[f"{name}_x"], state.like_x[f"{name}_f"]
    z, fitted = state.like_y[f"{name}_z"], state.like_y[f"{name}_fitted"]
    if problem.split == "rows":
        carried = state.like_x.get(f"{name}_carried")
        if carried is None:
            carried = x + problem.adjoint(z)
    else:
        carried = state.private.get(f"{name}_carried")
        if carried is None:
            # The r_p must add up to y - z. The Onsager part of that is shared out by block width.
            carried = problem.block.forward(x) + (problem.y - z - fitted) * (len(x) / problem.shape[1])
    scalars = state.replicated[f"{name}_scalars"]
    tau2, z_energy, residual, step = scalars[:4].tolist()
    return Iterate(x, fitted, z, carried, f, tau2, scalars[4:], z_energy, residual, step)


def store_anchor(block: Sweeper, state: State) -> None:
    if isinstance(block, Anchored):
        state.like_x["anchor_x"], state.like_y["anchor_z"] = block.anchor.x, block.anchor.z
        state.replicated["anchor"] = np.array([block.drift, block.due], float)


def fetch_anchor(problem: Problem, block: Sweeper, state: State) -> Sweeper:
    """The block to go on with: anchored as before, unless either run is without the compact copy."""
    if not (isinstance(block, Anchored) and "anchor" in state.replicated):
        return problem.block
    block.anchor_at(state.like_x["anchor_x"], state.like_y["anchor_z"])
    block.drift, block.due = float(state.replicated["anchor"][0]), bool(state.replicated["anchor"][1])
    return block
