"""One rank of barrier-free AMP.

Rank p, with m_p of the m rows, publishes its own view of x, F_p = x + (m / m_p) A_p^H z_p: the true x plus
Gaussian noise that is independent of the other views'. Each rank denoises the precision-weighted mean of
the latest views. An old view is a noisier one, so it loses weight by itself. Once all are equally recent
the weights are m_p / m, and the iteration and its fixed point are those of MP-AMP.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.denoisers.base import Denoiser
from mpiamp.parallel.board import MEAN, Board, Fields, Sums
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State
from mpiamp.settings import DEFAULT_TOL, Settings
from mpiamp.solvers.amp.iteration import DAMPING, SCHEDULE, damped, least_variance, yardstick
from mpiamp.solvers.asynchronous.worker import BLOWN_UP, COMMON_FIELDS, Rows, Worker
from mpiamp.solvers.control import AT_REST, SMALLEST_VARIANCE, Backoff, Prior

OPENING_ITERATIONS = 3
"""For so long a rank may keep to the view that all started from, while the first slots come in."""
LAGGARD_SLACK = 60
"""Each of a slow rank's iterations is dear, and to move x by this times tol of its error gains no
accuracy."""
LAGGARD_DAMPING = 0.8
"""A slow rank damps its view by this factor, since the others would oscillate with it."""
NEARLY_CURRENT = 0.8
"""It does so once its previous view has this share of full weight, and so is worth keeping."""
CURRENT = 0.02
"""A view is current if its rows lack at most this fraction of full weight."""


class View(NamedTuple):
    """f = x + Gaussian noise of variance tau2, and each rank's weight in it."""

    f: Array
    tau2: float
    weights: Array


def fields(x: Array, denoiser: Denoiser) -> Fields:
    """The slot of a rank, for an x of that length and type."""
    return [
        (MEAN, x.dtype, x.shape),
        ("blur", np.float64),  # The variance that coding has added to it.
        *COMMON_FIELDS,
        ("power", np.float64),  # The mean of |z_p|^2.
        ("interference", np.float64),  # The part of it that the model ascribes to the error in x.
        ("misfit", np.float64),  # The mean of |y_p - A_p x|^2.
        ("tau2", np.float64),  # Of the combined view that x came from.
        ("calm", np.int64),  # Whether x had stopped moving.
        ("lessons", np.int64),  # The number of iterations that have taught `prior`, on whichever ranks.
        ("prior", np.float64, denoiser.parameters.shape),
    ]


def sums(rank_rows: Array) -> Sums:
    return Sums((MEAN,), partial(_moments, rank_rows))


class AmpWorker(Worker):
    """`rank_rows` counts every rank's rows. Of `problem` it takes only what is replicated."""

    def __init__(
        self,
        board: Board,
        problem: Problem,
        rows: Rows,
        rank_rows: Array,
        denoiser: Denoiser,
        settings: Settings,
        damping: float,
    ) -> None:
        super().__init__(board, problem.zeros())
        # A^H y came with the first pass over A, so even a rank that is never heard again has had its say.
        opening = View(problem.correlation, 1.0, rank_rows / problem.shape[0])
        self._least_variance = least_variance(problem, settings)
        self.goal = self.laggard_goal = 0.0
        """The tau2 at which to call for a check at once, and the same for the rank that lags most."""
        self._settings = settings
        self.denoiser, self.view = denoiser, opening
        self._rows, self._rank_rows, self._opening = rows, rank_rows, opening
        self._m = int(rank_rows.sum())
        self.backoff, self._prior = Backoff(damping), Prior(denoiser, SCHEDULE, np.asarray)
        self._interference = 1.0
        self._round, self._longest_step = 0, 0.0
        self._resumed = False
        # The z that the published view was made from.
        self._z = rows.y
        board.draft["view"] = problem.correlation  # A rank may publish before it has a view of its own.
        self._learn(SCHEDULE.first_steps)

    def resume(self, state: State) -> None:
        """Go on from a `snapshot`."""
        self.denoiser.parameters = state.replicated["prior"]
        tau2 = float(state.replicated["tau2"])
        self.view = self._opening = self._opening._replace(f=state.like_x["f"], tau2=tau2)
        self._resumed = True

    def snapshot(self) -> State:
        replicated = {"tau2": np.array(self.view.tau2), "prior": self.denoiser.parameters}
        return State(like_x={"f": self.view.f}, replicated=replicated)

    def noise_variance(self) -> float:
        return _noise_variance(self._rank_rows, self.board.slots)

    def reliabilities(self) -> Array:
        """The weight of one of each rank's rows, against the weightiest row."""
        precision = _precisions(self._rank_rows, self.board.slots)
        return precision / precision.max() if precision.any() else precision

    def current(self) -> Array:
        """A mask of the ranks whose rows count in full."""
        return (self.reliabilities() >= 1 - CURRENT) | (self._rank_rows == 0)

    def look(self) -> tuple[Array, Array]:
        """Combine the board's views, under the most advanced prior. Returns `Denoiser.apply` of that."""
        slots, draft = self.board.slots, self.board.draft
        # A slow rank takes few EM steps of its own, and would spoil its view with an early prior.
        teacher = int(slots["lessons"].argmax())
        if slots["lessons"][teacher] >= draft["lessons"]:
            self.denoiser.parameters = slots["prior"][teacher].copy()
            draft["lessons"] = slots["lessons"][teacher]
        self.view = self._opening
        f, moments = self.board.mean()
        total, spread, rows = moments.T
        if total.all():
            tau2 = max(float(np.mean(spread / total**2)), self._least_variance)
            early = draft["iterations"] <= OPENING_ITERATIONS and rows.min() < self._m
            if not (early and tau2 > self._opening.tau2):
                weights = self._rank_rows * _precisions(self._rank_rows, slots) * np.mean(1 / total)
                self.view = View(f, tau2, weights)
        return self.denoiser.apply(self.view.f, self.view.tau2)

    def step_exactly(self) -> None:
        """One iteration that does not use the compact copy."""
        self._rows.block.due = True
        self.step()

    def calls_unprompted(self) -> bool:
        # The check needs this rank, whose next iteration would keep the others waiting.
        slots, heard, rank = self.board.slots, self._heard(), self.board.rank
        last = self.lagging()[rank] and slots["iterations"][rank] == slots["iterations"].min()
        return bool(last and slots["tau2"].min(where=heard, initial=np.inf) <= self.laggard_goal)

    def allowed_step(self, lagging: bool) -> float:
        """How far x may move in an iteration and count as settled: little beside y and beside its error."""
        slack = LAGGARD_SLACK * math.sqrt(self._m * self._interference) * lagging
        return self._settings.tol * max(yardstick(self._m, self.view.tau2), slack)

    def _iterate(self) -> None:
        draft, slots, rank = self.board.draft, self.board.slots, self.board.rank
        x, statistics = self.look()
        self._interference = float(statistics[0]) * self.view.tau2 / self._m
        moved, self.x = math.sqrt(energy(x - self.x)), x
        step = moved / self.backoff.damping
        calm = step <= self.allowed_step(self.lagging()[rank])
        # Learning rests with x, or a slow rank would find the prior moved each time it looked.
        moving = not calm and step > DEFAULT_TOL * yardstick(self._m, self.view.tau2)
        if moving and slots["iterations"].min() < SCHEDULE.iterations:
            self._learn(SCHEDULE.steps, statistics)
        draft["calm"], draft["prior"], draft["tau2"] = calm, self.denoiser.parameters, self.view.tau2
        if len(self._rows.y):
            self._sweep(float(statistics[0]))
            self._rows.block.moved(moved)

        misfits, weights = slots["misfit"].copy(), self.view.weights * self._heard()
        misfits[rank], weights[rank] = draft["misfit"], self.view.weights[rank]
        self.residual = math.sqrt(self._m * (weights @ misfits / weights.sum() if weights.any() else 1.0))
        stalled = self._settings.damping is None and self._stalled(step)
        stuck = stalled and not self.backoff.tighten(DAMPING, DAMPING.least)
        self.diverged = stuck or not self.view.tau2 < BLOWN_UP
        unsettled = ~(self.current() & (slots["calm"] > 0))
        # tau2 and not the residual: a few ranks can fit their own rows with the wrong x.
        # Rather than block on a slow rank, go on to rounding: it calls for the check when it is back.
        goal = min(self.goal, AT_REST) if self.lagging().any() else self.goal
        self.ready = self.view.tau2 <= goal or (calm and not unsettled.any())
        unsettled[rank] = False
        self.awaited = unsettled if calm and unsettled.any() else None

    def _learn(self, steps: int, statistics: Array | None = None) -> None:
        self._prior.learn(self.view.f, self.view.tau2, steps, statistics)
        self.board.draft["lessons"] += 1

    def _stalled(self, step: float) -> bool:
        """As in MP-AMP, with iterations counted on the slowest rank."""
        self._longest_step = max(self._longest_step, step)
        if (rounds := int(self.board.slots["iterations"].min())) <= self._round:
            return False
        step, self._round, self._longest_step = self._longest_step, rounds, 0.0
        return self.backoff.stalled(DAMPING, self.view.tau2, step, self._m)

    def _sweep(self, derivative: float) -> None:
        """Make this rank's next view. `derivative` is the sum of eta' at the view that gave x."""
        rows, draft, x = self._rows, self.board.draft, self.x
        # x depends on this rank's rows only through its own view, so Onsager's term has that view's weight.
        onsager = self.view.weights[self.board.rank] * derivative / len(rows.y)
        echo = onsager * (rows.y if self.view is self._opening else self._z)
        if self.view is self._opening and self._resumed:
            # A checkpoint has no z. At a fixed point it is the residual divided by 1 - onsager.
            echo = rows.block.exact.row_sweep(x, rows.y)[0] * (onsager / max(1 - onsager, 0.1))
        z, back = rows.sweep(x, rows.y + echo)
        draft["misfit"] = energy(z - echo) / len(rows.y)
        view = x + (self._m / len(rows.y)) * back
        interference = np.array(self._interference)
        damping, rank = self.backoff.damping, self.board.rank
        if self.lagging()[rank] and self.reliabilities()[rank] > NEARLY_CURRENT:
            # The others settle fully on each view of a slow rank, and so can swing to and fro with it.
            damping = min(damping, LAGGARD_DAMPING)
        if damping < 1 and draft["iterations"] > 1:
            z, view = damped(z, self._z, damping), damped(view, draft["view"], damping)
            interference = damped(interference, draft["interference"], damping)
        self._z = z
        draft["view"], draft["power"], draft["interference"] = view, energy(z) / len(rows.y), interference

    def _heard(self) -> Array:
        return _heard(self._rank_rows, self.board.slots)


def _heard(rank_rows: Array, slots: Array) -> Array:
    return (slots["iterations"] > 0) & (rank_rows > 0)


def _noise_variance(rank_rows: Array, slots: Array) -> float:
    """What the views' power holds beyond their interference, told mostly by the most recent ones."""
    if not (heard := _heard(rank_rows, slots)).any():
        return 0.0
    power, interference = slots["power"][heard], slots["interference"][heard]
    expected = np.maximum(power.min() - interference.min(), SMALLEST_VARIANCE) + interference
    precision = rank_rows[heard] * (expected.min() / expected) ** 2
    return max(float(precision @ (power - interference) / precision.sum()), 0.0)


def _precisions(rank_rows: Array, slots: Array) -> Array:
    """Of an entry of each rank's z by the model, and 0 for a rank that has no view.

    Each rank's measured power would not do. It scatters, and a rank whose rows contradict x would lose its
    say just when it is needed.
    """
    modelled = np.maximum(_noise_variance(rank_rows, slots) + slots["interference"], SMALLEST_VARIANCE)
    return _heard(rank_rows, slots) / modelled


def _moments(rank_rows: Array, slots: Array) -> Array:
    """For each view its weight, the variance of its weighted noise, and its rows."""
    weights = rank_rows * _precisions(rank_rows, slots)
    spread = rank_rows.sum() * slots["power"] / np.maximum(rank_rows, 1) + slots["blur"]
    return np.column_stack([weights, weights**2 * spread, rank_rows * (weights > 0)])
