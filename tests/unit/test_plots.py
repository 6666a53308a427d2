"""What figures show, and the theory and statistics behind them."""

import numpy as np
import pytest
from job_files import SMALL, table, write_job
from matplotlib.figure import Figure
from scipy import stats

import mpiamp
from mpiamp.cli import main
from mpiamp.experiments import statistics
from mpiamp.experiments.store import Store
from mpiamp.io.results import write_result
from mpiamp.parallel.world import World
from mpiamp.plotting.experiment import draw_experiment
from mpiamp.plotting.result import draw_result
from mpiamp.synthetic import Recipe
from mpiamp.theory.learned_prior import predicted_history
from mpiamp.theory.state_evolution import GaussianMixture, least_rows, predict_mse


@pytest.fixture(scope="module")
def result():
    A, y, x = Recipe(1500, 3000, rate=0.1, snr_db=20, seed=2).make()
    return mpiamp.solve(40 * A, 8 * y, method="mp-amp", true_x=x / 5)


def test_state_evolution_follows_a_result_in_the_users_units(result):
    predicted = predicted_history(result)
    assert np.abs(10 * np.log10(predicted["mse"] / result.history["mse"])).max() < 1.5
    np.testing.assert_allclose(predicted["residual_norm"], result.history["residual_norm"], rtol=0.15)


def test_the_complex_error_matches_a_simulation():
    random = np.random.default_rng(0)
    x, noise = (random.normal(size=(200_000, 2)) @ [1, 1j] / 2**0.5 for _ in range(2))
    x *= random.random(len(x)) < 0.3
    f = x + 0.5 * noise
    slab, spike = (weight / v * np.exp(-(abs(f) ** 2) / v) for weight, v in ((0.3, 1.25), (0.7, 0.25)))
    error = np.mean(abs(slab / (slab + spike) * f / 1.25 - x) ** 2)
    found = GaussianMixture.of_rate(0.3)._replace(is_complex=True).mmse(0.25)
    assert found == pytest.approx(error, rel=0.02)


def test_state_evolution_succeeds_just_above_the_bayes_curve_and_fails_just_below():
    rows = 100_000 * least_rows(0.2)
    above, below = (predict_mse(round(k * rows), [100_000], 0.2, 0, [1], 300)[-1] for k in (1.02, 0.98))
    assert above < 1e-12 and below > 1e-3


def test_intervals_match_scipy():
    samples = np.array([1.0, 4.0, 2.0, 8.0, 3.0])
    assert statistics.mean(samples)[1:] == pytest.approx(stats.ttest_1samp(samples, 0).confidence_interval())
    wilson = stats.binomtest(3, 5).proportion_ci(method="wilson")
    assert statistics.proportion(samples > 2)[1:] == pytest.approx(wilson)


def test_the_halfway_point_is_found():
    positions, random = np.linspace(0.1, 0.9, 17), np.random.default_rng(1)
    successes = [random.normal(0.43, 0.05, 200) > position for position in positions]
    assert statistics.halfway(positions, successes).estimate == pytest.approx(0.43, abs=0.01)
    assert np.isnan(statistics.halfway(positions[:3], successes[:3]).estimate)


def test_a_results_figure_shows_its_numbers(result):
    draw_result(figure := Figure(), result, (50, 60))
    error, _, estimate, ranks, _ = figure.axes
    np.testing.assert_allclose(error.lines[0].get_ydata(), 10 * np.log10(result.history["mse"]))
    assert "state evolution" in error.lines[1].get_label()
    np.testing.assert_array_equal(estimate.images[0].get_array(), result.x.reshape(50, 60))
    assert ranks.patches[0].get_width() == result.per_rank["work_seconds"][0]


def test_an_experiments_curves_are_the_means_of_its_table(tmp_path):
    assert main(["run", write_job(tmp_path, SMALL), "-o", str(tmp_path)]) == 0
    store = Store(tmp_path)
    store.refresh()
    draw_experiment(figure := Figure(), store.job(), store.finished(store.job()))
    means = np.reshape([float(row["nmse"]) for row in table(tmp_path)], (2, 2, 3)).mean(axis=-1)
    (axes,) = figure.axes
    assert [line.get_label() for line in axes.lines] == ["mp-amp", "columns"] and len(axes.collections) == 2
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], 10 * np.log10(means))


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("PDF", b"%PDF"), ("svg", b"<?xml")])
def test_each_format_is_written(tmp_path, result, suffix, start):
    write_result(tmp_path / "result.h5", result, World())
    assert main(["plot", str(tmp_path / "result.h5"), "-o", str(tmp_path / f"a.{suffix}"), "--dpi=50"]) == 0
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["result.h5", "-o", "a.jpeg2"], ".png, .pdf, .svg"),
        (["result.h5", "-o", "a.png", "--shape", "7x7"], "3,000 entries"),
        (["result.h5", "-o", "a.png", "--side", "2"], "no number 2"),
        (["absent.h5", "-o", "a.png"], "No such file"),
        ([".", "-o", "a.png"], "no folder that `mpiamp run` wrote"),
    ],
)
def test_a_bad_request_is_refused(tmp_path, result, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write_result("result.h5", result, World())
    assert main(["plot", *words]) == 2
    assert message in capsys.readouterr().err and [path.name for path in tmp_path.iterdir()] == ["result.h5"]
