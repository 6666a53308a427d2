"""One outer iteration of C-MP-AMP (Ma, Lu and Baron). Rank p holds the columns A_p and x_p; y is replicated.

Only vectors of length m and a few scalars leave a rank. Rank 0 is the fusion centre, and works too.
"""

from __future__ import annotations

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem.problem import Problem
from mpiamp.solvers.amp_iterate import Controls, Iterate
from mpiamp.solvers.sweeps import ColumnSweep, Run


def advance(problem: Problem, old: Iterate, controls: Controls) -> Run[Iterate]:
    """Collective."""
    world, y, m = problem.world, problem.y, problem.shape[0]
    x, r = old.x, old.carried
    fitted_gain, kept = 0.0, 1.0  # A_p x_p = fitted_gain + kept (its value before this outer iteration)

    for _ in range(controls.inner):
        z = old.z - (r - old.carried)  # y - g - (r_p^t - r_p^0)
        tau2 = max(energy(z) / m, controls.least_tau2)
        f, estimate, product, statistics = yield ColumnSweep(controls.block, z, x, controls.denoiser, tau2)
        x = controls.damped(estimate, x)
        r = controls.damped(product - statistics[0] / m * z, r)
        fitted_gain = controls.damping * product + (1 - controls.damping) * fitted_gain
        kept *= 1 - controls.damping

    # The fusion centre. Beside the poster's g it sums the A_p x_p, to judge progress by the true residual.
    g = world.broadcast(world.sum_at_root(r))
    fitted = world.sum_at_root(np.asarray(fitted_gain)) + kept * old.fitted
    z = y - g
    centre = [energy(z), energy(y - fitted)] if world.rank == 0 else [0.0, 0.0]
    total = world.sum(np.array([*centre, energy(estimate - old.x), *statistics]))
    z_energy, residual, step = total[:3].tolist()
    return Iterate(x, fitted, z, r, f, tau2, total[3:], z_energy, residual**0.5, step**0.5)
