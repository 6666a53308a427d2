"""Row-wise MP-AMP. Rank p holds the rows A_p and y_p; x is replicated. One Allreduce per iteration.

x   = eta(f; tau^2),  tau^2 = ||z||^2 / m,  d = sum of eta'
z_p = y_p - A_p x + (d / m) z_p
f   = x + sum over p of A_p^H z_p
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.parallel.coded_sum import CodedSum
from mpiamp.parallel.partition import own_range
from mpiamp.problem.state import LikeX
from mpiamp.solvers.amp.iteration import Amp, AmpIterate, damped
from mpiamp.solvers.finish import Clue
from mpiamp.solvers.lockstep import Run


@dataclass(frozen=True)
class RowIterate(AmpIterate):
    view: LikeX
    """The next f, ..."""
    blur: float = 0.0
    """... and the variance that coding has added to it."""


class RowAmp(Amp[RowIterate]):
    name = "mp-amp"
    _coded: CodedSum | None = None

    def first(self) -> RowIterate:
        return RowIterate(**self.at_zero(), view=self.problem.correlation)

    def advance(self, old: RowIterate, damping: float) -> Run[RowIterate]:
        world, y, (m, n) = self.problem.world, self.problem.y, self.problem.shape
        block = self.prepare(old, damping)
        f, tau2 = old.view, max(old.merit / m, self.least_tau2) + old.blur
        estimate, statistics = self._denoised(f, tau2)
        x = damped(estimate, old.x, damping)

        target = damped(y + statistics[0] / m * old.z, old.z, damping)
        z, back = yield from block.row_sweep(estimate if damping == 1 else damping * estimate, target)
        fitted = target - z + (1 - damping) * old.fitted

        # Replicated scalars ride along, so that all ranks branch on the very same bits.
        own = own_range(n, world.rank, world.size)
        energies = [energy(z), energy(y - fitted), energy(estimate[own] - old.x[own])]
        scalars = np.concatenate([energies, statistics * (world.rank == 0)])
        view, total = self._summed(x, back, scalars, old.view)
        merit, residual, step = total[:3].tolist()
        blur, statistics = float(total[-1]) / n, total[3:-1]
        step = self.doubted(step**0.5, old)
        return RowIterate(x, residual**0.5, step, merit, fitted, z, f, tau2, tau2, statistics, view, blur)

    def _denoised(self, f: Array, tau2: float) -> tuple[Array, Array]:
        """As `Denoiser.apply`. Private rows permit only sums, so there every rank does all of it."""
        world = self.problem.world
        if not self.share or self.problem.private:
            return self.prior.denoiser.apply(f, tau2)
        own, statistics = self.prior.denoiser.apply(f[self.share], tau2)
        # One message holds a rank's statistics and its entries, padded to the longest share.
        padding = np.zeros(-(-len(f) // world.size) - len(own))
        rows, first = world.stack(np.concatenate([statistics, own, padding])), len(statistics)
        return rows[:, first:].ravel()[: len(f)], rows[:, :first].real.sum(axis=0)

    def _summed(self, x: Array, back: Array, scalars: Array, last_view: Array) -> tuple[Array, Array]:
        """x + the sum of `back` over ranks, and the exact sum of the scalars and of the energy of its
        error."""
        world, share = self.problem.world, len(self.problem.y) / self.problem.shape[0]
        if not self.bits:
            total = world.sum(np.concatenate([back, scalars, [0]]))
            total[: len(x)] += x
            return total[: len(x)], total[len(x) :].real
        # With its share of x, what a rank sends changes only by noise, which has no spikes to clip.
        self._coded = self._coded or CodedSum(world, self.bits, share * last_view, last_view)
        return self._coded(share * x + back), world.sum(np.append(scalars, self._coded.error))

    def clue(self, now: RowIterate) -> Clue:
        return Clue(self.doubt(now), now.x, now.view, now.merit / self.problem.shape[0] + now.blur)

    def adopt(self, stored: RowIterate) -> RowIterate:
        if stored.view is not None:
            return stored
        return replace(stored, view=stored.x + self.problem.adjoint(stored.z))
