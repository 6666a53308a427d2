"""The asynchronous methods on a scripted clock: many ranks in one process, the same result every time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.errors import InputError
from mpiamp.parallel.board import Board, Coding, Fields, Sums, slot_type
from mpiamp.parallel.partition import own_range
from mpiamp.problem import prior
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers import finish
from mpiamp.solvers.asynchronous import amp_worker, stoiht_worker
from mpiamp.solvers.asynchronous.amp_worker import AmpWorker
from mpiamp.solvers.asynchronous.blocks import Layout
from mpiamp.solvers.asynchronous.stoiht_worker import StoihtWorker
from mpiamp.solvers.asynchronous.worker import Rows, Worker

PAPER_ATOL = 1e-7
"""The residual at which the paper ends a run."""
PAPER_LIMIT = 1500
"""The time steps after which the paper gives a run up."""
SCREEN_ROWS = 16
"""The residual on so many rows rules out nearly every x that the residual on all rows would."""


@dataclass(frozen=True)
class ScriptedRun:
    """What `run` returns."""

    time_steps: int
    """Until the first rank had the answer, or else until the run was given up."""
    converged: bool
    x: Array
    """In the units of the user's A."""
    iterations: Array
    """Finished by each rank."""
    reliability: Array


def run(problem: Problem, settings: Settings, periods: Sequence[int]) -> ScriptedRun:
    """Run len(periods) ranks of `stoiht` or `async-amp`, and count the time steps to ||y - A x|| <= atol.

    Rank p takes periods[p] time steps per iteration: it reads the board when the iteration begins, and the
    others see its work once it has ended. `problem` is whole, in this one process:

        settings = Settings(method="stoiht", sparsity=20, blocks="all", tally="count", finish=False)
        problem = mpiamp.api.prepare(A, y, World(), "rows", settings)
        run(problem, settings, [1, 1, 4, 4]).time_steps

    Serial StoIHT is periods [1] with tally "none". The control that shares nothing is blocks "all" with
    tally "none". `atol` is 1e-7 if it is 0, and `max_iterations` counts time steps, 1,500 by default, as in
    the paper. `seed` decides which blocks are drawn.

    An observer who costs no time ends the run as soon as any rank's x meets atol on all rows. With `finish`,
    which is on by default and is not part of the paper's method, it also tries least squares on each StoIHT
    rank's agreed support: the tally's top s, or with no tally the rank's own. `async-amp` has no finish
    here, and on noisy data it ends when all its ranks have settled to within `tol`.
    """
    if problem.world.size > 1:
        raise InputError("the scripted clock runs in one process, on the whole of A")
    if len(periods) == 0 or any(period < 1 or period % 1 for period in periods):
        raise InputError(f"periods must be whole numbers of at least 1, one per rank, not {periods!r}")
    workers = build_workers(problem, settings, len(periods))
    observer = _Observer(problem, settings)
    slots = workers[0].board.slots

    def report(time_steps: int, converged: bool, x: Array) -> ScriptedRun:
        counts = slots["iterations"].copy()
        return ScriptedRun(time_steps, converged, problem.to_user(x), counts, workers[0].reliabilities())

    limit = settings.max_iterations or PAPER_LIMIT
    for now in range(limit):
        for worker in tick(workers, periods, now):
            if worker.diverged:
                return report(now + 1, False, worker.x)
            if (x := observer.answer(worker)) is not None:
                return report(now + 1, True, x)
    return report(limit, False, min(workers, key=lambda worker: worker.residual).x)


def tick(workers: Sequence[Worker], periods: Sequence[int], now: int) -> list[Worker]:
    """Play time step `now`, counted from 0. Returns the workers whose iteration has ended with it."""
    for worker, period in zip(workers, periods, strict=True):
        if now % period == 0:
            worker.step()
    ended = [worker for worker, period in zip(workers, periods, strict=True) if (now + 1) % period == 0]
    for worker in ended:
        worker.board.publish()
    return ended


def build_workers(problem: Problem, settings: Settings, ranks: int) -> list[Worker]:
    """The workers that `ranks` real ranks would have, with even shares of the rows, on a board in memory."""
    shares = [own_range(problem.shape[0], rank, ranks) for rank in range(ranks)]
    counts = [share.stop - share.start for share in shares]
    if settings.method == "stoiht":
        layout = Layout.plan(problem.shape, counts, settings)
        boards = _boards(*stoiht_worker.slot(layout, settings, problem.y.dtype), ranks)
        blocks_of = partial(layout.blocks_of, block=problem.block, y=problem.y, first_row=0)
        return [
            StoihtWorker(each, layout, *blocks_of(each.rank), settings, problem.zeros()) for each in boards
        ]
    if settings.method == "async-amp":
        coding = Coding(settings.message_bits, problem.correlation) if settings.message_bits else None
        models = [prior.build(problem, settings) for _ in shares]
        fields, sums = amp_worker.fields(problem.zeros(), models[0]), amp_worker.sums(np.array(counts))
        boards = _boards(fields, sums, ranks, coding)
        rows = [Rows.of(problem.block, problem.y, share) for share in shares]
        return [
            AmpWorker(board, problem, own, np.array(counts), model, settings, settings.damping or 1.0)
            for board, own, model in zip(boards, rows, models, strict=True)
        ]
    raise InputError(f"the scripted clock runs stoiht and async-amp, not {settings.method}")


def _boards(fields: Fields, sums: Sums, ranks: int, coding: Coding | None = None) -> list[Board]:
    slots = np.zeros(ranks, slot_type(fields))
    return [Board(slots, rank, coding, sums) for rank in range(ranks)]


class _Observer:
    """Sees all rows, and tells when a worker has the answer."""

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem, self._finish, self._tol = problem, settings.finish, settings.tol
        self._atol = (settings.atol or PAPER_ATOL) / (problem.y_unit or 1.0)
        self._screen = Rows.of(problem.block, problem.y, slice(0, SCREEN_ROWS))
        self._tried: set[bytes] = set()

    def answer(self, worker: Worker) -> Array | None:
        if self._fits(worker.x):
            return worker.x
        if isinstance(worker, AmpWorker):
            # Without noise x stops moving by tol long before it meets atol.
            noisy = worker.noise_variance() > self._tol**2
            return worker.x if worker.ready and noisy else None
        if self._finish and isinstance(worker, StoihtWorker):
            return self._least_squares(worker.agreed_support())
        return None

    def _fits(self, x: Array) -> bool:
        if math.sqrt(energy(self._screen.sweep(x, self._screen.y)[0])) > self._atol:
            return False
        return math.sqrt(energy(self._problem.y - self._problem.block.forward(x))) <= self._atol

    def _least_squares(self, support: Array) -> Array | None:
        if support.tobytes() in self._tried:
            return None
        self._tried.add(support.tobytes())
        problem = self._problem
        # A support that cannot meet atol on a few more rows than columns cannot meet it on all.
        rows = slice(0, len(support) + SCREEN_ROWS)
        columns, x = problem.block.panel(rows, support), problem.zeros()
        x[support] = np.linalg.lstsq(columns, problem.y[rows])[0]
        if math.sqrt(energy(problem.y[rows] - columns @ x[support])) > self._atol:
            return None
        fit = finish.least_squares(problem, support, x)
        return fit.x if fit.residual <= self._atol else None
