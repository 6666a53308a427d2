"""Runs one trial of one case, and says what it measured."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.api import prepare, solve_block
from mpiamp.arrays import Array, energy
from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job
from mpiamp.experiments.store import Record
from mpiamp.machine import memory
from mpiamp.machine.threads import kernel_threads
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.result import Result
from mpiamp.settings import Settings

Data = tuple[Array, Array, Array]


class Bench:
    """Keeps the last problem that it made, since making A can take longer than solving."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._made: dict[tuple[Any, ...], Data] = {}
        self._warm: set[tuple[str, int]] = set()

    def run(self, case: Case, trial: int, team: World) -> Record:
        """Collective over `team`, which is the case's ranks on the real clock, and else one process."""
        seed = case.seed(self._job.seed, trial)
        recipe = case.recipe(seed, self._job.folder)
        settings = case.settings(int(np.count_nonzero(recipe.x)), seed)
        with kernel_threads(1):
            if (wanted := (case.problem_key, seed, case.split, team.size)) not in self._made:
                self._made.clear()
                share = len(team.placement.neighbours) / team.size
                with team.together():
                    memory.require(recipe.rows * recipe.columns * recipe.dtype.itemsize * share, "its matrix")
                self._made[wanted] = recipe.make(team, case.split)
            data = self._made[wanted]
            if case.clock == "scripted":
                measured = _on_script(case, settings, data)
            elif case.clock == "real":
                measured = self._on_real_ranks(case, settings, data, team)
            else:
                measured = self._measures(_on_threads(case, settings, data))
        return {"case": case.key, "trial": trial, "seed": seed, **measured}

    def _on_real_ranks(self, case: Case, settings: Settings, data: Data, team: World) -> Record:
        A, y, x = data
        if (case.name, team.size) not in self._warm:
            # A method's first solve also imports its code, which is not what is being timed.
            solve_block(A, y, team, case.split, replace(settings, max_iterations=1, delay={}))
            self._warm.add((case.name, team.size))
        cores = sum(team.share(team.placement.core_share))  # Also lets all ranks start together.
        before, sent = team.bytes_sent, []
        team.link = case.parameters.get("link_mbit", 0) * 1e6 / 8
        result = solve_block(
            A, y, team, case.split, settings, x, lambda _: sent.append(team.bytes_sent - before)
        )
        team.link, record = None, self._measures(result)
        if self._job.history:
            record["history"] |= {
                "seconds": result.history["seconds"].tolist(),
                "bytes_sent": team.agree(sent),
            }
        return record | {
            "seconds": result.solve_seconds,
            "seconds_per_iteration": result.solve_seconds / max(result.iterations, 1),
            "cores": round(cores),
        }

    def _measures(self, result: Result) -> Record:
        if result.status == "interrupted":
            raise KeyboardInterrupt  # The solver caught the signal. Half a trial is no trial.
        record: Record = {"method_run": result.method}
        record |= {name: getattr(result, name) for name in ("status", "iterations", "nmse", "residual_norm")}
        history = {name: result.history[name].tolist() for name in ("residual_norm", "mse")}
        return record | ({"history": history} if self._job.history else {})


def _on_threads(case: Case, settings: Settings, data: Data) -> Result:
    A, y, x = data

    def solve_own(world: World) -> Result:
        if case.split == "rows":
            own = own_range(len(y), world.rank, world.size)
            return solve_block(A[own], y[own], world, "rows", settings, x)
        own = own_range(len(x), world.rank, world.size)
        return solve_block(A[:, own], y, world, "columns", settings, x[own])

    return on_threads(case.ranks, solve_own)[0]


def _on_script(case: Case, settings: Settings, data: Data) -> Record:
    from mpiamp.solvers import scripted

    A, y, x = data
    with np.errstate(over="ignore", invalid="ignore"):
        run = scripted.run(prepare(A, y, World(), "rows", settings), settings, case.periods)
        error, residual = energy(run.x - x), energy(y - A @ run.x) ** 0.5
    gave_up = run.time_steps < (settings.max_iterations or scripted.PAPER_LIMIT)
    return {
        "method_run": case.method,
        "status": "converged" if run.converged else "diverged" if gave_up else "max-iterations",
        "iterations": int(run.iterations.max()),
        "nmse": error / energy(x) if x.any() else None,
        "residual_norm": residual,
        "time_steps": run.time_steps,
    }
