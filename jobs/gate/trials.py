"""One solve of one problem, what is recorded of it, and the CSV file of such records."""

import csv
import math
import time
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from problem import Problem
from suites import SUITES

import mpiamp
from mpiamp.api import solve_block
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import Settings

FLOOR = 1e-6
"""An NMSE of -60 dB. Smaller errors reflect the tolerance and not the method, and count as equal."""
CALL_PROBABILITY = 0.95
"""The support probability above which an entry is called nonzero."""


class Case(NamedTuple):
    method: str
    suite: str
    family: str
    seed: int


class Trial(msgspec.Struct, frozen=True):
    """What was not measured is NaN."""

    method: str
    suite: str
    family: str
    seed: int
    y_norm: float
    """Tells whether two runs drew the same problem."""
    status: str
    """The result's, or "refused" after an InputError, or "crashed" after any other exception."""
    chosen: str = ""
    """The method that gave the answer."""
    nmse: float = math.nan
    estimate: float = math.nan
    uncertain: bool = True
    test_error: float = math.nan
    """The mean squared error on the test rows over the variance of y, which is 1 - R^2."""
    calls: int = 0
    true_calls: int = 0
    sets: int = 0
    true_sets: int = 0
    iterations: int = 0
    seconds: float = 0.0
    """Of CPU time, for the right-hand sides that are scored."""

    @property
    def case(self) -> Case:
        return Case(self.method, self.suite, self.family, self.seed)

    @property
    def held_out(self) -> bool:
        return SUITES[self.suite].families[self.family].held_out

    @property
    def answered(self) -> bool:
        return self.status not in ("refused", "crashed")

    @property
    def predicts(self) -> bool:
        return not math.isnan(self.test_error)

    @property
    def error_db(self) -> float:
        """The error by which the answer is judged."""
        return 10 * math.log10(max(self.test_error if self.predicts else self.nmse, FLOOR))

    @property
    def overconfident(self) -> bool:
        underestimated = self.nmse > 1e-3 and self.nmse > 10 * self.estimate
        return underestimated or (self.nmse > 0.2 and not self.uncertain)


def run(case: Case, **options: Any) -> Trial:
    problem = SUITES[case.suite].families[case.family].draw(case.seed)
    if case.method == "stoiht" and problem.x is not None:
        options["sparsity"] = min(np.count_nonzero(problem.x), len(problem.y) // 3)
    y_norm, started = float(np.linalg.norm(problem.y)), time.process_time()
    try:
        with warnings.catch_warnings(action="ignore"):
            result = _solve(problem, method=case.method, threads=1, **options, **problem.options)
    except mpiamp.InputError:
        return Trial(*case, y_norm, "refused")
    except Exception:
        traceback.print_exc()
        return Trial(*case, y_norm, "crashed")
    figures = {"seconds": time.process_time() - started, "iterations": result.iterations}
    if problem.test_rows:
        figures["test_error"] = _test_error(problem, result)
    if problem.x is not None and problem.x.ndim < result.x.ndim:
        # The estimate and the time are those of the whole batch.
        figures |= {
            "nmse": _nmse(result.x[:, 0], problem.x),
            "seconds": figures["seconds"] / result.x.shape[1],
        }
    elif problem.x is not None:
        figures |= _against_truth(problem.x, result)
    return Trial(*case, y_norm, result.status, result.method, **figures)


def _solve(problem: Problem, **options: Any) -> mpiamp.Result:
    A, y, split = problem.A, problem.y, problem.split
    if split is None:
        return mpiamp.solve(A, y, **options)

    def solve_shard(world: World) -> mpiamp.Result:
        own = own_range(A.shape[split == "columns"], world.rank, world.size)
        shard = (A[own], y[own]) if split == "rows" else (A[:, own], y)
        return solve_block(*shard, world, split, Settings(private=True, **options))

    first, second = on_threads(2, solve_shard)
    if split == "columns":
        first.x = np.r_[first.x, second.x]
        if first.support_probability is not None:
            first.support_probability = np.r_[first.support_probability, second.support_probability]
    return first


def _nmse(found: np.ndarray, x: np.ndarray) -> float:
    return float(np.sum(np.abs(found - x) ** 2) / np.sum(np.abs(x) ** 2))


def _test_error(problem: Problem, result: mpiamp.Result) -> float:
    A, y = problem.test_rows
    predicted = result.predict_proba(A) if result.two_classes else result.predict(A)
    return float(np.mean((y - predicted) ** 2) / np.var(np.r_[problem.y, y]))


def _against_truth(x: np.ndarray, result: mpiamp.Result) -> dict[str, Any]:
    figures: dict[str, Any] = {"uncertain": bool(result.uncertain)}
    # Log odds are not in the units of the liability that x describes.
    if not result.two_classes:
        figures["nmse"] = _nmse(result.x, x)
    if result.estimated_nmse is not None:
        figures["estimate"] = float(result.estimated_nmse)
    if result.support_probability is not None:
        called = x[result.support_probability > CALL_PROBABILITY]
        figures |= {"calls": len(called), "true_calls": int(np.count_nonzero(called))}
    sets_by_side = [result.credible_sets] if x.ndim == 1 else result.credible_sets or []
    hits = [
        bool(side[columns].any())
        for side, sets in zip(x.reshape(len(x), -1).T, sets_by_side, strict=False)
        for columns in ([] if sets is None else sets)
    ]
    return figures | {"sets": len(hits), "true_sets": sum(hits)}


def read(path: Path) -> dict[Case, Trial]:
    with path.open(newline="") as file:
        trials = msgspec.convert(list(csv.DictReader(file)), list[Trial], strict=False)
    return {trial.case: trial for trial in trials}


def save(trials: Iterable[Trial], path: Path) -> None:
    """Keeps what the file holds of other cases."""
    merged = (read(path) if path.exists() else {}) | {trial.case: trial for trial in trials}
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(Trial.__struct_fields__)
        for case in sorted(merged):
            cells = msgspec.structs.astuple(merged[case])
            writer.writerow(f"{cell:.5g}" if isinstance(cell, float) else cell for cell in cells)
