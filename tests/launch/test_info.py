"""`mpiamp info`, and launchers that do not fit the library."""

import os

from launching import launch, launch_json, started


def test_two_ranks_report_once():
    record = launch_json("info", ranks=2)
    assert (record["ranks"], record["nodes"]) == (2, 1)
    assert "MPI" in record["mpi_library"]
    assert record["threads"] <= max(1, len(os.sched_getaffinity(0)) // 2)
    assert [each["rank"] for each in record["per_rank"]] == [0, 1]


def test_what_looks_wrong_is_named():
    done = launch("info", env={"SLURM_NTASKS": "4", "MPIAMP_ISA": "mmx"})
    assert done.returncode == 0
    assert "Warning: the job has 4 tasks" in done.stdout
    assert "Warning: MPIAMP_ISA is 'mmx'" in done.stdout


def test_a_launcher_whose_ranks_cannot_join_is_refused():
    done = launch(env={"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"})
    assert done.returncode == 2
    assert "srun --mpi=" in done.stderr


def test_a_reader_that_leaves_is_not_taken_for_a_fault():
    with started("info") as process:
        process.stdout.close()
        assert process.wait(60) == 4
        assert process.stderr.read() == "mpiamp: the reader of the output has left\n"
