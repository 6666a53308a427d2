"""Pictures, against peers that are tuned on the truth. Times are processor times on one thread.

    python jobs/benchmarks/pictures.py prior       # the learned prior against total variation
    python jobs/benchmarks/pictures.py sizes       # its time against the number of pixels
    python jobs/benchmarks/pictures.py tv          # norm="tv" against pyproximal and SigPy
    python jobs/benchmarks/pictures.py denoiser    # non-local means, or with --bm3d that, plugged in

--settling takes the problems on which the constants were settled, in place of those that were held out.
"""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import picture_cases as cases
import pylops
import pyproximal
import sigpy
from picture_cases import Case
from scipy.sparse.linalg import LinearOperator, cg
from skimage.restoration import denoise_nl_means
from threadpoolctl import threadpool_limits

import mpiamp
from mpiamp.arrays import Array

PATIENCE = 2.2
"""A peer is stopped once it has taken this many times as long as mpiamp."""


def psnr(x: Array, case: Case) -> float:
    return -10 * np.log10(np.mean(abs(x.ravel() - case.truth.ravel()) ** 2))


def timed(work: Callable[[], mpiamp.Result]) -> tuple[mpiamp.Result, float]:
    started = time.process_time()
    return work(), time.process_time() - started


def solve(case: Case, **options: object) -> mpiamp.Result:
    return mpiamp.solve(case.A, case.y, x_shape=case.truth.shape, threads=1, **case.told | options)


def climb(score: Callable[..., float], axes: int) -> tuple[float, tuple[float, ...]]:
    """The highest score near the origin, on a grid that is then refined once, and its place."""
    score, best = cache(score), (0.0,) * axes
    for step in (1, 0.5):
        moves = [np.zeros(axes), *(step * np.r_[np.eye(axes), -np.eye(axes)])]
        while (
            new := max((tuple(best + move) for move in moves), key=lambda at: round(score(*at), 2))
        ) != best:
            best = new
    return score(*best), best


def tuned_tv(case: Case) -> tuple[float, float, dict[str, object]]:
    """The PSNR, the penalty and the options of the best, after up to 300 steps of ADMM for each.

    Counts are weighted by their true means.
    """
    back = case.A.rmatvec(np.random.default_rng(0).standard_normal(len(case.y)))
    first, options = (
        0.3 * np.sqrt(case.noise_variance * np.mean(abs(back) ** 2)),
        {"norm": "tv", "loss": None, "max_iterations": 15},
    )
    if "loss" in case.told:
        means = case.A @ case.truth.ravel()
        options["weights"] = means.mean() / np.maximum(means, 0.1 * means.mean())
    score, (power,) = climb(lambda k: psnr(solve(case, penalty=first * 2**k, tol=0.02, **options).x, case), 1)
    return score, first * 2**power, options


def prior(name: str, case: Case) -> None:
    A = pylops.aslinearoperator(case.A)
    result, seconds = timed(partial(solve, case._replace(A=A), true_x=case.truth))
    products = A.matvec_count + A.rmatvec_count
    print(
        f"| {name} | {tuned_tv(case)[0]:.1f} | {psnr(result.x, case):.1f} | {products} "
        f"| {seconds:.2f} | {result.estimated_nmse / result.nmse:.2f} "
        f"| {result.noise_variance / case.noise_variance:.2f} |"
    )


def sizes() -> None:
    for side in (128, 512):
        blur = cases.camera((side, side), cases.gaussian(1.5))
        case = cases.noisy(blur, cases.picture("camera", side), 0.01)
        result, seconds = min((timed(partial(solve, case)) for _ in range(2)), key=lambda each: each[1])
        print(f"{side} x {side}: {seconds:.2f} s, {result.iterations} rounds")


def peers(case: Case, penalty: float) -> Iterator[tuple[str, Callable[[Callable], object]]]:
    """Each takes a function to call with every iterate. The primal-dual methods get three ratios of steps."""
    shape, A, y = case.truth.shape, pylops.aslinearoperator(case.A), case.y
    x = np.ones(A.shape[1], y.dtype)
    for _ in range(12):
        x = A.H @ (A @ (x / np.linalg.norm(x)))
    norm, zero = 1.02 * np.linalg.norm(x) ** 0.5, 0 * x
    balance = norm / np.sqrt(4 * len(shape))
    D = pylops.Gradient(shape, kind="forward", dtype=y.dtype)
    K, bound = (
        pylops.VStack([A, balance * D]),
        pyproximal.Box(0, np.inf) if case.told else pyproximal.L2(sigma=0),
    )

    def dual_prox(step: float, v: Array) -> Array:
        p = v[len(y) :].reshape(len(shape), -1)
        p = p / np.maximum(np.linalg.norm(p, axis=0) * balance / penalty, 1)
        return np.r_[(v[: len(y)] - step * y) / (1 + step), p.ravel()]

    def by_sigpy(tau: float, look: Callable) -> None:
        steps = sigpy.alg.PrimalDualHybridGradient(
            *(dual_prox, lambda step, v: bound.prox(v, step), K.matvec, K.rmatvec),
            *(zero.copy(), K @ zero, tau, 0.5 / (tau * norm**2)),
            max_iter=10**6,
        )
        while True:
            steps.update()
            look(steps.x)

    def by_pyproximal(tau: float, look: Callable) -> None:
        terms = [pyproximal.L2(b=y), pyproximal.L21(len(shape), penalty / balance)]
        g = pyproximal.VStack(terms, nn=[len(y), D.shape[0]])
        pyproximal.optimization.primaldual.PrimalDual(
            bound, g, K, zero, tau, 0.5 / (tau * norm**2), niter=10**6, callback=look
        )

    for peer, ratio in itertools.product((by_sigpy, by_pyproximal), (0.01, 0.03, 0.1)):
        yield (
            f"{peer.__name__[3:]}, {ratio}",
            partial(peer, ratio * case.truth.std() / (penalty * norm / balance)),
        )


def tv(name: str, case: Case) -> None:
    if "loss" in case.told:
        return
    penalty, shape = tuned_tv(case)[1], case.truth.shape

    def objective(x: Array) -> float:
        steps = [
            np.diff(x.reshape(shape), axis=k, append=x.reshape(shape).take([-1], k))
            for k in range(len(shape))
        ]
        return (
            np.linalg.norm(case.y - case.A @ x.ravel()) ** 2 / 2
            + penalty * np.linalg.norm(steps, axis=0).sum()
        )

    result, seconds = timed(partial(solve, case, norm="tv", penalty=penalty))
    ours, outcomes = objective(result.x), []
    for label, run in peers(case, penalty):
        started, calls = time.process_time(), itertools.count(1)

        def look(x: Array, label: str = label, calls: Iterator[int] = calls) -> None:
            nonlocal started
            if next(calls) % 10 == 0:
                spent, excess = time.process_time() - started, objective(x) / ours - 1
                started = time.process_time() - spent
                if excess <= 0 or spent > PATIENCE * seconds:
                    outcomes.append((min(spent / seconds, PATIENCE), excess, label))
                    raise TimeoutError

        try:
            run(look)
        except TimeoutError:
            continue
    ratio, excess, label = min(outcomes)
    gap = result.details["duality_gap"]
    print(f"| {name} | {seconds:.2f} | {gap:.0e} | {label} | {ratio:.1f} | {excess:.0e} |")


def denoiser(name: str, case: Case, denoise: Callable[[Array, float], Array]) -> None:
    """The peer takes eight steps of ADMM from tuned total variation."""
    if case.truth.ndim > 2 or np.iscomplexobj(case.y) or case.told:
        return
    A, penalty = case.A, tuned_tv(case)[1]
    start = solve(case, norm="tv", penalty=penalty).x

    def plugged(strength: float, coupling: float) -> float:
        sigma = 0.03 * 2**strength
        rho, z, w = 0.5 * 2**coupling * case.noise_variance / sigma**2, start.ravel(), 0
        normal = LinearOperator((z.size,) * 2, lambda v: A.rmatvec(A @ v) + rho * v, dtype=float)
        for _ in range(8):
            x = cg(normal, A.rmatvec(case.y) + rho * (z - w), z, maxiter=15)[0]
            z = denoise((x + w).reshape(start.shape), sigma).ravel()
            w = w + x - z
        return psnr(z, case)

    print(
        f"| {name} | {climb(plugged, 2)[0]:.1f} | {psnr(solve(case, picture_denoiser=denoise).x, case):.1f} |"
    )


def non_local_means(picture: Array, sigma: float) -> Array:
    return denoise_nl_means(picture, patch_size=5, patch_distance=6, h=0.6 * sigma, sigma=sigma)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("prior", "sizes", "tv", "denoiser"))
    parser.add_argument("--settling", action="store_true")
    parser.add_argument("--bm3d", action="store_true", help="needs the package bm3d, and takes minutes")
    arguments = parser.parse_args()
    if arguments.part == "sizes":
        return sizes()
    denoise = __import__("bm3d").bm3d if arguments.bm3d else non_local_means
    header, row = {
        "prior": ("Tuned TV, dB | mpiamp, dB | Products | Seconds | Estimated / true error | Noise", prior),
        "tv": ("Seconds | Gap | Best peer | Its time / ours | Its objective / ours - 1", tv),
        "denoiser": ("Tuned, dB | mpiamp, dB", partial(denoiser, denoise=denoise)),
    }[arguments.part]
    print(f"| Problem | {header} |")
    for name, make in (cases.SETTLING if arguments.settling else cases.HELD_OUT).items():
        row(name, make())


if __name__ == "__main__":
    warnings.simplefilter("ignore", mpiamp.ConvergenceWarning)
    with threadpool_limits(1):
        main()
