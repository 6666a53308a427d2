"""The accuracy gate: solves families of problems, and compares their errors and costs with a saved run.

The error is the NMSE in dB, floored at -60, or else the error on test rows over the variance of y. Beside
its median stand the median, mean and worst change on the same problems, where more is worse, and the number
of overconfident results. A star marks a held-out family. The suite invariance compares each restated problem
with the original instead. A ratio of CPU times means something only if both runs are from one machine.

The exit code is 1 if accuracy was lost, and never depends on a time. verdict.py has the rules.
"""

import argparse
import fnmatch
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path

import display
import trials
import verdict
from regression import data_folder
from suites import SUITES
from threadpoolctl import threadpool_limits
from trials import Case, Trial

from mpiamp.methods import METHODS

BASELINE = Path(__file__).with_name("baseline.csv")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--suite", nargs="+", default=list(SUITES), choices=list(SUITES), help="default: all")
    add("--family", nargs="+", metavar="NAME", help="only these; shell patterns such as 'ar-*' work")
    add("--no-held-out", action="store_true", help="leave out the held-out families, as tuning must")
    add("--short", action="store_true", help="only the quick families, on few seeds")
    add("--seeds", type=int, help="problems of each family; default: as many as the baseline has")
    add("--first-seed", type=int, default=0)
    add("--method", nargs="+", default=["auto"], choices=list(METHODS), metavar="NAME")
    add("--solver-seed", type=int, default=0, help="another one shows what chance alone changes")
    add(
        "--time-limit",
        type=float,
        default=75,
        metavar="SECONDS",
        help="a solve that reaches it is not judged",
    )
    add("--jobs", type=int, help="processes; default: one for each core")
    add(
        "--against", type=Path, default=BASELINE, metavar="CSV", help="a saved run; default: the last release"
    )
    add("--save", type=Path, metavar="CSV", help="add this run to that file")
    add("--load", type=Path, metavar="CSV", help="report on a saved run, and solve nothing")
    add("--summary", action="store_true", help="leave out the tables by family")
    add("--worst", type=int, default=0, metavar="N", help="list so many losses and overconfident results")
    add("--plot", type=Path, metavar="FILE", help="estimated against true errors, for the first method")
    given = parser.parse_args()
    for path in filter(None, (given.against, given.load)):
        if not path.is_file():
            parser.error(f"there is no saved run {path}")
    for path in filter(None, (given.save, given.plot)):
        if not path.parent.is_dir():
            parser.error(f"there is no folder {path.parent}")
    names = [name for suite in given.suite for name in SUITES[suite].families]
    for pattern in given.family or ():
        if not fnmatch.filter(names, pattern):
            parser.error(f"no family matches {pattern!r}: there are {', '.join(dict.fromkeys(names))}")
    return given


def chosen_families(suite: str, given: argparse.Namespace) -> list[str]:
    families = SUITES[suite].families
    named = {name for pattern in given.family or ["*"] for name in fnmatch.filter(families, pattern)}
    # A restated problem is compared with its original, so naming either brings in the other.
    named |= {name for name in families if name.partition("/")[0] in named}
    named |= {name.partition("/")[0] for name in named}
    return [
        name
        for name, family in families.items()
        if name in named and not (given.no_held_out and family.held_out) and (family.short or not given.short)
    ]


def chosen_cases(method: str, given: argparse.Namespace) -> Iterator[Case]:
    for suite in dict.fromkeys(given.suite):
        if suite == "tables" and not (given.load or data_folder()):
            print("The suite tables is skipped, since MPIAMP_TEST_DATA does not name the folder of its data.")
            continue
        count = SUITES[suite].short_seeds if given.short else SUITES[suite].seeds
        seeds = range(given.first_seed, given.first_seed + (count and (given.seeds or count)))
        yield from (
            Case(method, suite, name, seed) for name in chosen_families(suite, given) for seed in seeds
        )


def start_worker() -> None:
    """Keeps the process to one thread, and loads the solvers, whose imports would count as a solve's cost."""
    threadpool_limits(1)
    for family in ("gaussian", "ar-0.95", "blur"):
        trials.run(Case("auto", "small", family, 0))


def solved(cases: list[Case], given: argparse.Namespace) -> Iterator[Trial]:
    if given.load:
        saved = trials.read(given.load)
        yield from (saved[case] for case in cases if case in saved)
        return
    with ProcessPoolExecutor(given.jobs, initializer=start_worker) as pool:
        yield from pool.map(partial(trials.run, time_limit=given.time_limit, seed=given.solver_seed), cases)


def main() -> int:
    given, failures = parse_arguments(), []
    baseline = trials.read(given.against)
    for method in given.method:
        done: list[Trial] = []
        for _, suite in groupby(solved(list(chosen_cases(method, given)), given), lambda trial: trial.suite):
            new = list(suite)
            done += new
            if given.save:
                trials.save(new, given.save)
            if not given.summary:
                display.by_family(new, verdict.references(new, baseline))
        if not done:
            print(f"These options leave no problem for {method}.", file=sys.stderr)
            return 2
        old = verdict.references(done, baseline)
        display.by_suite(done, old)
        display.calibration(done)
        if given.worst:
            display.worst(done, old, given.worst)
        if given.plot and method == given.method[0]:
            display.plot(done, given.plot)
        print(f"\n{len(old)} of the {len(done)} problems had a result to compare with.")
        if suspects := ", ".join(verdict.suspects(done, old)):
            print(f"Medians worse by over 0.5 dB, or 1% on test rows, perhaps by chance: {suspects}.")
        failures += [f"FAILED: {method} on {failure}" for failure in verdict.failures(done, old)]
    print("\n".join(failures) or "Passed.")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
