"""The heritability against the share of variance that was simulated."""

import numpy as np
import pytest
from cohorts import linked_genotypes
from thread_ranks import on_ranks

import mpiamp

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
A = linked_genotypes(900, 1200)


def traits(effects, share, count):
    random = np.random.default_rng(effects)
    x = random.permuted(random.standard_normal((1200, count)) * (np.arange(1200) < effects)[:, None], axis=0)
    signal = A @ x
    return signal * np.sqrt(share) / signal.std(axis=0) + random.normal(0, np.sqrt(1 - share), signal.shape)


@pytest.mark.parametrize("effects, share", [(10, 0.3), (100, 0.8), (1200, 0.5)])
def test_the_interval_is_narrow_and_holds_the_truth(effects, share):
    result = mpiamp.solve(A, traits(effects, share, 5), intercept=True, method="gibbs-amp")
    found = [each["heritability"] for each in result.details["each"]]
    assert sum(each["low"] < share < each["high"] for each in found) >= 4
    assert max(each["high"] - each["low"] for each in found) < 0.3
    assert np.mean([each["mean"] for each in found]) == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_it_is_the_share_after_the_covariates_on_any_ranks(split):
    y, age = traits(100, 0.6, 1)[:, 0], np.random.default_rng(1).standard_normal((900, 1))
    plain = mpiamp.solve(A, y, intercept=True, method="gibbs-amp").details["heritability"]
    adjusted = mpiamp.solve(A, y + 3 * age[:, 0], intercept=True, covariates=age, method="gibbs-amp")
    shared = on_ranks(A, y, split, intercept=True, method="gibbs-amp")
    assert adjusted.details["heritability"] == pytest.approx(plain, abs=0.03)
    assert shared.details["heritability"] == pytest.approx(plain, abs=0.03)


def test_without_an_intercept_there_is_none():
    assert "heritability" not in mpiamp.solve(A, traits(10, 0.5, 1)[:, 0], method="gibbs-amp").details
