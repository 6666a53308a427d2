"""Every launcher makes one job of its processes, or is refused. None makes several solves."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launching import MPIRUN, launch, launch_json

PRTERUN = shutil.which("prterun", path=Path(MPIRUN).parent)
STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_launcher_that_tells_no_size(ranks, monkeypatch):
    monkeypatch.setenv("PRTE_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("PRTE_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    launcher = (
        [PRTERUN, "--map-by", ":oversubscribe"] if PRTERUN else [MPIRUN, "-pmi-port", "-hosts", "localhost"]
    )
    command = [*launcher, "-n", str(ranks), sys.executable, "-m", "mpiamp", "info", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ranks"] == ranks


@pytest.mark.parametrize(
    "variables",
    [
        {"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "2"},
        {"PALS_RANKID": "1"},
        {"PMI_ID": "1"},
        {"PMIX_RANK": "1"},
    ],
    ids=str,
)
def test_processes_that_cannot_join_are_refused(variables):
    done = launch(env=variables)
    assert done.returncode == 2
    assert "cannot join up" in done.stderr


@pytest.mark.parametrize(
    "words", ["--version", "--help", "solve --help", "info --srun-mpi", "plan --iterations 1"]
)
def test_rank_0_alone_does_what_needs_no_mpi(words):
    first, second = (launch(*words.split(), env=STEP | {"SLURM_PROCID": rank}) for rank in "01")
    assert (first.returncode, second.returncode) == (0, 0)
    assert first.stdout and not second.stdout


def test_the_shell_of_srun_runs_one_process_or_an_mpirun():
    shell = STEP | {"SLURM_PTY_PORT": "1", "SLURM_NTASKS": "4"}
    record = launch_json("info", env=shell | {"PMI_SIZE": "4", "PMI_RANK": "0"})
    assert record["ranks"] == 1
    assert any("Start it with srun" in warning for warning in record["warnings"])
    assert launch_json("info", env=shell, ranks=2)["ranks"] == 2


def test_a_mistake_in_one_ranks_words_ends_all():
    second = (":", "-n", 1, sys.executable, "-m", "mpiamp", "info", "--jsno")
    done = launch("info", *second, ranks=1, timeout=30)
    assert done.returncode == 2
    assert done.stderr.count("mpiamp: unrecognized arguments: --jsno") == 1


@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_failure_in_the_first_collectives_ends_all(tmp_path, number):
    trap = {"kind": "raise", "detail": "MPI.Exception", "event": "collective", "rank": 1, "number": number}
    saboteur = Path(__file__).parents[2] / "jobs" / "faults" / "saboteur.py"
    done = launch("info", ranks=2, program=(saboteur, json.dumps(trap), tmp_path), timeout=30)
    assert done.returncode == 1 and "MPI.Exception" in done.stderr
