"""Weights, covariates and classes: what turns a problem that has them into one that has none."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.operators.adjusted import CANCELLED, Adjusted, Weighting, energies_of
from mpiamp.operators.block import Block
from mpiamp.operators.gram import Offset
from mpiamp.parallel.world import World
from mpiamp.problem.fixed import Fixed
from mpiamp.problem.inputs import as_covariates, rounding_error
from mpiamp.problem.problem import Problem
from mpiamp.problem.reduction import Reduction, products_with
from mpiamp.problem.standardise import Frame, Wishes, lay_out, require_in_range, standardise
from mpiamp.problem.watch import Watch
from mpiamp.problem.weights import exponents, precisions, require_hidden
from mpiamp.result import Split
from mpiamp.settings import Settings

_DEPENDENT = 1e-12
"""An eigenvalue of the covariates' correlations, over the largest, that is rounding error."""
_IN_SPAN = 1e-22
"""A share of a vector's energy that the covariates leave, below which it is rounding error."""


def adjust(
    observed: Block,
    given: Array,
    world: World,
    split: Split,
    settings: Settings,
    wishes: Wishes,
    watch: Watch,
) -> list[Problem]:
    """As `standardise`, for what `observe` gives if there are chosen rows, weights, covariates or classes.
    `Fixed` describes the outcome. Collective.

    Under the logistic loss y is left as -1 and 1, since it is not linear in the covariates.
    """
    frame, y, parts = lay_out(observed, given, world, split, wishes._replace(compact=False))
    rows, logistic = frame.rows, settings.loss == "logistic"
    y = _signs(y, world) if logistic else y
    weights, log_odds = _weights(y, frame, settings)
    factor, covariates = np.sqrt(weights), as_covariates(settings.covariates, len(given))
    weighted = Adjusted(observed, Weighting(len(given), np.arange(len(given)), factor))
    basis, to_basis = _orthonormal(covariates, factor, settings.intercept, frame)
    if rows.secret:
        require_hidden(weighted.weighting, basis, world)
    coordinates, left = _projected(factor * y, basis, frame)
    if basis.shape[1] > settings.intercept:
        _require_evidence(y, left, covariates, factor, settings.intercept, basis.shape[1], frame)

    constant = int(settings.intercept and settings.weights is None and not logistic)
    reduction = None
    # Only a squared loss is the same on rotated rows. Under the loss huber, auto's fits have that loss too.
    squared = not logistic and not (settings.loss == "huber" and settings.method == "lasso")
    if squared and constant < basis.shape[1] < rows.length:
        reduction = Reduction.without(basis, rows, world)
        left = reduction.reduce(left)
    explicit = all(part.explicit for part in parts)
    block, projected, loadings = _blocks(weighted, basis, reduction, frame, explicit, settings)

    left = y if logistic else left
    left = left.astype(given.dtype) if given.dtype == np.float32 and left.dtype.kind == "f" else left
    centred = bool(constant) and basis.shape[1] == 1
    problems = standardise(block, left.T, world, split, wishes._replace(intercept=centred), watch)
    shared = weighted.weighting, rows, projected, reduction, basis, loadings, to_basis
    return [
        replace(problem, fixed=Fixed(*shared, own, log_odds))
        for problem, own in zip(problems, coordinates, strict=True)
    ]


def _weights(y: Array, frame: Frame, settings: Settings) -> tuple[Array, float]:
    """Those that the methods use, and `Fixed.log_odds`."""
    if settings.weights is None:
        return np.ones(y.shape[1]), 0.0
    if settings.method == "lasso":
        return settings.weights, 0.0
    if settings.loss == "logistic":
        return exponents(settings.weights, y[0], settings.intercept, frame.rows, frame.world)
    return precisions(settings.weights, frame.rows), 0.0


def _orthonormal(covariates: Array, factor: Array, intercept: bool, frame: Frame) -> tuple[Array, Array]:
    """U and T of `Fixed`. Covariates that depend on each other share their effect."""
    rows, weights = frame.rows, factor**2
    given = factor[:, np.newaxis] * np.column_stack([np.full(len(factor), float(intercept)), covariates])
    to_basis = np.eye(given.shape[1], dtype=given.dtype)
    if intercept:
        to_basis[0, 1:] = -rows.total(weights @ covariates) / rows.total(weights.sum())
    before, after = (rows.total(np.sum(np.abs(each) ** 2, axis=0)) for each in (given, given @ to_basis))
    varies = after > _IN_SPAN * before
    to_basis = to_basis[:, varies] / np.sqrt(after[varies])
    basis = given @ to_basis
    for _ in range(2):  # A Gram matrix squares the condition number, and the second round repairs that.
        values, vectors = frame.world.settled(np.linalg.eigh(rows.total(basis.conj().T @ basis)))
        kept = values > _DEPENDENT * values.max(initial=0)
        # Where it can be, the root is symmetric: eigenvectors alone would turn with the rounding.
        root = (
            vectors[:, kept]
            / np.sqrt(values[kept])
            @ (vectors.conj().T if kept.all() else np.eye(kept.sum()))
        )
        basis, to_basis = basis @ root, to_basis @ root
    return basis, to_basis


def _projected(sides: Array, basis: Array, frame: Frame) -> tuple[Array, Array]:
    """The coordinates of a stack in the basis, and what is left of it."""
    coordinates = frame.rows.total(sides @ basis.conj())
    left = sides - coordinates @ basis.T
    after, before = frame.rows.total([np.vecdot(left, left).real, np.vecdot(sides, sides).real])
    left[after <= _IN_SPAN * before] = 0
    return coordinates, left


def _require_evidence(
    y: Array, left: Array, covariates: Array, factor: Array, intercept: bool, k: int, frame: Frame
) -> None:
    """Refuses covariates, of rank k with the intercept, that leave nothing from which to learn x."""

    def explains(some: Array, side: Array) -> bool:
        rest = _projected(factor * side[np.newaxis], _orthonormal(some, factor, intercept, frame)[0], frame)[
            1
        ]
        return not frame.rows.total(np.count_nonzero(rest))

    if k >= frame.rows.length:
        frame.world.refuse(
            f"the covariates{' and the intercept' * intercept} have as many independent columns as there are "
            f"rows, {k:,}, so they leave none for x. Does one of them hold a name or a code for each row?"
        )
    for side in np.flatnonzero(frame.rows.total(np.count_nonzero(left, axis=1)) == 0):
        if explains(covariates[:, :0], y[side]):
            continue  # y is constant, and x = 0 is right whatever the covariates.
        alone = (j for j in range(covariates.shape[1]) if explains(covariates[:, [j]], y[side]))
        column = next(alone, None)
        who = "the covariates explain" if column is None else f"covariate {column} (counting from 0) explains"
        what = "y" if len(y) == 1 else f"column {side} of y"
        frame.world.refuse(f"{who} {what} wholly, so nothing is left for x. Is y among the covariates?")


def _blocks(
    weighted: Adjusted,
    basis: Array,
    reduction: Reduction | None,
    frame: Frame,
    explicit: bool,
    settings: Settings,
) -> tuple[Block, Block, Array]:
    """The Problem's block, R A - U S, and S."""
    raw, rows, count = weighted.raw, frame.rows, weighted.shape[1]
    with np.errstate(all="ignore"):
        along = products_with(weighted, basis)
        energy = weighted.energies(np.ones(len(basis))) if explicit else np.zeros(count)
        first_row = rows.place(raw.shape[0]).start
        with frame.world.together():
            if not (np.isfinite(along).all() and np.isfinite(energy).all()):
                survey = raw.survey(np.zeros(raw.shape[0]))
                require_in_range(raw, survey, first_row, frame.columns.own.start)
    loadings, before, alive = rows.sum(along), rows.sum(energy), np.ones(count, bool)

    inner, vectors, terms, along, energy = (
        reduction.terms(weighted, along, energy) if reduction else (weighted, basis, loadings, along, energy)
    )
    if explicit:
        energy = energy - np.sum(terms.conj() * (2 * along - vectors.conj().T @ vectors @ terms), axis=0).real
        cancelled = frame.columns.agree(np.flatnonzero(rows.sum(energy) < CANCELLED * before))
        energy[cancelled] = energies_of(Adjusted(inner, None, Offset(vectors, terms)), cancelled)
        noise = max(_IN_SPAN, rounding_error(raw.dtype) ** 2)
        alive = frame.columns.agree(alive & ((rows.sum(energy) > noise * before) | (before == 0)))
    block: Block = Adjusted(inner, None, Offset(vectors, terms, along), alive, np.maximum(energy, 0))
    if not explicit:
        block = _by_products(block, np.result_type(raw.dtype, basis) if basis.shape[1] else raw.dtype)
        block = block.without_norms() if settings.method == "lasso" and not settings.scale_columns else block
    return block, Adjusted(weighted, None, Offset(basis, loadings), alive), loadings


def _by_products(block: Block, dtype: np.dtype) -> Block:
    """An operator's column norms can only be estimated, which its own kind of block does."""
    from mpiamp.operators.matrix_free import MatrixFreeBlock

    products: Any = SimpleNamespace(
        shape=block.shape, dtype=dtype, groups=block.groups, context=block.context
    )
    products.matvec, products.rmatvec = block.forward, block.adjoint
    operator = MatrixFreeBlock(products)
    operator.paired = block.paired
    return operator


def _signs(y: Array, world: World) -> Array:
    """1 for the larger of each side's two values, and -1 for the other."""
    if y.dtype.kind == "c":
        world.refuse("the loss logistic needs a real A and y")
    signs = np.empty_like(y)
    for own, out in zip(y, signs, strict=True):
        values = np.unique(world.concatenate(np.unique(own)[:3]))
        if len(values) == 1:
            world.refuse(
                f"the loss logistic needs two classes, but y holds only one class: it is always {values[0]:g}"
            )
        if len(values) > 2:
            shown = ", ".join(f"{value:g}" for value in values[:3])
            world.refuse(f"the loss logistic needs two classes, but y takes more values, such as {shown}")
        out[:] = np.where(own == values[1], 1, -1)
    return signs
