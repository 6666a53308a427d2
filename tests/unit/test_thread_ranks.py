"""Several ranks as threads of one process."""

import dataclasses

import numpy as np
import pytest

import mpiamp
from mpiamp.api import prepare, solve_block
from mpiamp.errors import LeakError
from mpiamp.methods import METHODS
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

A, y, x = Recipe(120, 200, 6, snr_db=30).make()


def own(world, split):
    part = own_range(A.shape[split == "columns"], world.rank, world.size)
    return (A[part], y[part]) if split == "rows" else (A[:, part], y)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_runs(method):
    split = METHODS[method].split or "rows"
    settings = Settings(method=method, threads=1, **({"sparsity": 6} if method == "stoiht" else {}))
    results = on_threads(3, lambda world: solve_block(*own(world, split), world, split, settings))
    found = np.concatenate([each.x for each in results]) if split == "columns" else results[0].x
    assert results[0].converged and np.linalg.norm(found - x) < 0.05 * np.linalg.norm(x)


OTHER_VALUES = {
    "device": "cpu",
    **{"method": "vamp", "intercept": True, "private": True, "denoiser": "soft", "sparsity": 5, "rate": 0.1},
    **{"variance": 2.0, "noise_variance": 0.1, "nonnegative": True, "groups": np.zeros(200), "inner": [2, 1]},
    **{"damping": 0.5, "finish": False, "compact": False, "tally": "count", "inference": "iterated"},
    **{"blocks": "all", "block_size": 9, "block_probabilities": [1, 2], "step_size": 0.5, "tol": 0.1},
    **{"atol": 0.1, "max_iterations": 3, "time_limit": 9, "checkpoint": "state.h5", "checkpoint_interval": 1},
    **{"weights": np.ones(40), "counts": np.ones(40), "covariates": np.arange(40)},
    **{"delay": {0: 1}, "threads": 1, "seed": 1, "message_bits": 4},
    **{"penalty": 1, "sigma": 1, "penalty_weights": np.ones(200), "start": x, "huber_threshold": 1},
    **{"joint": True, "scale_columns": True},
    **{"x_shape": (10, 20), "norm": "tv", "picture_denoiser": min, "background": 1},
}
STOIHT_ONLY = ("tally", "inference", "blocks", "block_size", "block_probabilities", "step_size")


def refusals(work):
    def attempt(world):
        with pytest.raises(mpiamp.InputError) as refused:
            work(world)
        return str(refused.value)

    return on_threads(3, attempt)


@pytest.mark.parametrize(
    "name", [field.name for field in dataclasses.fields(Settings) if field.name != "loss"]
)
def test_ranks_that_differ_in_any_option_are_all_refused(name):
    common = {"method": "stoiht", "sparsity": 6} if name in STOIHT_ONLY else {}
    common = {"method": "c-mp-amp"} if name == "inner" else common
    common = {"method": "lasso"} if name in METHODS["lasso"].options else common
    common |= {"loss": "huber"} if name == "huber_threshold" else {}
    common |= {"norm": {"penalty": 1}, "background": {"loss": "poisson"}}.get(name, {})

    def work(world):
        settings = Settings(**common, **({name: OTHER_VALUES[name]} if world.rank == 2 else {}))
        solve_block(*own(world, "rows"), world, "rows", settings)

    assert all(f" {name} is " in message for message in refusals(work))


def test_ranks_that_differ_in_their_function_or_in_the_true_x_are_all_refused():
    def shrinking(factor):
        return lambda f, tau2: (factor * f, factor)

    def by_function(world):
        solve_block(
            *own(world, "rows"), world, "rows", Settings(denoiser=shrinking(0.5 if world.rank else 0.4))
        )

    def by_truth(world):
        solve_block(*own(world, "rows"), world, "rows", Settings(), x if world.rank else None)

    assert all("same denoiser" in message for message in refusals(by_function))
    assert all("true_x" in message for message in refusals(by_truth))


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_a_private_problem_gives_a_solver_no_entries(split):
    def work(world):
        problem = prepare(*own(world, split), world, split, Settings(private=True))
        divided = problem.rows if split == "rows" else problem.columns
        for block in (
            problem.block,
            problem.restricted(np.arange(5)).block,
            problem.with_column_means().block,
        ):
            for leak, *words in [
                (block.given_entries,),
                (block.panel, slice(2), slice(2)),
                (block.rows, slice(1)),
            ]:
                with pytest.raises(LeakError):
                    leak(*words)
        with pytest.raises(LeakError):
            divided.gather(np.zeros(3))

    on_threads(2, work)
