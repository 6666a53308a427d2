"""`srun --pty`, whose shell is one task of several, and whose scripts are tasks like any other."""

import json
import os
import pty
import subprocess

import pytest

INFO = "python -m mpiamp info --json >>info.json; true"


@pytest.mark.parametrize(("shell", "ranks"), [(["bash", "--norc", "-i"], 1), (["bash", "-c", INFO], 2)])
def test_a_typed_command_runs_alone_and_a_script_joins_up(tmp_path, shell, ranks):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0), open(terminal, "rb", buffering=0):
        os.write(keyboard, f"{INFO}\nexit\n".encode())
        command = ["srun", "--ntasks=2", "--mpi=pmi2", "--pty", *shell]
        subprocess.run(command, stdin=terminal, stdout=terminal, cwd=tmp_path, check=True, timeout=60)
    assert json.loads((tmp_path / "info.json").read_text())["ranks"] == ranks
