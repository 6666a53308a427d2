"""The sampler, against exact posteriors and against itself on other ranks and storage."""

import itertools

import numpy as np
import pytest
from cohorts import linked_genotypes
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator
from scipy.special import expit, softmax

import mpiamp
from mpiamp.api import prepare, solve_block
from mpiamp.machine.kernels import native
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.packed import PackedBlock
from mpiamp.operators.store import SparseStore, Store
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers.gibbs.design import Design
from mpiamp.solvers.gibbs.panels import Draw, Panels
from mpiamp.solvers.gibbs.prior import Mixture

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")

random = np.random.default_rng(0)
A = linked_genotypes(203, 300)[:, random.permutation(300)]
CAUSES = [20, 150, 280]
y = A[:, CAUSES] @ [1.0, -1.0, 0.8] + random.standard_normal(203)
EXTRAS = {"weights": random.uniform(0, 2, 203).round(1), "covariates": random.standard_normal((203, 2))}
SHORT = {"method": "gibbs", "intercept": True, "max_iterations": 160, "threads": 1}
"""Long enough for the panels of look-alikes to be in use."""


@pytest.fixture(params=native.instruction_sets())
def isa(request, monkeypatch):
    monkeypatch.setenv("MPIAMP_ISA", request.param)
    native.set_isa(request.param)
    yield
    native.set_isa(native.instruction_sets()[0])


@pytest.mark.parametrize("shape", [(1, 1), (31, 5), (131, 19), (1100, 7)])
def test_every_layout_gives_the_same_products_and_entries(isa, shape):
    entries = np.take_along_axis(random.integers(-9, 9, (4, shape[1])), random.integers(0, 4, shape), axis=0)
    stores = [PackedBlock.of(DenseBlock(entries.astype(kind))).store() for kind in ("i1", "f4", "f8")]
    stores += [SparseStore(sparse.csr_array(entries * 1.0))]
    for kind in ("i1", "f4", "f8"):
        stores += [
            Store.of_lines(entries.astype(kind), True),
            Store.of_lines(entries.T.astype(kind, "C"), False),
        ]
    x, z, rows = random.standard_normal(shape[1]), random.random(shape[0]), random.integers(0, shape[0], 9)
    index = random.permutation(shape[1])
    for store in stores:
        assert store.forward(x) == pytest.approx(entries @ x)
        assert store.adjoint(z) == pytest.approx(z @ entries)
        assert np.array_equal(store.lines(rows, index), entries[rows][:, index].T)
        assert store.gram(index, z) == pytest.approx((entries.T * z @ entries)[np.ix_(index, index)])


def test_a_column_of_five_values_is_not_packed(isa):
    assert PackedBlock.of(DenseBlock(np.c_[np.zeros(700), np.r_[np.arange(699) % 4, 4]])) is None


@pytest.mark.parametrize("intercept", [True, False])
def test_sweeps_draw_from_the_posterior_found_by_enumeration(isa, intercept):
    rng = np.random.default_rng(1)
    small = rng.standard_normal((30, 1)) + [0.1, 0.1, 1, 9] * rng.standard_normal((30, 4)) + [0, 0, 3, 9]
    problem = prepare(small, small[:, 0] + rng.normal(0, 2, 30), World(), None, Settings(intercept=intercept))
    problem = problem.with_column_means()
    B, prior, noise = (
        problem.block.panel(slice(None), slice(None)),
        Mixture(np.array([7, 1, 1, 1]) / 10, 20),
        0.8,
    )
    cases = np.array(list(itertools.product(range(4), repeat=4)))
    variances = np.append(0, prior.variances)[cases]
    covariances = [noise * np.eye(30) + B * each @ B.T for each in variances]
    chances = softmax(
        np.log(prior.shares)[cases].sum(1)
        + [stats.multivariate_normal(cov=each).logpdf(problem.y) for each in covariances]
    )
    means = variances * np.array([B.T @ np.linalg.solve(each, problem.y) for each in covariances])

    panels, draw, drawn = (
        Panels(Design(problem)),
        Draw(np.zeros(4), np.zeros(4, "i1"), np.zeros(30), None),
        [],
    )
    panels.extend([np.array([0, 1])])
    for key in rng.integers(1 << 62, size=4000).tolist():
        draw = panels.sweep(draw, problem.y, prior, noise, key)
        drawn.append([draw.x, draw.moments[0], draw.classes > 0, draw.moments[2]])
    found = np.mean(drawn, axis=0)
    assert np.abs(found[:2] - chances @ means).max() < 0.08
    assert np.abs(found[2:] - chances @ (cases > 0)).max() < 0.03


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("loss, extras", [("squared", {}), ("logistic", EXTRAS)])
def test_the_chain_is_the_same_on_three_ranks(split, loss, extras):
    measured = y > 0.5 if loss == "logistic" else y

    def work(world):
        part = own_range(A.shape[split == "columns"], world.rank, world.size)
        rows, columns = (part, slice(None)) if split == "rows" else (slice(None), part)
        settings = Settings(loss=loss, **SHORT, **{name: each[rows] for name, each in extras.items()})
        return solve_block(A[rows, columns], measured[rows], world, split, settings)

    (one,), three = on_threads(1, work), on_threads(3, work)
    x = np.concatenate([each.x for each in three]) if split == "columns" else three[2].x
    assert x == pytest.approx(one.x, abs=1e-8) and three[1].intercept == pytest.approx(one.intercept)


@pytest.mark.parametrize("form", [sparse.csr_array, aslinearoperator, lambda entries: entries + 1e7])
def test_the_chain_is_the_same_however_a_is_stored(form):
    assert mpiamp.solve(form(A * 1.0), y, **SHORT).x == pytest.approx(mpiamp.solve(A, y, **SHORT).x, abs=1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_checkpoint_resumes_the_same_chain(tmp_path, loss):
    measured, options = y > 0.5 if loss == "logistic" else y, SHORT | EXTRAS | {"loss": loss}
    mpiamp.solve(A, measured, checkpoint=tmp_path / "state.h5", **options | {"max_iterations": 155})
    resumed = mpiamp.solve(A, measured, checkpoint=tmp_path / "state.h5", **options)
    assert "after iteration 155" in " ".join(resumed.notes)
    assert resumed.x == pytest.approx(mpiamp.solve(A, measured, **options).x, abs=1e-9)
    for name, each in EXTRAS.items():
        with pytest.raises(mpiamp.InputError, match="another solve"):
            mpiamp.solve(A, measured, checkpoint=tmp_path / "state.h5", **options | {name: each[::-1]})


def test_twins_in_different_panels_share_their_probability_and_a_set():
    twinned = A.copy()
    twinned[:, 290] = A[:, 20]
    result = mpiamp.solve(twinned, 2 * A[:, 20] + y, intercept=True)
    assert "columns 20 and 290" in result.notes[-1]
    assert result.converged and result.support_probability[[20, 290]] == pytest.approx(0.5, abs=0.12)
    assert [20, 290] in [each.tolist() for each in result.credible_sets]
    assert all(set(each) & set(CAUSES) for each in result.credible_sets)


def test_pure_noise_gives_no_call_and_no_set():
    result = mpiamp.solve(A, np.random.default_rng(2).standard_normal(203), method="gibbs", intercept=True)
    assert result.support_probability.max() < 0.5 and not result.credible_sets


@pytest.mark.parametrize("offset", [0, -3])
def test_two_classes_get_log_odds_and_calibrated_probabilities(offset):
    rng = np.random.default_rng(3)
    wide, age = rng.standard_normal((6000, 40)), rng.standard_normal(6000)
    chances = expit(wide[:, 0] - 0.7 * wide[:, 1] + 0.5 * age + offset)
    labels = np.where(rng.random(6000) < chances, 7, 3)
    result = mpiamp.solve(wide, labels, loss="logistic", intercept=True, covariates=age, tol=2e-4)
    found = [*result.x[:2], *result.covariate_effects, result.intercept]
    assert found == pytest.approx([1, -0.7, 0.5, offset], abs=0.15)
    assert np.abs(result.predict_proba(wide, age) - chances).mean() < 0.02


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
        (y * 1j, {"method": "gibbs"}, "real A and y"),
    ],
)
def test_what_cannot_be_sampled_is_refused(measured, options, cause):
    with pytest.raises(mpiamp.InputError, match=cause):
        mpiamp.solve(A, measured, **options)


def test_on_a_large_a_the_sites_give_a_rare_class_its_log_odds_on_any_ranks():
    rng = np.random.default_rng(4)
    large = rng.integers(0, 3, (9000, 480), np.int8)
    labels = rng.random(9000) < (chances := expit(large[:, 0] - 0.7 * large[:, 1] - 3.5))

    def work(world):
        rows = own_range(9000, world.rank, world.size)
        settings = Settings(loss="logistic", intercept=True, tol=2e-4, threads=1)
        return solve_block(large[rows], labels[rows], world, "rows", settings)

    (one,), two = on_threads(1, work), on_threads(2, work)
    assert one.x[:2] == pytest.approx([1, -0.7], abs=0.15) and two[1].x == pytest.approx(one.x, abs=1e-7)
    assert np.abs(one.predict_proba(large) - chances).mean() < 0.008


def test_auto_samples_noisy_genotypes_and_solves_noiseless_ones_exactly():
    noisy, exact = (mpiamp.solve(A, each, intercept=True) for each in (y, A[:, CAUSES] @ [1.0, -1.0, 0.8]))
    assert noisy.method == "gibbs" and "sampling weighs" in noisy.notes[0]
    assert np.flatnonzero(exact.x).tolist() == CAUSES
    assert mpiamp.solve(A, y, intercept=True, nonnegative=True).x.min() >= 0


def test_traits_that_share_their_columns_gain_from_each_other():
    rng, x = np.random.default_rng(5), np.zeros((300, 4))
    x[CAUSES] = rng.choice([-0.35, 0.35], (3, 4))
    traits = A @ x + rng.standard_normal((203, 4))
    apart, joint = (
        mpiamp.solve(A, traits, intercept=True, tol=0.01, **each)
        for each in ({"method": "gibbs"}, {"joint": True})
    )
    errors = [(A @ (each.x - x)).var(axis=0).sum() for each in (apart, joint)]
    assert joint.method == "gibbs" and joint.converged and errors[1] < 0.8 * errors[0]
