"""The limits that a process finds, and what it hands on to new ranks."""

import json

import numpy as np
import pytest
from sklearn.datasets import make_regression

from mpiamp import InputError, SparseRegressor
from mpiamp.machine import cgroups
from mpiamp.machine.kernels import native
from mpiamp.machine.threads import kernel_threads, side_by_side
from mpiamp.parallel.launcher import srun_advice
from mpiamp.parallel.placement import Placement
from mpiamp.parallel.spawn import new_ranks

VERSION_1 = {
    "membership": "4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "150000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    "memory/job/memory.limit_in_bytes": "1000",
    "memory/job/memory.stat": "rss 0\nshmem 0\ntotal_cache 700\ntotal_rss 100\ntotal_shmem 300\n",
}
VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/cpu.max": "150000 100000\n",
    "job/memory.max": "1000\n",
    "job/memory.stat": "anon 100\nfile 700\nshmem 300\n",
    "job/step/cpu.max": "max 100000\n",
    "job/step/memory.max": "max\n",
}


IN_ANOTHER_ORDER = VERSION_1 | {"membership": "4:memory:/job/step\n2:cpuacct,cpu:/job/step\n"}
NAMED_AFTER_ONE = {name.replace("cpu,cpuacct", "cpu"): text for name, text in VERSION_1.items()}
THROTTLED = VERSION_2 | {"job/memory.max": "max\n", "job/memory.high": "1000\n"}


@pytest.mark.parametrize("files", [VERSION_1, IN_ANOTHER_ORDER, NAMED_AFTER_ONE, VERSION_2, THROTTLED])
def test_limits_of_a_group_below_the_root(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    assert list(cgroups.cpu_quotas()) == [1.5]
    assert list(cgroups.memory_headrooms()) == [600]


@pytest.mark.parametrize(("n_jobs", "threads"), [(None, 3), (2, 2), (-1, 3), (-2, 2), (-9, 1)])
def test_n_jobs_counts_as_in_joblib(monkeypatch, n_jobs, threads):
    monkeypatch.setattr(Placement, "threads", 3)
    model = SparseRegressor(n_jobs=n_jobs).fit(*make_regression(30, 8, random_state=0))
    assert model.result_.threads == threads


def test_n_jobs_of_0_is_refused_by_its_own_name():
    with pytest.raises(InputError, match="n_jobs"):
        SparseRegressor(n_jobs=0).fit(*make_regression(30, 8, random_state=0))


def test_new_ranks_keep_the_users_settings_but_leave_this_job(tmp_path, monkeypatch):
    kept = {"OPAL_PREFIX", "PMIX_PREFIX", "OMPI_MCA_btl", "OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_if_include"}
    dropped = {"OMPI_COMM_WORLD_SIZE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri", "PMIX_RANK"}
    dropped |= {"PRTE_LAUNCHED", "PMI_ID", "PALS_RANKID", "SLURM_PROCID", "I_MPI_PMI_LIBRARY"}
    for name in kept | dropped:
        monkeypatch.setenv(name, "1")
    mpirun = tmp_path / "mpirun"
    mpirun.write_text('#!/bin/sh\n"$3" -c "import json, os; print(json.dumps([*os.environ]))" >"$0.json"')
    mpirun.chmod(0o700)
    with new_ranks(str(mpirun), 2, []) as process:
        process.wait(30)
    assert (kept | dropped) & set(json.loads(mpirun.with_suffix(".json").read_text())) == kept


def test_intel_mpi_is_told_of_slurms_library():
    assert "I_MPI_PMI_LIBRARY" in srun_advice("Intel(R) MPI Library 2021.13 for Linux* OS")
    assert srun_advice("MPICH 5.0.2") == "srun --mpi=pmi2"


def test_tasks_side_by_side_are_all_done_on_one_thread_each_and_pass_on_an_error():
    done = {}

    def work(number):
        done[number] = native.threads(), np.geterr()["over"], 1 / (number - 7)

    with kernel_threads(3), np.errstate(over="ignore"):
        side_by_side(work, zip(range(6)), most=2)
        assert done == {number: (1, "ignore", 1 / (number - 7)) for number in range(6)}
        with pytest.raises(ZeroDivisionError):
            side_by_side(work, zip(range(6, 9)), most=9)
        assert native.threads() == 3
