"""The weights of the rows, and the unpenalised part of a fit: the intercept and the covariates."""

from dataclasses import dataclass

from mpiamp.arrays import Array
from mpiamp.operators.adjusted import Weighting
from mpiamp.operators.block import Block
from mpiamp.problem.axis import Axis
from mpiamp.problem.reduction import Reduction


@dataclass(frozen=True)
class Fixed:
    """With C the covariates after a column of ones, or of zeros if no intercept is fitted: R C T = U.

    U has k orthonormal columns. Arrays are this rank's part, and those like y run over the m observed rows:
    the user's, less the absent ones, and repeated by their counts.

    Under the squared loss the Problem has only the m - k rows Q^H R A and Q^H R y of `reduction`, so that
    `shape[0]` is the evidence and its rows are independent. A method that needs the observed rows themselves,
    as a likelihood that is not Gaussian does, takes `Problem.on_observed_rows()`.
    """

    weighting: Weighting
    """R, from the user's rows to the observed ones. Its `factor` squared is each observed row's weight:
    a precision of mean 1, or under the logistic loss the exponent of the row's likelihood."""
    rows: Axis
    """The observed rows."""
    projected: Block
    """R A - U S."""
    reduction: Reduction | None
    """None if the Problem keeps the observed rows: under the logistic loss and the Huber lasso, if k is 0,
    and if U is only a constant, which the Problem's `means` then stand for."""
    basis: Array
    """U."""
    loadings: Array
    """S = U^H R A."""
    to_basis: Array
    """T."""
    coordinates: Array
    """U^H R y."""
    log_odds: float
    """What the weights of two classes add to the intercept that is fitted with `weighting`."""
