"""The problems of overview.py, and the peers of each.

A peer is handed what it needs: the sparsity, the noise, or the penalty that suits the truth. Each imports its
own library, since a command is timed with its imports.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from peer_solvers import pursuit

SEED = 11
Array = np.ndarray
Problem = tuple[Any, Array, Array]
Peer = Callable[[Any, Array], Array]


class Case(NamedTuple):
    title: str
    make: Callable[[], Problem]
    peers: dict[str, Peer]
    options: dict[str, Any] = {}  # noqa: RUF012


def recipe(*shape: int, **kind: Any) -> Problem:
    from mpiamp.synthetic import Recipe

    return Recipe(*shape, seed=SEED, **kind).make()


def measured(A: Any, nonzeros: int, snr_db: float, sides: tuple[int, ...] = ()) -> Problem:
    """The sides share their support."""
    random, x = np.random.default_rng(SEED + 1), np.zeros((A.shape[1], *sides), A.dtype)
    x[random.choice(len(x), nonzeros, replace=False)] = random.standard_normal((nonzeros, *sides))
    y = A @ x
    return A, y + np.std(y) * 10 ** (-snr_db / 20) * random.standard_normal(y.shape), x


def gaussian(*shape: int) -> Array:
    return np.random.default_rng([SEED, *shape]).standard_normal(shape)


def thin() -> Problem:
    from scipy import sparse

    random = np.random.default_rng(SEED)
    A = sparse.random_array((15_000, 150_000), density=7e-4, rng=random, data_sampler=random.standard_normal)
    return measured(A.tocsr(), 400, 40)


def factors() -> Problem:
    return measured(gaussian(1200, 5000) + gaussian(1200, 10) @ gaussian(10, 5000) / 10**0.5, 120, 25)


def signals(count: int) -> Problem:
    """In a threefold overcomplete cosine dictionary, with noise of deviation 0.1."""
    random = np.random.default_rng(SEED)
    A = np.cos(np.pi * np.outer(np.arange(64) + 0.5, np.arange(192)) / 192)
    A /= np.linalg.norm(A, axis=0)
    X = random.standard_normal((192, count)) * (random.random((192, count)) < 0.02)
    return A, A @ X + 0.1 * random.standard_normal((64, count)), X


def genotypes(classes: bool) -> Problem:
    haplotypes = np.cumsum(gaussian(2, 1000, 500, 10), axis=-1) > 0.7
    A, y, x = measured(haplotypes.sum(axis=0).reshape(1000, -1) * 1.0, 20, 0)
    return A, 1.0 * (y > np.median(y)) if classes else y, x


def blurred(side: int) -> Problem:
    """A photograph (Lav Varshney, CC0) under a blur of five by five pixels, at 35 dB."""
    from scipy import sparse
    from skimage import data, transform

    line = sparse.diags_array([1, 2, 3, 2, 1], offsets=range(-2, 3), shape=(side, side), dtype=float) / 9
    A, x = sparse.kron(line, line, "csr"), transform.resize(data.camera(), (side, side)).ravel()
    return A, A @ x + 0.01 * gaussian(len(x)), x


def _alpha(share: float, A: Any, y: Array) -> float:
    """That share of the least penalty that makes x zero, for a mean square."""
    return share * np.linalg.norm(np.atleast_2d(y.T @ A), axis=0).max() / len(y)


def by_skglm(share: float, A: Any, y: Array, tol: float = 0.1) -> Array:
    import skglm

    alpha, kind = _alpha(share, A, y), skglm.Lasso if y.ndim == 1 else skglm.MultiTaskLasso
    A = np.asfortranarray(A) if isinstance(A, np.ndarray) else A.tocsc()
    return kind(alpha, tol=tol * alpha, fit_intercept=False).fit(A, y).coef_.T


def by_adelie(share: float, A: Array, y: Array) -> Array:
    """Along a short path, which is quicker than a cold start."""
    import adelie

    path = _alpha(share, A, y) * np.geomspace(0.5 / share, 1, 5)
    options = {"intercept": False, "progress_bar": False, "early_exit": False, "tol": 1e-5}
    fit = adelie.grpnet(np.asfortranarray(A), adelie.glm.gaussian(y), lmda_path=path, **options)
    return fit.betas[-1].toarray()[0]


def by_adelie_validated(A: Array, y: Array) -> Array:
    import adelie

    glm = adelie.glm.binomial(y) if len(set(y)) == 2 else adelie.glm.gaussian(y)
    X = adelie.matrix.dense(np.asfortranarray(A - A.mean(axis=0)))
    path = {"min_ratio": 0.05, "lmda_path_size": 20, "progress_bar": False}
    return adelie.cv_grpnet(X, glm, seed=0, **path).fit(X, glm, progress_bar=False).betas[-1].toarray()[0]


def by_lasso_cv(A: Array, y: Array) -> Array:
    from sklearn.linear_model import LassoCV

    return LassoCV(alphas=20, eps=0.01, tol=1e-3, n_jobs=-1).fit(A, y).coef_


def by_gram_omp(A: Array, Y: Array) -> Array:
    from sklearn.linear_model import orthogonal_mp_gram

    return orthogonal_mp_gram(A.T @ A, A.T @ Y, tol=len(A) * 0.115**2, norms_squared=np.sum(Y**2, axis=0))


def by_spgl1(snr_db: float, A: Array, y: Array) -> Array:
    from spgl1 import spg_bpdn

    return spg_bpdn(A, y, np.linalg.norm(y) * 10 ** (-snr_db / 20), opt_tol=1e-2)[0]


def by_sigpy(A: Any, y: Array) -> Array:
    """Total variation, at the penalty, the steps and the number of them that suit the truth."""
    import sigpy

    shape, transposed = [round(A.shape[1] ** 0.5)] * 2, A.T.tocsr()
    differences = sigpy.linop.FiniteDifference(shape)

    def forward(x: Array) -> Array:
        return np.concatenate([(A @ x.ravel()).reshape(1, *shape), differences(x) / 3])

    def adjoint(u: Array) -> Array:
        return (transposed @ u[0].ravel()).reshape(shape) + differences.H(u[1:]) / 3

    def dual_prox(step: float, u: Array) -> Array:
        u[0] = (u[0] - step * y.reshape(shape)) / (1 + step)
        u[1:] /= np.maximum(np.hypot(u[1], u[2]) / 0.003, 1)
        return u

    start = np.zeros(shape), np.zeros((3, *shape))
    steps = sigpy.alg.PrimalDualHybridGradient(dual_prox, lambda _, x: x, forward, adjoint, *start, 10, 0.09)
    for _ in range(60):
        steps.update()
    return steps.x.ravel()


def told(sparsity: int) -> dict[str, Peer]:
    return {"NumPy pursuit": partial(pursuit, sparsity=sparsity)}


def lassos(share: float) -> dict[str, Peer]:
    return {"skglm": partial(by_skglm, share), "adelie": partial(by_adelie, share)}


def correlated(*shape: int, snr_db: float) -> Callable[[], Problem]:
    return partial(recipe, *shape, snr_db=snr_db, matrix="correlated")


TABLE = {"intercept": True}
VALIDATED = {"adelie, validated": by_adelie_validated}
CASES = {
    "exact-small": Case("250 x 900, no noise", partial(recipe, 250, 900, 15), told(15)),
    "exact": Case("3,000 x 10,000, no noise", partial(recipe, 3000, 10_000, 200), told(200)),
    "noisy-small": Case("250 x 900, 18 dB", partial(recipe, 250, 900, 40, snr_db=18), lassos(0.04)),
    "noisy": Case("4,000 x 12,000, 18 dB", partial(recipe, 4000, 12_000, 1000, snr_db=18), lassos(0.02)),
    "complex": Case(
        "complex, 1,000 x 4,000, 25 dB",
        lambda: measured(gaussian(1000, 8000).view(complex), 150, 25),
        {"SPGL1": partial(by_spgl1, 25)},
    ),
    "correlated-small": Case("200 x 400, AR(0.9), 25 dB", correlated(200, 400, 12, snr_db=25), lassos(0.01)),
    "correlated": Case("1,500 x 4,000, AR(0.9), 25 dB", correlated(1500, 4000, 100, snr_db=25), lassos(0.01)),
    "factors": Case("1,200 x 5,000, ten factors, 25 dB", factors, lassos(0.005)),
    "sparse": Case("sparse 15,000 x 150,000, 40 dB", thin, {"skglm": partial(by_skglm, 0.002)}),
    "joint": Case(
        "800 x 3,000, eight joint sides, 20 dB",
        lambda: measured(gaussian(800, 3000), 150, 20, (8,)),
        {"skglm": partial(by_skglm, 0.05)},
        {"joint": True},
    ),
    "batch-small": Case("100 signals, 64 x 192", partial(signals, 100), {"Gram OMP": by_gram_omp}),
    "batch": Case("2,000 signals, 64 x 192", partial(signals, 2000), {"Gram OMP": by_gram_omp}),
    "table": Case(
        "table, 150 x 600, AR(0.9), 5 dB",
        correlated(150, 600, 30, snr_db=5),
        {"LassoCV": by_lasso_cv} | VALIDATED,
        TABLE,
    ),
    "trait": Case("genotypes, 1,000 x 5,000", partial(genotypes, False), VALIDATED, TABLE),
    "classes": Case(
        "genotypes, 1,000 x 5,000, two classes",
        partial(genotypes, True),
        VALIDATED,
        TABLE | {"loss": "logistic"},
    ),
    "picture-small": Case(
        "blurred picture, 96 x 96", partial(blurred, 96), {"SigPy": by_sigpy}, {"x_shape": (96, 96)}
    ),
    "picture": Case(
        "blurred picture, 320 x 320", partial(blurred, 320), {"SigPy": by_sigpy}, {"x_shape": (320, 320)}
    ),
}
