"""adelie's five-fold Lasso, for cohorts.py.

python jobs/benchmarks/cohort_peer.py PROBLEM.npz ANSWER.npz THREADS
"""

import sys
import time

import adelie
import numpy as np

problem, threads = np.load(sys.argv[1]), int(sys.argv[3])
A, y = problem["A"], problem["y"]
y = y if y.ndim == 2 else y.astype(np.float32)  # For several traits its solver fails in single precision.
mean, deviation = A.mean(axis=0), A.std(axis=0)
X = np.asfortranarray((A - mean) / deviation, y.dtype)
glm = (
    adelie.glm.multigaussian
    if y.ndim == 2
    else adelie.glm.binomial
    if len(set(y)) == 2
    else adelie.glm.gaussian
)
options = {"progress_bar": False, "n_threads": threads}
clock = time.process_time if threads == 1 else time.perf_counter
started = clock()
if y.ndim == 1:
    X = adelie.matrix.dense(X, n_threads=threads)
    state, best = adelie.cv_grpnet(X, glm(y), n_folds=5, seed=0, **options).fit(X, glm(y), **options), -1
else:  # Its own cross-validation fails on several traits.
    state = adelie.grpnet(X, glm(y), min_ratio=0.2, lmda_path_size=30, **options)
    errors = np.zeros(len(state.lmdas))
    for fold in range(5):
        held = np.arange(len(y)) % 5 == fold
        path = adelie.grpnet(
            X, glm(y, weights=~held / np.sum(~held)), lmda_path=state.lmdas, early_exit=False, **options
        )
        fits = (
            X[held] @ path.betas.toarray().reshape(len(errors), len(mean), -1)
            + path.intercepts[:, np.newaxis]
        )
        errors += np.sum((fits - y[held]) ** 2, axis=(1, 2))
    best = errors.argmin()
seconds = clock() - started
x = (state.betas[best].toarray().reshape(len(mean), *y.shape[1:]).T / deviation).T
np.savez(sys.argv[2], x=x, intercept=state.intercepts[best] - mean @ x, seconds=seconds)
