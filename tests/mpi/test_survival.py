"""What `survive` takes for a death. The communicator is a stand-in, so that garbage can be sent at will."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from mpi4py import MPI

from mpiamp.errors import InputError
from mpiamp.parallel import recovery
from mpiamp.parallel.mpi_world import MpiWorld


class Mortal:
    """COMM_SELF, but for a second rank, whose death is heard of after so many more calls."""

    def __init__(self):
        self.news_in = None

    def __getattr__(self, name):
        return getattr(MPI.COMM_SELF, name)

    def Get_failed(self):
        if self.news_in:
            self.news_in -= 1
        return SimpleNamespace(size=int(self.news_in == 0))

    def Is_revoked(self):
        return False

    def Revoke(self):
        pass

    def Shrink(self):
        return Mortal()


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setattr(recovery, "_NEWS_SECONDS", 0.2)
    world = MpiWorld(Mortal())
    world.size = 2
    return world


def after(world, news_in, first_try):
    def work(_):
        if world.size == 1:
            return "went on"
        world.comm.news_in = news_in
        return first_try()

    return recovery.survive(world, work)


def test_a_collective_that_met_a_death_is_not_believed(pair):
    assert after(pair, 1, lambda: pair.sum(np.ones(3))) == "went on"


def test_garbage_that_comes_before_the_news_is_put_down_to_the_death(pair):
    assert after(pair, 3, lambda: pickle.loads(b"garbage")) == "went on"


def test_so_is_a_refusal(pair):
    assert after(pair, 1, lambda: pair.refuse("the ranks differ")) == "went on"


def test_without_a_death_an_error_stands(pair):
    with pytest.raises(ZeroDivisionError):
        after(pair, None, lambda: 1 / 0)
    with pytest.raises(InputError, match="the ranks differ"):
        after(pair, None, lambda: pair.refuse("the ranks differ"))
