"""What a solver needs from a model of x."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine import kernels


class Posterior(NamedTuple):
    """Per entry of x."""

    variance: Array
    support_probability: Array


class Denoiser(ABC):
    """eta(f; tau2): estimates x from f = x + Gaussian noise of variance tau2. Never communicates."""

    bayesian = False
    """Whether `posterior` has an answer."""
    learns = False
    """Whether `learn` changes anything."""
    positional = False
    """Whether entries are treated by their place, so that f must be all of this rank's."""
    restless = False
    """Whether entries keep changing their prior, so that x never comes quite to rest."""

    @abstractmethod
    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        """The estimate, and a few statistics that add up over any split of f.

        statistics[0] is the sum of eta', the derivative. The others are for `learn`.
        """

    def kernel(self, tau2: float) -> kernels.DenoiserKernel | None:
        """The form that can run inside a native sweep, if there is one."""
        return None

    def learn(self, statistics: Array, tau2: float) -> None:  # noqa: B027
        """One EM step, from the statistics of all of x."""

    def posterior(self, f: Array, tau2: float) -> Posterior | None:
        """None unless the denoiser is Bayesian."""
        return None

    @property
    def parameters(self) -> Array:
        """What has been learned, as a float64 vector of fixed length that can be set again."""
        return np.empty(0)

    @parameters.setter  # noqa: B027
    def parameters(self, values: Array) -> None:
        pass

    def describe(self, unit: float) -> dict[str, Any]:
        """The model as JSON values, where x = 1 here is x = `unit` to the user."""
        return {}


class NativeDenoiser(Denoiser):
    """A denoiser that is wholly described by its kernel."""

    @abstractmethod
    def kernel(self, tau2: float) -> kernels.DenoiserKernel: ...

    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        return kernels.denoise(self.kernel(tau2), f)
