"""A checkpoint moves between any numbers of ranks, and between the splits."""

import signal

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.parallel import mpi_world
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]

EASY = Recipe(100, 251, sparsity=12, snr_db=25)
HARD = Recipe(80, 121, sparsity=6, snr_db=25, matrix="correlated")


def on_all(recipe, world, split, wrap=np.asarray, **options):
    A, y, x = recipe.make(world, split)
    result = mpiamp.solve(wrap(A), y, comm=world.comm, split=split, true_x=x, **options)
    result.x = world.concatenate(result.x) if split == "columns" else result.x
    return result


def on_one(recipe, world, wrap=np.asarray, **options):
    A, y, x = recipe.make()
    return world.agree(mpiamp.solve(wrap(A), y, true_x=x, **options) if world.rank == 0 else None)


@pytest.mark.parametrize(
    ("recipe", "method", "splits"),
    [
        (EASY, "mp-amp", ["rows"] * 2),
        (EASY, "c-mp-amp", ["columns"] * 2),
        (EASY, "auto", ["columns", "rows"]),
        (HARD, "vamp", ["rows", "columns"]),
    ],
)
def test_all_ranks_then_one_then_all(world, shared_folder, recipe, method, splits):
    options = {"method": method, "checkpoint": shared_folder / "state"}
    on_all(recipe, world, splits[0], max_iterations=2, **options)
    on_one(recipe, world, max_iterations=4, **options)
    seen = []
    resumed = on_all(recipe, world, splits[1], callback=seen.append, **options)
    whole = on_one(recipe, world, method=method)
    assert (seen[0].iteration, resumed.iterations) == (5, whole.iterations)
    np.testing.assert_allclose(resumed.x, whole.x, rtol=0, atol=1e-10)
    np.testing.assert_allclose(resumed.history["mse"], whole.history["mse"], rtol=1e-7)
    np.testing.assert_allclose(on_one(recipe, world, **options).x, resumed.x, rtol=1e-13)


def test_one_ranks_signal_stops_all_and_inner_iterations_resume_exactly(world, shared_folder, monkeypatch):
    def stopper(progress):
        if progress.iteration == 3 and world.rank == world.size - 1:
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(mpi_world, "MESSAGE_BYTES", 512)  # so that arrays travel in pieces, as past 2 GiB
    options, path = {"method": "c-mp-amp", "inner": 2}, shared_folder / "state"
    part = on_all(EASY, world, "columns", checkpoint=path, callback=stopper, **options)
    assert (part.status, part.iterations) == ("interrupted", 3)
    resumed = on_all(EASY, world, "columns", checkpoint=path, **options)
    assert np.array_equal(resumed.x, on_all(EASY, world, "columns", **options).x)


@pytest.mark.parametrize("options", [{"method": "stoiht", "sparsity": 12}, {"method": "async-amp"}])
def test_asynchronous_methods_resume_on_other_ranks(world, shared_folder, options):
    recipe, options = Recipe(120, 251, sparsity=12), options | {"checkpoint": shared_folder / "state"}
    on_one(recipe, world, max_iterations=2, **options)
    assert on_all(recipe, world, "rows", max_iterations=4, **options).status == "max-iterations"
    resumed = on_one(recipe, world, **options)
    assert resumed.converged
    assert resumed.nmse < 1e-12
    assert "Resumed from" in " ".join(resumed.notes)


def test_an_operator_resumes_although_its_scales_are_estimated(world, shared_folder):
    recipe = Recipe(600, 900, sparsity=40, snr_db=30)
    options = {"wrap": aslinearoperator, "method": "mp-amp", "checkpoint": shared_folder / "state"}
    on_one(recipe, world, max_iterations=4, **options)
    resumed = on_all(recipe, world, "rows", **options)
    whole = on_one(recipe, world, aslinearoperator, method="mp-amp")
    np.testing.assert_allclose(resumed.x, whole.x, rtol=0, atol=1e-10)


def test_a_change_in_one_block_is_refused_on_every_rank(world, shared_folder):
    on_one(EASY, world, checkpoint=shared_folder / "state", max_iterations=1)
    A, y, _ = EASY.make(world, "columns")
    A[0, 0] *= -1 if world.rank == world.size - 1 else 1
    with pytest.raises(mpiamp.InputError, match="another A"):
        mpiamp.solve(A, y, comm=world.comm, split="columns", checkpoint=shared_folder / "state")
