"""One iteration of row-wise MP-AMP. Rank p holds the rows A_p and y_p; x is replicated.

x   = eta(f; tau^2),  tau^2 = ||z||^2 / m,  d = sum of eta'
z_p = y_p - A_p x + (d / m) z_p
f   = x + sum over p of A_p^H z_p
"""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem.problem import Problem
from mpiamp.solvers.amp_iterate import Controls, Iterate
from mpiamp.solvers.sweeps import RowSweep, Run


def advance(problem: Problem, old: Iterate, controls: Controls) -> Run[Iterate]:
    """Collective: one Allreduce."""
    world, y, m, n = problem.world, problem.y, *problem.shape
    f, tau2 = old.carried, max(old.z_energy / m, controls.least_tau2)
    estimate, statistics = controls.denoiser.apply(f, tau2)
    x = controls.damped(estimate, old.x)

    target = controls.damped(y + statistics[0] / m * old.z, old.z)
    z, back = yield RowSweep(controls.block, controls.damping * estimate, target)
    fitted = target - z + (1 - controls.damping) * old.fitted

    # Rank 0's replicated scalars ride along, so that all ranks branch on the very same bits.
    replicated = np.array([energy(estimate - old.x), *statistics]) * (world.rank == 0)
    total = world.sum(np.concatenate([back, [energy(z), energy(y - fitted)], replicated]))
    z_energy, residual, step = total[n : n + 3].real.tolist()
    return Iterate(
        x, fitted, z, x + total[:n], f, tau2, total[n + 3 :].real, z_energy, residual**0.5, step**0.5
    )
