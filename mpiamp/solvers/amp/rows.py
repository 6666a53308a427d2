"""Row-wise MP-AMP. Rank p holds the rows A_p and y_p; x is replicated. One Allreduce per iteration.

x   = eta(f; tau^2),  tau^2 = ||z||^2 / m,  d = sum of eta'
z_p = y_p - A_p x + (d / m) z_p
f   = x + sum over p of A_p^H z_p
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import energy
from mpiamp.problem.state import LikeX
from mpiamp.solvers.amp.iteration import Amp, AmpIterate, damped
from mpiamp.solvers.finish import Clue
from mpiamp.solvers.lockstep import RowSweep, Run


@dataclass(frozen=True)
class RowIterate(AmpIterate):
    view: LikeX
    """The next f."""


class RowAmp(Amp[RowIterate]):
    name = "mp-amp"

    def first(self) -> RowIterate:
        return RowIterate(**self.at_zero(), view=self.problem.correlation)

    def advance(self, old: RowIterate, damping: float) -> Run[RowIterate]:
        world, y, (m, n) = self.problem.world, self.problem.y, self.problem.shape
        block = self.prepare(old, damping)
        f, tau2 = old.view, max(old.merit / m, self.least_tau2)
        estimate, statistics = self.prior.denoiser.apply(f, tau2)
        x = damped(estimate, old.x, damping)

        target = damped(y + statistics[0] / m * old.z, old.z, damping)
        z, back = yield RowSweep(block, damping * estimate, target)
        fitted = target - z + (1 - damping) * old.fitted

        # Rank 0's replicated scalars ride along, so that all ranks branch on the very same bits.
        replicated = np.array([energy(estimate - old.x), *statistics]) * (world.rank == 0)
        total = world.sum(np.concatenate([back, [energy(z), energy(y - fitted)], replicated]))
        merit, residual, step = total[n : n + 3].real.tolist()
        statistics, view = total[n + 3 :].real, x + total[:n]
        return RowIterate(
            x, residual**0.5, self.doubted(step**0.5), merit, fitted, z, f, tau2, tau2, statistics, view
        )

    def clue(self, now: RowIterate) -> Clue:
        tau2 = now.merit / self.problem.shape[0]
        return Clue(tau2, now.x, now.view, tau2)

    def adopt(self, stored: RowIterate) -> RowIterate:
        return (
            stored
            if stored.view is not None
            else replace(stored, view=stored.x + self.problem.adjoint(stored.z))
        )
