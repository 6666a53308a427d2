"""The default for structured A, and shared supports."""

import numpy as np
import pytest
from scipy import sparse
from scipy.ndimage import gaussian_filter
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from thread_ranks import on_ranks

import mpiamp
from mpiamp.api import prepare
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers.adaptive.krylov import deviance, ridge_fit
from mpiamp.solvers.adaptive.perturbed import PerturbedPair
from mpiamp.solvers.neighbours import neighbourhood
from mpiamp.solvers.traits import is_instrument
from mpiamp.synthetic import Recipe
from mpiamp.transforms import SubsampledDCT, Wavelets

PLACE = np.indices((40, 40)) / 40
PICTURE = (np.hypot(*(PLACE - 0.4)) < 0.25) + PLACE[0] + np.sin(9 * PLACE[1]) / 2


def noisy(clean, share, seed=0):
    return clean + share * np.std(clean) * np.random.default_rng(seed).standard_normal(clean.shape)


def pulses(n, width=2.5):
    lag = np.subtract.outer(np.arange(n), np.arange(n)) / width
    return sparse.csr_array((1 - 2 * lag**2) * np.exp(-(lag**2)) * (np.abs(lag) < 6))


def spikes(n, step=25):
    x = np.zeros(n)
    x[5::step] = np.random.default_rng(1).choice([-2, -1, 1, 2], len(x[5::step]))
    return x


def blur():
    def smooth(v):
        return gaussian_filter(v.reshape(40, 40), 1.5, mode="wrap").ravel()

    return LinearOperator((1600, 1600), smooth, smooth, dtype=float) @ Wavelets((40, 40), "haar", 3)


def standardised(A, y):
    return prepare(A, y, World(), "rows", Settings())


def test_a_blurred_picture_stays_in_its_units_and_knows_its_error():
    x = Wavelets((40, 40), "haar", 3).analyse(PICTURE)
    y = noisy(blur() @ x, 0.01)
    result, scaled = (mpiamp.solve(blur(), y, true_x=x, scale_columns=each) for each in (None, True))
    assert result.method == "adaptive" and not result.details["scale_columns"]
    assert result.nmse < 0.7 * np.sum((y - PICTURE.ravel()) ** 2) / np.sum(x**2) < scaled.nmse
    assert 0.2 < result.estimated_nmse / result.nmse < 5
    assert result.noise_variance == pytest.approx(np.var(y - blur() @ x), rel=0.2)


def test_columns_in_mixed_units_are_scaled():
    units, x = 10 ** np.random.default_rng(0).uniform(-2, 2, 1500), spikes(1500)
    result = mpiamp.solve(pulses(1500) * units, noisy(pulses(1500) @ x, 0.03), method="adaptive")
    assert result.details["scale_columns"]
    assert np.linalg.norm(result.x * units - x) < 0.05 * np.linalg.norm(x)


@pytest.mark.parametrize("method", ["auto", "vamp", "descent"])
def test_told_the_units_a_prior_applies_in_them(method):
    A, _, x = Recipe(60, 100, 100).make()
    A = A * np.geomspace(1, 0.01, 100)
    y = noisy(A @ x, 0.1)
    given, scaled = (mpiamp.solve(A, y, true_x=x, method=method, scale_columns=s).nmse for s in (False, True))
    assert given < 0.8 * min(scaled, 1)


def test_noiseless_spikes_are_exact():
    result = mpiamp.solve(aslinearoperator(pulses(1500)), pulses(1500) @ spikes(1500), true_x=spikes(1500))
    assert result.method == "adaptive" and result.nmse < 1e-20 and result.estimated_nmse == 0


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("private", [False, True])
def test_three_ranks_do_as_well(split, private):
    A, x = pulses(1500), spikes(1500)
    alone = mpiamp.solve(A, y := noisy(A @ x, 0.03), true_x=x, method="adaptive")
    shared = on_ranks(A, y, split, sparse.csr_array, private=private, method="adaptive")
    assert alone.nmse < 1e-3
    assert np.linalg.norm(shared.x - alone.x) < (0.01 if private else 1e-5) * np.linalg.norm(x)


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
def test_a_run_resumes_after_any_fit(tmp_path):
    y = noisy(pulses(1500) @ spikes(1500), 0.03)
    whole = mpiamp.solve(pulses(1500), y, method="adaptive")
    for limit in (1, 3, whole.iterations - 1, None):
        result = mpiamp.solve(
            pulses(1500), y, method="adaptive", checkpoint=tmp_path / "state", max_iterations=limit
        )
    np.testing.assert_allclose(result.x, whole.x, atol=1e-10)


def test_a_perturbed_y_counts_a_ridge_regression_s_freedom_and_likelihood():
    A, y, _ = Recipe(2000, 25, 25, snr_db=3, matrix="correlated").make()
    pair = PerturbedPair(problem := standardised(A, y), Settings())
    A, y = problem.block.panel(slice(None), slice(None)), problem.y
    fit = pair.scored(ridge_fit(pair, np.ones(1), 30))
    ridges = A.T @ (y - A @ fit.x[0]) / fit.x[0]
    np.testing.assert_allclose(ridges, ridges[0], rtol=1e-4)
    hat = A @ np.linalg.solve(A.T @ A + ridges[0] * np.eye(25), A.T @ pair.signs)
    assert 2000 * (1 - fit.spare) == pytest.approx(pair.signs @ hat, rel=1e-3)

    left, singular, _ = np.linalg.svd(A, full_matrices=False)
    ridges, along = np.geomspace(1e-5, 1, 200)[:, np.newaxis], (left.T @ y) ** 2 / 2000
    quadratic = 1 / (singular**2 + ridges) @ along + (1 - along.sum()) / ridges[:, 0]
    exact = np.log(quadratic * ridges[:, 0]) + np.log1p(singular**2 / ridges).sum(axis=1) / 2000
    assert deviance(pair, np.ones(1), 30) == pytest.approx(exact.min(), abs=0.02)


def test_a_picture_s_width_is_found():
    sizes = np.abs(gaussian_filter(np.random.default_rng(0).standard_normal((50, 37)), (3, 0))).ravel()
    found = neighbourhood(standardised(np.ones((1, 1850)), np.ones(1)), np.array([sizes, sizes]))[0]
    assert np.corrcoef(found, np.roll(sizes, 37) + np.roll(sizes, -37))[0, 1] > 0.9


def test_an_instrument_is_told_from_a_random_operator():
    order, basis = np.random.default_rng(0).permutation(400), Wavelets((40, 40), "db2")
    scanner = SubsampledDCT((40, 40), np.hypot(*PLACE) < 0.6, randomise=False)
    kinds = {
        True: [blur(), aslinearoperator(pulses(400)[order]), scanner @ basis],
        False: [
            SubsampledDCT((40, 40), 0.3) @ basis,
            aslinearoperator(Recipe(100, 300, 1, matrix="binary").make()[0]),
        ],
    }
    for expected, matrices in kinds.items():
        for A in matrices:
            assert is_instrument(standardised(A, A @ spikes(A.shape[1]))) == expected


@pytest.mark.parametrize(
    ("rows", "columns", "nonzeros", "method"), [(40, 100, 14, "search"), (250, 400, 120, "adaptive")]
)
def test_joint_finds_what_no_side_can_alone(rows, columns, nonzeros, method):
    random, X = np.random.default_rng(0), np.zeros((columns, 6))
    A, X[:nonzeros] = random.standard_normal((rows, columns)) + 1, random.standard_normal((nonzeros, 6))
    units, order = np.geomspace(1, 1000, 6), random.permutation(columns)
    A, X = A[:, order], X[order]
    result = mpiamp.solve(
        A,
        (noisy(A @ X, 0.01) + 5) * units,
        joint=True,
        intercept=True,
        true_x=X * units,
        method="auto" if method == "search" else method,
    )
    assert result.method == method and result.nmse < 0.01
    np.testing.assert_allclose(result.predict(A) / units, A @ X + 5, atol=1)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("method", ["auto", "adaptive"])
def test_joint_on_ranks_with_a_side_of_zeros(split, method):
    A, _, x = Recipe(40, 90, 5, matrix="complex").make()
    Y = noisy(A @ np.column_stack([x, 1j * x.conj(), x]), 0.02) * [1, 1, 0]
    alone = mpiamp.solve(A, Y, joint=True, method=method)
    np.testing.assert_allclose(on_ranks(A, Y, split, joint=True, method=method).x, alone.x, atol=1e-4)
    np.testing.assert_allclose(alone.x, np.column_stack([x, 1j * x.conj(), 0 * x]), atol=0.05)


def test_rounding_does_not_move_a_joint_answer():
    random, X = np.random.default_rng(2), np.zeros((25, 3))
    A, X[[18, 20]] = (
        np.exp(-0.5 * ((np.arange(40)[:, None] * 25 / 40 - np.arange(25)) / 1.5) ** 2),
        random.standard_normal((2, 3)),
    )
    Y = A @ X + 0.008 * random.standard_normal((40, 3))
    one, *others = (
        mpiamp.solve(each, Y, joint=True, method="adaptive").x
        for each in (A, A * (1 + 1e-15), sparse.csr_array(A))
    )
    np.testing.assert_allclose([one, one], others, atol=1e-4)
    np.testing.assert_allclose(one, X, atol=0.05)
