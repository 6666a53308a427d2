"""Columns that y cannot tell from one in the answer. Products alone tell. Everything is collective."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mpiamp.arrays import Array, squares
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Reference
from mpiamp.problem.problem import Problem
from mpiamp.solvers.traits import DETECTABLE

_PROBES = 20
"""Random vectors. Their products with a column are its sketch."""
_PROBE_LAG = 1009
"""Each is the last one shifted by so many rows, which is beyond the width of a smooth column's features."""
_ALIKE = 0.9
"""The sketches of unrelated columns have such a squared cosine once in 10^10 times."""
_MOST = 400
"""The largest entries of x, for which duplicates are sought. Smaller ones add little error."""
_PAIRS_AT_A_TIME = 1 << 18
"""Their cosines stay in cache."""
_FEW_COLUMNS = 2000
"""Up to so many, sketching all columns costs less than screening them."""
_NEAR = 0.6
"""A duplicate's product with the signed sum of the columns in use is near 1, and above this."""
_CANDIDATES = 10
"""For each entry, so many columns pass the screen at most."""
_ROWS_PER_PROBE = 4
"""On a private rank with fewer rows, the probes would come close to giving its entries away."""
SPLIT = 0.9
"""A large entry with a lower probability may be sharing it with a duplicate."""
_CERTAIN = 0.999
"""A sampler that has compared a column with its duplicate gives it a lower probability."""
_INDISTINCT = 0.5
"""A move that changes the fit's energy by this share of the noise hardly ever has odds beyond `SPLIT`."""


def with_duplicates(problem: Problem, reference: Reference) -> Reference:
    """The reference of a sampler that has compared all columns, with its pairs named."""
    if reference.posterior is None:
        return reference
    unsure = reference.posterior.support_probability < SPLIT
    return reference._replace(duplicates=ambiguous(problem, reference.x * unsure, reference.noise)[0])


def shared_with_duplicates(problem: Problem, reference: Reference) -> Reference:
    """For a sampler that compares columns only within a panel: a duplicate elsewhere gets half of an effect.

    Private ranks cannot pass an entry of x, so there only its probability and its error change.
    """
    assert reference.posterior is not None
    x, (variance, probability), columns = reference.x, reference.posterior, problem.columns
    pairs, apart = ambiguous(problem, x, reference.noise)
    # Within a panel too, the rounding of its Gram matrix can hold a large effect to one of two equal columns.
    equal = squares(np.atleast_2d(x)).sum(axis=0) * apart < _INDISTINCT * reference.noise
    unseen = movable(squares(x), apart, reference.noise) * (probability > np.where(equal, SPLIT, _CERTAIN))
    if not (pairs and columns.total(np.count_nonzero(unseen))):
        return reference._replace(duplicates=pairs)
    moved = np.atleast_2d(unseen).any(axis=0)
    probability = probability / (1 + moved)
    if not problem.private:
        products = np.atleast_2d(problem.correlation)[0]
        x, unseen, probability, moved, products = (
            columns.gather(np.transpose(each)).copy()
            for each in (x, unseen / 4, probability, moved, products)
        )
        for one, other in (pair for pair in pairs if moved[list(pair)].any()):
            phase = np.sign(
                products[other] * products[one].conj()
            )  # Equal columns have equal products with y.
            x[one] = (x[one] + x[other] * phase.conj()) / 2
            x[other], unseen[[one, other]], probability[[one, other]] = x[one] * phase, squares(x[one]), 1 / 2
        x, unseen, probability = (each[columns.own].T for each in (x, unseen, probability))
    extra, named = problem.relative_error(unseen, x), {column for pair in pairs for column in pair}
    return reference._replace(
        x=x,
        nmse=reference.nmse + extra,
        tail=reference.tail + 2 * extra,
        posterior=Posterior(variance + unseen, probability),
        credible_sets=reference.credible_sets
        and [own for own in reference.credible_sets if own[1:] or own[0] not in named],
        duplicates=pairs,
    )


def ambiguous(
    problem: Problem, x: Array, noise: float, gradient: Array | None = None
) -> tuple[tuple[tuple[int, int], ...], Array]:
    """Pairs of columns of the whole A, largest entry first, between which an entry of x could move unseen.
    And for each local entry that stands out of the noise, the share of its column that no other one
    mimics.

    A lasso's `gradient` is as large on a duplicate as on the column itself, which saves the search.
    """
    columns, sizes = problem.columns, squares(x) if x.ndim == 1 else squares(x).sum(axis=0)
    index, own = np.flatnonzero(sizes > DETECTABLE * noise), np.ones(len(sizes))
    index = columns.agree(index[np.argsort(-sizes[index], kind="stable")[:_MOST]])
    if len(columns.lengths) > 1 and columns.count(index) > _MOST:
        index = index[sizes[index] >= columns.cut(sizes[index], _MOST)]
    fewest = min(filter(None, problem.rows.lengths))
    exposed = problem.private and fewest < _ROWS_PER_PROBE * _PROBES
    if exposed or not columns.count(index) or problem.shape[0] < _PROBES:
        return (), own
    if problem.shape[1] <= _FEW_COLUMNS:
        near, sketches = np.arange(len(sizes)), problem.once(_sketches)
    else:
        if gradient is None:
            near = _near_span(problem, index)
        else:
            near = _largest(problem, np.abs(gradient), 2 * columns.count(index))
        near = np.sort(problem.covered(np.union1d(index, near)))
        # A few dense columns at a time can be copied, where all would need a pass over A.
        parts = np.array_split(near, 1 if problem.thin else 1 + len(near) // _MOST)
        sketches = np.concatenate([_sketches(problem.restricted(part)) for part in parts])
    # Which columns these are, and their entries of x, stay on their rank.
    own_sketches, place = np.searchsorted(near, index), columns.place(len(index))
    wanted = columns.gather_product(sketches[own_sketches])
    cosines, partners, itself = (
        np.zeros(len(wanted)),
        np.zeros(len(wanted), np.int64),
        np.full(len(wanted), -1),
    )
    itself[place], step = own_sketches, max(_PAIRS_AT_A_TIME // max(len(sketches), 1), 1)
    for part in (slice(first, first + step) for first in range(0, len(wanted) if len(sketches) else 0, step)):
        shared = np.abs(wanted[part] @ sketches.conj().T)
        rows = np.arange(len(shared))
        shared[rows, itself[part]] *= itself[part] < 0
        best = shared.argmax(axis=1)
        cosines[part], partners[part] = shared[rows, best], near[best] + columns.own.start
    cosines, partners = (columns.gather_product(each[np.newaxis])[:, place] for each in (cosines, partners))
    partners, own[index] = (
        partners[cosines.argmax(axis=0), np.arange(len(index))],
        1 - cosines.max(axis=0) ** 2,
    )
    unseen = movable(sizes[index], own[index], noise) > 0
    pairs = columns.gather_product(np.sort([index + columns.own.start, partners], axis=0).T[unseen])
    return tuple(dict.fromkeys(map(tuple, pairs.tolist()))), own


def _largest(problem: Problem, values: Array, count: int) -> Array:
    """The places of this rank's values among the `count` largest of all ranks'."""
    index = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return index[values[index] >= problem.columns.cut(values[index], count)]


def _near_span(problem: Problem, index: Array) -> Array:
    """The local columns that may mimic one of those. Each such has a product near 1 with their signed sum."""
    signs = np.zeros((2, problem.block.shape[1]), problem.y.dtype)
    signs[:, index] = np.sign(np.sin(np.outer([1.0, 2.0], (index + problem.columns.own.start + 1.0) ** 2)))
    rough, nothing = problem.roughly(), np.zeros(problem.block.shape[0], problem.y.dtype)
    products = np.maximum(*(np.abs(rough.residual_and_gradient(each, nothing)[1]) for each in signs))
    near = np.flatnonzero(products > _NEAR)
    return near[_largest(problem, -np.abs(products[near] - 1), _CANDIDATES * problem.columns.count(index))]


def _sketches(problem: Problem) -> Array:
    """For each local column, its products with some random vectors, as a unit vector."""
    # They are windows on one random sequence, and so take the time and the memory of a single vector.
    m, dtype = problem.shape[0], problem.y.dtype
    sequence = np.random.default_rng(0).uniform(-1, 1, m + (_PROBES - 1) * _PROBE_LAG).astype(dtype)
    probes = sliding_window_view(sequence, m)[::_PROBE_LAG, problem.rows.own]
    sketches = problem.adjoint(probes if problem.thin else probes.copy()).T
    return np.asarray(sketches / (np.linalg.norm(sketches, axis=1, keepdims=True) + 1e-300))


def movable(sizes: Array, apart: Array | float, noise: float) -> Array:
    """Those squares of x that could move to a duplicate unseen, and zeros. Not collective."""
    return np.asarray(sizes * ((apart < 1 - _ALIKE) & (sizes * (apart - 1e-12) < DETECTABLE * noise)))
