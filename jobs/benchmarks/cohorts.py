"""Prediction on simulated cohorts, beside adelie if --peer names a Python that has it; and fine-mapping.

python jobs/benchmarks/cohorts.py traits|classes|joint [--peer PYTHON]
python jobs/benchmarks/cohorts.py fine-mapping --bed mouse_hs1940.bed

On one thread, the default, times are the processor's.
"""

import argparse
import subprocess
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from cohort_cases import genotypes, trait
from scipy.special import expit
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import mpiamp
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import kernel_threads


def timed(A, y, arguments, **options):
    clock = time.process_time if arguments.threads == 1 else time.perf_counter
    started = clock()
    result = mpiamp.solve(A, y, intercept=True, threads=arguments.threads, **options)
    return result, clock() - started


def compare(name, A, y, arguments, **options):
    """Fits the first half of the rows, and scores the second."""
    half = len(A) // 2
    fitted, held_out = np.asfortranarray(A[:half]), A[half:].astype(np.float32)
    result, seconds = timed(fitted, y[:half], arguments, **options)
    with kernel_threads(arguments.threads):
        read = min(timeit.repeat(lambda: native.stream(held_out), number=1, repeat=9))
    answers = {result.method: {"x": result.x, "intercept": result.intercept, "seconds": seconds}}
    if arguments.peer:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(problem := f"{folder}/problem.npz", A=fitted, y=y[:half])
            script, answer = Path(__file__).with_name("cohort_peer.py"), f"{folder}/answer.npz"
            subprocess.run([arguments.peer, script, problem, answer, str(arguments.threads)], check=True)
            answers["adelie"] = dict(np.load(answer))
    for method, answer in answers.items():
        found, truth = held_out @ answer["x"].astype(np.float32) + answer["intercept"], y[half:]
        score = (
            f"log loss {log_loss(truth, expit(found)):.4f}, AUC {roc_auc_score(truth, found):.3f}"
            if "loss" in options
            else f"R2 {r2_score(truth, found):.3f}"
        )
        print(
            f"{name}: {method} {score} in {answer['seconds']:.2f} s ({answer['seconds'] / read:.0f} reads)",
            flush=True,
        )


def traits(arguments):
    A = genotypes(4000, 20_000, arguments.seed)
    for effects, heritability in ((50, 0.5), (1000, 0.5), (1000, 0.15)):
        y, _ = trait(A, effects, heritability, arguments.seed)
        compare(f"{effects} effects, heritability {heritability}", A, y, arguments)


def classes(arguments):
    A = genotypes(4000, 20_000, arguments.seed)
    for effects in (50, 1000):
        liability, _ = trait(A, effects, 0.5, arguments.seed)
        for prevalence in (0.5, 0.05):
            y = 1.0 * (liability > np.quantile(liability, 1 - prevalence))
            compare(f"{effects} effects, prevalence {prevalence}", A, y, arguments, loss="logistic")


def joint(arguments):
    A = genotypes(3000, 5000, arguments.seed)
    _, shared = trait(A, 50, 0.2, arguments.seed)
    y = np.column_stack([trait(A, 50, 0.2, arguments.seed + side, shared)[0] for side in range(1, 5)])
    compare("four traits on 50 variants", A, y, arguments, joint=True)


def fine_mapping(arguments):
    mice = mpiamp.read(arguments.bed).astype(np.int8)
    for order in ("in order", "shuffled"):
        random, calls, sets, seconds = np.random.default_rng(arguments.seed), [], [], []
        for number in range(arguments.traits):
            columns = random.integers(mice.shape[1] - 1000) + np.arange(1000)
            A = mice[:, random.permutation(columns) if order == "shuffled" else columns]
            y, causes = trait(A, 3, 0.3, arguments.seed + number)
            result, elapsed = timed(A, y, arguments)
            calls += [column in causes for column in np.flatnonzero(result.support_probability > 0.9)]
            sets += [np.isin(each, causes).any() for each in result.credible_sets]
            seconds.append(elapsed)
        print(
            f"{order}: {sum(calls)} of {len(calls)} calls and {sum(sets)} of {len(sets)} sets are true, "
            f"{sum(sets) / arguments.traits:.2f} a trait, in {np.median(seconds):.2f} s (at most "
            f"{max(seconds):.2f})"
        )


if __name__ == "__main__":
    parts = {"traits": traits, "classes": classes, "joint": joint, "fine-mapping": fine_mapping}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts)
    parser.add_argument("--peer")
    parser.add_argument("--bed")
    for name, default in (("--threads", 1), ("--seed", 0), ("--traits", 100)):
        parser.add_argument(name, type=int, default=default)
    given = parser.parse_args()
    mpiamp.solve(np.eye(300, dtype=np.int8), np.arange(300), method="gibbs", tol=1)  # Loads the code.
    parts[given.part](given)
