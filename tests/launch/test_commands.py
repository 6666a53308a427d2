"""The commands, started as users start them."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
from launching import launch, launch_json
from reference import gaussian_problem, relative_error

import mpiamp


@pytest.fixture(scope="module")
def paper_problem(tmp_path_factory):
    path = tmp_path_factory.mktemp("paper") / "problem.h5"
    done = launch("generate", "-o", path, "--rows", 3000, "--cols", 10_000, "--sparsity", 200, ranks=2)
    assert done.returncode == 0, done.stderr
    yield path
    path.unlink()


@pytest.fixture
def small(tmp_path):
    A, y, x = gaussian_problem(80, 200, 6)
    np.savez(tmp_path / "small.npz", A=A, y=y, x=x)
    return tmp_path / "small.npz"


def test_the_demo_speaks_once():
    done = launch(ranks=2)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("converged") == 1 and "What to try next" in done.stderr


@pytest.mark.parametrize("method", ["mp-amp", "c-mp-amp"])
@pytest.mark.parametrize("ranks", [None, 2, 3, 7])
def test_the_papers_problem_is_recovered_within_the_memory_bound(paper_problem, method, ranks):
    record = launch_json("solve", paper_problem, "--method", method, ranks=ranks)
    assert (record["status"], record["method"], record["ranks"]) == ("converged", method, ranks or 1)
    assert record["nmse"] < 1e-14
    assert record["peak_rss_bytes"] < 1.2 * 240e6 / record["ranks"] + 200e6
    assert record["threads"] == 1 or record["ranks"] * record["threads"] <= psutil.cpu_count()


def test_a_seed_gives_one_problem_on_any_number_of_ranks(tmp_path):
    for ranks in (None, 3):
        words = ("--rows", 131, "--cols", 1100, "--rate", 0.02, "--snr-db", 20, "--seed", 4)
        assert launch("generate", "-o", tmp_path / f"{ranks}.h5", *words, ranks=ranks).returncode == 0
    for name in "Ayx":
        assert np.array_equal(mpiamp.read(tmp_path / "None.h5", name), mpiamp.read(tmp_path / "3.h5", name))


def test_the_result_file_of_a_column_split_holds_all_of_x(small, tmp_path):
    launch_json("solve", small, "--method", "c-mp-amp", "--inner", "3,1", "-o", tmp_path / "x.h5", ranks=3)
    with h5py.File(tmp_path / "x.h5") as file:
        assert relative_error(file["x"][:], np.load(small)["x"]) < 1e-10
        assert len(file["history/mse"]) == len(file["history/residual_norm"]) == file.attrs["iterations"]
        assert file["support_probability"][:].sum() == 6 and file["variance"].shape == (200,)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["solve", "missing.h5"], "missing.h5"),
        (["solve", "small.npz", "--dampng", "1"], "--dampng"),
        (["solve", "small.npz", "--damping", "2"], "damping must be"),
        (["solve", "small.npz", "-o", "nowhere/x.h5"], "nowhere"),
        (["solve", "small.npz", "small.npz:x"], "80"),
        (["solve", "nan.npz"], "row 79, column 3"),
        (["generate", "-o", "new.h5", "--cols", "10", "--sparsity", "11"], "sparsity"),
        (["plan", "--rate", "0"], "--rate"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(small, words, message):
    arrays = dict(np.load(small))
    arrays["A"][79, 3] = np.nan
    np.savez(small.with_name("nan.npz"), **arrays)
    done = launch(*words, ranks=2, cwd=small.parent)
    assert done.returncode == 2
    assert done.stderr.count("mpiamp: ") == 1 and message in done.stderr and "Traceback" not in done.stderr


def test_divergence_is_exit_3(tmp_path):
    launch("generate", "-o", tmp_path / "p.npz", "--cols", 300, "--matrix", "conditioned", "--condition", 1e8)
    record = launch_json("solve", tmp_path / "p.npz", "--method", "mp-amp", "--damping", 1, code=3, ranks=2)
    assert record["status"] == "diverged" and np.isfinite(record["residual_norm"])


def test_one_process_loads_nothing_heavy(small):
    script = "import sys; from mpiamp.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    loaded = set(launch("solve", small, program=("-c", script)).stdout.split())
    assert "mpiamp._native" in loaded
    assert not loaded & {"mpi4py", "scipy", "numba", "h5py", "pandas", "matplotlib", "sklearn"}


def test_the_supervisor_loads_no_openmp_runtime_that_could_bind_its_ranks_to_one_core():
    script = "import sys, mpiamp.cli.solve, mpiamp.cli.supervisor; sys.exit('mpiamp._native' in sys.modules)"
    assert launch(program=("-c", script)).returncode == 0


def test_a_missing_native_module_names_the_fix(small, tmp_path):
    package = Path(mpiamp.__file__).parent
    shutil.copytree(package, tmp_path / "mpiamp", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    script = "import sys, mpiamp.cli; del mpiamp.__path__[1:]; sys.exit(mpiamp.cli.main(sys.argv[1:]))"
    done = launch("solve", small, program=("-c", script), cwd=tmp_path)
    assert done.returncode == 2 and "pip install ." in done.stderr and "Traceback" not in done.stderr


def test_plan_predicts_the_posters_error_and_marks_its_projection():
    words = (
        "plan",
        "--rows",
        9000,
        "--cols",
        30_000,
        "--rate",
        0.1,
        "--snr-db",
        15,
        "--ranks",
        3,
        "--inner",
        2,
    )
    plan = launch_json(*words, "--iterations", 3)
    assert np.allclose(10 * np.log10(plan["predicted_mse"]), [-12.96, -14.95, -16.51], atol=0.02)
    assert plan["per_rank"]["columns"]["block_bytes"] == 9000 * 10_000 * 8
    assert plan["projection"][-1]["ranks"] == 1024
    assert "projection" in launch(*words).stdout


def test_plan_holds_a_cohort_at_its_bits_and_can_measure_its_ranks():
    words = "plan", "--rows", 400_000, "--cols", 1_000_000, "--rate", 0.001, "--ranks", 64, "--dtype"
    calls = launch_json(*words, "calls", "--measure", "--latency", 7, ranks=2)
    dosages = launch_json(*words, "dosages")
    for plan, block in ((calls, 1.5625e9), (dosages, 6.25e9)):
        cost = plan["engines"]["gibbs-amp"]["columns"]
        assert cost["block_bytes"] == block < cost["memory_bytes"] < block + 0.5e9
    measured = {name for name, value in calls["machine"].items() if value != dosages["machine"][name]}
    assert len(measured) == 4 and calls["machine"]["latency"] == pytest.approx(7e-6)


def test_spgl1s_demo_problem(data):
    assert launch_json("solve", data / "spgl1_demo.npz", ranks=2)["nmse"] < 1e-12


def test_a_compressible_picture(data, tmp_path):
    problem = tmp_path / "hubble.h5"
    words = ("--signal", data / "hubble.npy", "--rows", 4915, "--dtype", "float32")
    assert launch("generate", "-o", problem, *words, ranks=2).returncode == 0
    assert 10 * np.log10(launch_json("solve", problem, ranks=2)["nmse"]) < -9
    problem.unlink()
