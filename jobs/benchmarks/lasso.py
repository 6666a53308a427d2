"""The lasso against skglm, celer, adelie, PyLops' FISTA and SPGL1, on one thread and at equal objective.

    python jobs/benchmarks/lasso.py [NAME ...]

Each solver runs at the loosest of its tolerances that comes within 1e-7 of the least objective, on the
layout of A that it prefers. The time is the least of three runs. A peer that is not
installed is left out.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pylops
from scipy import sparse
from spgl1 import spg_bpdn
from threadpoolctl import threadpool_limits

import mpiamp
from mpiamp.arrays import Array
from mpiamp.synthetic import Recipe
from mpiamp.transforms import SubsampledDCT

TOLERANCES = [10.0**-power for power in range(1, 15)]
PATIENCE = 8
"""A peer is given up once a run that is not yet good enough takes this many times as long as mpiamp."""
Case = tuple[Any, Array, float]


def measured(A: Any, nonzeros: int) -> Case:
    """A, y at 20 dB, and the norm of the noise."""
    random, x = np.random.default_rng(0), np.zeros(A.shape[1])
    x[random.choice(len(x), nonzeros, replace=False)] = random.standard_normal(nonzeros)
    noise = 0.1 * np.std(A @ x) * random.standard_normal(A.shape[0])
    return A, A @ x + noise, float(np.linalg.norm(noise))


def stored(matrix: str) -> Case:
    return measured(np.asfortranarray(Recipe(2000, 10_000, 1, matrix=matrix).make()[0]), 150)


def thin() -> Case:
    random = np.random.default_rng(0)
    A = sparse.random_array((20_000, 100_000), density=2e-3, rng=random, data_sampler=random.standard_normal)
    return measured(sparse.csc_matrix(A), 1000)


def ricker() -> Case:
    wavelet = pylops.utils.wavelets.ricker(0.004 * np.arange(21), 20)[0]
    return measured(pylops.signalprocessing.Convolve1D((40, 500), wavelet, offset=20), 400)


CASES: dict[str, Callable[[], Case]] = {
    "dense": partial(stored, "gaussian"),
    "correlated": partial(stored, "correlated"),
    "sparse": thin,
    "dct": lambda: measured(pylops.aslinearoperator(SubsampledDCT(1 << 15, 0.25)), 600),
    "deconvolution": ricker,
}


def peers(A: Any, y: Array, penalty: float) -> dict[str, tuple[Callable[[Any], Array], Iterable[Any]]]:
    if isinstance(A, pylops.LinearOperator):
        # It is handed its step, and thresholds at eps / 2.
        step = 1 / abs((A.H @ A).eigs(1, symmetric=True, tol=1e-3)[0])
        counts = [round(10 * 1.25**power) for power in range(30)]
        fista = partial(pylops.optimization.sparsity.fista, A, y, eps=2 * penalty, alpha=step, tol=0)
        return {"PyLops": (lambda count: fista(niter=count)[0], counts)}
    import celer
    import skglm

    alpha = penalty / len(y)
    found: dict[str, Any] = {
        "skglm": lambda tol: skglm.Lasso(alpha, tol=tol * alpha, fit_intercept=False).fit(A, y).coef_,
        "celer": lambda tol: celer.Lasso(alpha, tol=tol, fit_intercept=False).fit(A, y).coef_,
    }
    if find_spec("adelie"):
        import adelie

        def by_adelie(steps: int, tol: float) -> Array:
            X = adelie.matrix.sparse(A) if sparse.issparse(A) else A
            path = alpha * np.geomspace(10, 1, steps)[-steps:] if steps > 1 else np.array([alpha])
            options = {"intercept": False, "progress_bar": False, "early_exit": False}
            fit = adelie.grpnet(X, adelie.glm.gaussian(y), lmda_path=path, tol=tol, **options)
            return np.asarray(fit.betas[-1].toarray()[0])

        found |= {"adelie": partial(by_adelie, 1), "adelie, by a path": partial(by_adelie, 4)}
    return {name: (solve, TOLERANCES) for name, solve in found.items()}


def seconds(
    solve: Callable[[Any], Array],
    settings: Iterable[Any],
    good: Callable[[Array], bool],
    patience: float = np.inf,
) -> float:
    """Processor time at the first setting that is good enough. Infinite once a run outlasts the patience."""

    def timed(setting: Any) -> tuple[float, Array]:
        started, x = time.process_time(), solve(setting)
        return time.process_time() - started, x

    for count, setting in enumerate(settings):
        first, x = timed(setting)
        if good(x):
            return min(first, timed(setting)[0], timed(setting)[0])
        if count and first > patience:  # The very first run may have compiled its code.
            break
    return np.inf


def show(title: str, ours: float, others: dict[str, float]) -> None:
    listed = ", ".join(f"{name} {each:.3f}" for name, each in others.items())
    print(f"{title:44} mpiamp {ours:.3f} s; {listed}: {min(others.values()) / ours:.1f} times", flush=True)


def given_penalty(name: str, A: Any, y: Array, share: float) -> None:
    penalty, slack = share * np.abs(A.T @ y).max(), 1e-7

    def ours(tol: float) -> Array:
        return mpiamp.solve(A, y, penalty=penalty, tol=tol, threads=1).x

    def objective(x: Array) -> float:
        return float(np.sum((y - A @ x) ** 2) / 2 + penalty * np.abs(x).sum())

    least = objective(best := ours(1e-6))
    timed = partial(seconds, good=lambda x: objective(x) <= (1 + slack) * least)
    own = timed(ours, TOLERANCES)
    others = {peer: timed(*each, patience=PATIENCE * own) for peer, each in peers(A, y, penalty).items()}
    show(f"{name}, {share} of the top, {np.count_nonzero(best)} nonzeros", own, others)


def given_sigma(name: str, A: Any, y: Array, sigma: float) -> None:
    least = np.abs(mpiamp.solve(A, y, sigma=sigma, threads=1).x).sum()

    def good(x: Array) -> bool:
        return bool(np.linalg.norm(y - A @ x) <= 1.001 * sigma and np.abs(x).sum() <= 1.002 * least)

    def theirs(tol: float) -> Array:
        return np.asarray(spg_bpdn(A, y, sigma, opt_tol=tol, iter_lim=5000)[0])

    ours = seconds(lambda tol: mpiamp.solve(A, y, sigma=sigma, tol=tol, threads=1).x, TOLERANCES[:4], good)
    show(f"{name}, sigma", ours, {"SPGL1": seconds(theirs, TOLERANCES[:6], good, PATIENCE * ours)})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for case in sys.argv[1:] or CASES:
            matrix, side, noise_norm = CASES[case]()
            for fraction in (0.1, 0.01):
                given_penalty(case, matrix, side, fraction)
            given_sigma(case, matrix, side, noise_norm)
