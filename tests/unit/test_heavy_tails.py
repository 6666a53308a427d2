"""A few rows cannot make a rare column certain, unless they leave no doubt."""

import numpy as np
import pytest
from scipy.special import expit
from thread_ranks import on_ranks

import mpiamp

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


def rare_variants(random, samples=600, variants=300):
    return random.binomial(2, 10 ** random.uniform(-3, -0.5, variants), (samples, variants)).astype(np.int8)


@pytest.mark.parametrize("method", ["auto", "gibbs-amp"])
@pytest.mark.parametrize("seed", range(4))
def test_a_skewed_trait_without_effects_gets_no_set(method, seed):
    random = np.random.default_rng(seed)
    result = mpiamp.solve(
        rare_variants(random), np.exp(1.2 * random.standard_normal(600)), intercept=True, method=method
    )
    assert not result.credible_sets and result.support_probability.max() < 0.95


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_true_effects_keep_their_sets_under_a_skewed_trait(split):
    random = np.random.default_rng(4)
    A = rare_variants(random)
    causes = sorted(np.abs(A.sum(axis=0)[:, np.newaxis] - [12, 150]).argmin(axis=0).tolist())
    y = A[:, causes] @ [8.0, 8.0] + np.exp(1.2 * random.standard_normal(600))
    result = on_ranks(A, y, split, intercept=True, method="gibbs-amp", covariates=None)
    assert [each.tolist() for each in result.credible_sets] == [[each] for each in causes]


@pytest.mark.parametrize("seed", range(4))
def test_carriers_that_disagree_give_an_honest_error(seed):
    random, x = np.random.default_rng(seed), np.r_[np.full(3, 15.0), np.ones(4), np.zeros(53)]
    A = random.standard_normal((400, 60))
    A[:, :3] = np.arange(400)[:, np.newaxis] // 3 == np.arange(3)
    y = A @ x + random.standard_normal(400) * (0.5 + 8 * A[:, :3].sum(axis=1))
    result = mpiamp.solve(A, y, intercept=True, true_x=x)
    assert result.nmse < 10 * result.estimated_nmse and "outliers" not in result.details


def test_a_rare_class_finds_a_rare_effect_and_no_other():
    random = np.random.default_rng(0)
    A = rare_variants(random, 4000)
    cause = int(np.abs(A.sum(axis=0) - 50).argmin())
    result = mpiamp.solve(
        A, random.random(4000) < expit(3.5 * A[:, cause] - 4), intercept=True, loss="logistic"
    )
    assert [each.tolist() for each in result.credible_sets] == [[cause]]
    assert result.x[cause] == pytest.approx(3.5, abs=1)
