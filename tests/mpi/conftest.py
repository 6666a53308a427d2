"""pytest-mpi launches nothing, and skips quietly. These hooks make a skip or a lone failure fail the job."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest
from mpi4py import MPI

from mpiamp.parallel.launcher import find_launcher
from mpiamp.parallel.mpi_world import MpiWorld


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--with-mpi"):
        raise pytest.UsageError("tests/mpi needs mpirun and --with-mpi; see `make test`")
    launcher = find_launcher()
    if launcher and launcher.size and launcher.size != MPI.COMM_WORLD.size:
        raise pytest.UsageError("this mpirun belongs to another MPI, so the ranks have not joined up")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and MPI.COMM_WORLD.size > 1:
        # The other ranks would wait for this one for ever.
        item.config.pluginmanager.getplugin("capturemanager").suspend_global_capture(in_=True)
        sys.stderr.write(f"\nrank {MPI.COMM_WORLD.rank} failed {item.nodeid}\n{report.longreprtext}\n")
        sys.stderr.flush()
        time.sleep(0.3)
        MPI.COMM_WORLD.Abort(1)
    return report


@pytest.fixture
def comm():
    return MPI.COMM_WORLD


@pytest.fixture
def no_duplicate(monkeypatch):
    """Makes `solve` talk through the very communicator that it is given, so that a test can listen in."""
    monkeypatch.setattr("mpiamp.parallel.mpi_world.duplicate", lambda comm: comm)


@pytest.fixture
def world(comm):
    return MpiWorld(comm)


@pytest.fixture
def shared_folder(world):
    """One temporary folder for all ranks."""
    folder = world.agree(tempfile.mkdtemp() if world.rank == 0 else None)
    yield Path(folder)
    world.barrier()
    if world.rank == 0:
        shutil.rmtree(folder)
