"""Problems that are judged by prediction: real tables, and simulated cohorts."""

import os
from pathlib import Path

import numpy as np
from battery import linked_genotypes, normal
from problem import Problem, generator

FOLDS = 3
TEST_SAMPLES = 2000
"""Two fits are compared on the same samples, so this many resolve a change in R^2 of about 0.003."""


def data_folder() -> Path | None:
    folder = os.environ.get("MPIAMP_TEST_DATA")
    return Path(folder) if folder else None


def table(file: str, seed: int) -> Problem:
    """Seeds 0 to 2 are the folds of one shuffle of the rows, 3 to 5 those of another, and so on."""
    with np.load(data_folder() / f"{file}.npz") as stored:
        A, y = stored["A"], stored["y"]
    shuffle, fold = divmod(seed, FOLDS)
    held = generator("folds", shuffle).permutation(len(y)) % FOLDS == fold
    return Problem(A[~held], y[~held], None, {"intercept": True}, (A[held], y[held]))


def cohort(
    shape: tuple[int, int], effects: int, heritability: float, seed: int, prevalence: float | None = None
) -> Problem:
    """With a `prevalence`, that share of the samples, those of the highest liability, are cases."""
    random, (samples, variants) = generator(f"cohort {effects}", seed), shape
    A = linked_genotypes(random, samples + TEST_SAMPLES, variants).astype(np.int8)
    x = normal(random, variants, effects) / A.std(axis=0)
    x *= np.sqrt(heritability) / np.std(A @ x)
    y = A @ x + random.normal(0, np.sqrt(1 - heritability), len(A))
    options = {"intercept": True}
    if prevalence:
        y, options = (y > np.quantile(y, 1 - prevalence)) * 1.0, options | {"loss": "logistic"}
    return Problem(A[:samples], y[:samples], x, options, (A[samples:], y[samples:]))
