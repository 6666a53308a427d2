"""The non-negative and grouped priors against Bayes' rule worked by brute force."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import mpiamp
from mpiamp.denoisers.grouped import Grouped, Grouping
from mpiamp.denoisers.mixture import Learned, Mixture
from mpiamp.denoisers.nonnegative import NonNegativeMixture

PRIOR = np.array([[0.7, 0.2, 0.1], [0, 1.5, -0.3], [0, 0.4, 2.0]])


def mixture(prior=PRIOR, is_complex=False):
    denoiser = Mixture(0.3, [1, 1], is_complex, Learned())
    denoiser.parameters = prior.ravel()
    return denoiser


def problem(x, m=300, snr_db=25, seed=0):
    random = np.random.default_rng(seed)
    A = random.standard_normal((m, len(x))) / m**0.5
    return A, A @ x + random.standard_normal(m) * np.std(A @ x) * 10 ** (-snr_db / 20)


@pytest.mark.parametrize("tau2", [0.05, 3.0])
def test_the_nonnegative_posterior_matches_quadrature(tau2):
    f, grid = np.linspace(-2, 5, 15), (np.arange(60_000) + 0.5) * 2.5e-4
    density = sum(w * norm.pdf(grid, u, v**0.5) / norm.sf(0, u, v**0.5) for w, u, v in PRIOR.T[1:])
    mass = density * norm.pdf(f[:, np.newaxis], grid, tau2**0.5) * 2.5e-4
    total = mass.sum(axis=1) + PRIOR[0, 0] * norm.pdf(f, 0, tau2**0.5)
    mean = mass @ grid / total

    denoiser = NonNegativeMixture(mixture())
    (x, statistics), posterior = denoiser.apply(f, tau2), denoiser.posterior(f, tau2)
    assert_allclose(x, mean, rtol=1e-4)
    assert_allclose(posterior.variance, mass @ grid**2 / total - mean**2, rtol=1e-4)
    assert_allclose(posterior.support_probability, mass.sum(axis=1) / total, rtol=1e-4)
    assert statistics[0] == pytest.approx(np.sum(denoiser.apply(f + 1e-7, tau2)[0] - x) / 1e-7, 1e-5)


@pytest.mark.parametrize("tau2", [1e-30, 1e-12, 1e6])
def test_the_nonnegative_posterior_survives_extremes(tau2):
    f = np.array([-1e6, -1, -1e-9, 0, 1e-9, 1, 1e6])
    denoiser = NonNegativeMixture(mixture())
    (x, statistics), posterior = denoiser.apply(f, tau2), denoiser.posterior(f, tau2)
    assert np.isfinite(statistics).all()
    assert (x >= 0).all()
    assert ((posterior.variance >= 0) & (posterior.variance <= 1.01 * tau2)).all()


@pytest.mark.parametrize("method", ["auto", "c-mp-amp", "vamp", "async-amp"])
@pytest.mark.parametrize("denoiser", ["mixture", "soft"])
def test_a_nonnegative_solve_has_no_negative_entry(method, denoiser):
    random = np.random.default_rng(1)
    x = random.exponential(size=1000) * (random.permutation(1000) < 50)
    A, y = problem(x)
    result = mpiamp.solve(A, y, method=method, denoiser=denoiser, nonnegative=True, true_x=x)
    assert result.converged
    assert result.x.min() >= 0
    assert result.nmse < (0.003 if denoiser == "mixture" else 0.02)


@pytest.mark.parametrize("is_complex", [False, True])
def test_each_group_is_denoised_under_its_own_prior(is_complex):
    random = np.random.default_rng(2)
    sizes = np.array([300, 5, 400, 20])
    which = random.permutation(np.repeat(range(4), sizes))
    prior = PRIOR * [[1], [not is_complex], [1]]
    grouped = Grouped(Grouping(which, list("abcd"), sizes), lambda: mixture(prior, is_complex), True)
    f = random.standard_normal(725) + (1j * random.standard_normal(725) if is_complex else 0)
    f *= 0.3 + which
    grouped.learn(grouped.apply(f, 0.2)[1], 0.2)

    (x, statistics), posterior = grouped.apply(f, 0.2), grouped.posterior(f, 0.2)
    described = grouped.describe(1.0)
    assert len({group["rate"] for group in described["groups"]}) == 4
    for number, group in enumerate(described["groups"]):
        own, part = described | group, which == number
        weights = [1 - own["rate"], *own["rate"] * np.array(own["weights"])]
        alone = mixture(np.array([weights, [0, *own["means"]], [0, *own["variances"]]]), is_complex)
        assert_allclose(x[part], alone.apply(f[part], 0.2)[0], atol=1e-10)
        assert_allclose(np.array(posterior)[:, part], alone.posterior(f[part], 0.2), atol=1e-10)
    assert statistics[0] == pytest.approx(posterior.variance.sum() / 0.2)


@pytest.mark.parametrize("method", ["auto", "c-mp-amp", "vamp", "async-amp"])
def test_groups_learn_their_own_rates_and_sizes(method):
    random = np.random.default_rng(3)
    busy = np.arange(1500) % 5 == 0
    x = np.where(busy, random.random(1500) < 0.5, 10 * (random.random(1500) < 0.02)) * random.normal(
        size=1500
    )
    A, y = problem(x, m=400, snr_db=40)
    result = mpiamp.solve(A, y, method=method, groups=np.where(busy, "busy", "quiet"), true_x=x)
    assert result.converged
    assert result.nmse < 1e-3
    first, second = json.loads(json.dumps(result.details))["prior"]["groups"]
    assert (first["label"], first["size"], second["label"]) == ("busy", 300, "quiet")
    assert first["rate"] == pytest.approx(np.mean(x[busy] != 0), 0.2)
    assert second["rate"] == pytest.approx(np.mean(x[~busy] != 0), 0.4)
    assert np.mean(second["variances"]) > 20 * np.mean(first["variances"])


def test_small_groups_find_a_block_sparse_x_that_one_prior_cannot():
    random = np.random.default_rng(4)
    x = np.repeat(random.permutation(100) < 17, 10) * random.standard_normal(1000)
    A, y = problem(x, snr_db=40)
    assert mpiamp.solve(A, y, groups=np.arange(1000) // 10, true_x=x).nmse < 1e-3
    assert mpiamp.solve(A, y, method="mp-amp", tol=0.01, true_x=x).nmse > 3e-2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [0, 1]}, "one label per entry of x, 6 here"),
        ({"groups": [[0, 1, 2], [3, 4, 5]]}, "one label per entry"),
        ({"groups": [[0, 1], [2, 3, 4, 5]]}, "not lists of entries"),
        ({"groups": [0, 0, 0, 1, 1, np.nan]}, "none may be missing"),
        ({"groups": ["a", "a", "a", "b", "b", None]}, "none may be missing"),
        ({"groups": [0, 0, 0, 1, 1, 1], "denoiser": "soft"}, "cannot be used with groups"),
        ({"groups": [0, 0, 0, 1, 1, 1], "method": "stoiht", "sparsity": 1}, "stoiht cannot use groups"),
    ],
)
def test_bad_groups_are_refused(options, message):
    A, y = problem(np.eye(6)[0], m=4, snr_db=400)
    with pytest.raises(mpiamp.InputError, match=message):
        mpiamp.solve(A, y, **options)


@pytest.mark.parametrize("method", ["auto", "mp-amp", "vamp", "descent"])
def test_a_complex_x_cannot_be_nonnegative(method):
    A, y = problem(np.eye(6)[0], m=4, snr_db=400)
    with pytest.raises(mpiamp.InputError, match="nonnegative needs a real x"):
        mpiamp.solve(A, 1j * y, method=method, nonnegative=True)
