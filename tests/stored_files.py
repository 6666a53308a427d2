"""The files that each release wrote into `stored/RELEASE.zip`, and the solves that they come from.

    python tests/stored_files.py ARCHIVE

writes such an archive with the mpiamp that it imports, whose release must be among those of `SOLVES`.
"""

import dataclasses
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io
import scipy.sparse
from stored_checkpoints import problem

import mpiamp
from mpiamp.io.results import write_result
from mpiamp.parallel.world import World

METHODS = (
    "auto",
    "mp-amp",
    "c-mp-amp",
    "stoiht",
    "async-amp",
    "vamp",
    "descent",
    "adaptive",
    "lasso",
    "gibbs",
)


def measured(A, nonzeros, noise):
    random = np.random.RandomState(1)  # whose stream never changes
    x = np.zeros(A.shape[1])
    x[random.choice(len(x), nonzeros, replace=False)] = random.randn(nonzeros)
    return A, A @ x + noise * random.randn(A.shape[0]), x


def very_sparse(rows, columns, entries_per_column):
    random, count = np.random.RandomState(0), columns * entries_per_column
    index = random.randint(rows, size=count), np.arange(count) % columns
    return scipy.sparse.csr_array((random.randn(count), index), (rows, columns))


def blur():
    return np.exp(-((np.subtract.outer(np.arange(120), np.arange(120)) / 2.5) ** 2))


def genotypes():
    return np.digitize(problem(0.9, 250)[0], [0, 1]) * 1.0


def picture():
    x = np.zeros((12, 12))
    x[2:9, 3:7], x[6:11, 5:10] = 1, 2
    random = np.random.RandomState(0)
    A = random.randn(100, x.size)
    return A, A @ x.ravel() + 0.3 * random.randn(100), x.ravel()


class Solve(NamedTuple):
    problem: tuple
    options: dict
    stopped_in: str | None
    """The method that was running when a signal ended the solve, if one did."""
    after: int = 3
    """Iterations of that method."""


_SHARED = {
    **{method: Solve(problem(), {"method": method}, method) for method in METHODS},
    "auto": Solve(problem(), {}, "mp-amp"),
    "stoiht": Solve(problem(), {"method": "stoiht", "sparsity": 5}, "stoiht", 30),
    "descent": Solve(problem(), {"method": "descent", "intercept": True}, "descent", 16),
    "auto-in-pursuit": Solve(measured(very_sparse(2000, 2500, 6), 60, 0.01), {}, "pursuit", 1),
    "auto-in-vamp": Solve(problem(0.9, 40), {}, "vamp"),
    "auto-in-descent": Solve(problem(0.97, 40), {}, "descent", 16),
    "auto-in-mean-field": Solve(problem(0.97, 40), {"sparsity": 5}, "mean-field"),
    "auto-after-search": Solve(problem(0, 40), {}, None),
}
SOLVES = {
    "0.2.0": {
        **_SHARED,
        "gibbs": Solve(problem(), {"method": "gibbs"}, "gibbs", 300),
        "auto-in-gibbs": Solve(measured(genotypes(), 5, 1.0), {"intercept": True}, "gibbs", 300),
        "auto-in-adaptive": Solve(measured(blur(), 8, 0.1), {}, "adaptive"),
    },
    "0.3.0": {
        **_SHARED,
        "gibbs": Solve(problem(), {"method": "gibbs"}, "gibbs", 80),
        "gibbs-amp": Solve(measured(genotypes(), 5, 1.0), {"method": "gibbs-amp"}, "gibbs-amp"),
        "picture": Solve(picture(), {"x_shape": (12, 12)}, "adaptive-picture"),
        "total-variation": Solve(picture(), {"x_shape": (12, 12), "norm": "tv", "penalty": 3.0}, "lasso"),
        "sigma": Solve(problem(), {"sigma": 0.5}, "lasso", 1),
    },
}
WEIGHTED = Solve(problem(), {"weights": np.arange(len(problem()[1])) % 3}, "vamp", 2)
"""Release 0.2.0 also stored a checkpoint of this, and took the weights for repeats."""
PROBLEMS = {"dense": problem(), "sparse": measured(very_sparse(30, 50, 3), 4, 0.01)}


def has_result(name):
    return not name.startswith("auto-")


def as_json(result):
    """Every field, as JSON text."""
    return json.dumps(dataclasses.asdict(result), default=lambda array: array.tolist())


def write_problem(folder, name):
    A, y, x = PROBLEMS[name]
    with tempfile.TemporaryDirectory() as sources:
        scipy.io.savemat(f"{sources}/problem.mat", {"A": A, "y": y, "x": x})
        command = ["convert", f"{sources}/problem.mat", "-o", folder / f"{name}.problem.h5"]
        subprocess.run([sys.executable, "-m", "mpiamp", *command], check=True)


def write_solve(folder, name):
    """A checkpoint and perhaps a result file, with a copy of the fields that it should hold."""
    (A, y, x), options, stopped_in, after = SOLVES[mpiamp.__version__][name]
    methods = []

    def stop_in_time(progress):
        methods.append(progress.method)
        if methods.count(stopped_in) == after:
            signal.raise_signal(signal.SIGUSR1)

    with warnings.catch_warnings(action="ignore"):
        last = mpiamp.solve(A, y, checkpoint=folder / f"{name}.checkpoint", callback=stop_in_time, **options)
    assert last.status == ("interrupted" if stopped_in else "converged"), (name, methods)
    if has_result(name):
        result = mpiamp.solve(A, y, true_x=x, **options)
        write_result(folder / f"{name}.result.h5", result, World())
        (folder / f"{name}.result.json").write_text(as_json(result))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name in PROBLEMS:
            write_problem(Path(folder), name)
        for name in SOLVES[mpiamp.__version__]:
            write_solve(Path(folder), name)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", folder)
