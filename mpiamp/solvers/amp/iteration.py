"""What row-wise and column-wise AMP have in common."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mpiamp.arrays import Array
from mpiamp.denoisers.base import Denoiser
from mpiamp.parallel.partition import padded_range
from mpiamp.problem import prior
from mpiamp.problem.outcome import GaussianView, Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import LikeX, LikeY, State, unpack
from mpiamp.result import Status
from mpiamp.settings import Settings
from mpiamp.solvers.anchored import Anchored
from mpiamp.solvers.control import SMALLEST_VARIANCE, Damping, Prior, Schedule, gaussian_view
from mpiamp.solvers.finish import Trigger, correct_mean
from mpiamp.solvers.iteration import Iterate, Iteration

DAMPING = Damping(
    first=1.0,
    factor=0.7,
    least=0.05,
    least_if_tentative=0.6,
    patience=20,
    growth=2,
    ceiling=1e6,
    ceiling_if_fixed=1e6,
)
SCHEDULE = Schedule(first_steps=8, steps=3, iterations=150)
_IN_FILE = Trigger(first=1e-7, last=1e-7)
"""Each round of least squares would read the file, so it is tried only once noise can hardly spoil it."""
_HIDDEN = 2.5e-4
"""Of k Gaussian nonzeros, about 2.4 tau sqrt(k^3 / m) hide in noise of deviation tau. With this factor on
k^3 / m, that trigger waits until one hides in under 5% of the problems."""
_STEPS_LEFT = 3
"""x has about this many times its last step still to go."""
_NOISE_WEIGHT = 100
"""x settles against the smaller of y and this many times z, so at a high SNR against the error that
remains."""
_NEGLIGIBLE = 0.005
"""A change by this share of the squared error is 0.02 dB, and not worth more iterations."""
_NOISE_BOUND = 4
"""An error above this multiple of the noise's energy is due to a lack of rows, and may yet collapse."""
_FASTEST_PACE = 0.75
"""Squared steps are assumed to shrink by no less than this ratio, since one short step can be chance."""
_WORTH_STOPPING = 1 << 20
"""Entries of A. With fewer, chance moves the error more than that from step to step, and little time is
saved."""
_WORTH_SHARING = 1 << 14
"""Entries of x. Denoising so many takes longer than a collective does, but for a link so slow that its
messages are compressed."""
_SLOW_LEARNING = 0.06
"""Beyond this NMSE the prior is learned so slowly that small steps still add up."""
_SLOW_PER_ROW = 4e-6
"""With few rows that begins at this NMSE per row, since chance gives a run more plateaus."""


@dataclass(frozen=True)
class AmpIterate(Iterate):
    """Its merit is ||z||^2."""

    fitted: LikeY
    """A x."""
    z: LikeY
    """The residual with its Onsager term, which the next iteration starts from."""
    f: LikeX
    """What was denoised to give x, ..."""
    tau2: float
    """... the variance of its noise, ..."""
    mean_tau2: float
    """... the mean of that over the ranks, which inner iterations leave unlike, ..."""
    statistics: Array
    """... and the denoiser's statistics, over all of x."""


@dataclass(frozen=True)
class _Anchor:
    x: LikeX
    z: LikeY
    drift: float
    due: bool


T = TypeVar("T", bound=AmpIterate)


class Amp(Iteration[T]):
    damping, trigger = DAMPING, Trigger(first=0.005, last=1e-8)
    prior: Prior

    def __init__(self, problem: Problem, settings: Settings, tentative: bool = False) -> None:
        super().__init__(problem, settings, tentative)
        denoiser, (_, n), rows = prior.build(problem, settings), problem.shape, problem.rows
        self.bits = settings.message_bits if problem.world.size > 1 else None
        shared = len(rows.lengths) > 1 and n >= _WORTH_SHARING and not (denoiser.positional or self.bits)
        self.share = padded_range(n, problem.world.rank, problem.world.size) if shared else None
        """The entries that this rank denoises for all, if each holds the whole of x."""
        if self.share:
            self.prior = Prior(denoiser, SCHEDULE, rows.total, share=self.share)
        else:
            self.prior = Prior(denoiser, SCHEDULE, problem.columns.total)
        self.least_tau2 = least_variance(problem, settings)
        self._anchored = Anchored(problem.block, problem.compact, problem.y.dtype, problem.in_file)
        if problem.in_file and problem.compact:
            self.trigger = _IN_FILE

    def at_zero(self) -> dict[str, Any]:
        """The fields of an `AmpIterate` at x = 0, where f = A^H y."""
        problem, y = self.problem, self.problem.y
        scalars = {"residual": self.y_norm, "step": math.inf, "merit": problem.shape[0]}
        vectors = {"x": problem.zeros(), "fitted": 0 * y, "z": y, "f": problem.correlation}
        return scalars | vectors | {"tau2": 1.0, "mean_tau2": 1.0, "statistics": np.empty(0)}

    def prepare(self, old: T, damping: float) -> Anchored:
        """Learns from the last iteration, and returns the block for the next."""
        if len(old.statistics):
            self.prior.learn(old.f, old.mean_tau2, SCHEDULE.steps, old.statistics)
        else:
            self.prior.learn(old.f, old.mean_tau2, SCHEDULE.first_steps)
        if damping < 1:
            self._anchored.compact = None
        return self._anchored

    def doubted(self, step: float, old: T) -> float:
        """The step, or the error that the compact copy may have made in it."""
        block = self._anchored
        if not block.compact:
            return step
        # An anchor that reads a file comes so late that x has yet to move by the copy's whole error.
        awaited = old.step if block.due and self.problem.in_file else 0.0
        return max(step, awaited, block.moved(step, self._negligible(old)))

    def yardstick(self, now: T) -> float:
        return yardstick(self.problem.shape[0], now.merit / self.problem.shape[0]) / _STEPS_LEFT

    def good_enough(self, now: T, old: T) -> bool:
        """Each step's square is what the error loses, and they shrink by a constant factor."""
        pace = max((now.step / (old.step or math.inf)) ** 2, _FASTEST_PACE)
        return pace < 1 and now.step**2 * pace / (1 - pace) < self._negligible(now) ** 2

    def _negligible(self, now: T) -> float:
        """A change of x that is small beside its error. 0 unless noise causes that error: where rows are
        lacking, a run can crawl for long and then find x."""
        free = self.tentative and not self.settings.tol_is_given
        large = math.prod(self.problem.shape) >= _WORTH_STOPPING
        if not (free and large and len(now.statistics) and self.prior.denoiser.bayesian):
            return 0.0
        error = float(now.statistics[0]) * now.mean_tau2
        m = self.problem.shape[0]
        counted = min(error, m * min(_SLOW_LEARNING, _SLOW_PER_ROW * m))
        return math.sqrt(_NEGLIGIBLE * counted) if error < _NOISE_BOUND * (now.merit - error) else 0.0

    def doubt(self, now: T) -> float:
        """That of a `Clue`."""
        m = self.problem.shape[0]
        nonzeros = float(now.statistics[0]) if self.trigger is _IN_FILE and len(now.statistics) else 0.0
        return now.merit / m * max(_HIDDEN * nonzeros**3 / m, 1.0)

    def details(self, damping: float) -> dict[str, Any]:
        return details(self.problem, self.prior.denoiser, damping) | {"compact": bool(self._anchored.compact)}

    def outcome(self, now: T, status: Status) -> Outcome:
        if status == "diverged" or not len(now.statistics):
            return Outcome(self.name, status, now.x)
        variance = now.statistics[0] * now.mean_tau2
        view = gaussian_view(self.problem, self.prior.denoiser, now.x, now.f, now.tau2, variance)
        noise = max(now.merit - view.squared_error, 0) / self.problem.shape[0]
        return outcome_of(self.name, status, self.problem, self.settings, now.x, view, noise)

    def memory(self) -> _Anchor | None:
        block = self._anchored
        return _Anchor(block.anchor.x, block.anchor.z, block.drift, block.due) if block.compact else None

    def recall(self, state: State) -> None:
        if self._anchored.compact and (stored := unpack(_Anchor, state, "memory")):
            self._anchored.anchor_at(stored.x, stored.z, stored.drift, stored.due)
        else:
            self._anchored.compact = None


def damped(new: Any, old: Any, damping: float) -> Any:
    return new if damping == 1 else damping * new + (1 - damping) * old


def least_variance(problem: Problem, settings: Settings) -> float:
    """A given noise variance is a floor for tau^2."""
    return max((settings.noise_variance or 0) / problem.y_unit**2, SMALLEST_VARIANCE)


def yardstick(rows: int, tau2: float) -> float:
    return math.sqrt(rows * min(1.0, _NOISE_WEIGHT**2 * tau2))


def details(problem: Problem, denoiser: Denoiser, damping: float) -> dict[str, Any]:
    return {
        "prior": denoiser.describe(problem.x_unit),
        "column_norm": problem.y_unit / problem.x_unit,
        "damping": damping,
    }


def outcome_of(
    name: str,
    status: Status,
    problem: Problem,
    settings: Settings,
    x: Array,
    view: GaussianView,
    noise: float,
) -> Outcome:
    if status == "converged":
        variance = view.posterior.variance if view.posterior else noise * (x != 0)
        x = correct_mean(problem, x, variance, noise, settings.nonnegative)
    return Outcome(name, status, x, view, noise, noise + view.squared_error / problem.shape[0])
