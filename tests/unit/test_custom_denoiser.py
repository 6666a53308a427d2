"""A user's own denoiser, compiled by numba."""

import math

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpiamp
from mpiamp.denoisers.custom import Custom

LEVEL = 250.0


def on_or_off(f, tau2):
    p = 1 / (1 + 4 * math.exp(LEVEL * (LEVEL / 2 - f) / tau2))
    return LEVEL * p, LEVEL**2 * p * (1 - p) / tau2


@pytest.mark.parametrize("method", ["auto", "mp-amp", "c-mp-amp", "vamp", "async-amp"])
def test_it_sees_the_users_units_whatever_the_column_norms(method):
    """200 nonzeros from 450 measurements: only the exact level makes that possible."""
    random = np.random.default_rng(0)
    A = 1e-4 * random.standard_normal((450, 1000)) * random.uniform(0.7, 1.4, 1000)
    A[:, 0] = 0
    x = LEVEL * (random.permutation(1000) < 200) * (np.arange(1000) > 0)
    y = A @ x + 0.01 * random.standard_normal(450)
    result = mpiamp.solve(np.asfortranarray(A), y, method=method, denoiser=on_or_off)
    assert result.converged
    assert_allclose(result.x, x, atol=1e-3 * LEVEL)
    assert result.support_probability is None


def test_each_entry_has_its_own_unit():
    random = np.random.default_rng(1)
    f, units = random.standard_normal(3000), random.uniform(100, 200, 3000)
    x, statistics = Custom(on_or_off, units, 150.0).apply(f, 0.3)
    wanted, slopes = np.vectorize(on_or_off)(f * units, 0.3 * units**2)
    assert_allclose(x * units, wanted)
    assert_allclose(statistics, [slopes.sum()])


def test_a_changed_global_is_noticed(monkeypatch):
    for level in (250.0, 3.0):
        monkeypatch.setitem(on_or_off.__globals__, "LEVEL", level)
        assert Custom(on_or_off, np.ones(1), 1.0).apply(np.array([1e3]), 1.0)[0] == level


def test_a_function_that_is_already_jitted():
    halve = numba.njit(lambda f, tau2: (f / 2, 0.5))
    assert Custom(halve, np.ones(1), 1.0).apply(np.array([3.0]), 1.0)[0] == 1.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"denoiser": lambda f, tau2: f}, "return two"),
        ({"denoiser": lambda f: (f, 1.0)}, "take two floats"),
        ({"denoiser": lambda f, tau2: on_or_off(f, tau2)}, "needs @numba.njit"),
        ({"denoiser": np.tanh}, "only plain functions"),
        ({"denoiser": lambda f, tau2: (math.sqrt(f), 1.0)}, "NaN or Inf"),
        ({"denoiser": lambda f, tau2: (f / 2, tau2 / 2)}, "must be dx/df"),
        ({"denoiser": on_or_off, "nonnegative": True}, "whole prior"),
        ({"denoiser": on_or_off, "rate": 0.1}, "whole prior"),
        ({"denoiser": on_or_off, "method": "stoiht", "sparsity": 1}, "cannot use your own denoiser"),
    ],
)
def test_a_bad_denoiser_is_refused_with_the_cause(options, message):
    A = np.random.default_rng(2).standard_normal((4, 6))
    with pytest.raises(mpiamp.InputError, match=message):
        mpiamp.solve(A, 30 * A[:, 0], **options)


def test_complex_data_is_refused():
    with pytest.raises(mpiamp.InputError, match="needs a real x"):
        mpiamp.solve(np.eye(3) * 1j, np.arange(3), denoiser=on_or_off)
