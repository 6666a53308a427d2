"""A prior of its own for each group of coefficients."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser, Posterior
from mpiamp.denoisers.small_groups import SmallGroups

OWN_SHAPE_FROM = 256
"""A smaller group would fit Gaussians to its own noise, so the small groups share theirs."""


class Grouping(NamedTuple):
    which: Array
    """The group of each of this rank's entries, as a place in `labels`."""
    labels: list[Any]
    """Of all groups. Replicated."""
    sizes: Array
    """Over all of x. Replicated."""


class Grouped(Denoiser):
    """One mixture from `make` for each large group, and one for all the small ones.

    Every rank keeps every group's prior and reports statistics for all, even those it holds nothing of.
    """

    bayesian = positional = True

    def __init__(self, grouping: Grouping, make: Callable[[], Denoiser], learn_rate: bool) -> None:
        self._grouping = grouping
        self._large = large = grouping.sizes >= OWN_SHAPE_FROM
        self._members = [make() for _ in range(large.sum())]
        if not large.all():
            own = grouping.which[~large[grouping.which]]
            small = SmallGroups(make(), (np.cumsum(~large) - 1)[own], grouping.sizes[~large], learn_rate)
            self._members.append(small)
        self.learns = self._members[0].learns
        # Each member has as many statistics for `learn` as it has parameters.
        self._slots = _slices([len(member.parameters) for member in self._members])

        member = np.where(large, np.cumsum(large) - 1, large.sum())[grouping.which]
        self._places = _slices(np.bincount(member, minlength=len(self._members)).tolist())
        self._order = self._inverse = None
        if np.any(member[:-1] > member[1:]):
            self._order = np.argsort(member, kind="stable")
            self._inverse = np.empty_like(self._order)
            self._inverse[self._order] = np.arange(len(member))

    def apply(self, f: Array, tau2: float) -> tuple[Array, Array]:
        x, slopes, sums = np.empty_like(f), 0.0, np.zeros(self._slots[-1].stop)
        for member, slot, place, own in self._parts(f):
            x[place], statistics = member.apply(own, tau2)
            slopes, sums[slot] = slopes + statistics[0], statistics[1:]
        return self._unsorted(x), np.append(slopes, sums)

    def posterior(self, f: Array, tau2: float) -> Posterior:
        both = np.empty((2, len(f)))
        for member, _, place, own in self._parts(f):
            both[:, place] = member.posterior(own, tau2)
        return Posterior(*map(self._unsorted, both))

    def learn(self, statistics: Array, tau2: float) -> None:
        for member, slot in zip(self._members, self._slots, strict=True):
            member.learn(statistics[slot.start : slot.stop + 1], tau2)  # Its first entry is not looked at.

    @property
    def parameters(self) -> Array:
        return np.concatenate([member.parameters for member in self._members])

    @parameters.setter
    def parameters(self, values: Array) -> None:
        for member, slot in zip(self._members, self._slots, strict=True):
            member.parameters = values[slot]

    def describe(self, unit: float) -> dict[str, Any]:
        _, labels, sizes = self._grouping
        priors = [member.describe(unit) for member in self._members]
        shared = {} if self._large.all() else priors.pop()
        own, rates = iter(priors), iter(shared.pop("rates", ()))
        groups = [
            {"label": label, "size": size, **(next(own) if large else {"rate": next(rates)})}
            for label, size, large in zip(labels, sizes.tolist(), self._large, strict=True)
        ]
        rate = float(np.average([group["rate"] for group in groups], weights=sizes))
        return shared | {"rate": rate, "groups": groups}

    def _parts(self, f: Array) -> Iterator[tuple[Denoiser, slice, slice, Array]]:
        """Each member with entries on this rank, its slot, its place in the sorted f, and that part of f."""
        if self._order is not None:
            f = f.take(self._order)
        for member, slot, place in zip(self._members, self._slots, self._places, strict=True):
            if place.start < place.stop:
                yield member, slot, place, f[place]

    def _unsorted(self, values: Array) -> Array:
        return values if self._inverse is None else values.take(self._inverse)


def _slices(lengths: list[int]) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise(np.cumsum([0, *lengths]).tolist())]
