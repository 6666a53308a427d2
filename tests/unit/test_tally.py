"""The tally and Algorithm 1 against a plain transcription of the paper."""

import numpy as np
import pytest
from scipy.special import digamma

from mpiamp.api import prepare
from mpiamp.machine.kernels import native
from mpiamp.parallel.board import Board, slot_type
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import scripted
from mpiamp.solvers.asynchronous import tally
from mpiamp.solvers.asynchronous.tally import largest
from mpiamp.synthetic import Recipe

SINGLE = 1e-6
"""The tally travels in single precision."""


def supp(vector, s):
    return np.sort(np.argsort(-np.abs(vector), kind="stable")[:s])


def paper_update(a1, a0, beta1, beta0, observed, o, k, K, iterated):
    """Lines 5 to 8. Returns the new a1, a0, beta1 and beta0."""
    new_a1, new_a0, new_beta1, new_beta0 = a1, a0, beta1, beta0
    u = np.zeros(len(observed))
    while True:
        ln_r = digamma(new_beta1) - digamma(new_beta1 + new_beta0)  # (7)
        ln_not_r = digamma(new_beta0) - digamma(new_beta1 + new_beta0)
        ln_phi = (digamma(new_a1) - digamma(new_a1 + new_a0))[observed]
        ln_not_phi = (digamma(new_a0) - digamma(new_a1 + new_a0))[observed]
        q1 = np.exp(ln_r + o * ln_phi + (1 - o) * ln_not_phi)  # Appendix C
        q0 = np.exp(ln_not_r + np.log(0.5))
        u, before = q1 / (q1 + q0), u
        new_a1, new_a0 = a1.copy(), a0.copy()
        new_a1[observed] += u * o  # (8)
        new_a0[observed] += u * (1 - o)
        new_beta1 = beta1 + u.sum() + k  # (9)
        new_beta0 = beta0 + (1 - u).sum() + K - k
        if not iterated or np.abs(u - before).max() <= tally.SETTLED:
            return new_a1, new_a0, new_beta1, new_beta0


def tallies(ranks, length, sparsity, **options):
    settings = Settings(method="stoiht", sparsity=1, **options)
    slots = np.zeros(ranks, slot_type(tally.TALLIES[settings.tally].fields(length)))
    boards = [Board(slots, rank) for rank in range(ranks)]
    return boards, [tally.build(board, sparsity, settings) for board in boards]


@pytest.mark.parametrize("seed", range(20))
def test_largest_is_a_stable_sort(seed):
    random = np.random.default_rng(seed)
    length = random.integers(1, 3000)
    values = [
        random.standard_normal(length),
        random.integers(-2, 3, length).astype(float),
        np.arange(length, dtype=float),
        random.standard_normal(2 * length).view(complex),
    ][seed % 4]
    for count in (0, 1, length // 50, random.integers(length + 1), length):
        assert np.array_equal(largest(values, count), supp(values, count))


def test_largest_keeps_a_nan_and_refuses_too_many():
    assert largest(np.array([1, np.nan, -np.inf, 3, 2]), 3).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="more positions"):
        largest(np.ones(2), 3)


def test_checksum_sees_every_tear_and_swap():
    old, new = np.arange(101, dtype=np.uint64), np.arange(101, dtype=np.uint64)[::-1].copy()
    copies = [np.concatenate([new[:cut], old[cut:]]) for cut in range(102) if cut != 51]
    copies += [np.roll(old, 6), np.zeros(101, np.uint64)]
    assert len({native.checksum(copy) for copy in copies}) == len(copies)


@pytest.mark.parametrize("inference", ["single-pass", "iterated"])
def test_updates_match_the_paper(inference):
    random = np.random.default_rng(1)
    ranks, length, s = 4, 60, 6
    boards, ours = tallies(ranks, length, s, inference=inference)
    a1, a0, beta1, beta0 = np.ones(length), np.ones(length), np.ones(ranks), np.ones(ranks)
    for _ in range(200):
        i, K = random.integers(ranks), random.integers(1, 6)
        detected = supp(random.standard_normal(length) + 2 * (np.arange(length) % 10 == 0), s)
        trusted = ours[i].read()
        np.testing.assert_allclose(
            tally.PRIOR + ours[i]._board.slots["evidence"].sum(axis=0, dtype=float), [a0, a1], rtol=SINGLE
        )
        phi = a1 / (a1 + a0)  # (3)
        assert phi[trusted].min() >= np.delete(phi, trusted).max() - SINGLE
        observed = np.union1d(detected, trusted)
        ours[i].report(detected, observed, K - 1)
        boards[i].publish()
        o = np.isin(observed, detected)
        a1, a0, beta1[i], beta0[i] = paper_update(
            a1, a0, beta1[i], beta0[i], observed, o, 1, K, inference == "iterated"
        )
        np.testing.assert_allclose(ours[0].reliabilities(), beta1 / (beta1 + beta0), rtol=SINGLE)


def test_count_tally_matches_needell_and_woolf():
    random = np.random.default_rng(2)
    boards, ours = tallies(3, 40, 5, tally="count")
    votes, t, previous = np.zeros(40), [0, 0, 0], [[], [], []]
    for i in random.integers(3, size=60):
        assert np.array_equal(ours[i].read(), supp(votes, 5))
        detected = supp(random.standard_normal(40), 5)
        ours[i].report(detected, detected, 0)
        boards[i].publish()
        t[i] += 1
        votes[detected] += t[i]
        votes[previous[i]] -= t[i] - 1
        previous[i] = detected


@pytest.mark.parametrize("inference", ["single-pass", "iterated"])
def test_algorithm_1_matches_the_paper(inference):
    """Three processors, one of them slow, with uneven block probabilities and a step size."""
    N, M, b, s, gamma, periods = 120, 5, 12, 4, 0.8, [1, 1, 3]
    p = np.array([0.1, 0.2, 0.3, 0.25, 0.15])
    settings = Settings(
        method="stoiht",
        sparsity=s,
        blocks="all",
        block_size=b,
        block_probabilities=p,
        step_size=gamma,
        inference=inference,
    )
    problem = prepare(*Recipe(M * b, N, s).make()[:2], World(), "rows", settings)
    A, y = problem.block.panel(slice(None), slice(None)), problem.y
    workers = scripted.build_workers(problem, settings, 3)

    streams = [np.random.default_rng([0, i]) for i in range(3)]
    x, a, beta = np.zeros((3, N)), np.ones((2, N)), np.ones((3, 2))
    finished, seen, pending = np.zeros(3), np.zeros((3, 3)), {}
    for now in range(40):
        scripted.tick(workers, periods, now)
        for i in (i for i in range(3) if now % periods[i] == 0):
            B = streams[i].choice(M, p=p)
            A_B, y_B = A[B * b : (B + 1) * b], y[B * b : (B + 1) * b]
            proxy = x[i] + gamma / (M * p[B]) * A_B.T @ (y_B - A_B @ x[i])
            S, T = supp(proxy, s), workers[i].agreed_support()
            phi = a[0] / a.sum(axis=0)
            assert phi[T].min() >= np.delete(phi, T).max() - SINGLE  # Rounding may break a tie either way.
            union = np.union1d(S, T)
            x[i] = np.where(np.isin(np.arange(N), union), proxy, 0)
            K, seen[i] = max((finished - seen[i]).max(), 1), finished
            new = paper_update(*a, *beta[i], union, np.isin(union, S), 1, K, inference == "iterated")
            pending[i] = np.array(new[:2]) - a, new[2:]
            np.testing.assert_allclose(workers[i].x, x[i], atol=1e-10)
        for i in (i for i in range(3) if (now + 1) % periods[i] == 0):
            a, beta[i] = a + pending[i][0], pending[i][1]
            finished[i] += 1
        np.testing.assert_allclose(workers[0].reliabilities(), beta[:, 0] / beta.sum(axis=1), rtol=SINGLE)


@pytest.mark.parametrize("inference", ["single-pass", "iterated"])
@pytest.mark.parametrize("fault", ["random", "late"])
def test_a_faulty_rank_is_trusted_least(fault, inference):
    random = np.random.default_rng(3)
    boards, ours = tallies(5, 300, 10, inference=inference)
    for _ in range(60):
        for i in range(5):
            strength = 0 if (i, fault) == (2, "random") else 4
            detected = supp(random.standard_normal(300) + strength * (np.arange(300) >= 290), 10)
            ours[i].report(detected, np.union1d(detected, ours[i].read()), 9 * ((i, fault) == (2, "late")))
            boards[i].publish()
    reliability = ours[0].reliabilities()
    assert reliability[2] < 0.7 * np.delete(reliability, 2).min()
    assert ours[0].read().tolist() == list(range(290, 300))
