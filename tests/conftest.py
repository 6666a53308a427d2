import os
import signal
from pathlib import Path

import pytest
from foreign import put  # noqa: F401

from mpiamp.machine.kernels import native

# A shell starts its background jobs with Ctrl-C ignored, and mpiamp leaves an ignored signal alone.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=native.instruction_sets())
def isa(request):
    """Each instruction set that this processor has, on three threads."""
    before = native.isa(), native.threads()
    native.set_isa(request.param)
    native.set_threads(3)
    assert native.isa() == request.param
    yield
    native.set_isa(before[0])
    native.set_threads(before[1])


@pytest.fixture
def data():
    """The folder of public data sets, which are not part of this project."""
    folder = os.environ.get("MPIAMP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MPIAMP_TEST_DATA does not name a folder")
    return Path(folder)
