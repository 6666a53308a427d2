"""A solve lets go of its arrays at once. Those in a cycle would pile up, since arrays start no collection."""

import gc
from contextlib import contextmanager

import numpy as np
import pytest

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


@contextmanager
def garbage():
    """Afterwards the list holds what only the collector could have freed."""
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        yield (found := [])
        gc.collect()
        found += gc.garbage
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.parametrize(
    "options",
    [{"method": name, **({"sparsity": 8} if method.needs else {})} for name, method in METHODS.items()]
    + [{"intercept": True}, {"loss": "logistic"}, {"loss": "huber"}],
    ids=str,
)
def test_no_array_outlives_a_solve(tmp_path, options):
    A, y, _ = Recipe(120, 200, 8, snr_db=10, matrix="correlated").make()
    y = y > 0 if options.get("loss") == "logistic" else y
    mpiamp.solve(A, y, checkpoint=tmp_path / "first.h5", **options)  # Imports leave garbage of their own.
    with garbage() as found:
        mpiamp.solve(A, y, checkpoint=tmp_path / "second.h5", **options)
    assert not [each.shape for each in gc.get_referents(*found) if isinstance(each, np.ndarray)]
