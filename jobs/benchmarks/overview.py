"""Every feature beside its quickest peer, through Python, the command line and mpirun, worst ratio first.

    python jobs/benchmarks/overview.py [CASE ...]

mpiamp has default options. A peer has its best memory order, and is handed what it needs: the sparsity, the
noise, or the penalty that suits the truth. From Python only the call is timed. As commands, both sides start
an interpreter and read the same file, and the peer has both cores of mpirun's two ranks. peers.py and
lasso.py search the peers' settings further.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from peer_solvers import pursuit

ROUNDS, PATIENCE = 5, 1.5
"""A solver runs so often, or for so many seconds."""
Array = np.ndarray


class Case(NamedTuple):
    title: str
    make: Callable[[], tuple[Any, Array, Array]]
    peer_name: str
    peer: Callable[[Any, Array], Array]
    options: tuple[tuple[str, Any], ...] = ()


def recipe(*shape: int, **kind: Any) -> Callable[[], tuple[Array, Array, Array]]:
    def make() -> tuple[Array, Array, Array]:
        from mpiamp.synthetic import Recipe

        return Recipe(*shape, seed=7, **kind).make()

    return make


def thin() -> tuple[Any, Array, Array]:
    from scipy import sparse

    random, x = np.random.default_rng(7), np.zeros(150_000)
    A = sparse.random_array(
        (15_000, 150_000), density=7e-4, format="csr", rng=random, data_sampler=random.standard_normal
    )
    x[random.choice(len(x), 400, replace=False)] = random.standard_normal(400)
    return A, A @ x + 0.01 * np.std(A @ x) * random.standard_normal(15_000), x


def signals(count: int) -> tuple[Array, Array, Array]:
    """In a threefold overcomplete cosine dictionary, with noise of deviation 0.1."""
    random, A = np.random.default_rng(7), np.cos(np.pi * np.outer(np.arange(64) + 0.5, np.arange(192)) / 192)
    A /= np.linalg.norm(A, axis=0)
    X = random.standard_normal((192, count)) * (random.random((192, count)) < 0.02)
    return A, A @ X + 0.1 * random.standard_normal((64, count)), X


def genotypes(classes: bool) -> tuple[Array, Array, Array]:
    random, x = np.random.default_rng(7), np.zeros(5000)
    A = (
        np.sum(np.cumsum(random.standard_normal((2, 1000, 500, 10)), axis=-1) > 0.7, axis=0).reshape(1000, -1)
        * 1.0
    )
    x[random.choice(5000, 20, replace=False)] = random.standard_normal(20)
    y = A @ x + np.std(A @ x) * random.standard_normal(1000)
    return A, 1.0 * (y > np.median(y)) if classes else y, x


def lasso(share: float, tol: float, A: Any, y: Array) -> Array:
    """At that share of the least penalty that makes x zero."""
    from skglm import Lasso

    A = np.asfortranarray(A) if isinstance(A, np.ndarray) else A.tocsc()
    alpha = share * np.abs(A.T @ y).max() / len(y)
    return Lasso(alpha, tol=tol * alpha, fit_intercept=False).fit(A, y).coef_


def greedy(A: Array, Y: Array) -> Array:
    from sklearn.linear_model import orthogonal_mp_gram

    return orthogonal_mp_gram(A.T @ A, A.T @ Y, tol=len(A) * 0.115**2, norms_squared=np.sum(Y**2, axis=0))


def validated(A: Array, y: Array) -> Array:
    from sklearn.linear_model import LassoCV

    return LassoCV(alphas=20, eps=0.01, tol=1e-3, n_jobs=-1).fit(A, y).coef_


def classifier(A: Array, y: Array) -> Array:
    from sklearn.linear_model import LogisticRegressionCV

    model = LogisticRegressionCV(Cs=np.geomspace(0.01, 0.3, 6), l1_ratios=[1], solver="liblinear", tol=1e-2)
    return model.fit(A - A.mean(axis=0), y).coef_[0]


def told(sparsity: int) -> tuple[str, Callable[[Any, Array], Array]]:
    return "NumPy pursuit", partial(pursuit, sparsity=sparsity)


def skglm(share: float, tol: float = 0.1) -> tuple[str, Callable[[Any, Array], Array]]:
    return "skglm", partial(lasso, share, tol)


TABLE = (("intercept", True),)
CASES = {
    "exact-small": Case("250 x 900, no noise", recipe(250, 900, 15), *told(15)),
    "exact": Case("3,000 x 10,000, no noise", recipe(3000, 10_000, 200), *told(200)),
    "noisy-small": Case("250 x 900, 18 dB", recipe(250, 900, 40, snr_db=18), *skglm(0.04)),
    "noisy": Case("4,000 x 12,000, 18 dB", recipe(4000, 12_000, 1000, snr_db=18), *skglm(0.02)),
    "correlated-small": Case(
        "200 x 400, AR(0.9), 25 dB", recipe(200, 400, 12, snr_db=25, matrix="correlated"), *skglm(0.01)
    ),
    "correlated": Case(
        "1,500 x 4,000, AR(0.9), 25 dB", recipe(1500, 4000, 100, snr_db=25, matrix="correlated"), *skglm(0.01)
    ),
    "sparse": Case("sparse 15,000 x 150,000, 40 dB", thin, *skglm(0.002)),
    "batch-small": Case("100 signals, 64 x 192", partial(signals, 100), "Gram OMP", greedy),
    "batch": Case("2,000 signals, 64 x 192", partial(signals, 2000), "Gram OMP", greedy),
    "table": Case(
        "table, 150 x 600, AR(0.9), 5 dB",
        recipe(150, 600, 30, snr_db=5, matrix="correlated"),
        "LassoCV",
        validated,
        TABLE,
    ),
    "trait": Case("genotypes, 1,000 x 5,000", partial(genotypes, False), "LassoCV", validated, TABLE),
    "classes": Case(
        "genotypes, 1,000 x 5,000, two classes",
        partial(genotypes, True),
        "L1 logistic, CV",
        classifier,
        (*TABLE, ("loss", "logistic")),
    ),
}


def race(*entrants: Callable[[], Any]) -> list[float]:
    """Median seconds, in turns and after a warm-up."""
    times: list[list[float]] = [[] for _ in entrants]
    for _ in range(ROUNDS + 1):
        for own, entrant in zip(times, entrants, strict=True):
            if len(own) < 2 or sum(own[1:]) < PATIENCE:
                time.sleep(0.1)  # until the last one's threads have stopped spinning
                for _ in range(20 if own and own[-1] < 0.005 else 1):
                    started = time.perf_counter()
                    entrant()
                own.append(time.perf_counter() - started)
    return [float(np.median(own[1:])) for own in times]


def measure(name: str, folder: Path) -> tuple[list[float], str]:
    """The peer's time over ours by each path, and the other cells of the row."""
    from scipy import sparse

    import mpiamp

    case, options = CASES[name], dict(CASES[name].options)
    A, y, x = case.make()
    stored = folder / "A.npz" if sparse.issparse(A) else folder / "A.npy"
    (partial(sparse.save_npz, compressed=False) if sparse.issparse(A) else np.save)(stored, A)
    np.save(folder / "y.npy", y)
    other = A.tocsc() if sparse.issparse(A) else np.asfortranarray(A)
    ours, *theirs = race(
        partial(mpiamp.solve, A, y, **options), partial(case.peer, A, y), partial(case.peer, other, y)
    )

    def command(*words: Any) -> Callable[[], Any]:
        return partial(subprocess.run, list(map(str, words)), check=True, capture_output=True, timeout=600)

    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    solve = (sys.executable, "-m", "mpiamp", "solve", stored, folder / "y.npy", *flags)
    launcher = Path(sys.executable).with_name("mpirun")
    *paths, peer = race(
        command(*solve),
        command(launcher, "-n", 2, *solve),
        command(sys.executable, __file__, "--peer", name, stored),
    )
    errors = ""
    if "loss" not in options:
        found = mpiamp.solve(A, y, **options).x, case.peer(A, y)
        errors = " / ".join(f"{10 * np.log10(np.sum((each - x) ** 2) / np.sum(x**2)):.0f}" for each in found)
    return [
        min(theirs) / ours,
        *(peer / each for each in paths),
    ], f"{case.title} | {case.peer_name} | {errors} | {1e3 * ours:,.1f}"


def run_peer(name: str, stored: str) -> None:
    if stored.endswith(".npz"):
        from scipy.sparse import load_npz as load
    else:
        load = np.load
    CASES[name].peer(load(stored), np.load(Path(stored).with_name("y.npy")))


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, Path(folder)) for name in names or CASES]
    print("| Problem | Peer | NMSE in dB, ours / the peer's | Ours, ms | Python | Command | mpirun |")
    print("| --- " * 7 + "|")
    for ratios, cells in sorted(rows, key=lambda row: min(row[0])):
        print(f"| {cells} |", *(f"{ratio:.2g} |" for ratio in ratios))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_peer(*sys.argv[2:]) if sys.argv[1:2] == ["--peer"] else main(sys.argv[1:])
