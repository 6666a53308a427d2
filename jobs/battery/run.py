"""Estimated against true errors, on families of problems.

    python jobs/battery/run.py [--method NAME ...] [--seeds 32] [--large] [--by-family] [--plot FILE]

It exits with 1 if clearly over 1% of the results under white noise are overconfident.
"""

import argparse
import math
import sys
import warnings
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from families import FAMILIES, HELD_OUT, problem

import mpiamp


class Trial(NamedTuple):
    method: str
    family: str
    seed: int
    nmse: float
    estimate: float
    """NaN if there is none."""
    uncertain: bool
    calls: int
    true_calls: int
    """Of the entries with a probability above 0.95."""
    seconds: float

    @property
    def overconfident(self) -> bool:
        return self.nmse > max(1e-3, 10 * self.estimate) > self.estimate or (
            self.nmse > 0.2 and not self.uncertain
        )


def trial(case: tuple[str, str, int], large: bool) -> Trial | None:
    """None if the method does not take the problem."""
    method, family, seed = case
    A, y, x = problem(family, seed, large)
    told = {"sparsity": min(np.count_nonzero(x), len(y) // 3)} if method == "stoiht" else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            result = mpiamp.solve(A, y, method=method, threads=1, **told)
    except mpiamp.InputError:
        return None
    sure = np.zeros(len(x), bool) if result.support_probability is None else result.support_probability > 0.95
    nmse = float(np.sum(np.abs(result.x - x) ** 2) / np.sum(np.abs(x) ** 2))
    estimate = math.nan if result.estimated_nmse is None else result.estimated_nmse
    return Trial(
        *case, nmse, estimate, result.uncertain, sure.sum(), np.count_nonzero(x[sure]), result.solve_seconds
    )


def shares(trials: Sequence[Trial]) -> dict[str, tuple[int, int]]:
    """Each figure, as so many of so many."""
    good, middling = [t for t in trials if t.nmse < 0.01], [t for t in trials if 1e-4 < t.nmse < 0.2]
    return {
        "overconfident": (sum(t.overconfident for t in trials), len(trials)),
        "good": (len(good), len(trials)),
        "good doubted": (sum(t.uncertain for t in good), len(good)),
        "within 6 dB": (sum(t.nmse / 4 < t.estimate < 4 * t.nmse for t in middling), len(middling)),
        "true calls": (sum(t.true_calls for t in trials), sum(t.calls for t in trials)),
    }


def show(label: str, trials: Sequence[Trial]) -> None:
    cells = [f"{part / whole:.1%} of {whole}" if whole else "" for part, whole in shares(trials).values()]
    print(
        f"{label:32}",
        *(f"{cell:>16}" for cell in cells),
        f"{sum(t.seconds for t in trials):8.2f}",
        flush=True,
    )


def plot(trials: Sequence[Trial], path: str) -> None:
    from matplotlib.figure import Figure

    def decibels(values: list[float]) -> np.ndarray:
        return 10 * np.log10(np.clip(np.nan_to_num(values, nan=30), 1e-7, 30))

    axes = Figure(figsize=(6, 5.5), layout="constrained").subplots()
    axes.fill_between([-72, 17], [-78, 11], [-66, 23], color="0.92", label="within 6 dB")
    for label, colour, chosen in (
        ("called sure", "tab:blue", [t for t in trials if not (t.uncertain or t.overconfident)]),
        ("called uncertain", "tab:orange", [t for t in trials if t.uncertain and not t.overconfident]),
        ("overconfident", "tab:red", [t for t in trials if t.overconfident]),
    ):
        points = decibels([t.nmse for t in chosen]), decibels([t.estimate for t in chosen])
        axes.scatter(*points, s=9, color=colour, label=f"{label} ({len(chosen)})")
    axes.set(xlim=(-72, 17), xlabel="true NMSE (dB; exact answers at -70)")
    axes.set(ylim=(-72, 17), ylabel="estimated NMSE (dB; none at the top)")
    axes.legend(loc="lower right")
    axes.figure.savefig(path, dpi=100)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", nargs="+", default=["auto"])
    parser.add_argument("--family", nargs="+", default=list(FAMILIES), choices=list(FAMILIES))
    parser.add_argument("--seeds", type=int, default=32, help="problems of each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--large", action="store_true", help="600 x 3,600 and 900 x 5,400")
    parser.add_argument("--by-family", action="store_true")
    parser.add_argument("--plot", metavar="FILE", help="of the first method")
    given, failed = parser.parse_args(), False
    print(" " * 32, *(f"{name:>16}" for name in shares([])), " seconds")
    for method in given.method:
        cases = product([method], given.family, range(given.first_seed, given.first_seed + given.seeds))
        with ProcessPoolExecutor() as pool:
            trials = [
                each for each in pool.map(partial(trial, large=given.large), cases, chunksize=4) if each
            ]
        white = [t for t in trials if FAMILIES[t.family].noise == "white"]
        show(f"{method}, white noise", white)
        show("  of those, held-out families", [t for t in white if t.family in HELD_OUT])
        show(f"{method}, other noise", [t for t in trials if FAMILIES[t.family].noise != "white"])
        for family in given.family if given.by_family else ():
            show(f"  {family}", [t for t in trials if t.family == family])
        if given.plot and method == given.method[0]:
            plot(trials, given.plot)
        failed |= sum(t.overconfident for t in white) > len(white) / 100 + 2 * math.sqrt(len(white) / 100)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
