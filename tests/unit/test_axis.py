"""What an axis finds over all ranks, and what it refuses if its entries are private."""

import numpy as np
import pytest

from mpiamp.api import prepare
from mpiamp.errors import LeakError
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis, SplitAxis
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

random = np.random.default_rng(0)
VALUES = {
    "gaussian": random.standard_normal(41),
    "far from zero": 1e9 + random.standard_normal(40),
    "of all sizes": random.standard_cauchy(30) ** 31,
    "single precision": random.random(25, np.float32),
    "tied": random.integers(-2, 3, 30) * -0.3,
    "infinite": np.array([-np.inf, 1, np.inf, -np.inf]),
    "one": np.array([0.3]),
    "none": np.empty(0),
}


@pytest.mark.parametrize("name", VALUES)
def test_a_cut_keeps_just_the_largest_however_they_are_split(name):
    values = VALUES[name]
    counts = [1, 2, len(values) // 2 + 1, len(values) + 1]
    cuts = [Axis(World(), len(values)).cut(values, count) for count in counts]
    for count, cut in zip(counts, cuts, strict=True):
        least = np.sort(values)[-count:].min(initial=np.inf)
        np.testing.assert_array_equal(values >= np.float64(cut), values >= least)
        assert cut == pytest.approx(least, rel=0.07)

    def work(world):
        own = values[own_range(len(values), world.rank, world.size)]
        axes = [SplitAxis(world, world.each(len(own)), secret) for secret in (False, True)]
        return [[axis.cut(own, count) for count in counts] for axis in axes]

    assert on_threads(3, work) == [[cuts, cuts]] * 3


def test_a_median_halves_the_values_and_is_none_of_them():
    values = VALUES["far from zero"]
    median = Axis(World(), len(values)).median(values)
    assert np.count_nonzero(values < median) == np.count_nonzero(values > median) == 20


@pytest.mark.parametrize("width", [0, 2, 7])
def test_each_rank_receives_its_share_of_the_gathered_columns(width):
    whole, lengths = np.arange(5.0 * width).reshape(5, width) * 1j, [3, 0, 2]

    def work(world):
        axis = SplitAxis(world, lengths, secret=False)
        np.testing.assert_array_equal(axis.gather_share(whole[axis.own]), whole[:, axis.deal(width)])

    on_threads(3, work)


def test_a_solver_has_no_collective_that_hands_over_private_rows():
    def work(world):
        A, y, _ = Recipe(40, 60, 4).make(world, "rows")
        problem = prepare(A, y, world, "rows", Settings(private=True))
        for send in (
            problem.rows.gather,
            problem.rows.gather_share,
            problem.rows.gather_product,
            problem.rows.first,
        ):
            with pytest.raises(LeakError):
                send(y)
        for name in (
            *("concatenate", "concatenate_at_root", "stack", "all_to_all", "scatter", "whole_on_each_node"),
            *("broadcast", "share", "agree", "own_sum"),
        ):
            with pytest.raises(LeakError):
                getattr(problem.world, name)(y)
        with pytest.raises(ValueError):
            problem.world.each(y)
        assert problem.world.settled(y) is y

    on_threads(2, work)
