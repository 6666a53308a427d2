"""Checkpoints and signals in one process."""

import os
import signal
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest
from stored_checkpoints import SOLVES

import mpiamp
from mpiamp.checkpoint import seal
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")

STORED = Path(__file__).parents[1] / "stored"
A, y, x = Recipe(120, 300, sparsity=15, snr_db=25).make()
CORRELATED = Recipe(100, 150, sparsity=8, snr_db=25, matrix="correlated", correlation=0.95).make()
COMPLEX = Recipe(120, 300, sparsity=15, snr_db=25, matrix="complex").make()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.h5"


@pytest.fixture
def halfway(path):
    mpiamp.solve(A, y, checkpoint=path, max_iterations=3)
    return path


def sending(number, iteration):
    return lambda progress: progress.iteration == iteration and signal.raise_signal(number)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        ((A, y, x), {}),
        ((A, y, x), {"method": "mp-amp", "damping": 0.8, "intercept": True}),
        ((A, y, x), {"method": "c-mp-amp", "inner": [3, 2], "denoiser": "soft"}),
        (COMPLEX, {"method": "c-mp-amp"}),
        (CORRELATED, {"method": "vamp"}),
        (CORRELATED, {"method": "descent"}),
        (CORRELATED, {"method": "gibbs-amp"}),
    ],
)
def test_a_run_that_is_stopped_again_and_again_ends_like_an_unbroken_one(path, problem, options):
    matrix, measured, truth = problem
    whole = mpiamp.solve(matrix, measured, true_x=truth, **options)
    for stop in np.unique(np.linspace(1, whole.iterations - 1, 4).astype(int)):
        stopper = sending(signal.SIGUSR1, stop)
        part = mpiamp.solve(matrix, measured, true_x=truth, checkpoint=path, callback=stopper, **options)
        assert part.status == "interrupted"
    seen = []
    resumed = mpiamp.solve(matrix, measured, true_x=truth, checkpoint=path, callback=seen.append, **options)
    assert seen[0].iteration == part.iterations + 1
    assert (resumed.status, resumed.method) == (whole.status, whole.method)
    np.testing.assert_allclose(resumed.x, whole.x, rtol=0, atol=1e-10)
    if whole.method != "descent":  # which repeats the fit that it was in
        np.testing.assert_allclose(resumed.history["mse"], whole.history["mse"], rtol=1e-8)
    assert np.all(np.diff(resumed.history["seconds"]) > 0)


@pytest.mark.parametrize("options", [{"method": "stoiht", "sparsity": 15}, {"method": "async-amp"}])
def test_asynchronous_methods_go_on_from_their_estimate(path, options):
    part = mpiamp.solve(A, A @ x, true_x=x, checkpoint=path, callback=sending(signal.SIGTERM, 6), **options)
    resumed = mpiamp.solve(A, A @ x, true_x=x, checkpoint=path, **options)
    assert (part.status, resumed.status) == ("interrupted", "converged")
    assert resumed.nmse < 1e-12
    errors = resumed.history["mse"]
    assert np.array_equal(errors[:6], part.history["mse"][:6])
    assert errors[6] < 1.1 * errors[5] < errors[0]


@pytest.mark.parametrize("limit", [None, 4])
def test_a_finished_solve_is_not_done_again(path, limit):
    first, seen = mpiamp.solve(A, y, checkpoint=path, max_iterations=limit), []
    again = mpiamp.solve(A, y, checkpoint=path, max_iterations=limit, callback=seen.append)
    assert not seen
    for name in ("x", "variance", "support_probability", "status", "iterations", "residual_norm", "details"):
        np.testing.assert_equal(getattr(again, name), getattr(first, name))


def test_limits_threads_and_delays_may_change(path):
    loose = mpiamp.solve(A, y, checkpoint=path, tol=1e-2, time_limit=100, threads=1)
    tight = mpiamp.solve(A, y, checkpoint=path, tol=1e-6, threads=2, delay={0: 0.01})
    assert tight.converged
    assert tight.iterations > loose.iterations
    np.testing.assert_allclose(tight.x, mpiamp.solve(A, y, tol=1e-6).x, rtol=0, atol=1e-10)


def test_the_time_limit_is_per_run_and_leaves_a_checkpoint(path):
    runs = [mpiamp.solve(A, y, checkpoint=path, time_limit=1e-9) for _ in range(3)]
    assert [(run.status, run.iterations) for run in runs] == [("time-limit", count) for count in (1, 2, 3)]


@pytest.mark.parametrize(("interval", "kept"), [(0, 4), (1000, 1)])
def test_a_crash_loses_only_the_work_since_the_last_interval(path, interval, kept):
    with pytest.raises(ZeroDivisionError):
        mpiamp.solve(A, y, checkpoint=path, checkpoint_interval=interval, callback=lambda p: 1 / (p[1] - 5))
    assert f"after iteration {kept}." in " ".join(mpiamp.solve(A, y, checkpoint=path).notes)


def nudged(array, index):
    changed = array.copy()
    changed[index] *= 1.0001
    return changed


@pytest.mark.parametrize(
    ("matrix", "measured", "options", "cause"),
    [
        (nudged(A, (77, 201)), y, {}, "another A"),
        (A[:, ::-1], y, {}, "another A"),
        (A[::-1], y[::-1], {}, "another A and y"),
        (A, nudged(y, 5), {}, "another y"),
        (A, -y, {}, "another y"),
        (A[:-1], y[:-1], {}, "its A is 120 x 300"),
        (A, y, {"rate": 0.1}, "its rate is unset, not 0.1"),
        (A, y, {"intercept": True}, "its intercept is False"),
        (A, y, {"method": "vamp"}, "its method is auto, not vamp"),
    ],
)
def test_another_solves_checkpoint_is_refused_and_left(halfway, matrix, measured, options, cause):
    before = halfway.read_bytes()
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(matrix, measured, checkpoint=halfway, **options)
    assert halfway.read_bytes() == before


def test_any_damage_is_refused_and_left(halfway):
    whole, random = halfway.read_bytes(), np.random.default_rng(0)
    places = [0, len(whole) - 1, *random.integers(len(whole), size=20)]
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in places]
    for damaged in (*flipped, *(whole[:at] for at in places), b"my notes"):
        halfway.write_bytes(damaged)
        with pytest.raises(mpiamp.InputError, match="damaged"):
            mpiamp.solve(A, y, checkpoint=halfway)
        assert halfway.read_bytes() == damaged


def test_the_file_is_hdf5_and_a_later_format_is_refused(path):
    mpiamp.solve(A, y, checkpoint=path)
    with h5py.File(path, "r+") as file:
        assert set(file) == {"fingerprint", "state", "outcome"}
        file.attrs["format_version"] = 99
    seal.append(path)
    with pytest.raises(mpiamp.InputError, match="format version 99"):
        mpiamp.solve(A, y, checkpoint=path)


@pytest.mark.parametrize(("name", "cause"), [("no/state", "no folder"), (".", "folder")])
def test_an_unusable_path_is_refused_before_the_first_iteration(tmp_path, name, cause):
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(A, y, checkpoint=tmp_path / name, callback=pytest.fail)


@pytest.mark.parametrize("name", SOLVES)
def test_a_checkpoint_of_the_first_release_resumes(path, name):
    (matrix, measured, truth), options, stopped_at = SOLVES[name]
    path.write_bytes((STORED / f"{name}.checkpoint").read_bytes())
    seen = []
    result = mpiamp.solve(matrix, measured, checkpoint=path, callback=seen.append, **options)
    assert result.converged and seen[0].iteration == stopped_at + 1
    unbroken = np.load(STORED / "answers.npz")[name]
    if name.startswith("auto-in-"):  # Later stages have more to offer than that release's had.
        assert np.linalg.norm(result.x - truth) < 1.02 * np.linalg.norm(unbroken - truth)
    else:
        assert np.linalg.norm(result.x - unbroken) < 0.005 * np.linalg.norm(unbroken)


@pytest.mark.parametrize("name", SOLVES)
def test_the_outcome_in_a_checkpoint_of_the_first_release_is_given_again(path, name):
    (matrix, measured, _), options, stopped_at = SOLVES[name]
    path.write_bytes((STORED / f"{name}.checkpoint").read_bytes())
    options = options | {"max_iterations": stopped_at, "callback": pytest.fail}
    result = mpiamp.solve(matrix, measured, checkpoint=path, **options)
    assert (result.status, result.iterations) == ("max-iterations", stopped_at)
    assert result.residual_norm < np.linalg.norm(measured)


def test_only_this_checkpoints_leftovers_are_removed(path):
    for name in (".state.0123abcd.partial.h5", ".state2.0123abcd.partial.h5"):
        path.with_name(name).touch()
    mpiamp.solve(A, y, checkpoint=path)
    assert sorted(os.listdir(path.parent)) == [".state2.0123abcd.partial.h5", "state.h5"]


def test_ctrl_c_raises_with_the_estimate_and_handlers_are_put_back():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)]
    with pytest.raises(KeyboardInterrupt) as caught:
        mpiamp.solve(A, y, callback=sending(signal.SIGINT, 3))
    assert caught.value.result.status == "interrupted"
    assert np.array_equal(caught.value.result.x, mpiamp.solve(A, y, max_iterations=3).x)
    assert [
        signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    ] == handlers


def test_a_programs_own_handler_is_left_to_it(path):
    heard = []
    before = signal.signal(signal.SIGUSR1, lambda number, _: heard.append(number))
    try:
        assert mpiamp.solve(A, y, checkpoint=path, callback=sending(signal.SIGUSR1, 2)).converged
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert heard == [signal.SIGUSR1]


def test_a_solve_runs_outside_the_main_thread(path):
    results = []
    thread = threading.Thread(target=lambda: results.append(mpiamp.solve(A, y, checkpoint=path)))
    thread.start()
    thread.join()
    assert results[0].converged
