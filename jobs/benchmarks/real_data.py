"""Held-out error and time on real data, against scikit-learn's LassoCV on standardised columns.

    python jobs/benchmarks/real_data.py [NAME_OR_FILE ...]

A name is one of scikit-learn's own sets (diabetes, cancer, digits), or NAME.npz in the folder
MPIAMP_TEST_DATA; a file is an .npz that holds A and y. Rows whose index mod 5 is k are held out, for every k
on small sets and for k = 0 on large ones. The error is their mean square over the variance of y.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LassoCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mpiamp
from mpiamp.arrays import Array

SHIPPED = {
    "diabetes": datasets.load_diabetes,
    "cancer": datasets.load_breast_cancer,
    "digits": datasets.load_digits,
}
LARGE = 2_000_000


def load(name: str) -> tuple[Array, Array]:
    if name in SHIPPED:
        return SHIPPED[name](return_X_y=True)
    stored = np.load(name if name.endswith(".npz") else Path(os.environ["MPIAMP_TEST_DATA"], f"{name}.npz"))
    return stored["A"], stored["y"]


def score(model: object, A: Array, y: Array) -> tuple[float, float]:
    """The mean error, and the mean seconds per fit."""
    figures = []
    for k in range(1 if A.size > LARGE else 5):
        held = np.arange(len(y)) % 5 == k
        started = time.perf_counter()
        model.fit(A[~held], y[~held])
        seconds = time.perf_counter() - started
        figures.append((np.mean((y[held] - model.predict(A[held])) ** 2) / y.var(), seconds))
    return tuple(np.mean(figures, axis=0))


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    public = ["leukemia", "mouse_cd8"] if os.environ.get("MPIAMP_TEST_DATA") else []
    print(f"{'':12}{'shape':>14}{'mpiamp':>8}{'LassoCV':>8}{'ratio':>7}{'seconds':>16}{'speed-up':>9}")
    for name in sys.argv[1:] or [*SHIPPED, *public]:
        A, y = load(name)
        ours, our_time = score(mpiamp.SparseRegressor(), A, y)
        theirs, their_time = score(make_pipeline(StandardScaler(), LassoCV(n_jobs=-1)), A, y)
        errors = f"{ours:8.4f}{theirs:8.4f}{ours / theirs:7.2f}"
        times = f"{our_time:8.2f}{their_time:8.2f}{their_time / our_time:9.1f}"
        print(f"{Path(name).stem:12}{A.shape!s:>14}{errors}{times}", flush=True)


if __name__ == "__main__":
    main()
