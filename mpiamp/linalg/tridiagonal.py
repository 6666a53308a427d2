"""A Gram matrix G as Q T Q^H, where Q is unitary and T is real and tridiagonal.

That serves every ridge as eigenvectors would, in a time that is linear in the size of T. It takes less work
than they do, the ranks share that work, and a signal can end it.
"""

import numpy as np

from mpiamp.arrays import Array, as_reals, cut
from mpiamp.machine.kernels import native
from mpiamp.machine.products import add_inner_products, inner_products
from mpiamp.operators.dense import DenseBlock
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.problem.watch import Watch

_FEWEST_SHARED = 800
"""Ranks meet once for each row. On fewer rows that takes longer than rank 0 needs for all of the work."""
_REFLECTORS = 96
"""So many are applied to Q together, and then the clock is read."""
_ROWS = 384
"""So many rows of Q are updated at a time, so that they stay in cache."""
_NEGLIGIBLE = 1e-13
"""An eigenvalue this far below the largest is rounding error."""


def copies_held(length: int, ranks: int) -> float:
    """G and a rank's share of the triangle that is reduced, in matrices of the size of G."""
    return 1 + 0.5 / _sharers(length, ranks)


def _sharers(length: int, ranks: int) -> int:
    return ranks if length >= _FEWEST_SHARED else 1


class Tridiagonal:
    """Every rank passes the same G, and keeps T. Its rows of Q overwrite those of G. Vectors are replicated.

    Making one, `analyse` and `synthesise` are collective.
    """

    def __init__(self, world: World, gram: Array, watch: Watch) -> None:
        self._world, self.length = world, len(gram)
        team = world if _sharers(self.length, world.size) > 1 else World()
        takes_part = world.rank < team.size
        self._own = own_range(self.length, team.rank, team.size) if takes_part else slice(0, 0)
        bands = np.zeros((2, self.length), gram.dtype)
        if takes_part:
            _reduce(team, gram, self._own, bands, watch if team.size == world.size else Watch(team, None))
        bands = world.broadcast(bands)
        # The phases of the entries beside the diagonal move into Q.
        gram[self._own] *= np.cumprod(np.where(bands[1], np.sign(bands[1]), 1))
        self._q = DenseBlock(gram[self._own])
        self._bands = np.array([bands[0].real, np.abs(bands[1])])
        self.trace = float(self._bands[0].sum())
        # Gershgorin's bound stands for the largest eigenvalue. The floor rises until none is far below 0.
        floors = _NEGLIGIBLE * max(self.times(np.ones(self.length)).max(), 1) * 10.0 ** np.arange(14)
        self.floor: float = world.settled(floors[np.argmin(self.count_below(-floors / 4))].item())
        """The size of rounding errors in the eigenvalues. It is added to every ridge."""
        self.rank: int = world.settled(self.length - int(self.count_below(np.array([self.floor]))[0]))
        """The number of eigenvalues above it."""

    def analyse(self, vector: Array) -> Array:
        """Q^H vector, without its part in the null space."""
        along = self._world.sum(self._q.adjoint(vector[self._own]))
        # floor (T + floor I)^-1 is near 1 on the null space, and near 0 elsewhere.
        return np.asarray(along - self.floor**2 * self.solve(self.solve(along, 0.0), 0.0))

    def synthesise(self, stack: Array) -> Array:
        """Q times a vector, or times each of a stack."""
        return self._world.concatenate(self._q.forward(stack).T).T

    def times(self, vector: Array) -> Array:
        """T vector."""
        diagonal, beside = self._bands[0], self._bands[1, 1:]
        product = diagonal * vector
        product[1:] += beside * vector[:-1]
        product[:-1] += beside * vector[1:]
        return np.asarray(product)

    def solve(self, vector: Array, ridges: float | Array) -> Array:
        """(T + ridge I)^-1 vector, for one ridge or as a stack."""
        shifts = np.asarray(ridges + self.floor)
        out = np.empty((*shifts.shape, self.length), vector.dtype)
        native.solve_tridiagonal(self._bands, shifts, _as_rows(vector), as_reals(out))
        return out

    def sums(self, ridges: Array, a: Array, b: Array) -> Array:
        """For R = (T + ridge I)^-1 outside the null space: -log det R, its trace, b^H R a and b^H R^2 a."""
        sums = self._sums(shifts := ridges + self.floor, a, b)[1:]
        if null := self.length - self.rank:
            sums[:2] -= null * np.array([np.log(shifts), 1 / shifts])
        return sums

    def freedom(self, ridge: float) -> float:
        """The trace of T (T + ridge I)^-1."""
        trace = self.sums(np.array([ridge]), nothing := np.zeros(self.length), nothing)[1].item()
        return float(self.rank - (ridge + self.floor) * trace)

    def count_below(self, values: Array) -> Array:
        """The number of eigenvalues below each, by Sylvester's law of inertia."""
        return np.asarray(self._sums(-values, nothing := np.zeros(self.length), nothing)[0])

    def _sums(self, shifts: Array, a: Array, b: Array) -> Array:
        native.resolvent_sums(
            self._bands, shifts, _as_rows(a), _as_rows(b), out := np.empty((5, len(shifts)))
        )
        return out


def _reduce(team: World, gram: Array, own: slice, bands: Array, watch: Watch) -> None:
    """Fills `bands` with the diagonal and the entries left of it, and those rows of `gram` with Q."""
    kind = native.ComplexReduction if gram.dtype.kind == "c" else native.RealReduction
    reduction, message = kind(gram, team.rank, team.size), np.pad(gram[-1], (0, len(gram)))
    (q := gram[own]).fill(0)
    np.fill_diagonal(q[:, own], 1)
    for top in range(len(gram), 0, -_REFLECTORS):
        watch.check()
        reflectors = np.zeros((min(top, _REFLECTORS), top), gram.dtype)
        if team.size == 1:
            reduction.advance(message, reflectors, bands)
        else:
            for step in range(len(reflectors)):
                reduction.advance(message, reflectors[step : step + 1], bands)
                message = team.sum(message[: 2 * (top - step - 1)])
        # The product of the reflections is I - U S^-1 U^H (Puglisi), where U has the reflectors as columns.
        overlaps = np.triu(inner_products(reflectors, reflectors), 1) + np.eye(len(reflectors))
        weighted = inner_products(reflectors.T, -np.linalg.inv(overlaps))
        for rows in cut(slice(0, len(q)), _ROWS):
            part = q[rows, :top]
            add_inner_products(inner_products(part, reflectors.conj()), weighted, part)


def _as_rows(vector: Array) -> Array:
    return as_reals(vector[:, np.newaxis])
