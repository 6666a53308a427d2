"""Submits each script in slurm/ as it stands. `tests/slurm/run` starts the SLURM that these tests need."""

import csv
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from cohorts import linked_genotypes, write_bed

import mpiamp
from mpiamp.io.results import read_result
from mpiamp.synthetic import Recipe

ROOT = Path(__file__).parents[2]
A, y, _ = Recipe(300, 1000, rate=0.1, snr_db=20).make()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("my problem.npz", A=A, y=y)
    yield tmp_path
    slurm("scancel", "--partition=debug")
    print(log())


def slurm(*words):
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True, timeout=60
    ).stdout


def submit(script, *words, options=()):
    return slurm("sbatch", "--parsable", *options, ROOT / "slurm" / script, *words).strip()


def log():
    return "".join(path.read_text() for path in sorted(Path().glob("*.log")))


def await_that(condition):
    deadline = time.monotonic() + 80
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def states(job):
    return set(slurm("squeue", "--noheader", "--states=all", "--jobs", job, "--format=%T").split())


def end_of(job):
    await_that(lambda: not states(job) & {"PENDING", "RUNNING", "COMPLETING"})
    return states(job)


def test_hybrid_solve():
    job = submit("solve.sbatch", "my problem.npz", "-o", "result.h5")
    assert end_of(job) == {"COMPLETED"}
    result = read_result("result.h5")
    assert result.ranks == 4
    assert result.threads <= 4
    assert re.search(r"^nodes +2$", log(), re.MULTILINE)
    np.testing.assert_allclose(result.x, mpiamp.solve(A, y).x, rtol=0, atol=1e-10)


def test_the_script_for_gpus_on_nodes_that_have_none():
    without = ["--gpus-per-node=0", "--ntasks-per-node=2"]
    jobs = [
        submit("gpu.sbatch", "my problem.npz", *words, options=without) for words in ([], ["--device=cpu"])
    ]
    assert [end_of(job) for job in jobs] == [{"FAILED"}, {"COMPLETED"}]
    assert log().count("mpiamp: the device cuda needs") == 1
    assert read_result(f"result-{jobs[1]}.h5").ranks == 2


def test_a_signalled_job_requeues_and_goes_on_from_where_it_stopped():
    job = submit("requeue.sbatch", "my problem.npz", "--delay", "0:50")
    await_that(lambda: "iteration 4," in log())
    slurm("scancel", "--signal=USR1", "--batch", job)
    await_that(lambda: states(job) == {"PENDING"})
    part = read_result(f"result-{job}.h5")
    assert part.status == "interrupted"

    # SLURM would hold it for two minutes. Started within a second, it could pass for the run just killed.
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    assert end_of(job) == {"COMPLETED"}
    result, whole = read_result(f"result-{job}.h5"), mpiamp.solve(A, y)
    assert f"iteration {part.iterations + 1}," in log().split("Requeueing")[1]
    assert log().count("iteration 1,") == 1
    assert result.iterations == whole.iterations
    np.testing.assert_allclose(result.x, whole.x, rtol=0, atol=1e-10)


def test_a_job_that_fails_is_not_requeued():
    job = submit("requeue.sbatch", "missing.h5", options=["--ntasks-per-node=1"])
    assert end_of(job) == {"FAILED"}
    assert log().count("mpiamp: ") == 1


def test_a_killed_rank_ends_a_plain_srun():
    program = (
        "import os; from mpiamp.parallel.launcher import start_world\n"
        "world = start_world(); world.barrier(); world.rank and os.kill(os.getpid(), 9); world.barrier()"
    )
    plugin = slurm("python", "-m", "mpiamp", "info", "--srun-mpi").strip()
    done = subprocess.run(["srun", "--nodes=2", f"--mpi={plugin}", "python", "-c", program], timeout=20)
    assert done.returncode == 137


def test_a_job_goes_on_after_a_task_is_lost():
    job = submit("survive.sbatch", "my problem.npz", "--delay", "0:50", "--json")
    await_that(lambda: "iteration 4," in log())
    facts = ["cmdline", "environ"]
    victim = next(
        process
        for process in psutil.process_iter(facts)
        if (process.info["cmdline"] or [])[1:3] == ["-m", "mpiamp"]
        and {("SLURM_JOB_ID", job), ("SLURM_PROCID", "2")} <= (process.info["environ"] or {}).items()
    )
    victim.kill()
    assert end_of(job) == {"COMPLETED"}
    assert '"lost_ranks": 1' in log() and "Resumed from" in log()
    np.testing.assert_allclose(read_result(f"result-{job}.h5").x, mpiamp.solve(A, y).x, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("words", "ranks"), [([], 2), (["--private"], 4)])
def test_a_job_goes_on_after_a_node_is_lost(words, ranks):
    job = submit("survive.sbatch", "my problem.npz", "--delay", "0:50", "--json", *words)
    await_that(lambda: "iteration 4," in log())
    slurm("scontrol", "update", "nodename=n2", "state=down", "reason=test")
    try:
        assert end_of(job) <= {"COMPLETED", "NODE_FAIL"}
    finally:
        slurm("scontrol", "update", "nodename=n2", "state=resume")
    assert f'"ranks": {ranks}' in log() and "Resumed from" in log() and log().count("Starting again") == 1
    np.testing.assert_allclose(read_result(f"result-{job}.h5").x, mpiamp.solve(A, y).x, rtol=0, atol=1e-10)


def test_experiment_as_an_array():
    words = (ROOT / "jobs" / "phase-transition.toml", "--quick", "-o", "results")
    job = submit("experiment.sbatch", *words, options=["--array=0-1"])
    assert end_of(job) == {"COMPLETED"}
    shares = [int(count) for count in re.findall(r"(\d+) to run", log())]
    with open("results/trials.csv") as stream:
        assert len(list(csv.DictReader(stream))) == sum(shares)
    assert len(shares) == 2
    assert min(shares) > 0


def test_scaling_study():
    job = submit("scaling.sbatch", 300, 1000)
    assert end_of(job) == {"COMPLETED"}
    with open(f"scaling-{job}/scaling.csv") as stream:
        rows = list(csv.DictReader(stream))
    assert [(row["method"], row["ranks"]) for row in rows] == [
        (method, ranks) for method in ("c-mp-amp", "mp-amp") for ranks in "124"
    ]
    assert len({(row["iterations"], row["nmse"]) for row in rows}) == 1


def test_a_cohort_is_fitted_and_another_predicted():
    counts = linked_genotypes(403, 150)
    trait = counts[:, 70] + np.random.default_rng(0).standard_normal(403)
    fam = [f"f {row} 0 0 1 {value}" for row, value in enumerate(trait)]
    write_bed("c", counts, fam, [f"1 rs{column} 0 {column + 1} A C" for column in range(150)])
    job = submit("cohort.sbatch", "c*.bed", "c.bed", "--max-iterations", "600", "--tol", "0.01")
    assert end_of(job) == {"COMPLETED"}
    result, rows = read_result(f"result-{job}.h5"), Path(f"predictions-{job}.csv").read_text().splitlines()
    assert result.ranks == 4 and Path(f"genome-{job}.png").exists()
    tests = list(csv.DictReader(Path(f"tests-{job}.csv").read_text().splitlines()))
    assert len(tests) == 150 and float(tests[70]["p"]) < 1e-10
    assert [float(row["prediction"]) for row in csv.DictReader(rows)] == pytest.approx(result.predict(counts))
