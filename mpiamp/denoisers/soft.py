"""The soft threshold, whose fixed points solve the Lasso."""

from typing import Any

from mpiamp.denoisers.base import NativeDenoiser
from mpiamp.machine.kernels import DenoiserKernel, native


class SoftThreshold(NativeDenoiser):
    """Shrinks magnitudes by alpha tau."""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def kernel(self, tau2: float) -> DenoiserKernel:
        return native.soft(self.alpha * tau2**0.5)

    def describe(self, unit: float) -> dict[str, Any]:
        return {"threshold_over_tau": self.alpha}
