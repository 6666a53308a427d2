"""`mpiamp run` in one process."""

import json

import h5py
import numpy as np
import pytest
from job_files import SMALL, journal_lines, table, write_job

import mpiamp
from mpiamp.cli import main
from mpiamp.parallel.thread_world import on_threads
from mpiamp.synthetic import Recipe


def run(folder, *words, text=SMALL, output="out"):
    return main(["run", write_job(folder, text), "-o", str(folder / output), *words])


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    assert run(folder) == 0
    return folder / "out"


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
def test_a_row_can_be_repeated_from_its_seed(whole):
    rows = table(whole)
    assert len(rows) == 12 and len({row["seed"] for row in rows}) == 6
    row = rows[4]
    A, y, x = Recipe(60, 150, 6, snr_db=float(row["snr_db"]), seed=int(row["seed"])).make()
    result = mpiamp.solve(A, y, method="mp-amp", max_iterations=12, true_x=x)
    assert float(row["nmse"]) == pytest.approx(result.nmse, rel=1e-9)
    with h5py.File(whole / "trials.h5") as file:
        assert file.attrs["format_version"] == 1 and json.loads(file.attrs["job"])["seed"] == 3
        assert file["trials/nmse"][()].tolist() == [float(each["nmse"]) for each in rows]
        assert file["trials/name"].asstr()[()].tolist() == [each["name"] for each in rows]
        stored = file["history/mse"][4]
    np.testing.assert_allclose(stored[~np.isnan(stored)], result.history["mse"], rtol=1e-9)


def test_array_tasks_give_the_table_of_one_process(tmp_path, whole, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_TASK_MIN", "1")
    monkeypatch.setenv("SLURM_ARRAY_TASK_COUNT", "4")
    counts = []
    for task in (3, 1, 4, 2):
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        assert run(tmp_path) == 0
        counts.append(journal_lines(tmp_path / "out"))
    assert counts == [2, 6, 8, 12]
    assert table(tmp_path / "out") == table(whole)


def test_only_a_torn_trial_is_run_again(tmp_path, whole, capsys):
    assert run(tmp_path) == 0
    (journal,) = (tmp_path / "out/journal").iterdir()
    journal.write_bytes(journal.read_bytes()[:-40])
    capsys.readouterr()
    assert run(tmp_path, text=SMALL.replace("A small", "A renamed").replace("20,", "20.0,")) == 0
    assert ", 1 to run" in capsys.readouterr().err
    assert [row["nmse"] for row in table(tmp_path / "out")] == [row["nmse"] for row in table(whole)]


@pytest.mark.parametrize(
    ("old", "new", "words", "message"),
    [
        ("seed = 3", "seed = 4", ["--extend"], "seed was 3 and is now 4"),
        ("rows = 60", "rows = 61", [], "rows was 60 and is now 61"),
        ("trials = 3", "trials = 4", [], "add --extend"),
        ("[20, 40]", "[20]", ["--extend"], "snr_db was 20, 40 and is now 20"),
        ("", "", ["--quick"], "without --quick"),
    ],
)
def test_a_changed_job_is_refused_and_nothing_is_touched(tmp_path, whole, capsys, old, new, words, message):
    before = {path: path.read_bytes() for path in whole.rglob("*.*")}
    assert run(tmp_path, *words, text=SMALL.replace(old, new), output=whole) == 2
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in whole.rglob("*.*")} == before


def test_an_extended_job_equals_one_that_was_whole_from_the_start(tmp_path, whole):
    assert run(tmp_path, "--trials", "1", text=SMALL.replace("[20, 40]", "[40]")) == 0
    assert run(tmp_path, "--extend") == 0
    assert journal_lines(tmp_path / "out") == 12 and table(tmp_path / "out") == table(whole)


@pytest.mark.parametrize("name", ["trials.csv", "job.json"])
def test_another_programs_file_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_text("{}")
    assert run(tmp_path, output=".") == 2
    assert (tmp_path / name).read_text() == "{}"


def test_the_time_limit_leaves_a_job_unfinished(tmp_path):
    assert run(tmp_path, "--time-limit", "1e-9") == 3
    assert journal_lines(tmp_path / "out") == 0


def test_a_solvers_refusal_names_the_case(tmp_path, capsys):
    assert run(tmp_path, text=SMALL + '[[method]]\nmethod = "stoiht"\nassumed_sparsity = 70') == 2
    assert "for 'stoiht', snr_db = 20: sparsity 70 is too large" in capsys.readouterr().err


def test_a_name_stays_text_in_the_table_and_the_figure(tmp_path):
    assert run(tmp_path, "--trials", "1", text=SMALL.replace('"columns"', r"'=1+1, $\é$'")) == 0
    assert table(tmp_path / "out")[-1]["name"] == r"'=1+1, $\é$"
    assert main(["plot", str(tmp_path / "out"), "-o", str(tmp_path / "figure.svg")]) == 0


def test_trials_on_the_users_matrix_notice_when_it_changes(tmp_path, capsys):
    A = Recipe(80, 150, 1).make()[0]
    np.save(tmp_path / "A.npy", 5 * A)
    text = "trials = 2\n[problem]\nmatrix_file = 'A.npy'\nsparsity = 8\n[sweep]\nrows = [12, 80]"
    assert run(tmp_path, text=text + "\n[method]\nmethod = 'mp-amp'") == 0
    assert [float(row["nmse"]) < 1e-12 for row in table(tmp_path / "out")] == [False, False, True, True]
    np.save(tmp_path / "A.npy", A)
    assert run(tmp_path, text=text + "\n[method]\nmethod = 'mp-amp'") == 2
    assert "matrix_digest was" in capsys.readouterr().err


def test_a_failure_on_one_thread_ends_the_others():
    def work(world):
        world.barrier()
        return 1 / (world.rank - 2) + world.sum(np.ones(1))

    with pytest.raises(ZeroDivisionError):
        on_threads(3, work)
