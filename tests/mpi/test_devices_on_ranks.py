"""Every method gives on a device what it gives with NumPy."""

import numpy as np
import pytest

import mpiamp
from mpiamp.devices import to_host
from mpiamp.methods import METHODS
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]

RUNS = [
    (name, split) for name in METHODS for split in ("rows", "columns") if METHODS[name].split in (None, split)
]


@pytest.mark.parametrize("matrix", ["gaussian", "complex"])
@pytest.mark.parametrize(("method", "split"), RUNS)
def test_each_method_agrees_with_numpy(world, put, method, split, matrix):
    if world.size > 2:
        pytest.skip("one rank and two show all")
    # What an asynchronous method makes of noise depends on the order of events.
    snr_db = None if METHODS[method].asynchronous else 25
    A, y, _ = Recipe(80, 160, 6, snr_db=snr_db, matrix=matrix).make(world, split)
    options = {"comm": world.comm, "split": split, "method": method}
    options |= {"sparsity": 6} if method == "stoiht" else {}
    try:
        wanted = mpiamp.solve(A, y, **options)
    except mpiamp.InputError as refusal:
        with pytest.raises(mpiamp.InputError) as same:
            mpiamp.solve(put(A), put(y), **options)
        assert str(same.value) == str(refusal)
        return
    result = mpiamp.solve(put(A), put(y), **options)
    assert (result.method, result.status) == (wanted.method, wanted.status)
    np.testing.assert_allclose(to_host(result.x), wanted.x, atol=1e-4)
