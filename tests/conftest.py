import os
from pathlib import Path

import pytest


@pytest.fixture
def data():
    """The folder of public data sets, which are not part of this project."""
    folder = os.environ.get("MPIAMP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("MPIAMP_TEST_DATA does not name a folder")
    return Path(folder)
