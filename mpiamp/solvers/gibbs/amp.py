"""AMP whose denoiser samples each panel of correlated columns. An iteration is one pass over A.

K is the block-diagonal matrix of the panels' Gram matrices, and F shrinks the common factors:

    h = A^H F z + K x
    x = the mean of prior(x) exp(-(x^H K x - 2 Re h^H x) / tau^2), whose covariance is C
    z = F (y - A x) + gamma b z,  b = trace(K C) / (m tau^2)
    tau^2 = ||z||^2 / m times (1 - gamma b) / (1 - b)

gamma is the coupling between panels: 1 where they are correlated as by chance, which gives the Onsager term
of C-MP-AMP, and 0 where they are orthogonal, which makes tau^2 the variance of the noise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from mpiamp.arrays import Array, energy, squares
from mpiamp.operators.compact import COPY_ERROR
from mpiamp.operators.gram import as_run
from mpiamp.operators.standardised import Scaled
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.control import Damping
from mpiamp.solvers.gibbs.layout import TOLERATED_COUPLING
from mpiamp.solvers.gibbs.panels import Cut, Model, Panels, Sample, Sweeps, of_all_panels
from mpiamp.solvers.gibbs.pooling import pool, split_rhat
from mpiamp.solvers.gibbs.profile import relative, variance_profile
from mpiamp.solvers.gibbs.sampler import LARGEST_SHARE, Averaging, Sampler, Trend
from mpiamp.solvers.lockstep import Product, Run, serve
from mpiamp.solvers.traits import DETECTABLE

_SWEEPS = Sweeps(burn_in=4, kept=12)
"""In each iteration. The chain goes on from its last draw, and the iterations are averaged."""
_LAST_SWEEPS = Sweeps(burn_in=8, kept=24, keeps_supports=True)
"""Of the chains that give the probabilities, at the last h."""
_ANNEALED_SWEEPS = 24
"""The burn-in of those that start from 0."""
_CHAINS = 2
"""On each cut so many go on from the last draw, and as many start from 0 and are annealed."""
_MOST_ROUGH = 5e-4
"""Changes are multiplied with the compact copy until its errors reach this share of tau^2. Nearly collinear
columns magnify them a hundredfold."""
_COMPARED = 256
"""Effects whose correlations are measured. Their Gram matrix costs about a pass."""
_FACTORS_PER_BACKOFF = 16
"""A run that blows up has missed some factors. It seeks so many, and the next time twice as many."""


@dataclass(frozen=True)
class GibbsAmpIterate(Averaging):
    """Arrays have a first axis for the sides. Its merit is m times the error that it expects on new rows."""

    centre: LikeX
    """The x of the equations."""
    draw: LikeX
    fitted: LikeY
    """A x."""
    offset: LikeY
    """What the factors and covariates add to that."""
    memory: LikeY
    """b F z of the last iterations."""
    weighted: LikeY
    """F z."""
    gradient: LikeX
    spread: LikeY
    """The variance of each row's fit. Without a variance profile it is 0."""
    precisions: LikeX
    """tau^2 over the variance of each column's gradient."""
    drift: float
    """The squared steps of x since the last exact products."""
    tau2: float
    b: float
    mixture: Array
    backoffs: int


class GibbsAmp(Sampler[GibbsAmpIterate]):
    name, limit, averaged = "gibbs-amp", 300, 8
    damping = Damping(
        first=0.7,
        factor=0.6,
        least=0.2,
        least_if_tentative=0.2,
        patience=math.inf,
        growth=2,
        ceiling=4,
        ceiling_if_fixed=4,
    )

    def __init__(self, problem: Problem, settings: Settings) -> None:
        super().__init__(problem, settings)
        self.use(self.problem.once(Panels))
        self._backoffs, self._has_joined = 0, False
        # Collinear columns cancel only if they share one variance, and orthogonal panels see just the noise.
        layout = self.panels.layout
        by_chance = layout.coupling > 1 / 2 and not self.problem.world.any(layout.is_local)
        self._profile = (
            self.problem.once(variance_profile) if by_chance and settings.loss != "logistic" else None
        )

    def first(self) -> GibbsAmpIterate:
        problem, likelihood, x = self.problem, self.likelihood, self.start
        nothing, noise = np.zeros_like(likelihood.first_offset), likelihood.first_noise
        fitted = problem.forward(x) if problem.columns.total(np.count_nonzero(x)) else nothing
        start = GibbsAmpIterate(
            **self.unaveraged(),
            centre=x,
            draw=x,
            fitted=fitted,
            offset=likelihood.first_offset,
            memory=nothing,
            weighted=nothing,
            gradient=0 * x,
            spread=np.zeros(nothing.shape[-1]),
            precisions=np.ones(x.shape[-1]),
            drift=0.0,
            tau2=noise,
            b=0.0,
            mixture=self.ladder.first(noise),
            backoffs=0,
        )
        return serve([self._linearised(start, exactly=not self.has_copy)])[0]

    def advance(self, old: GibbsAmpIterate, damping: float) -> Run[GibbsAmpIterate]:
        problem, m = self.problem, self.problem.shape[0]
        old = yield from self._prepared(old, damping)
        if old.count > 1 and not self._has_joined and len(self.panels.cuts) > 1:
            old = self._joined(old)
        cut = self.panels.cuts[self.count % len(self.panels.cuts)]
        sample = self._sample(cut, old, old.draw[np.newaxis], _SWEEPS)
        mean, draw, second = map(
            cut.unordered, of_all_panels(problem, sample.mean[0], sample.x[0], sample.squares[0])
        )
        change = damping * (mean - old.centre)
        totals = problem.world.sum(np.append(energy(change[:, cut.index[cut.places]]), sample.totals[0]))
        (moved, trace), histogram = totals[:2].tolist(), totals[2:]
        b, drift = min(trace / (m * len(mean) * old.tau2), LARGEST_SHARE), old.drift + moved
        exactly = not self.has_copy or COPY_ERROR**2 * drift > _MOST_ROUGH * m * len(mean) * old.tau2

        parts = [(yield Product(self._block(exactly), True, change + exactly * old.centre))]
        if self._profile:
            variance = np.maximum(second - squares(mean).sum(axis=0), 0)
            parts += [self._profile.squares @ each for each in (variance * old.precisions, variance)]
        fitted, by_row = np.split(problem.columns.sum(np.vstack(parts)), [len(mean)])
        shares, spread = b * relative(problem, by_row.real) if len(by_row) else (b, 0.0)
        now = replace(
            old,
            centre=old.centre + change,
            draw=draw,
            fitted=fitted if exactly else old.fitted + fitted,
            memory=old.memory + damping * (np.minimum(shares, LARGEST_SHARE) * old.weighted - old.memory),
            spread=old.spread + damping * (spread * old.tau2 * self._coupling - old.spread),
            drift=0.0 if exactly else drift,
            b=old.b + damping * (b - old.b),
            mixture=self.ladder.learned(old.mixture, histogram, old.tau2, b),
        )
        now = yield from self._linearised(now, exactly)

        fit = problem.rows.total(energy(now.fitted)) / (self.y_norm**2 * self.likelihood.first_noise)
        trend = Trend(now.merit / m, float(fit), self.ladder.clear_effects(now.mixture, old.tau2))
        count = 1 if not old.count or trend.has_left(old.start, self.patience) else old.count + 1
        return replace(
            now,
            x=old.x + (mean.reshape(old.x.shape) - old.x) / count,
            step=self.step_after(count),
            count=count,
            start=np.array(trend) if count == 1 else old.start,
            noise=old.noise + (now.tau2 - old.noise) / count,
            share=old.share + (b - old.share) / count,
        )

    def outcome(self, now: GibbsAmpIterate, status: Status) -> Outcome:
        if status == "diverged" or not now.count:
            return Outcome(self.name, status, now.x)
        draws = np.array([now.draw] * _CHAINS)
        annealed = _LAST_SWEEPS._replace(burn_in=_ANNEALED_SWEEPS, first_noise=self.likelihood.first_noise)
        nats = [draws.itemsize / 16 / now.tau2, 0, self.ladder.cost(now.mixture, now.tau2)]
        pooled, rhats = [], []
        for cut in self.panels.cuts:
            continued = self._sample(cut, now, draws, _LAST_SWEEPS)
            own, figures = pool(
                self.problem, cut, continued, self._sample(cut, now, 0 * draws, annealed), nats
            )
            pooled.append(own)
            rhats.append(split_rhat(figures))
        x = np.mean([np.atleast_2d(now.x), *(each.mean for each in pooled)], axis=0)
        details = {
            "prior": self.ladder.described(now.mixture, self.problem.x_unit),
            "panel_width": max(self.problem.world.each(self.panels.layout.width)),
            "rhat": max(rhats),
        }
        return self.answer(now, status, x, now.noise * (1 - self._coupling * now.share), pooled, details)

    def is_overstrained(self, now: GibbsAmpIterate) -> bool:
        """Coupling beyond chance leaves so many times fewer independent rows, which the fit must not fill."""
        coupling = self.panels.layout.coupling
        return coupling > TOLERATED_COUPLING and coupling * now.share > 1 / 2

    def response(self, now: GibbsAmpIterate) -> Array:
        return now.weighted + now.fitted + now.offset - self._coupling * now.memory

    @property
    def _coupling(self) -> float:
        return min(self.panels.layout.coupling, 1)

    def _linearised(self, now: GibbsAmpIterate, exactly: bool) -> Run[GibbsAmpIterate]:
        """With z, tau^2 and the gradient that go with its x and its memory."""
        problem, likelihood, factors, gamma = self.problem, self.likelihood, self.factors, self._coupling
        inflation = (1 - gamma * now.b) / (1 - now.b)
        cavity = now.fitted + now.offset - inflation * likelihood.precisions * now.memory
        variance = inflation * now.b * now.tau2
        residual = likelihood.expected_response(cavity, variance) - now.fitted
        offset = factors.removed * factors.along(problem, residual) @ factors.basis
        weighted = residual - offset + gamma * now.memory
        hidden = squares(factors.along(problem, weighted)) @ (factors.removed / (1 - factors.removed))
        size = problem.rows.total(np.sum(likelihood.precisions * squares(weighted))) + hidden.sum()
        power = float(inflation * size) / self.y_norm**2
        excess = max(self.panels.layout.coupling - 1, 0) * min(variance or math.inf, power)
        tau2 = max(power + excess, likelihood.least_noise)
        back = yield Product(self._block(exactly), False, weighted if exactly else weighted - now.weighted)
        gradient = problem.rows.sum(back) + (0 if exactly else now.gradient)
        precisions = self._profile.precisions(problem, now.spread, tau2) if self._profile else now.precisions
        error = likelihood.error(cavity, variance, inflation * max(power, likelihood.least_noise))
        return replace(
            now,
            residual=likelihood.residual(residual - offset, error),
            merit=problem.shape[0] * error,
            offset=offset,
            weighted=weighted,
            gradient=gradient,
            precisions=precisions,
            tau2=tau2,
        )

    def _block(self, exactly: bool) -> Scaled:
        return (self.problem if exactly else self.problem.roughly()).block

    def _prepared(self, old: GibbsAmpIterate, damping: float) -> Run[GibbsAmpIterate]:
        """With more factors and precise Gram matrices, if the driver has had to damp the run."""
        backoffs = round(math.log(damping / self.damping.first, self.damping.factor))
        if backoffs != self._backoffs:
            found = len(self.problem.once(Panels).layout.factors.removed)
            self._backoffs = backoffs
            self.use(Panels(self.problem, max(found, _FACTORS_PER_BACKOFF // 2) << backoffs, precise=True))
        elif not backoffs:
            self.panels = self.problem.once(Panels)  # Another right-hand side may have joined some.
        if backoffs == old.backoffs:
            return old
        fresh = replace(old, memory=0 * old.memory, b=0.0, count=0, backoffs=backoffs)
        return (yield from self._linearised(fresh, exactly=True))

    def _joined(self, old: GibbsAmpIterate) -> GibbsAmpIterate:
        """Once the run has settled, with panels that hold the correlations among its largest effects."""
        sizes, before, self._has_joined = squares(old.centre).mean(axis=0), self.panels, True
        largest = np.argsort(-sizes, kind="stable")[:_COMPARED]
        effects = self.problem.columns.agree(largest[sizes[largest] > DETECTABLE * old.tau2])
        self.panels = before.joined(self.problem, effects)
        if not self._backoffs:
            self.problem.memo[Panels] = self.panels
        return old if self.panels is before else replace(old, count=0)

    def _sample(self, cut: Cut, now: GibbsAmpIterate, x: Array, sweeps: Sweeps) -> Sample:
        model = Model(*self.ladder.for_kernel(np.tile(now.mixture, (len(x), 1))), np.full(len(x), now.tau2))
        seed = np.random.SeedSequence([self.settings.seed, self.count, sweeps.kept, bool(sweeps.first_noise)])
        index = as_run(cut.index[cut.places])
        gradient, centre, x, precisions = (
            each[..., index] for each in (now.gradient, now.centre, x, now.precisions)
        )
        cut = replace(cut, norms=cut.norms * np.sqrt(precisions))
        return cut.sample(
            self.problem,
            gradient * precisions,
            centre,
            x,
            model,
            sweeps,
            int(seed.generate_state(1, np.uint64)[0]),
        )
