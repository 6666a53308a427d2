"""What row-wise and column-wise AMP have in common."""

from __future__ import annotations

from dataclasses import dataclass

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser
from mpiamp.solvers.sweeps import Sweeper


@dataclass(frozen=True)
class Iterate:
    """AMP's state after an iteration. Its arrays are never changed, so keeping one costs nothing."""

    x: Array
    fitted: Array
    """A x."""
    z: Array
    """The residual with its Onsager term, which the next iteration starts from."""
    carried: Array
    """Row-wise: the next f, x + A^H z. Column-wise: this rank's r_p."""
    f: Array
    """What was denoised to give x, ..."""
    tau2: float
    """... the variance of its noise, ..."""
    statistics: Array
    """... and the denoiser's statistics, over all of x."""
    z_energy: float
    residual: float
    """||y - A x||."""
    step: float
    """How far x moved, or would have without damping."""


@dataclass
class Controls:
    """What the driver may change between iterations."""

    block: Sweeper
    denoiser: Denoiser
    damping: float
    least_tau2: float
    inner: int = 1

    def damped(self, new: Array, old: Array) -> Array:
        return new if self.damping == 1 else self.damping * new + (1 - self.damping) * old
