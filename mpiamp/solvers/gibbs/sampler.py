"""Gibbs sampling. An iteration is one sweep:

    target ~ the likelihood: y itself, or a latent value for each row
    x_j    ~ p(x_j | the other effects), for each column in turn, with jumps between look-alike columns
    prior, noise ~ p(. | x)

The answer is the mean over the sweeps after the burn-in.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Posterior
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State, unpack
from mpiamp.result import Status
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.gibbs.credible import credible_sets
from mpiamp.solvers.gibbs.design import Design
from mpiamp.solvers.gibbs.likelihood import Gaussian, Probit, ProbitSites, Summary, Target
from mpiamp.solvers.gibbs.lookalikes import Sample, row_order
from mpiamp.solvers.gibbs.panels import Draw, Panels
from mpiamp.solvers.gibbs.prior import Mixture
from mpiamp.solvers.gibbs.tally import BATCHES, BURN_IN, Batch, Tally
from mpiamp.solvers.iteration import Iterate, Iteration

_FEWEST_SWEEPS, _FEWEST_IF_CHEAP, _CHEAP_ENTRIES = 160, 600, 1 << 22
"""The first settles predictions. Probabilities gain from more, which an A of so few entries can afford, as
it can the exact chain for two classes."""
_FEWEST_FOR_CLASSES = 400
"""A class tells less than a number, so less of a draw is signal."""
_WORTHWHILE = 0.003
"""The chain ends once _FEWEST_SWEEPS more would cut the squared error of predictions by less than this
share, under the default `tol`."""
_NOTICEABLE = 2.0
"""Standard errors. Smaller effects, which a dense signal has everywhere, do not make a credible set."""
_LEAST_NOISE_IF_TENTATIVE = 0.02
"""With less of y's variance in the noise, single effects hardly move, and other methods can find x
exactly."""
_MOST_STARTERS = 8
"""Effects with which a chain starts. Each costs a pass over A."""
_MOST_ANCHORS = 64
"""So many of the largest effects get a panel of their look-alikes, wherever in A those lie."""


@dataclass(frozen=True)
class _Chain:
    x: Array
    classes: Array
    prior: Mixture
    target: Target
    tally: Tally
    groups: Array
    """The further panels, as rows that are padded with -1."""


class _Means(NamedTuple):
    """Over the sweeps after the burn-in."""

    total: Batch
    noise: float
    prior: Mixture
    variance: float
    """Of the fit, in an average row."""
    summary: Summary


class Gibbs(Iteration[Iterate]):
    name, limit = "gibbs", 6400
    _chain: _Chain
    _draw: Draw
    _fit: Array
    """B x, for the chain's x."""

    def __init__(self, problem: Problem, settings: Settings, tentative: bool = False) -> None:
        if flaw := _unfit(problem):
            problem.world.refuse(flaw)
        super().__init__(problem := problem.on_observed_rows().with_column_means(), settings, tentative)
        self._design = design = problem.once("design", lambda: Design(problem))
        self._panels, order = problem.once("panels", lambda: Panels(design)), row_order(problem)
        self._sample, self._live = Sample(design, order), int(np.count_nonzero(self._panels.energies))
        m, n = problem.shape
        cheap = m * n <= _CHEAP_ENTRIES
        self._likelihood = (
            (Probit if cheap else ProbitSites)(problem, order)
            if settings.loss == "logistic"
            else Gaussian(problem, design, settings)
        )
        self.y_norm, self._fewest = self._likelihood.y_norm, _FEWEST_IF_CHEAP if cheap else _FEWEST_SWEEPS
        if settings.loss == "logistic":
            self._fewest = max(self._fewest, _FEWEST_FOR_CLASSES)
        start = (self._likelihood.first, Tally(self._fewest // BATCHES))
        no_groups = np.empty((0, self._panels.width), np.int64)
        self._go_on_from(
            _Chain(
                np.zeros(n),
                np.zeros(n, np.int8),
                Mixture.first(m, max(self._live, 1), self._likelihood.unit),
                *start,
                no_groups,
            )
        )

    def first(self) -> Iterate:
        return Iterate(self.problem.zeros(), self.y_norm, math.inf, math.inf)

    def advance(self, old: Iterate, damping: float) -> Iterate:
        problem, design, likelihood, chain = self.problem, self._design, self._likelihood, self._chain
        if (tally := chain.tally).count == BURN_IN * self._fewest:
            chain = self._with_groups(chain)  # The moves are fixed once the burn-in is over.
        random = np.random.default_rng([self.settings.seed, self.count])
        if not tally.count and self.settings.loss != "logistic":
            self._go_on_from(chain := self._with_strongest(chain))
        given = likelihood.target(chain.target, self._fit, random)
        target, noise, coordinates = given.values, given.noise, given.coordinates
        draw = self._panels.sweep(self._draw, target, chain.prior, noise, int(random.integers(1 << 63)))
        fit = design.fit(draw.product, design.along(draw.x))

        prior, factor = chain.prior.drawn(draw.x, draw.classes, self._live, random), 1.0
        size, overlap = problem.rows.total([energy(fit), fit @ target]).tolist()
        if draw.classes.any() and size > 0:
            prior, factor = prior.stretched(overlap / size, math.sqrt(noise / size), random)
        x, fit = factor * draw.x, factor * fit
        noise = likelihood.noise(misfit := problem.norm(target - fit) ** 2, noise, random)

        if self.tentative and noise < _LEAST_NOISE_IF_TENTATIVE:
            return replace(old, residual=math.inf)

        scalars = np.concatenate([[noise, prior.scale], prior.shares, coordinates])
        support = np.abs(x) * np.sqrt(self._panels.energies) > _NOTICEABLE * math.sqrt(noise)
        tally = tally.plus(draw.moments, likelihood.tracked(fit, coordinates), scalars, support)
        self._chain = _Chain(x, draw.classes, prior, replace(given, noise=noise), tally, chain.groups)
        self._draw, self._fit = draw._replace(x=x, product=factor * draw.product), fit
        if tally.count % tally.length and tally.count.bit_count() > 1:
            return replace(old, step=math.inf)
        means = self._means()
        estimate = means.summary.factor * means.total.moments[0, problem.columns.own] / means.total.count
        return Iterate(estimate, means.summary.residual, self._step(means), misfit)

    def yardstick(self, now: Iterate) -> float:
        return 1.0

    def memory(self) -> _Chain:
        return self._chain

    def recall(self, state: State) -> None:
        self._go_on_from(unpack(_Chain, state, "memory") or self._chain)

    def outcome(self, now: Iterate, status: Status) -> Outcome:
        problem = self.problem
        if not self._chain.tally.count or status == "diverged":
            return Outcome(self.name, status, now.x)
        total, noise, prior, _, summary = means = self._means()
        mean, square, probability = total.moments / total.count
        variance, own = np.maximum(square - mean**2, 0) * summary.factor**2, problem.columns.own
        sampled = len(self._chain.tally.batches) >= BATCHES // 2
        details = {
            "draws": total.count,
            "monte_carlo_error": self._monte_carlo_error(means) if sampled else None,
            "prior": {
                "rate": 1 - prior.shares[0],
                "shares": prior.shares[1:].tolist(),
                "variances": (prior.variances * (summary.factor * problem.x_unit) ** 2).tolist(),
            },
        }
        return Outcome(
            *(
                self.name,
                status,
                summary.factor * mean[own],
                Posterior(variance[own], probability[own].clip(0, 1)),
            ),
            noise_variance=None if summary.unexplained is None else noise,
            squared_error=float(problem.columns.total(variance[own].sum())),
            details=details,
            residual=summary.residual if summary.unexplained is None else None,
            unexplained=summary.unexplained,
            credible_sets=credible_sets(total.supports, len(mean), self._sample) if sampled else None,
            coordinates=summary.coordinates,
        )

    def _go_on_from(self, chain: _Chain) -> None:
        design, self._chain = self._design, chain
        self._draw = Draw(chain.x, chain.classes, design.given_product(chain.x), np.empty(0))
        self._fit = design.fit(self._draw.product, design.along(chain.x))
        self._panels.extend([group[group >= 0] for group in chain.groups])

    def _with_strongest(self, chain: _Chain) -> _Chain:
        """With the clearest effects in place, by matching pursuit.

        A first sweep from 0 gives a strong effect to the look-alikes that it meets first, and no move takes
        several of those back at once.
        """
        problem, design, (m, n) = self.problem, self._design, self.problem.shape
        x, residual, norms = np.zeros(n), problem.y, np.sqrt(self._panels.energies)
        for _ in range(_MOST_STARTERS):
            products = problem.columns.gather(problem.adjoint(residual))
            products = np.divide(products, norms, np.zeros(n), where=norms > 0)
            best = int(np.abs(products.astype(np.float32)).argmax())
            # Twice what the best of n columns gains by chance.
            clear = products[best] ** 2 > 4 * math.log(n + 1) * problem.norm(residual) ** 2 / m
            best, clear = problem.world.broadcast(np.array([best, clear])).tolist()
            if not clear:
                break
            x[best] += products[best] / norms[best]
            residual = problem.y - design.fit(design.given_product(x), design.along(x))
        return replace(chain, x=x, classes=np.int8(len(chain.prior.variances)) * (x != 0))

    def _with_groups(self, chain: _Chain) -> _Chain:
        """With a panel for each large effect whose look-alikes lie in other panels."""
        last, width = [*chain.tally.batches.values()][-1], self._panels.width
        sizes = last.moments[1] / last.count * self._panels.energies / chain.target.noise
        anchors = np.argsort(-sizes.astype(np.float32), kind="stable")[
            : min(np.count_nonzero(sizes > 1), _MOST_ANCHORS)
        ]
        if len(sizes) <= width or not len(anchors := self.problem.world.settled(anchors)):
            return chain
        new = [
            np.pad(group, (0, width - len(group)), constant_values=-1)
            for group in self._sample.groups(anchors, width)
        ]
        groups = np.vstack([chain.groups, *new])
        self._panels.extend([group[group >= 0] for group in groups])
        return replace(chain, groups=groups)

    def _means(self) -> _Means:
        total = self._chain.tally.total()
        (mean, square), (noise, scale, *rest) = total.rows / total.count, total.scalars / total.count
        shares, coordinates = np.split(rest, [len(self._chain.prior.shares)])
        variance = max(float(self.problem.rows.total(np.sum(square - mean**2))) / self.problem.shape[0], 0)
        summary = self._likelihood.summary(mean, variance, noise, coordinates)
        return _Means(total, float(noise), Mixture(shares, scale), variance, summary)

    def _monte_carlo_error(self, means: _Means) -> float:
        """The share of a prediction's squared error that is due to the chain's finite length, by batch
        means."""
        tally = self._chain.tally
        full = np.array([each.rows[0] / each.count for each in tally.kept() if each.count == tally.length])
        return self._likelihood.scatter(full, means.noise, means.variance) / len(full)

    def _step(self, means: _Means) -> float:
        """That error falls as 1 / sweeps, so its slope is error / sweeps."""
        tally = self._chain.tally
        if len(tally.batches) < BATCHES // 2 or tally.count % tally.length:
            return math.inf
        wanted = max(self._fewest, _FEWEST_SWEEPS * self._monte_carlo_error(means) / _WORTHWHILE)
        return DEFAULT_TOL * wanted / tally.count


def _unfit(problem: Problem) -> str | None:
    """Why the sampler cannot take that problem, if it cannot."""
    if problem.y.dtype.kind == "c":
        return "gibbs needs a real A and y"
    if not problem.explicit and math.prod(problem.shape) > problem.workspace_bytes:
        return "gibbs needs the entries of A, and this operator is too large to write out"
    return None
