"""One problem for each reason that `auto` can give."""

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.synthetic import Recipe
from mpiamp.transforms import SubsampledDCT, Wavelets

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


def made(*shape, **kind):
    return lambda: Recipe(*shape, **kind).make()[:2]


def noise(rows, columns):
    return lambda: (Recipe(rows, columns, 1).make()[0], np.random.default_rng(0).standard_normal(rows))


def thinned():
    random, (A, _, x) = np.random.default_rng(0), Recipe(200, 400, 10).make()
    A = A * (random.random(A.shape) < 0.03)
    return A, A @ x + 0.01 * random.standard_normal(200)


def operator():
    A, y, _ = Recipe(800, 2700, 50, snr_db=12, matrix="conditioned", condition=10).make()
    return aslinearoperator(A), y


def scanner():
    place, sensing = np.indices((32, 32)) / 32, SubsampledDCT((32, 32), 0.3, randomise=False)
    return sensing @ Wavelets((32, 32), "db2"), sensing.measure((np.hypot(*(place - 0.5)) < 0.3) + place[0])


def correlated(*shape, **kind):
    return made(*shape, matrix="correlated", **kind)


REASONS = [
    (made(120, 300, 10), {}, "mp-amp: a sparse x explains y to rounding"),
    (made(120, 300, 10, snr_db=20), {}, "mp-amp: A behaves like a random matrix, which suits AMP."),
    (made(120, 300, 10), {"max_iterations": 1}, "mp-amp: it is the cheapest method, and was stopped"),
    (thinned, {"rate": 0.025}, "mp-amp: AMP converged, though A is not like a random matrix"),
    (noise(200, 400), {}, "which suits AMP; y cannot be told from noise, so x is zero"),
    (made(50, 128, 6), {}, "search: A is too small for AMP; a sparse x explains y to rounding"),
    (made(50, 128, 6, snr_db=30), {}, "search: A is too small for AMP; this is the mean over the supports"),
    (made(12, 30, 3), {}, "search: the problem is small enough to search"),
    (made(50, 50, 50), {}, "the square system was solved as it stands"),
    (made(900, 2400, 230, matrix="fourier"), {}, "vamp: A has orthogonal rows; a sparse x explains y"),
    (thinned, {}, "vamp: A does not suit AMP, as a few entries dominate its columns; the data leave"),
    (correlated(4400, 500, 10, snr_db=40), {}, "vamp: AMP does not settle on this matrix; the data leave"),
    (made(50, 128, 20, snr_db=10), {"max_iterations": 2}, "VAMP was stopped before its answer could be"),
    (made(50, 128, 12, snr_db=10, matrix="fourier", seed=6), {}, "VAMP is at its best without correlations"),
    (made(100, 300, 20, snr_db=5, seed=4), {}, "A behaves like a random matrix, which suits VAMP"),
    (made(60, 100, 5, snr_db=20), {"rate": 0.05}, "too small for AMP; VAMP converged with the given prior"),
    (operator, {}, "VAMP converged with a small estimated error"),
    (made(2000, 5, 3, snr_db=-16), {}, "vamp: there are so many rows per column"),
    (scanner, {}, "adaptive: A has orthogonal rows; the best predictions came from"),
    (
        lambda: (np.tri(120), np.sin(np.arange(120) / 9)),
        {"finish": False},
        "A is structured, like an instrument",
    ),
    (made(200, 200, 100, snr_db=5, seed=15), {}, "descent: A is nearly square, where AMP cannot tell"),
    (correlated(50, 128, 30, snr_db=12), {}, "too small for AMP; held-out rows were best predicted"),
    (correlated(50, 128, 6, snr_db=15, seed=0), {}, "which beats the answer of descent"),
    (noise(60, 100), {}, "nothing predicted held-out rows better than chance would, so x is zero"),
]


@pytest.mark.parametrize(("problem", "options", "reason"), REASONS, ids=[each[2] for each in REASONS])
def test_reason(problem, options, reason):
    assert reason in mpiamp.solve(*problem(), threads=1, **options).notes[0]


def test_a_resumed_run_does_not_go_back_to_amp(tmp_path):
    A, y = correlated(4400, 500, 10, snr_db=40)()
    whole = mpiamp.solve(A, y)
    mpiamp.solve(A, y, checkpoint=tmp_path / "state", max_iterations=whole.iterations - 2)
    assert "an earlier run had ruled out AMP" in mpiamp.solve(A, y, checkpoint=tmp_path / "state").notes[0]
