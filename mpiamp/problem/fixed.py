"""The unpenalised part of a fit: the intercept and the covariates."""

from __future__ import annotations

from dataclasses import dataclass

from mpiamp.arrays import Array
from mpiamp.operators.adjusted import Weighting


@dataclass(frozen=True)
class Fixed:
    """With C the covariates after a column of ones, or of zeros if no intercept is fitted: R C T = U.

    R, U and S are those of `Adjusted`, and arrays are this rank's part of them.
    """

    weighting: Weighting
    basis: Array
    """U."""
    loadings: Array
    """S."""
    to_basis: Array
    """T."""
    coordinates: Array
    """U^H R y."""
