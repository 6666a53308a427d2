"""`solve --ranks` in a scheduler's allocation. Scripts stand in for launchers, so no host is contacted."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from launching import launch_json

from mpiamp.cli import main
from mpiamp.synthetic import Recipe

# Keeps how it was started, and speaks for ranks on other nodes, of which the last may start late.
LAUNCHER = r"""
import json, os, sys, time
if "--version" in sys.argv:
    sys.exit(print(os.environ["VERSION"]))
with open("starts", "a") as starts:
    first = not starts.tell()
    print(json.dumps([sys.argv[1:], dict(os.environ)]), file=starts)
def tell(*notice):
    print(f"\x1empiamp {json.dumps(notice)}\x1e", flush=True)
ranks = int(sys.argv[sys.argv.index("-n") + 1])
for rank in range(ranks):
    time.sleep(float(os.environ.get("LATE", 0)) * (rank == ranks - 1))
    tell(rank, "started", f"node{rank}", 0)
tell(0, "joined", ranks)
if first and "SLURM_JOB_ID" in os.environ:
    sys.exit(137)
tell(0, "output", '{"status": "converged"}')
tell(0, "ended", 0)
"""
HYDRA, OPEN_MPI = "HYDRA build details:", "mpirun (Open MPI) 5.0.8"
SCHEDULERS = {
    "PBS_NODEFILE": "a\na\nb\n",
    "PE_HOSTFILE": "a 2 all.q@a UNDEFINED\nb 1 all.q@b UNDEFINED\n",
    "LSB_MCPU_HOSTS": "a 2 b 1",
}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("mpiamp.parallel.spawn.find_mpirun", lambda: "mpirun")
    monkeypatch.setattr("mpiamp.parallel.starter.mpi_library", lambda: "MPICH")
    monkeypatch.setattr("mpiamp.parallel.attempt._SPAWNING_SECONDS", 0)
    for name in "mpirun", "srun":
        install(name, f"#!{sys.executable} -S{LAUNCHER}")


def install(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o700)


def starts(monkeypatch, *words, **variables):
    """The words and the environment of each start."""
    for name, value in variables.items():
        if name.endswith("FILE"):
            Path("hosts").write_text(value)
        monkeypatch.setenv(name, "hosts" if name.endswith("FILE") else value)
    assert main(["solve", "problem.npz", "--json", *words]) == 0
    return [json.loads(line) for line in Path("starts").read_text().splitlines()]


@pytest.mark.parametrize("name", [*SCHEDULERS, "HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"])
def test_a_late_rank_on_another_node_is_not_dead(monkeypatch, capsys, name):
    hosts = {name: SCHEDULERS.get(name, "a:2\nb:1\n")}
    ((_, environment),) = starts(monkeypatch, "--ranks", "3", VERSION=HYDRA, LATE="0.5", **hosts)
    assert json.loads(capsys.readouterr().out)["lost_ranks"] == 0
    assert (environment[name], environment.get("TMPDIR")) == (os.environ[name], os.environ.get("TMPDIR"))


@pytest.mark.parametrize("name", SCHEDULERS)
def test_open_mpi_gets_the_hosts_the_network_and_the_orders(monkeypatch, name):
    ((words, _),) = starts(monkeypatch, "--ranks", "3", VERSION=OPEN_MPI, **{name: SCHEDULERS[name]})
    for option in "--host a:2,b:1", "--mca btl self,sm,tcp", "-x MPIAMP_SUPERVISOR":
        assert f" {option} " in " ".join(words)


def test_an_allocation_of_this_node_alone_needs_no_network(monkeypatch):
    ((words, _),) = starts(monkeypatch, "--ranks", "1", VERSION=OPEN_MPI, PBS_NODEFILE=os.uname().nodename)
    assert "self,sm" in words and "--host" not in words


def test_a_node_file_that_cannot_be_read_is_named(monkeypatch, capsys):
    monkeypatch.setenv("PBS_NODEFILE", "absent")
    assert main(["solve", "problem.npz", "--ranks", "2"]) == 2
    assert "cannot read PBS_NODEFILE, absent" in capsys.readouterr().err


def test_a_real_launcher_takes_a_host_file():
    A, y, _ = Recipe(40, 80, 4).make()
    np.savez("problem.npz", A=A, y=y)
    Path("hosts").write_text("localhost:2\n")
    record = launch_json("solve", "problem.npz", "--ranks", 2, env={"HYDRA_HOST_FILE": "hosts"})
    assert (record["ranks"], record["lost_ranks"]) == (2, 0)


@pytest.mark.parametrize(
    ("held", "silent", "words", "ranks", "nodes"),
    [
        ("a,b,c", "", ["--ranks", "7"], 7, "a,b,c"),
        ("a,c", "", ["--ranks", "7"], 5, "a,c"),
        ("a,b,c", "c", ["--ranks", "7"], 4, "a,b"),
        ("a", "", ["--ranks", "2"], 2, "a"),
        ("a,c", "", ["--ranks", "7", "--private"], 7, "a,c"),
    ],
)
def test_a_restart_under_slurm_fits_the_nodes_that_are_left(monkeypatch, held, silent, words, ranks, nodes):
    for name, answer in {"squeue": held, "sinfo": silent, "scontrol": '"$3" | tr , " "'}.items():
        install(name, f"#!/bin/sh\necho {answer}")
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NODELIST": "a,b,c", "SLURM_TASKS_PER_NODE": "2(x2),3"}
    _, (again, environment) = starts(monkeypatch, *words, VERSION=HYDRA, SLURM_NNODES="3", **job)
    assert int(again[again.index("-n") + 1]) == ranks
    assert (environment["SLURM_JOB_NODELIST"], int(environment["SLURM_NNODES"])) == (nodes, len(nodes[::2]))
    assert ("--overcommit" in again) == ("--private" in words)
