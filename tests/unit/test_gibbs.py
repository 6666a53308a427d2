"""Both schedules of the sampler, against exact posteriors and against themselves on other ranks and
storage."""

import itertools

import numpy as np
import pytest
from cohorts import linked_genotypes
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator
from scipy.special import expit, softmax
from thread_ranks import on_ranks

import mpiamp
from mpiamp.api import prepare, solve_block
from mpiamp.machine.kernels import native
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import ThreadWorld, on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers import lockstep
from mpiamp.solvers.gibbs.panels import Model, Panels, Sweeps
from mpiamp.solvers.gibbs.pooling import split_rhat
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
both_schedules = pytest.mark.parametrize("method", ["gibbs-amp", "gibbs"])

random = np.random.default_rng(0)
A = linked_genotypes(203, 300)[:, random.permutation(300)]
CAUSES = [20, 150, 280]
y = A[:, CAUSES] @ [1.0, -1.0, 0.8] + random.standard_normal(203)
EXTRAS = {"weights": random.uniform(0, 2, 203).round(1), "covariates": random.standard_normal((203, 2))}


def listed(result):
    return [each.tolist() for each in result.credible_sets]


@pytest.mark.parametrize("kind", [float, complex])
def test_the_kernel_draws_from_the_posterior_found_by_enumeration(isa, kind):
    """Two columns are nearly equal, and the last is nearly the sum of two others."""
    rng = np.random.default_rng(1)
    entries = rng.standard_normal((30, 5, 2)) @ ([1, 1j] if kind is complex else [1, 0])
    entries[:, 1] = entries[:, 0] + 0.1 * entries[:, 1]
    entries[:, 4] = entries[:, 2] + entries[:, 3] + 0.4 * entries[:, 4]
    measured = entries @ [0.7, 0, 0.5, 0.5, 0] + rng.standard_normal(30)
    problem = prepare(entries, measured, World(), None, Settings())
    B, noise, used = problem.block.panel(slice(None), slice(None)), 0.5, [0, 5, 7]
    variances, shares = np.append(0, 4.0 ** np.arange(-5, 10)), np.zeros(native.COMPONENTS)
    shares[used] = 0.7, 0.1, 0.2

    cases, half = np.array(list(itertools.product(used, repeat=5))), 1 if kind is complex else 0.5
    covariances = noise * np.eye(30) + B * variances[cases][:, np.newaxis] @ B.conj().T
    solved = np.linalg.solve(covariances, problem.y)
    misfits = (solved @ problem.y.conj()).real + np.linalg.slogdet(covariances)[1]
    chances = softmax(np.log(shares[cases]).sum(1) - half * misfits)

    (cut,), zeros = Panels(problem).cuts, np.zeros((1, 1, 5), kind)
    model = Model(variances, shares[np.newaxis], np.ones((1, native.LEVELS)), np.full(1, noise))
    sample = cut.sample(problem, problem.adjoint(problem.y), zeros, zeros, model, Sweeps(10, 40_000), 0)
    np.testing.assert_allclose(
        sample.mean[0, 0], chances @ (variances[cases] * (solved @ B.conj())), atol=0.06
    )
    np.testing.assert_allclose(sample.probability[0], chances @ (cases == 7), atol=0.02)


def test_rhat_is_near_one_only_for_chains_that_agree():
    draws = stats.norm.rvs(size=(4, 200, 3), random_state=0)
    assert split_rhat(draws) < 1.02
    draws[0, :, 1] += 4
    assert split_rhat(draws) > 1.8


@both_schedules
@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("matrix", ["correlated", "complex"])
def test_three_ranks_are_as_near_the_truth_as_one(method, split, matrix):
    wide, measured, x = Recipe(100, 200, 5, snr_db=25, matrix=matrix).make()
    one, three = mpiamp.solve(wide, measured, method=method), on_ranks(wide, measured, split, method=method)
    errors = [np.sum(np.abs(each.x - x) ** 2) for each in (one, three)]
    assert three.converged and three.details["rhat"] < 1.5
    assert max(errors) < 4 * min(errors) < 0.02 * np.sum(np.abs(x) ** 2)


def test_by_columns_an_iteration_makes_at_most_three_collectives(monkeypatch):
    wide, measured, _ = Recipe(300, 1500, 20, snr_db=20, matrix="correlated").make()
    calls, exchange = [], ThreadWorld._exchange
    monkeypatch.setattr(
        ThreadWorld, "_exchange", lambda world, *args: calls.append(world.rank) or exchange(world, *args)
    )

    def collectives(iterations):
        calls.clear()
        on_ranks(wide, measured, "columns", method="gibbs-amp", tol=0, max_iterations=iterations)
        return calls.count(0)

    assert 0 < collectives(40) - collectives(30) <= 3 * 10


@both_schedules
@pytest.mark.parametrize("form", [sparse.csr_array, aslinearoperator, lambda entries: entries + 1e7])
def test_the_answer_is_the_same_however_a_is_stored(method, form):
    one, other = (mpiamp.solve(each, y, method=method, intercept=True) for each in (A, form(A * 1.0)))
    assert np.std(A @ (one.x - other.x)) < 0.1 and len(other.credible_sets) == len(one.credible_sets)


@both_schedules
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_checkpoint_resumes_the_same_chain(tmp_path, method, loss):
    measured, path = y > 0.5 if loss == "logistic" else y, tmp_path / "state.h5"
    options = EXTRAS | {"method": method, "loss": loss, "intercept": True, "max_iterations": 20, "tol": 0}
    mpiamp.solve(A, measured, checkpoint=path, **options | {"max_iterations": 15})
    resumed = mpiamp.solve(A, measured, checkpoint=path, **options)
    assert "after iteration 15" in " ".join(resumed.notes)
    assert resumed.x == pytest.approx(mpiamp.solve(A, measured, **options).x, abs=1e-9)
    for name, each in EXTRAS.items():
        with pytest.raises(mpiamp.InputError, match="another solve"):
            mpiamp.solve(A, measured, checkpoint=path, **options | {name: each[::-1]})


@pytest.mark.parametrize("method", ["auto", "gibbs-amp", "gibbs"])
def test_duplicates_share_their_probability_and_a_set(method):
    repeated = A.copy()
    repeated[:, 290] = A[:, 20]
    result = mpiamp.solve(repeated, 2 * A[:, 20] + y, intercept=True, method=method)
    assert "columns 20 and 290" in " ".join(result.notes)
    assert result.converged and result.support_probability[[20, 290]] == pytest.approx(0.5, abs=0.2)
    assert [20, 290] in listed(result) and all(set(each) & set(CAUSES) for each in listed(result))


@pytest.mark.parametrize("snr_db", range(24, 50, 2))
def test_equal_columns_share_an_effect_at_any_noise(snr_db):
    random = np.random.default_rng(snr_db)
    A = random.standard_normal((150, 60))
    A[:, 25] = A[:, 3]
    y = A[:, 3] + 0.3 * A[:, 40] + 10 ** (-snr_db / 20) * random.standard_normal(150)
    result = mpiamp.solve(A, y, method="gibbs-amp")
    assert result.support_probability[[3, 25]].max() <= 0.9 and result.uncertain


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_a_duplicate_in_another_panel_or_rank_gets_half_of_the_effect(split):
    wide, _, x = Recipe(300, 2400, 10).make()
    cause = np.abs(x[:800]).argmax()
    wide[:, 2399], x[2399] = -wide[:, cause], 0
    result = on_ranks(wide, wide @ x + 0.01 * random.standard_normal(300), split, method="gibbs-amp")
    # Where one panel comes to hold both, the halves scatter as some hundred draws do.
    assert result.x[[cause, 2399]] == pytest.approx([x[cause] / 2, -x[cause] / 2], rel=0.15)
    assert result.x[cause] - result.x[2399] == pytest.approx(x[cause], rel=0.05)
    assert [cause] not in listed(result)


@pytest.mark.parametrize(
    ("seed", "method", "variants"),
    [(0, "gibbs-amp", 600), (1, "gibbs-amp", 600), (2, "auto", 300), (3, "auto", 300)],
)
def test_a_distant_tag_of_two_causes_does_not_pass_for_one(seed, method, variants):
    rng = np.random.default_rng(seed)
    counts, haplotypes = rng.binomial(2, 0.3, (4000, variants)), rng.random((2, 4000))
    counts[:, 20], counts[:, 280] = (haplotypes < 0.15).sum(0), (haplotypes > 0.85).sum(0)
    both = counts[:, 20] + counts[:, 280]
    counts[:, 150] = np.where(rng.random(4000) < 0.06, rng.permutation(both), both)
    result = mpiamp.solve(counts, 0.6 * both + rng.standard_normal(4000), intercept=True, method=method)
    assert listed(result) == [[20], [280]] and result.support_probability[150] < 0.2


@both_schedules
def test_pure_noise_gives_no_call_and_no_set(method):
    result = mpiamp.solve(A, np.random.default_rng(2).standard_normal(203), method=method, intercept=True)
    assert result.support_probability.max() < 0.5 and not result.credible_sets


def test_a_very_wide_cohort_is_not_interpolated():
    rng = np.random.default_rng(6)
    counts, x = linked_genotypes(200, 16_000), np.zeros(16_000)
    x[rng.choice(16_000, 60)] = rng.standard_normal(60)
    trait = counts @ x / np.std(counts @ x) + rng.standard_normal(200)
    result = mpiamp.solve(counts, trait, intercept=True)
    assert result.method == "gibbs-amp" and result.converged and 0.3 < result.noise_variance < 2


@both_schedules
@pytest.mark.parametrize("offset", [0, -3])
def test_two_classes_get_log_odds_and_calibrated_probabilities(method, offset):
    rng = np.random.default_rng(3)
    tall, age = rng.standard_normal((6000, 40)), rng.standard_normal(6000)
    chances = expit(tall[:, 0] - 0.7 * tall[:, 1] + 0.5 * age + offset)
    labels = np.where(rng.random(6000) < chances, 7, 3)
    result = mpiamp.solve(
        tall, labels, method=method, loss="logistic", intercept=True, covariates=age, tol=2e-4
    )
    found = [*result.x[:2], *result.covariate_effects, result.intercept]
    assert found == pytest.approx([1, -0.7, 0.5, offset], abs=0.15)
    assert np.abs(result.predict_proba(tall, age) - chances).mean() < 0.02


def test_separable_classes_give_a_finite_answer():
    line = np.linspace(-1, 1, 40)
    for matrix, extras in ((line[:, None], {}), (np.ones((40, 2)), {"covariates": line})):
        result = mpiamp.solve(matrix, line > 0, loss="logistic", intercept=True, **extras)
        assert result.converged and np.array_equal(result.predict_proba(matrix, **extras) > 0.5, line > 0)


@pytest.mark.parametrize(
    "measured, options, cause",
    [
        (np.ones(203), {"loss": "logistic"}, "only one class"),
        (y, {"loss": "logistic"}, "more values"),
        (y > 0, {"loss": "logistic", "nonnegative": True}, "cannot be used with nonnegative"),
        (y > 0, {"loss": "logistic", "method": "vamp"}, "cannot fit the loss"),
    ],
)
def test_what_cannot_be_sampled_is_refused(measured, options, cause):
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(A, measured, **options)


def test_a_rare_class_gets_its_log_odds_on_any_ranks():
    rng = np.random.default_rng(4)
    large = rng.integers(0, 3, (9000, 480), np.int8)
    labels = rng.random(9000) < (chances := expit(large[:, 0] - 0.7 * large[:, 1] - 3.5))

    def work(world):
        rows = own_range(9000, world.rank, world.size)
        return solve_block(
            large[rows], labels[rows], world, "rows", Settings(loss="logistic", intercept=True, threads=1)
        )

    (one,), two = on_threads(1, work), on_threads(2, work)
    assert one.x[:2] == pytest.approx([1, -0.7], abs=0.15) and two[1].x == pytest.approx(one.x, abs=0.02)
    assert np.abs(one.predict_proba(large) - chances).mean() < 0.008


def test_auto_gives_noisy_genotypes_their_sets_and_solves_noiseless_ones_exactly():
    noisy, exact = (mpiamp.solve(A, each, intercept=True) for each in (y, A[:, CAUSES] @ [1.0, -1.0, 0.8]))
    assert [len(set(each) & set(CAUSES)) for each in listed(noisy)] == [1, 1, 1]
    assert np.flatnonzero(exact.x).tolist() == CAUSES
    assert mpiamp.solve(A, y, intercept=True, nonnegative=True).x.min() >= 0


@both_schedules
def test_traits_that_share_their_columns_gain_from_each_other(method):
    rng, x = np.random.default_rng(5), np.zeros((300, 4))
    x[CAUSES] = rng.choice([-0.35, 0.35], (3, 4))
    traits = A @ x + rng.standard_normal((203, 4))
    apart, joint = (
        mpiamp.solve(A, traits, intercept=True, method=method, joint=each) for each in (False, True)
    )
    errors = [(A @ (each.x - x)).var(axis=0).sum() for each in (apart, joint)]
    assert joint.converged and errors[1] < 0.8 * errors[0]


def test_a_blur_with_little_noise_does_not_make_a_chain_run_away():
    rng = np.random.default_rng(3)
    blur = np.exp(-0.5 * (np.subtract.outer(*[np.arange(500)] * 2) / 2.5) ** 2)
    x = rng.standard_normal(500) * (rng.random(500) < 0.1)
    result = mpiamp.solve(blur, blur @ x + 2e-3 * rng.standard_normal(500), true_x=x, method="gibbs-amp")
    assert result.method == "gibbs-amp" and result.converged and result.nmse < 0.3


def test_several_traits_share_their_passes(monkeypatch):
    heights = []
    monkeypatch.setattr(
        lockstep, "_answer", lambda own, answer=lockstep._answer: heights.append(len(own)) or answer(own)
    )
    traits = y[:, np.newaxis] + 0.3 * np.random.default_rng(0).standard_normal((203, 6))
    mpiamp.solve(A, traits, intercept=True, method="gibbs-amp")
    assert sum(heights) > 3 * len(heights)


def test_the_probabilities_of_a_sparse_trait_sum_to_about_its_effects():
    rng, counts, x = np.random.default_rng(4), linked_genotypes(1500, 2500), np.zeros(2500)
    x[rng.choice(2500, 40, replace=False)] = rng.standard_normal(40)
    trait = counts @ x / np.std(counts @ x) + rng.standard_normal(1500)
    assert 40 / 1.7 < mpiamp.solve(counts, trait, intercept=True).support_probability.sum() < 40 * 1.7
