"""The accuracy gate fails for the reasons that it states, and for no others."""

import numpy as np
import pytest
import trials
import verdict
from invariance import RESTATEMENTS
from msgspec.structs import replace
from run import BASELINE
from suites import SUITES
from trials import Case

STORED = trials.read(BASELINE)


def failures(suite, change, family=None):
    """Of the baseline itself, once `change` has been made to that family, or to all."""
    old = [trial for trial in STORED.values() if trial.suite == suite and trial.method == "auto"]
    new = [change(trial) if family in (None, trial.family) else trial for trial in old]
    return " ".join(verdict.failures(new, verdict.references(new, STORED)))


def worse(decibels, **others):
    factor = 10 ** (decibels / 10)
    return lambda trial: replace(
        trial,
        nmse=trial.nmse * factor,
        estimate=trial.estimate * factor,
        test_error=trial.test_error * factor,
        **others,
    )


@pytest.mark.parametrize(
    ("suite", "family", "change", "complaint"),
    [
        ("small", "compressible", worse(0.6), "compressible: the median error is 0.60 dB worse"),
        ("operators", "mri", worse(1.2), "mri: the median"),
        ("small", None, worse(0.1), "small: the mean error"),
        ("tables", None, worse(0.06), "test rows is 1.4% worse"),
        ("small", "compressible", lambda trial: replace(trial, estimate=0.0), "overconfident"),
        ("small", "blur", lambda trial: replace(trial, status="refused"), "refused"),
        ("small", "blur", lambda trial: replace(trial, status="crashed"), "crashed"),
        (
            "small",
            "blur",
            lambda trial: replace(trial, y_norm=2 * trial.y_norm),
            "not those of the saved run",
        ),
    ],
)
def test_a_loss_of_accuracy_fails(suite, family, change, complaint):
    assert complaint in failures(suite, change, family)


@pytest.mark.parametrize(
    ("suite", "family", "change"),
    [
        ("small", None, worse(0, seconds=1e6, iterations=10**6)),
        ("small", None, worse(-3)),
        ("small", "blur", worse(20, status="time-limit")),
        ("small", None, lambda trial: replace(trial, nmse=max(trial.nmse, trials.FLOOR))),
        ("operators", "mri", worse(0.6)),
        ("tables", None, worse(0.03)),
        ("small", "compressible", lambda trial: worse(1 if trial.seed < 7 else -1)(trial)),
    ],
)
def test_time_gains_and_chance_do_not(suite, family, change):
    assert not failures(suite, change, family)


@pytest.mark.parametrize(("decibels", "fails"), [(2.5, True), (-2.5, True), (1.5, False)])
def test_a_restated_problem_is_compared_with_its_original(decibels, fails):
    original = replace(STORED[Case("auto", "small", "gaussian", 0)], suite="invariance")
    both = [original, worse(decibels, family="gaussian/batch")(original)]
    assert any(verdict.failures(both, verdict.references(both, STORED))) == fails


@pytest.mark.parametrize("restatement", RESTATEMENTS)
def test_a_restatement_keeps_the_noise_of_the_truth(restatement):
    def noise(family):
        A, y, x, *_ = SUITES["invariance"].families[family].draw(0)
        return np.sort(y.reshape(len(y), -1)[:, 0] - A @ x)

    np.testing.assert_allclose(noise(f"gaussian/{restatement}"), noise("gaussian"), atol=1e-10)


def test_the_baseline_has_every_problem():
    wanted = {
        Case("auto", name, family, seed)
        for name, suite in SUITES.items()
        for family in suite.families
        for seed in range(suite.seeds)
        if name != "invariance"
    }
    assert {case for case, trial in STORED.items() if trial.answered} == wanted


def test_saving_adds_to_a_file(tmp_path):
    first, *others = STORED.values()
    trials.save([replace(first, status="crashed"), *others], tmp_path / "run.csv")
    trials.save([first], tmp_path / "run.csv")
    assert (tmp_path / "run.csv").read_text() == BASELINE.read_text()
