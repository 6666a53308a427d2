"""What must hold for any block, any partition and any place to stop. The examples are seeded."""

import tempfile
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from reference import normal
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.api import solve_block
from mpiamp.operators.standardised import Standardised
from mpiamp.parallel.thread_world import on_threads
from mpiamp.problem.inputs import as_block
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=12)

FORMS = [np.asarray, np.asfortranarray, sparse.csr_array, sparse.csc_array, aslinearoperator]
SYNCHRONOUS = {
    "mp-amp": Recipe(100, 130, 8, snr_db=20),
    "c-mp-amp": Recipe(100, 130, 8, snr_db=20),
    "vamp": Recipe(40, 60, 4, snr_db=25, matrix="correlated", correlation=0.7),
    "descent": Recipe(30, 24, 3, snr_db=10, matrix="correlated"),
    "auto": Recipe(200, 100, 6, snr_db=40, matrix="correlated"),
}


@settings(seeded, max_examples=150)
@given(
    some.sampled_from(FORMS),
    some.sampled_from(["f8", "f4", "c16", "c8", "i1"]),
    *[some.integers(1, 40)] * 3,
    some.booleans(),
)
def test_every_block_and_every_view_of_one_has_its_adjoint(form, dtype, rows, columns, seed, shifted):
    random, is_complex = np.random.default_rng(seed), "c" in dtype
    entries = (9 * normal(random, (rows, columns), is_complex)).astype(dtype)
    scale, shift = random.uniform(0.5, 2, columns), normal(random, columns, is_complex) if shifted else None
    block = Standardised(as_block(form(entries)), scale, shift)
    whole = (entries - (shift if shifted else 0)) * scale
    index, part = random.permutation(columns)[: 1 + seed % columns], slice(seed % rows, rows)
    for view, plain in [
        (block, whole),
        (block.columns(index), whole[:, index]),
        (block.rows(part), whole[part]),
    ]:
        x, z = normal(random, plain.shape[1], is_complex), normal(random, plain.shape[0], is_complex)
        np.testing.assert_allclose(view.forward(x), plain @ x, atol=1e-3)
        assert np.vdot(z, view.forward(x)) == pytest.approx(np.vdot(view.adjoint(z), x), abs=1e-2)
        r, back = view.row_sweep(x, z)
        np.testing.assert_allclose(back, view.adjoint(r), atol=1e-2)


@pytest.mark.parametrize("method", SYNCHRONOUS)
@settings(seeded, max_examples=4)
@given(some.lists(some.floats(0, 1), min_size=1, max_size=3), some.sampled_from(["rows", "columns"]))
def test_any_partition_gives_the_answer_of_one_process(method, cuts, split):
    split = mpiamp.methods.METHODS[method].split or split
    A, y, _ = SYNCHRONOUS[method].make()
    parts = [
        slice(*span)
        for span in pairwise(int(A.shape[split == "columns"] * cut) for cut in sorted([0, *cuts, 1]))
    ]

    def work(world):
        own = parts[world.rank]
        block = (A[own], y[own]) if split == "rows" else (A[:, own], y)
        return solve_block(*block, world, split, Settings(method=method, threads=1)).x

    found = on_threads(len(parts), work)
    np.testing.assert_allclose(
        np.concatenate(found) if split == "columns" else found[-1],
        mpiamp.solve(A, y, method=method).x,
        atol=1e-7,
    )


@pytest.mark.parametrize("method", SYNCHRONOUS)
@settings(seeded, max_examples=5)
@given(some.lists(some.floats(0, 1), min_size=1, max_size=2))
def test_stopping_anywhere_and_resuming_changes_nothing(method, places):
    A, y, _ = SYNCHRONOUS[method].make()
    whole = mpiamp.solve(A, y, method=method)
    with tempfile.TemporaryDirectory() as folder:
        options = {"method": method, "checkpoint": f"{folder}/state.h5"}
        for stop in sorted({max(1, round(place * whole.iterations)) for place in places}):
            mpiamp.solve(A, y, max_iterations=stop, **options)
        resumed = mpiamp.solve(A, y, **options)
    assert (resumed.status, resumed.iterations) == (whole.status, whole.iterations)
    np.testing.assert_allclose(resumed.x, whole.x, atol=1e-9)
