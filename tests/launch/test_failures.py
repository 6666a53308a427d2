"""Whatever fails on one rank ends the whole job, with one message and with earlier files intact."""

import math
import re

import h5py
import numpy as np
import pytest
from launching import launch, launch_json

from mpiamp.cli import main
from mpiamp.synthetic import Recipe

SOLVE = ("solve", "problem.npz", "-o", "result.h5")
# Runs a statement in place of, or before, one function on one rank.
SABOTEUR = """
import pkgutil, resource, sys
from mpiamp.cli import main
from mpiamp.parallel.launcher import find_launcher

if find_launcher().rank == {rank}:
    owner, name = {target!r}.rsplit(".", 1)
    owner = pkgutil.resolve_name(owner)
    original = getattr(owner, name)
    def sabotaged(*arguments, **options):
        {statement}
        return original(*arguments, **options)
    setattr(owner, name, sabotaged)
sys.exit(main())
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    A, y, _ = Recipe(120, 300, sparsity=25, snr_db=20).make()
    np.savez("problem.npz", A=A, y=y)
    main([*SOLVE, "--method", "mp-amp", "--max-iterations", "1"])
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def sabotaged(rank, target, statement, *words):
    program = SABOTEUR.format(rank=rank, target=f"mpiamp.{target}", statement=statement)
    return launch(*SOLVE, *words, ranks=2, program=("-c", program), timeout=20)


@pytest.mark.parametrize(
    ("rank", "target", "words"),
    [
        (1, "io.sources.problem_source.ProblemSource.read_block", ()),
        (1, "solvers.monitor.Monitor.step", ()),
        (0, "solvers.monitor.Monitor.step", ("--method", "async-amp")),
        (0, "io.results._attributes", ()),
    ],
)
def test_an_exception_on_one_rank(folder, rank, target, words):
    before = contents(folder)
    done = sabotaged(rank, target, "raise RuntimeError('the cause')", *words)
    assert done.returncode == 1
    assert done.stderr.count("mpiamp: ") == done.stderr.count("RuntimeError: the cause") == 1
    assert f"rank {rank} " in done.stderr
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ((), "result.h5"),
        (("--method", "c-mp-amp", "--checkpoint", "state.h5"), "state.h5"),
        (("--method", "async-amp", "--checkpoint", "state.h5"), "state.h5"),
    ],
)
def test_a_full_disk(folder, words, name):
    main([*SOLVE, *words, "--max-iterations", "2"])
    before = contents(folder)
    # To a program, a limit on file size is a disk that fills in the middle of a write.
    fill = "resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    done = sabotaged(0, "solvers.monitor.Monitor.step", fill, *words)
    assert done.returncode == 2
    assert re.findall("mpiamp: .*", done.stderr) == [f"mpiamp: cannot write {name}: File too large"]
    assert contents(folder) == before


def declare(rows, columns):
    """A problem whose A takes no room on the disk."""
    with h5py.File("large.h5", "w") as file:
        file.create_dataset("A", (rows, columns), "f4", chunks=(250, 250))
        file["y"] = np.ones(rows)


def test_ranks_that_fit_one_by_one_but_not_together_are_refused():
    declare(1_000_000, 5_000_000)
    done = launch("solve", "large.h5", ranks=2, env={"SLURM_MEM_PER_NODE": "800"}, timeout=20)
    assert done.returncode == 2
    (message,) = done.stderr.splitlines()
    assert re.search(r"takes 20 TB.*\(--mem\)\. Every rank holds whole vectors", message)


def test_a_file_beyond_the_budget_or_the_allocation_is_solved_within_it(capsys):
    assert main(["generate", "-o", "large.h5", "--rows", "2500", "--cols", "12000", "--sparsity", "50"]) == 0
    (message,) = launch("solve", "large.h5", "--memory", "20M", ranks=2).stderr.splitlines()
    least = int(re.search(r"too little: each rank needs at least (\d+)M", message)[1])
    given = launch_json("solve", "large.h5", "--memory", f"{least}M", ranks=2)
    found = launch_json("solve", "large.h5", env={"SLURM_MEM_PER_NODE": "190"})
    assert given["peak_rss_bytes"] < least * 1e6 < 150e6 and found["peak_rss_bytes"] < 190 << 20
    assert given["nmse"] < 1e-20 > found["nmse"]


def test_the_refusal_counts_enough_nodes(capsys):
    declare(1_000_000, 2_000_000)
    assert main(["solve", "large.h5"]) == 2
    free, nodes = re.search(
        r"takes 8 TB.* only (\S+) GB .* (\S+) such nodes", capsys.readouterr().err
    ).groups()
    least = math.ceil(8000 / float(free))
    assert least <= int(nodes.replace(",", "")) <= 2 * least
