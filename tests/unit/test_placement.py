"""Threads follow the mask and the allocation, and bad binding is noticed."""

import pytest

from mpiamp.parallel.diagnosis import binding_faults
from mpiamp.parallel.placement import Placement, Seat

ALL = range(8)


@pytest.mark.parametrize(
    ("masks", "variables", "threads", "fault"),
    [
        ([ALL, ALL], {}, 4, None),
        ([range(4), range(4, 8)], {"SLURM_CPUS_PER_TASK": "4"}, 4, None),
        ([ALL, ALL], {"SLURM_CPUS_PER_TASK": "2"}, 2, None),
        ([ALL, ALL], {"SLURM_CPUS_ON_NODE": "2"}, 1, None),
        ([ALL] * 3, {"OMP_NUM_THREADS": ""}, 2, None),
        ([[0], [1]], {}, 1, "leaves 6 of the node's 8 cores idle"),
        ([[0], [0]], {}, 1, "bound to the same core"),
        ([[0], [4]], {"SLURM_CPUS_PER_TASK": "4"}, 1, "allocated 4 CPUs to a rank that can use 1"),
        ([ALL] * 9, {}, 1, "9 ranks share 8"),
        ([ALL, ALL], {"OMP_NUM_THREADS": "1,2"}, 1, "OMP_NUM_THREADS=1 leaves idle"),
        ([ALL, ALL], {"OMP_NUM_THREADS": "8"}, 4, "OMP_NUM_THREADS is 8"),
    ],
)
def test_on_a_node_of_eight_cores(monkeypatch, masks, variables, threads, fault):
    monkeypatch.setattr("os.environ", variables)
    seats = [Seat("here", frozenset(mask)) for mask in masks]
    placement = Placement([*seats, Seat("elsewhere", frozenset(ALL))], 0)
    assert placement.threads == threads
    faults = list(binding_faults(placement, 8, 1))
    assert [fault in each for each in faults] == ([True] if fault else [])


def test_every_rank_knows_whether_any_is_crowded():
    roomy, shared = Seat("here", frozenset(ALL)), Seat("there", frozenset([0]))
    assert not Placement([roomy, roomy, shared], 0).crowded
    assert Placement([roomy, shared, shared], 0).crowded
    assert Placement([roomy, Seat("there", frozenset(ALL), quota=0.5)], 0).crowded
