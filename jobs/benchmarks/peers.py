"""mpiamp with default options beside its peers, on the same arrays and cores: time to equal accuracy.

    python jobs/benchmarks/peers.py [CASE ...]

Each peer's settings are searched for the quickest that reaches the accuracy, which also warms it up. Then all
solvers take turns, and the medians are reported. The mouse case needs MPIAMP_TEST_DATA.
"""

import argparse
import json
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from peer_solvers import Attempt, Ladder, clocked, ladders

import mpiamp
from mpiamp.arrays import Array, energy
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import kernel_threads
from mpiamp.parallel.world import World
from mpiamp.synthetic import Recipe

ROUNDS = 7
PATIENCE = 20.0
"""Seconds: a peer is neither searched nor repeated further once it has used this much on either."""
Record = dict[str, Any]


def quickest(candidates: list[Ladder], good: Callable[[Array], bool]) -> tuple[str, Attempt] | None:
    best, least, spent = None, np.inf, 0.0
    for ladder in candidates:
        for setting, attempt in ladder:
            if spent > PATIENCE * (1 if best else 2):
                return best
            try:
                x, seconds = attempt()
                if not spent and seconds < PATIENCE / 2:  # The first call may have compiled something.
                    x, seconds = attempt()
            except np.linalg.LinAlgError:
                continue
            spent += seconds
            if good(x) and seconds < least:
                best, least = (setting, attempt), seconds
            if good(x) or seconds > least:
                break
    return best


def race(
    A: Array, entrants: dict[str, tuple[str, Attempt] | None], error: Callable[[Array], float]
) -> Record:
    """Median seconds and the error of each entrant, and the time of one read of A between their turns."""
    running = {name: entry for name, entry in entrants.items() if entry}
    seconds: dict[str, list[float]] = {name: [] for name in running}
    errors, reads = {}, []
    for _ in range(ROUNDS):
        for name, (_, attempt) in running.items():
            if sum(seconds[name]) < PATIENCE / 2:
                time.sleep(0.2)  # until the last solver's threads have stopped spinning
                with kernel_threads(World().placement.threads):
                    reads.append(min(clocked(native.stream, A)()[1] for _ in range(2)))
                if name != "mpiamp":
                    time.sleep(0.05)
                x, taken = attempt()
                seconds[name].append(taken)
                errors[name] = error(x)
    solvers = {
        name: entry
        and {"setting": entry[0], "seconds": float(np.median(seconds[name])), "error": errors[name]}
        for name, entry in entrants.items()
    }
    return {"read_seconds": float(np.median(reads)), "solvers": solvers}


def ours(A: Array, y: Array, **options: Any) -> Attempt:
    attempt = clocked(lambda: mpiamp.solve(A, y, **options).x)
    attempt()
    return attempt


def noiseless(shrink: int, seed: int, sparsity: int = 200, **kind: Any) -> Record:
    """To a relative error of 1e-8, or 1e-5 in single precision."""
    sparsity //= shrink
    A, y, truth = Recipe(3000 // shrink, 10_000 // shrink, sparsity=sparsity, seed=seed, **kind).make()
    accuracy = 1e-5 if kind.get("single") else 1e-8

    def error(x: Array) -> float:
        return (energy(x - truth) / energy(truth)) ** 0.5

    penalties = np.abs(y.conj() @ A).max() * np.array([1e-3, 3e-4, 3e-3, 1e-4, 3e-5])
    peers = ladders(A, y, penalties.tolist(), sparsity)
    entrants = {name: quickest(each, lambda x: error(x) <= accuracy) for name, each in peers.items()}
    return race(A, {"mpiamp": ("", ours(A, y)), **entrants}, error)


def poster(shrink: int, seed: int) -> Record:
    """To within 0.1 dB of the best Lasso's error. Errors are NMSE in dB."""
    import skglm

    A, y, truth = Recipe(9000 // shrink, 30_000 // shrink, rate=0.1, snr_db=15, seed=seed).make()

    def error(x: Array) -> float:
        return float(10 * np.log10(energy(x - truth) / energy(truth)))

    model, by_columns, tuned = skglm.Lasso(fit_intercept=False, warm_start=True), np.asfortranarray(A), {}
    for penalty in np.abs(y @ A).max() * np.geomspace(0.08, 0.01, 9):
        model.set_params(alpha=penalty / len(y), tol=0.01 * penalty / len(y))
        tuned[error(model.fit(by_columns, y).coef_)] = penalty
        if list(tuned)[-1] > min(tuned):
            break
    del by_columns

    def good(x: Array) -> bool:
        return error(x) <= min(tuned) + 0.1

    # mpiamp gets no such slack.
    count = next(
        count for count in range(1, 50) if error(ours(A, y, max_iterations=count)()[0]) <= min(tuned)
    )
    entrants = {
        "mpiamp": (f"stopped after {count} iterations", ours(A, y, max_iterations=count)),
        "mpiamp, to convergence": ("", ours(A, y)),
        **{name: quickest(each, good) for name, each in ladders(A, y, [tuned[min(tuned)]], None).items()},
    }
    return race(A, entrants, error) | {"best_lasso_db": min(tuned)}


def mouse(shrink: int, seed: int) -> Record:
    """Each solver chooses its own penalty. Errors are held-out MSE over var(y)."""
    from sklearn.linear_model import LassoCV

    with np.load(Path(os.environ["MPIAMP_TEST_DATA"], "mouse_cd8.npz")) as data:
        genotypes, trait = data["A"][:, ::shrink], data["y"]
    held = np.arange(len(trait)) % 5 == seed % 5
    A, y = np.ascontiguousarray(genotypes[~held]), trait[~held]
    mean, deviation = A.mean(axis=0), np.where(A.std(axis=0) > 0, A.std(axis=0), 1)
    standard, new = np.asfortranarray((A - mean) / deviation), (genotypes[held] - mean) / deviation

    def lasso(**options: Any) -> Array:
        return LassoCV(cv=5, **options).fit(standard, y).predict(new)

    entrants: dict[str, tuple[str, Attempt] | None] = {
        "mpiamp": ("intercept", clocked(lambda: mpiamp.solve(A, y, intercept=True).predict(genotypes[held]))),
        # On columns this correlated, a longer path or the default tolerance takes minutes.
        "scikit-learn LassoCV": (
            "20 penalties, eps 0.05, tol 0.01",
            clocked(lasso, alphas=20, eps=0.05, tol=0.01),
        ),
    }
    return race(A, entrants, lambda guess: float(np.mean((guess - trait[held]) ** 2) / trait.var()))


CASES: dict[str, tuple[str, Callable[[int, int], Record]]] = {
    "paper": ("3,000 x 10,000, 200 nonzeros", noiseless),
    "dense": ("the same, 1,000 nonzeros", partial(noiseless, sparsity=1000)),
    "float32": ("the same, float32", partial(noiseless, single=True)),
    "complex": ("the same, complex", partial(noiseless, matrix="complex")),
    "poster": ("9,000 x 30,000, 15 dB", poster),
    "mouse": ("mouse_cd8 genotypes", mouse),
}


def table(name: str, record: Record) -> str:
    lines = [f"{CASES[name][0]}: one read of A takes {1e3 * record['read_seconds']:.2f} ms"]
    if "best_lasso_db" in record:
        lines[0] += f"; the best Lasso reaches {record['best_lasso_db']:.2f} dB"
    lines += ["| solver | ms | reads | x mpiamp | error | setting |", "| --- | --- | --- | --- | --- | --- |"]
    for solver, found in record["solvers"].items():
        cells = ["not reached", "", "", "", ""]
        if found:
            units = (1e-3, record["read_seconds"], record["solvers"]["mpiamp"]["seconds"])
            cells = [
                *(f"{found['seconds'] / unit:,.1f}" for unit in units),
                f"{found['error']:.3g}",
                found["setting"],
            ]
        lines.append(f"| {' | '.join([solver, *cells])} |")
    return "\n".join(lines)


def draw(records: dict[str, Record], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.3 * -(-len(records) // 2)), layout="constrained")
    for number, (name, record) in enumerate(records.items()):
        axes = figure.add_subplot(-(-len(records) // 2), 2, number + 1)
        solvers = record["solvers"]
        times = [1e3 * found["seconds"] if found else np.nan for found in solvers.values()]
        axes.barh(
            list(solvers),
            times,
            color=["C1" if "mpiamp" in solver else "0.65" for solver in solvers],
            log=True,
        )
        low = np.nanmin(times) / 3
        for row, taken in enumerate(times):
            label = " not reached" if np.isnan(taken) else f" {taken / times[0]:.1f}x"
            axes.text(low if np.isnan(taken) else taken, row, label, va="center", fontsize=8)
        axes.set(title=CASES[name][0], xlabel="milliseconds", xlim=(low, 4 * np.nanmax(times)))
        axes.set_ylim(len(solvers) - 0.4, -0.6)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path("results/peers"), help="folder for JSON and plot"
    )
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Rough settings are meant not to converge.
    arguments.output.mkdir(parents=True, exist_ok=True)
    for name in arguments.cases or [
        name for name in CASES if name != "mouse" or "MPIAMP_TEST_DATA" in os.environ
    ]:
        record = CASES[name][1](arguments.shrink, arguments.seed)
        (arguments.output / f"{name}.json").write_text(json.dumps(record, indent=1))
        print(table(name, record), end="\n\n", flush=True)
    paths = {name: arguments.output / f"{name}.json" for name in CASES}
    draw(
        {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()},
        arguments.output / "peers.png",
    )


if __name__ == "__main__":
    main()
