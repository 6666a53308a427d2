"""How much evidence weighted rows hold, and whether they single out a private row. All is collective."""

import math

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.adjusted import Weighting
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis

_CONCENTRATED = 0.999
"""A vector with this share of its energy in two rows gives a product that shows those rows to within 3%."""
_DEPENDENT = 1e-10
"""A singular value of unit columns that is rounding error."""


def precisions(weights: Array, rows: Axis) -> Array:
    """The weights with a mean of 1, so that each row counts once."""
    relative = weights / rows.cut(weights, 1)
    return relative * (rows.length / rows.total(relative.sum()))


def exponents(weights: Array, signs: Array, intercept: bool, rows: Axis, world: World) -> tuple[Array, float]:
    """The exponent of each row's likelihood under the logistic loss, and the log odds to add to the fit.

    The exponents sum to Kish's effective sample size. With an intercept they do so within each class: a
    factor on a whole class changes only the intercept of a logistic model (Prentice and Pyke), so it is
    applied there, and costs no evidence.
    """
    scaled, logs = np.empty_like(weights), []
    for own in (signs > 0, signs < 0) if intercept else (signs != 0,):
        largest = max(world.each(float(weights[own].max(initial=0))))
        relative = weights[own] / largest
        total, squares = rows.total([relative.sum(), relative @ relative]).tolist()
        scaled[own] = relative * (total / squares)
        logs.append(math.log(largest * squares / total))
    return scaled, logs[0] - logs[-1]


def require_hidden(weighting: Weighting, basis: Array, world: World) -> None:
    """Refuses weights and covariates whose products with A would show one or two of a rank's rows.

    A rank sends the products of R A with the basis, with a constant, and with R y.
    """
    sent = weighting.adjoint(np.vstack([basis.T, np.ones(len(basis))])).T
    exposed = _in_two_rows(sent) or _in_two_rows(weighting.weights[:, np.newaxis])
    if any(ranks := world.each(int(exposed))):
        world.refuse(
            f"the covariates, weights or counts single out only one or two of rank {ranks.index(1)}'s rows, "
            "which their products with A would give away, so A cannot stay private. Merge a rare category "
            "with another, or permit pooling with --no-private"
        )


def _in_two_rows(vectors: Array) -> bool:
    """Whether some combination of those columns is all but zero outside two rows. Not collective.

    The share of its energy that those rows can hold is the larger eigenvalue of their part of the hat matrix.
    """
    norms = np.linalg.norm(vectors, axis=0)
    if not norms.any():
        return False
    left, values, _ = np.linalg.svd(vectors / np.maximum(norms, _DEPENDENT * norms.max()), False)
    span = left[:, values > _DEPENDENT]
    leverage = np.sum(np.abs(span) ** 2, axis=1)
    for row in np.flatnonzero(leverage >= _CONCENTRATED / 2):
        cross = np.abs(span @ span[row].conj())
        cross[row] = 0
        shares = (leverage[row] + leverage) / 2 + np.hypot((leverage[row] - leverage) / 2, cross)
        if shares.max() >= _CONCENTRATED:
            return True
    return False
