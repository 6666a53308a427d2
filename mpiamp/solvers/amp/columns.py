"""C-MP-AMP (Ma, Lu and Baron). Rank p holds the columns A_p and x_p; y is replicated.

Only vectors of length m and a few scalars leave a rank. A sum over ranks serves as the fusion centre.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.parallel.coded_sum import CodedSum
from mpiamp.problem.state import Own
from mpiamp.solvers.amp.iteration import Amp, AmpIterate, damped
from mpiamp.solvers.finish import Clue
from mpiamp.solvers.lockstep import Run


@dataclass(frozen=True)
class ColumnIterate(AmpIterate):
    r: Own
    """This rank's r_p."""


class ColumnAmp(Amp[ColumnIterate]):
    name = "c-mp-amp"
    _coded: tuple[CodedSum, CodedSum] | None = None

    def first(self) -> ColumnIterate:
        return ColumnIterate(**self.at_zero(), r=np.zeros_like(self.problem.y))

    def advance(self, old: ColumnIterate, damping: float) -> Run[ColumnIterate]:
        """One outer iteration."""
        world, y, m = self.problem.world, self.problem.y, self.problem.shape[0]
        schedule = self.settings.schedule
        block = self.prepare(old, damping)
        x, r = old.x, old.r
        fitted_gain, kept = 0.0, 1.0  # A_p x_p = fitted_gain + kept (its value before this outer iteration)

        for _ in range(schedule[min(self.count, len(schedule) - 1)]):
            z = old.z - (r - old.r)  # y - g - (r_p^t - r_p^0)
            tau2 = max(energy(z) / m, self.least_tau2)
            f, estimate, product, statistics = yield from block.column_sweep(z, x, self.prior.denoiser, tau2)
            x = damped(estimate, x, damping)
            r = damped(product - statistics[0] / m * z, r, damping)
            fitted_gain, kept = damped(product, fitted_gain, damping), kept * (1 - damping)

        # The fusion centre. Beside the poster's g it sums the A_p x_p, to judge progress by the true
        # residual.
        g, gain = self._fused(r, np.asarray(fitted_gain), old)
        fitted = gain + kept * old.fitted
        z = y - g
        centre = [energy(z), energy(y - fitted)] if world.rank == 0 else [0.0, 0.0]
        total = world.sum(np.concatenate([centre, [energy(estimate - old.x), tau2 / world.size], statistics]))
        merit, residual, step, mean_tau2 = total[:4].tolist()
        return ColumnIterate(
            x, residual**0.5, self.doubted(step**0.5, old), merit, fitted, z, f, tau2, mean_tau2, total[4:], r
        )

    def _fused(self, r: Array, product: Array, old: ColumnIterate) -> tuple[Array, Array]:
        """The sums over ranks of the r_p and of the products."""
        world = self.problem.world
        if not self.bits:
            return world.sum(r), world.sum(product)
        # The error of the coded g is in z, where it counts as more noise.
        self._coded = self._coded or (
            CodedSum(world, self.bits, old.r, world.sum(old.r) if self.count else old.r),
            CodedSum(world, self.bits, 0 * product, 0 * product),
        )
        return self._coded[0](r), self._coded[1](product)

    def clue(self, now: ColumnIterate) -> Clue:
        return Clue(self.doubt(now), now.x, now.f, now.tau2)

    def adopt(self, stored: ColumnIterate) -> ColumnIterate:
        if stored.r is not None:
            return stored
        # The r_p must add up to y - z. The Onsager part of that is shared out by block width.
        onsager = (self.problem.y - stored.z - stored.fitted) * (len(stored.x) / self.problem.shape[1])
        return replace(stored, r=self.problem.block.forward(stored.x) + onsager)
