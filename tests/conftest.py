import os
import signal
from pathlib import Path

import pytest
from foreign import put  # noqa: F401

# A shell starts its background jobs with Ctrl-C ignored, and mpiamp leaves an ignored signal alone.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def data():
    """The folder of public data sets, which are not part of this project."""
    folder = os.environ.get("MPIAMP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MPIAMP_TEST_DATA does not name a folder")
    return Path(folder)
