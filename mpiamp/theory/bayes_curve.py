"""The phase transition of AMP with the posterior mean, for Gaussian nonzeros and no noise."""

from __future__ import annotations

import numpy as np

from mpiamp.theory.state_evolution import mmse


def least_rows(rate: float) -> float:
    """The smallest m/N at which x is recovered, if a fraction `rate` of its entries are nonzero.

    State evolution maps tau^2 to mmse(tau^2) N/m. It falls to 0 only if that is below tau^2 everywhere.
    """
    return max(rate, *(mmse(rate, tau2) / tau2 for tau2 in np.geomspace(1e-5, 1, 80).tolist()))
