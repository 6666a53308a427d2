"""Reading job files, and shrinking them."""

import pytest
from job_files import JOBS, SMALL, write_job

from mpiamp import InputError
from mpiamp.experiments.job_file import read_job
from mpiamp.experiments.quick import shrunk
from mpiamp.experiments.sharing import Task, find_task, trials_of


def test_a_method_overrides_the_sweep_and_the_solver(tmp_path):
    text = SMALL + '[[method]]\nname = "own"\nmax-iterations = 5\n'
    job = read_job(write_job(tmp_path, text + "sweep.snr_db = { from = 0.1, to = 0.3, step = 0.1 }"))
    found = [(case.name, case.parameters["snr_db"], case.parameters["max_iterations"]) for case in job.cases]
    shared = [(name, snr, 12) for name in ("mp-amp", "columns") for snr in (20, 40)]
    assert found == [*shared, ("own", 0.1, 5), ("own", 0.2, 5), ("own", 0.3, 5)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials", "trails", "did you mean 'trials'"),
        ("sparsity", "sparsty", "did you mean 'sparsity'"),
        ("cols", "columns", "did you mean 'cols'"),
        ("snr_db", "snr_bd", "did you mean 'snr_db'"),
        ("inner", "iner", "did you mean 'inner'"),
        ("[solver]", "[solvers]", "did you mean 'solver'"),
        ("inner = 2", "rate = 0.1", "did you mean 'assumed_rate'"),
        ("inner = 2", "seed = 1", "belongs in the top"),
        ("inner = 2", "inner = 0", "'columns', snr_db = 20: inner must be"),
        ("inner = 2", "sleep_ms = 3", "need slow_ranks"),
        ("inner = 2", 'clock = "scripted"', "only stoiht and async-amp"),
        ("inner = 2", "[[panel]]\ny = 'seconds'", 'only clock = "real"'),
        ("inner = 2", "[[panel]]\nmethods = ['colums']", "did you mean 'columns'"),
        ("inner = 2", "[[panel]]\nwhere = { snr_db = 30 }", "no case matches"),
        ("rows = 60", "rows = [60, 70]", r"go in \[sweep\]"),
        ("rows = 60", "rows = 60.5", "whole number"),
        ("rows = 60", "rows = true", "rows in .problem. must be a whole number of at least 1, not True"),
        ("[20, 40]", "[20, nan]", "snr_db in .sweep. must be a number, not nan"),
        ("inner = 2", "tol = 2027-01-01", "tol in .method. must be a number"),
        ("inner = 2", "tol = nan", "tol must be a number"),
        ("inner = 2", "[[panel]]\nkind = 1", "kind in ..panel.. must be one of curves, convergence, phase"),
        ("rows = 60", "rows = 60\nsnr_db = 3", "also given one value"),
        ("rows = 60", "", "rows and rows_per_col"),
        ("rows = 60", "rows = 6,0", "not valid TOML.*line 7"),
        ('"columns"', '"mp-amp"', "two methods"),
        ("[20, 40]", "[]", "list of values"),
        ("[20, 40]", "{ from = 0, to = 1, step = 1e-300 }", "fewer than"),
        ("trials = 3", "trials = 1000000000", "a job may have"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_job(write_job(tmp_path, SMALL.replace(old, new)))


def test_a_file_from_windows_is_the_same_job(tmp_path):
    text = SMALL.replace("snr_db", "SNR-dB").replace("[problem]", "[Problem]").replace("\n", "\r\n")
    (tmp_path / "saved.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_job(str(tmp_path / "saved.toml")) == read_job(write_job(tmp_path))


@pytest.mark.parametrize("path", JOBS, ids=lambda path: path.stem)
def test_quick_keeps_every_method_and_is_small(path):
    job = read_job(str(path))
    quick = shrunk(job)
    assert {case.name for case in quick.cases} == {case.name for case in job.cases}
    for case in quick.cases:
        case.check()
        assert case.recipe().columns <= 200 and case.ranks <= 5
    assert all(any(map(panel.shows, quick.cases)) for panel in quick.panels)


@pytest.mark.parametrize("tasks", [1, 2, 5, 7])
def test_tasks_share_every_trial_once_and_evenly(tmp_path, tasks):
    job = read_job(write_job(tmp_path))
    shares = [trials_of(job, Task(number, tasks)) for number in range(tasks)]
    dealt = [(case.key, number) for share in shares for case, number, _ in share]
    assert sorted(dealt) == sorted((case.key, trial) for case in job.cases for trial in range(3))
    problems = [len({trial.draw for trial in share}) for share in shares]
    assert max(problems) - min(problems) <= 1


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ID": 3, "MIN": 1, "COUNT": 4}, Task(2, 4)),
        ({"ID": 10, "MIN": 0, "MAX": 15, "STEP": 5, "COUNT": 4}, Task(2, 4)),
        ({"ID": 2, "MIN": 1, "MAX": 9, "STEP": 1, "COUNT": 3}, None),
        ({"ID": 2}, None),
    ],
)
def test_the_task_is_found_in_a_slurm_array(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    assert find_task("0/2") == Task(0, 2)
    if expected:
        assert find_task(None) == expected
    else:
        with pytest.raises(InputError, match="--task K/N"):
            find_task(None)
