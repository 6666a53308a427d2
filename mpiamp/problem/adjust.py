"""Weights, covariates and classes: what turns a problem that has them into one that has none."""

from __future__ import annotations

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.operators.adjusted import Adjusted, Weighting
from mpiamp.operators.block import Block
from mpiamp.parallel.world import World
from mpiamp.problem.fixed import Fixed
from mpiamp.problem.inputs import as_covariates, as_weights, rounding_error
from mpiamp.problem.problem import Problem
from mpiamp.problem.standardise import Frame, Wishes, lay_out, require_in_range, standardise
from mpiamp.problem.watch import Watch
from mpiamp.result import Split
from mpiamp.settings import Settings

_MOST_COPIES = 16
"""Whole weights repeat their rows while that makes, on average, no more copies of each than this."""
_DEPENDENT = 1e-12
"""An eigenvalue of the covariates' correlations, over the largest, that is rounding error."""
_CANCELLED, _IN_SPAN = 1e-6, 1e-22
"""Shares of a column's energy that the covariates leave: below the first it is found from the entries, and
not as a difference; below the second it is rounding error."""


def adjust(
    raw: Block, given: Array, world: World, split: Split, settings: Settings, wishes: Wishes, watch: Watch
) -> list[Problem]:
    """As `standardise`, for settings with weights, covariates or a logistic loss. Collective.

    Under that loss y is left as -1 and 1, since it is not linear in the covariates.
    """
    with world.together():
        weights, covariates = (
            as_weights(settings.weights, len(given)),
            as_covariates(settings.covariates, len(given)),
        )
        used = weights > 0
        given, covariates = (np.where(used, each.T, 0).T for each in (given, covariates))
        if not np.isfinite(covariates).all():
            row, column = np.argwhere(~np.isfinite(covariates))[0]
            raise InputError(
                f"covariates hold {covariates[row, column]} at row {row}, column {column} (counting from 0)"
            )
    frame, y, _ = lay_out(raw, given, world, split, wishes._replace(compact=False))
    _require_alike(weights, covariates, world, split)
    rows, weighting = frame.rows, _weighting(weights, frame)
    basis, to_basis = _orthonormal(covariates, weighting, settings.intercept, frame)
    block, loadings = _adjusted(frame, weighting, basis)

    weighted = weighting.forward(y)
    coordinates = rows.total(weighted @ basis.conj())
    if logistic := settings.loss == "logistic":
        left = _signs(y[:, weighting.index], world)
    else:
        left = weighted - coordinates @ basis.T
        after, before = rows.total([np.vecdot(left, left).real, np.vecdot(weighted, weighted).real])
        left[after <= _IN_SPAN * before] = 0
        left = left.astype(given.dtype) if given.dtype == np.float32 and left.dtype.kind == "f" else left
    centred = settings.intercept and not logistic and not rows.total(np.count_nonzero(weighting.factor != 1))
    if settings.loss == "huber" and basis.shape[1] > centred:
        world.refuse(
            "the loss huber cannot be used with covariates, nor with an intercept under fractional weights"
        )
    problems = standardise(block, left.T, world, split, wishes._replace(intercept=centred), watch)
    return [
        replace(problem, fixed=Fixed(weighting, basis, loadings, to_basis, own))
        for problem, own in zip(problems, coordinates, strict=True)
    ]


def _require_alike(weights: Array, covariates: Array, world: World, split: Split) -> None:
    if len(set(world.each(covariates.shape[1] * 2 + (covariates.dtype.kind == "c")))) > 1:
        world.refuse("the ranks hold different numbers or types of covariates")
    for name, own in (("weights", weights), ("covariates", covariates)) if split == "columns" else ():
        if world.any(not np.array_equal(world.broadcast(own), own)):
            world.refuse(f"split by columns, all ranks need the same {name}")


def _weighting(weights: Array, frame: Frame) -> Weighting:
    """Whole weights repeat their rows, so that every method counts them as it would those rows."""
    used = np.flatnonzero(weights)
    count, total, fractions = frame.rows.total([len(used), weights.sum(), np.count_nonzero(weights % 1)])
    if not count:
        frame.world.refuse("the weights are all zero, so no row is left")
    if fractions or total > _MOST_COPIES * count:
        return Weighting(len(weights), used, np.sqrt(weights[used]))
    index = np.repeat(np.arange(len(weights)), weights.astype(np.int64))
    return Weighting(len(weights), index, np.ones(len(index)))


def _orthonormal(
    covariates: Array, weighting: Weighting, intercept: bool, frame: Frame
) -> tuple[Array, Array]:
    """U and T of `Fixed`. Covariates that depend on each other share their effect."""
    rows, weights = frame.rows, weighting.weights
    given = weighting.forward(np.column_stack([np.full(len(covariates), float(intercept)), covariates]).T).T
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


def _adjusted(frame: Frame, weighting: Weighting, basis: Array) -> tuple[Block, Array]:
    """The block, and S."""
    raw, rows, (_, count) = frame.raw, frame.rows, frame.raw.shape
    with np.errstate(all="ignore"):
        vectors = weighting.adjoint(basis.T).astype(np.result_type(basis, frame.dtype))
        own = raw.adjoint(vectors).conj() if len(vectors) else np.zeros((0, count))
        whole = raw.energies(weighting.weights) if raw.explicit else np.zeros(count)
        with frame.world.together():
            if not (np.isfinite(own).all() and np.isfinite(whole).all()):
                require_in_range(frame, raw.survey(np.zeros(raw.shape[0])))
    loadings, alive = rows.sum(own), np.ones(count, bool)
    energy = whole - np.sum(loadings.conj() * (2 * own - basis.conj().T @ basis @ loadings), axis=0).real
    block = Adjusted(raw, weighting, basis, loadings, energy, alive)
    if frame.world.any(not raw.explicit):
        return _by_products(block, np.result_type(raw.dtype, basis)), loadings
    before = rows.sum(whole)
    for column in frame.columns.agree(np.flatnonzero(rows.sum(energy) < _CANCELLED * before)):
        energy[column] = np.sum(np.abs(block.panel(slice(None), np.array([column]))) ** 2)
    noise = max(_IN_SPAN, rounding_error(raw.dtype) ** 2)
    alive[:] = frame.columns.agree(rows.sum(energy) > noise * before)
    return block, loadings


def _by_products(block: Adjusted, dtype: np.dtype) -> Block:
    """An operator's column norms can only be estimated, which its own kind of block does."""
    from mpiamp.operators.matrix_free import MatrixFreeBlock

    products: Any = SimpleNamespace(shape=block.shape, dtype=dtype, groups=block.groups)
    products.matvec, products.rmatvec = block.forward, block.adjoint
    return MatrixFreeBlock(products)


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
