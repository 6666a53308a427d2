"""Every option, under every method, takes effect or is refused."""

import dataclasses
import inspect
import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.settings import DATA_OPTIONS, Settings
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")

NAMES = [field.name for field in dataclasses.fields(Settings)]
A, y, x = Recipe(110, 150, 6, snr_db=20).make()
CHANGES = {
    **{
        "intercept": True,
        "denoiser": "soft",
        "sparsity": 3,
        "rate": 0.3,
        "variance": 9.0,
        "nonnegative": True,
    },
    **{"noise_variance": 0.03, "groups": np.arange(150) // 75, "inner": 3, "damping": 0.5, "finish": False},
    **{"weights": np.arange(110) % 3, "counts": np.arange(110) % 2, "covariates": np.cos(np.arange(110))},
    **{"tally": "count", "inference": "iterated", "block_size": 55, "block_probabilities": range(1, 19)},
    **{
        "step_size": 0.3,
        "tol": 0.5,
        "atol": 0.6 * np.linalg.norm(y),
        "max_iterations": 1,
        "time_limit": 1e-9,
    },
    **{
        "penalty": 0.3,
        "sigma": 0.3,
        "penalty_weights": np.linspace(1, 2, 150),
        "start": np.ones(150),
    },
}
ELSEWHERE = {
    *("x_shape", "norm", "picture_denoiser", "background"),
    "device",
    "method",
    "loss",
    "huber_threshold",
    "joint",
    "scale_columns",
    "private",
    "message_bits",
    "compact",
    "blocks",
    "checkpoint",
    "checkpoint_interval",
    "delay",
    "threads",
    "seed",
}
"""These need several ranks, a large A, a picture or a file to show, and have tests of their own."""


def run(method, measured=y, **options):
    needs = {"sparsity": 6} if METHODS[method].needs else {}
    return mpiamp.solve(A, measured, method=method, threads=1, **needs | options)


@cache
def plain(method, noisy):
    return run(method, y if noisy else A @ x)


def course(result):
    """The answer and the way to it: least squares can end two different runs in the same place."""
    return np.concatenate([result.x, [result.estimated_nmse or 0], result.history["residual_norm"]])


def test_no_option_is_left_out():
    assert set(NAMES) == set(CHANGES) | ELSEWHERE


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("method", METHODS)
def test_an_option_takes_effect_or_is_refused(method, name):
    noisy = name != "finish"
    try:
        result = run(method, y if noisy else A @ x, **{name: CHANGES[name]})
    except mpiamp.InputError as error:
        assert re.match(f"{method} cannot use {name}", str(error))
        assert method != "auto" or name not in ("sparsity", "noise_variance", "rate", "variance", "denoiser")
        return
    ours, other = course(result), course(plain(method, noisy))
    assert ours.shape != other.shape or not np.allclose(ours, other, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_blocks_all_is_for_stoiht_and_a_delay_is_for_all(method, monkeypatch):
    slept = []
    monkeypatch.setattr("mpiamp.solvers.monitor.time.sleep", slept.append)
    assert run(method, delay={0: 7}).iterations == slept.count(0.007)
    if method != "stoiht":
        with pytest.raises(mpiamp.InputError, match=f"{method} cannot use blocks"):
            run(method, blocks="all")


@pytest.mark.parametrize("method", [name for name in METHODS if "noise_variance" in METHODS[name].options])
def test_a_given_noise_variance_rules_out_an_exact_claim(method):
    result = run(method, A @ x, noise_variance=1e-3)
    assert result.noise_variance == 1e-3 and (result.estimated_nmse is None or result.estimated_nmse > 1e-6)


HARD = Recipe(40, 100, 5, snr_db=20, matrix="correlated", correlation=0.99, seed=1).make()


@pytest.mark.parametrize(
    "told", [{"sparsity": 5}, {"rate": 0.05}, {"variance": 1.0}, {"denoiser": "bernoulli-gaussian"}]
)
def test_auto_fits_a_given_prior_where_vamp_fails(told):
    result = mpiamp.solve(*HARD[:2], damping=1, **told)
    assert result.converged and result.method == "mean-field"
    assert result.residual_norm < 2 * np.linalg.norm(HARD[1] - HARD[0] @ HARD[2])
    assert result.details["prior"]["rate"] == pytest.approx(0.05) or not {"rate", "sparsity"} & set(told)


@pytest.mark.parametrize("method", ["auto", "descent"])
def test_told_that_there_is_no_noise_a_square_system_is_solved(method):
    random = np.random.default_rng(0)
    matrix, dense = random.standard_normal((50, 50)), random.standard_normal(50)
    result = mpiamp.solve(matrix, matrix @ dense, method=method, noise_variance=0, true_x=dense)
    assert result.nmse < 1e-12 and result.noise_variance == 0


@pytest.mark.parametrize("name", [name for name in NAMES if name not in (*DATA_OPTIONS, "checkpoint")])
@pytest.mark.parametrize("value", ["no", 1.5j, object()])
def test_a_wrong_type_is_refused(name, value):
    with pytest.raises(mpiamp.InputError, match=f"{name} must be"):
        mpiamp.solve(A, y, **{name: value})


@pytest.mark.parametrize("options", [{"intercept": 1}, {"sparsity": True}, {"checkpoint": 5}, {"seed": 1.0}])
def test_a_value_of_a_related_type_is_refused(options):
    with pytest.raises(mpiamp.InputError, match="must be"):
        mpiamp.solve(A, y, **options)


def test_numpy_values_are_taken():
    settings = Settings(
        method="c-mp-amp", inner=np.array([2, 1]), intercept=np.True_, rate=np.float32(0.5), seed=np.int8(3)
    )
    assert (settings.schedule, settings.intercept, settings.rate, settings.seed) == ((2, 1), True, 0.5, 3)


def test_help_shows_every_option_with_its_default():
    parameters, described = (
        inspect.signature(mpiamp.solve).parameters,
        re.findall(r"^ *(\w[\w, ]*) : ", mpiamp.solve.__doc__, re.M),
    )
    assert set(NAMES) <= {name for line in described for name in line.split(", ")}
    assert Settings.from_options({name: parameters[name].default for name in NAMES}) == Settings()


def test_the_docs_show_the_table_of_methods():
    docs = Path(__file__).parents[2] / "docs"
    for method in METHODS.values():
        options = ", ".join(f"`{name}`" for name in NAMES if name in method.options)
        assert (
            f"| `{method.name}` | {method.split or 'either'} | {options} |" in (docs / "usage.md").read_text()
        )


@pytest.mark.parametrize("told", [{"sparsity": 10}, {"denoiser": "soft"}, {"denoiser": "bernoulli-gaussian"}])
def test_a_prior_that_suits_spectra_badly_does_not_ruin_the_fit(data, told):
    spectra, fat = (np.load(data / "regression" / "tecator_fat.npz")[name] for name in "Ay")
    held = np.arange(len(fat)) % 4 == 0
    result = mpiamp.solve(spectra[~held], fat[~held], intercept=True, **told)
    assert result.converged and np.mean((fat[held] - result.predict(spectra[held])) ** 2) < 0.1 * fat.var()
