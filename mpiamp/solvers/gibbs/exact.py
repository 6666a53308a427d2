"""Gibbs sampling with the panels in turn, each given the others' draws. It cannot diverge.

An iteration is one pass over A, which all chains share:

    response ~ y itself, or a latent value for each row
    x_p      ~ p(x_p | the other panels), for each panel p
    noise    ~ p(. | x),  and the prior is learned from the draws
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mpiamp.arrays import Array, squares
from mpiamp.machine.kernels import native
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.gibbs.panels import Cut, Model, Panels, Sweeps, of_all_panels
from mpiamp.solvers.gibbs.pooling import Pooled, split_rhat
from mpiamp.solvers.gibbs.sampler import LARGEST_SHARE, Averaging, Sampler, Trend

_CHAINS = 4
"""Enough for R-hat to notice one that is stuck."""
_SWEEPS = Sweeps(burn_in=1, kept=2, keeps_supports=True)
"""Of a panel in its turn. They cost little beside the pass."""
_STEPS = 8
"""Of expectation-maximisation in an iteration. Its histogram holds few sweeps."""
_SLOWER_FOR_CLASSES = 4
"""A latent value tells far more than its row does, so its chain needs so many times the iterations."""
_LEAST_BURN_IN = 0.25
"""Of the iterations that are averaged. The prior moves too slowly for its trend to show at once."""
_KEPT_SUPPORTS = 64
"""The latest, of each chain: the bits of one word."""


@dataclass(frozen=True)
class Chains(Averaging):
    """Arrays have a first axis for the chains, or else are means over them and over the iterations."""

    draws: LikeX
    fits: LikeY
    """With what the factors and covariates add."""
    noises: Array
    mixtures: Array
    trend: Array
    """Smoothed over the last iterations."""
    moments: LikeX
    """The mean of |x|^2, and the probability."""
    supports: LikeX
    response: LikeY
    fit: LikeY
    figures: Array
    """By chain and iteration: the noise, the energy of the fit, and the number of clear effects."""


class Gibbs(Sampler[Chains]):
    name, limit, averaged = "gibbs", 1600, 48

    def __init__(self, problem: Problem, settings: Settings, start: Outcome | None = None) -> None:
        super().__init__(problem, settings, start)
        self.averaged *= _SLOWER_FOR_CLASSES if settings.loss == "logistic" else 1
        self._block = self.problem.block.by_columns()
        self.use(Panels(self.problem.on(self._block, memo=self.problem.memo), precise=True))

    def first(self) -> Chains:
        problem, likelihood, x = self.problem, self.likelihood, self.start
        fit, noise, n = problem.forward(x) + likelihood.first_offset, likelihood.first_noise, x.shape[-1]
        return Chains(
            **self.unaveraged(),
            draws=np.array([x] * _CHAINS),
            fits=np.array([fit] * _CHAINS),
            noises=np.ones(_CHAINS),
            mixtures=np.array([self.ladder.first(noise)] * _CHAINS),
            trend=np.array([1.0, 0, 0]),
            moments=np.zeros((2, n)),
            supports=np.zeros((_CHAINS, n), np.uint64),
            response=fit,
            fit=fit,
            figures=np.zeros((_CHAINS, 0, 3)),
        )

    def advance(self, old: Chains, damping: float) -> Chains:
        problem, likelihood, factors, m = self.problem, self.likelihood, self.factors, self.problem.shape[0]
        random = np.random.default_rng([self.settings.seed, self.count])
        response = np.broadcast_to(likelihood.drawn_response(old.fits, random), old.fits.shape)
        draws, model = old.draws.copy(), Model(*self.ladder.for_kernel(old.mixtures), old.noises)
        residuals = response - problem.columns.sum(self._block.forward(_flat(draws))).reshape(response.shape)
        cut = self.panels.cuts[self.count % len(self.panels.cuts)]
        residuals, (mean, second, probability, supports), totals = self._sweep(
            cut, draws, residuals, model, random
        )

        along = factors.along(problem, residuals)
        misfits = (
            problem.rows.total(squares(residuals).sum(axis=(1, 2)))
            - squares(along).sum(axis=1) @ factors.removed
        )
        noises = likelihood.drawn_noise(misfits, random)
        effects = factors.removed * along
        effects += np.sqrt(factors.removed * noises[:, None, None]) * random.standard_normal(along.shape)
        fits = response - residuals + effects @ factors.basis
        mixtures = np.array(
            [
                self.ladder.learned(*each, min(old.share, LARGEST_SHARE), _STEPS)
                for each in zip(old.mixtures, totals[:, 1:], old.noises, strict=True)
            ]
        )

        sums = problem.rows.total(
            [
                squares(response - residuals).sum(axis=(1, 2)),
                squares(fits - fits.mean(axis=0)).sum(axis=(1, 2)),
            ]
        )
        sizes, spread = sums / self.y_norm**2
        figures = np.column_stack([noises, sizes, problem.columns.total(supports.sum(axis=1))])
        # The means of so few chains are noisy, so the trend is smoothed over the length of the burn-in.
        pace = max(1 / (self.count + 1), 1 / (_LEAST_BURN_IN * self.averaged))
        trend = old.trend + pace * (figures.mean(axis=0) / [1, likelihood.first_noise, 1] - old.trend)
        moving = self.count <= _LEAST_BURN_IN * self.averaged or Trend(*trend).has_left(
            old.start, self.patience
        )
        count = 1 if moving else old.count + 1

        def averaged(earlier: Array | float, new: Array | float) -> Array:
            return np.asarray(earlier + (new - earlier) / count)

        fit, noise = averaged(old.fit, fits.mean(axis=0)), float(noises.mean())
        share = min(spread.sum() / (_CHAINS - 1) / noise, 1 - 1 / m)
        return Chains(
            x=averaged(old.x, mean.mean(axis=0).reshape(old.x.shape)),
            residual=likelihood.residual(response[0] - fit, 1.0),
            step=self.step_after(count),
            merit=noise * m,
            count=count,
            start=trend if moving else old.start,
            noise=float(averaged(old.noise, noise)),
            share=float(averaged(old.share, share)),
            draws=draws,
            fits=fits,
            noises=noises,
            mixtures=mixtures,
            trend=trend,
            moments=averaged(old.moments, np.mean([second, probability], axis=1)),
            supports=old.supports << np.uint64(1) | supports,
            response=averaged(old.response, response.mean(axis=0)),
            fit=fit,
            figures=np.concatenate([old.figures[:, : count - 1], figures[:, np.newaxis]], axis=1),
        )

    def outcome(self, now: Chains, status: Status) -> Outcome:
        if not now.count:
            return Outcome(self.name, status, now.x)
        bits = np.arange(min(now.count, _KEPT_SUPPORTS), dtype=np.uint64)[:, np.newaxis, np.newaxis]
        x, supports = (
            np.atleast_2d(now.x),
            np.concatenate([(now.supports >> bit & np.uint64(1)).astype(bool) for bit in bits]),
        )
        details = {
            "prior": self.ladder.described(now.mixtures.mean(axis=0), self.problem.x_unit),
            "draws": _CHAINS * now.count,
            "monte_carlo_error": now.share / (_CHAINS * now.count),
            "rhat": split_rhat(now.figures),
        }
        pooled = [
            Pooled(
                x,
                now.moments[0],
                now.moments[1],
                np.ones(x.shape[-1], bool),
                supports.take(cut.index[cut.places], 1),
            )
            for cut in self.panels.cuts
        ]
        return self.answer(now, status, x, now.noise, pooled, details)

    def response(self, now: Chains) -> Array:
        return now.response

    def _sweep(
        self, cut: Cut, draws: Array, residuals: Array, model: Model, random: np.random.Generator
    ) -> tuple[Array, list[Array], Array]:
        """Changes the draws. Returns the residuals, the kernel's moments and supports, and its totals.

        Under a column split the ranks take turns.
        """
        problem, factors, seed = self.problem, self.factors, int(random.integers(1 << 62))
        chains, _, n = draws.shape
        found = [np.zeros_like(draws), *np.zeros((2, chains, n)), np.zeros((chains, n), bool)]
        totals = np.zeros((chains, 1 + native.LEVELS * native.BINS))
        for turn in range(len(problem.columns.lengths)):
            along, change = factors.along(problem, residuals), np.zeros_like(residuals)
            mine = len(problem.columns.lengths) == 1 or turn == problem.world.rank
            for panel, own in enumerate(cut.one_at_a_time() if mine else ()):
                block, loadings, x = (
                    self._block.columns(own.index),
                    factors.loadings[:, own.index],
                    draws[..., own.index],
                )
                gradient = problem.rows.sum(block.adjoint(_flat(residuals - change))).reshape(x.shape)
                gradient -= factors.removed * along @ loadings.conj()
                start, gradient = x[..., own.places], gradient[..., own.places]
                sample = own.sample(problem, gradient, start, start, model, _SWEEPS, seed + (panel << 32))
                drawn, *parts = of_all_panels(problem, *sample[:4], sample.supports[:, -1])
                change += block.forward(_flat(drawn - x)).reshape(change.shape)
                along -= (drawn - x) @ loadings.T
                draws[..., own.index], totals = drawn, totals + sample.totals
                for whole, part in zip(found, parts, strict=True):
                    whole[..., own.index] = part
            residuals = residuals - problem.columns.sum(change)
        return residuals, found, problem.world.sum(totals)


def _flat(chains: Array) -> Array:
    """One stack of all chains' sides."""
    return chains.reshape(chains.shape[0] * chains.shape[1], chains.shape[2])
