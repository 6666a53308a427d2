"""Distributed AMP against the plain serial algorithm."""

import numpy as np
import pytest
from mpi4py import MPI
from reference import bernoulli_gaussian, gaussian_problem, poster_amp, relative_error, serial_amp

import mpiamp
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]
METHOD = {"rows": "mp-amp", "columns": "c-mp-amp"}
both_splits = pytest.mark.parametrize("split", METHOD)


def cuts(length, ranks):
    """Uneven parts. Of three, the first is empty."""
    edges = {1: [0, 1], 2: [0, 0.3, 1], 3: [0, 0, 0.55, 1]}.get(ranks, np.linspace(0, 1, ranks + 1))
    return [slice(int(length * edges[rank]), int(length * edges[rank + 1])) for rank in range(ranks)]


def solve(comm, split, A, y, **options):
    """Solve on uneven blocks; returns the result and the whole x."""
    own = cuts(A.shape[split == "columns"], comm.size)[comm.rank]
    block, side = (A[own], y[own]) if split == "rows" else (np.asfortranarray(A[:, own]), y)
    result = mpiamp.solve(block, side, comm=comm, split=split, **{"method": METHOD[split], **options})
    return result, result.x if split == "rows" else np.concatenate(MPI.COMM_WORLD.allgather(result.x))


@both_splits
@pytest.mark.parametrize("is_complex", [False, True])
def test_iterates_are_those_of_plain_amp(comm, split, is_complex):
    A, y, _ = gaussian_problem(150, 400, 30, noise=0.02, is_complex=is_complex)
    _, x = solve(comm, split, A, y, rate=0.08, variance=1, max_iterations=8, finish=False)
    assert relative_error(x, serial_amp(A, y, bernoulli_gaussian(0.08, 1), 8)) < 1e-11


@pytest.mark.parametrize("damping", [1, 0.7])
def test_inner_iterations_follow_the_poster(comm, damping):
    A, y, _ = gaussian_problem(150, 400, 30, noise=0.05)
    options = {"rate": 0.08, "variance": 1, "inner": [4, 1, 2], "max_iterations": 5, "damping": damping}
    result, x = solve(comm, "columns", A, y, **options)
    blocks = [A[:, own] for own in cuts(400, comm.size)]
    expected = poster_amp(blocks, y, bernoulli_gaussian(0.08, 1), [4, 1, 2, 2, 2], damping)
    assert relative_error(x, expected) < 1e-11
    assert result.history["residual_norm"][-1] == pytest.approx(np.linalg.norm(y - A @ x))


@both_splits
@pytest.mark.parametrize("noise", [0, 0.05])
def test_learning_gives_the_answer_of_one_process(comm, split, noise):
    A, y, _ = gaussian_problem(150, 400, 20, noise=noise)
    A, y = A + 1, np.stack([y, y + 3 * A[:, 5]], axis=1)
    for sides in (y[:, 0], y):
        alone = mpiamp.solve(A, sides, method="mp-amp", intercept=True)
        result, x = solve(comm, split, A, sides, intercept=True)
        assert result.converged
        assert relative_error(x, alone.x) < 1e-9
        assert np.allclose(result.intercept, alone.intercept)


def test_ranks_that_each_learn_from_a_share_of_x_find_the_same_prior(comm, monkeypatch):
    A, y, _ = Recipe(300, 800, rate=0.06, snr_db=20).make()
    monkeypatch.setattr("mpiamp.solvers.amp.iteration._WORTH_SHARING", 0)
    assert relative_error(solve(comm, "rows", A, y)[1], mpiamp.solve(A, y, method="mp-amp").x) < 1e-9


@both_splits
def test_the_compact_copy_is_the_same_on_any_ranks_and_resumes(comm, shared_folder, split, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    A, y, _ = Recipe(450, 1200, rate=0.06, snr_db=25).make(split=split)
    result, fast = solve(comm, split, A, y, method="auto")
    assert result.details["compact"]
    assert relative_error(fast, mpiamp.solve(A, y, compact=False).x) < 2e-3
    assert relative_error(fast, mpiamp.solve(A, y).x) < 1e-4
    settled = solve(comm, split, A, y, tol=1e-4)[1]
    assert relative_error(settled, mpiamp.solve(A, y, tol=1e-4, compact=False).x) < 1e-4
    for limit in (3, result.iterations - 3, None):
        _, x = solve(
            comm, split, A, y, method="auto", checkpoint=shared_folder / "state", max_iterations=limit
        )
    assert relative_error(x, fast) < 1e-10


@both_splits
def test_a_generated_problem_is_the_same_on_any_ranks(world, split):
    recipe = Recipe(131, 2100, sparsity=9, snr_db=10, seed=5)
    whole, y, _ = recipe.make()
    block, own_y, _ = recipe.make(world, split)
    assert np.array_equal(
        world.concatenate(block) if split == "rows" else world.concatenate(block.T).T, whole
    )
    assert np.allclose(world.concatenate(own_y) if split == "rows" else own_y, y, rtol=0, atol=1e-14)


@both_splits
def test_bad_input_on_one_rank_raises_on_all(comm, split):
    A, y, _ = gaussian_problem(30, 50, 2)
    A[29, 49] = np.nan
    with pytest.raises(ValueError, match="row 29, column 49"):
        solve(comm, split, A, y)


def test_ranks_that_disagree_are_refused(comm):
    A, y, _ = gaussian_problem(30, 50, 2)
    if comm.size == 1:
        assert mpiamp.solve(A, y, comm=comm).converged
        return
    for matrix, side, options, message in [
        (A, y, {}, "say what each one holds"),
        (A[:, comm.rank :], y, {"split": "rows"}, "equally many columns"),
        (A, y + comm.rank, {"split": "columns"}, "the same y"),
        (A, y, {"split": "rows", "method": "c-mp-amp"}, "split by columns"),
        (A, y, {"split": "rows", "intercept": comm.rank == 1}, "same split and options"),
        (A, y, {"split": "rows", "tol": -comm.rank}, "tol must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            mpiamp.solve(matrix, side, comm=comm, **options)


class Wiretap:
    """A communicator that notes how many numbers are in everything that it is asked to send."""

    def __init__(self, comm):
        self.comm, self.sizes = comm, set()

    def __getattr__(self, name):
        member = getattr(self.comm, name)

        def tapped(*arguments):
            if name[0].islower():
                self.note(arguments)
            else:
                self.sizes.update(buffer.size for buffer in arguments if isinstance(buffer, np.ndarray))
                assert not any(isinstance(argument, list) for argument in arguments)
            return member(*arguments)

        return tapped if callable(member) else member

    def note(self, value):
        if isinstance(value, np.ndarray):
            self.sizes.add(value.size)
        elif isinstance(value, dict | list | tuple):
            self.sizes.add(0 if isinstance(value, dict) else len(value))  # The options travel by name.
            for item in value.values() if isinstance(value, dict) else value:
                self.note(item)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_only_length_m_vectors_and_scalars_leave_a_rank(comm, no_duplicate, noise):
    rows, few = 211, 40
    A, y, x = gaussian_problem(rows, 1000, 10, noise=noise)
    tap = Wiretap(comm)
    result, estimate = solve(tap, "columns", A, y, inner=2)
    assert result.converged and relative_error(estimate, x) < 0.05
    # The longest run of scalars is the history: three numbers for each iteration.
    assert {size for size in tap.sizes if size > max(few, 3 * result.iterations)} == (
        {rows} if comm.size > 1 else set()
    )
    assert 3 * result.iterations < min(rows, 300)
