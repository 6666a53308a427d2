"""How much evidence the rows hold, against problems in which they are deleted, repeated or projected."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.api import prepare, solve_block
from mpiamp.cli import main
from mpiamp.io.results import read_result
from mpiamp.methods import METHODS
from mpiamp.operators.packed import PackedBlock
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import ROW_OPTIONS, Settings
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")

M, N = 70, 50
A, y, x = Recipe(M, N, 4, snr_db=15).make()
random = np.random.default_rng(0)
COUNTS, WEIGHTS, C = random.integers(0, 3, M), random.integers(1, 5, M), random.standard_normal((M, 2))
FILLED = np.sort(random.choice(2 * M, M, replace=False))
PAIRS = np.eye(M // 2)[np.arange(M) // 2]
every_method = pytest.mark.parametrize("method", METHODS)


def solve(A, y, method="auto", **options):
    needed = {"sparsity": 4} if METHODS[method].needs else {}
    return mpiamp.solve(A, y, method=method, **{"threads": 1, "max_iterations": 60, **needed, **options})


def on_ranks(A, y, split, **options):
    """Each of three ranks' results, with the whole x."""

    def work(world):
        own = own_range(A.shape[split == "columns"], world.rank, world.size)
        if split == "columns":
            return solve_block(A[:, own], y, world, split, Settings(threads=1, **options))
        cut = {name: value[own] if name in ROW_OPTIONS else value for name, value in options.items()}
        return solve_block(A[own], y[own], world, split, Settings(threads=1, **cut))

    results = on_threads(3, work)
    if split == "columns":
        results[0].x = np.concatenate([each.x for each in results])
    return results[0]


def padded(values):
    """With as many rows of zeros strewn in."""
    whole = np.zeros((2 * M, *values.shape[1:]), values.dtype)
    whole[FILLED] = values
    return whole


def assert_same(result, other):
    np.testing.assert_allclose(result.x, other.x, atol=1e-5)
    figures = [np.array([each.estimated_nmse, each.noise_variance], float) for each in (result, other)]
    np.testing.assert_allclose(*figures, rtol=1e-3)
    assert result.uncertain == other.uncertain


@every_method
def test_scaling_all_weights_changes_nothing(method):
    assert_same(*(solve(A, y, method, weights=scale * WEIGHTS, intercept=True) for scale in (1, 3e-7)))
    assert_same(solve(A, y, method, weights=np.full(M, 2)), solve(A, y, method))


@every_method
def test_empty_rows_change_nothing(method):
    result = solve(padded(A), padded(y), method)
    assert_same(result, solve(A, y, method))
    assert result.shape == (2 * M, N)


@every_method
@pytest.mark.parametrize("more", [{}, {"intercept": True}, {"weights": WEIGHTS, "covariates": C}])
def test_counts_give_the_fit_of_the_repeated_rows(method, more):
    rows = np.repeat(np.arange(M), COUNTS)
    counted = solve(A, np.where(COUNTS, y, np.nan), method, counts=COUNTS, **more)
    more = {name: value[rows] if name in ROW_OPTIONS else value for name, value in more.items()}
    assert_same(counted, solve(A[rows], y[rows], method, **more))
    assert counted.shape == (M, N) and counted.settings["counts"] == "given"


@pytest.mark.parametrize("more", [{}, {"intercept": True}, {"weights": WEIGHTS, "covariates": C}])
def test_that_holds_for_an_a_that_is_not_copied(more):
    rows, options = np.repeat(np.arange(M), COUNTS + 1), {"penalty": 0.2, "tol": 1e-9}
    counted = solve(sparse.csr_array(A), y, counts=COUNTS + 1, **options, **more)
    more = {name: value[rows] if name in ROW_OPTIONS else value for name, value in more.items()}
    assert_same(counted, solve(A[rows], y[rows], **options, **more))


def test_that_holds_for_two_classes():
    rows, options = np.repeat(np.arange(M), COUNTS), {"loss": "logistic", "intercept": True}
    assert_same(solve(A, y > 0, counts=COUNTS, **options), solve(A[rows], y[rows] > 0, **options))


@pytest.mark.parametrize(
    "form",
    [np.asfortranarray, sparse.csr_array, aslinearoperator, lambda A: PackedBlock.of_bytes(A.astype("i1"))],
)
def test_empty_rows_in_any_kind_of_a_with_a_constant_column(form):
    calls = np.c_[np.ones(M), np.random.default_rng(1).binomial(2, 0.3, (M, N - 1))]
    sides = np.c_[calls @ x + y, calls @ x[::-1] - y]
    assert_same(solve(form(padded(calls)), padded(sides), "vamp"), solve(form(calls), sides, "vamp"))


def test_a_row_is_empty_only_for_the_sides_that_are_zero_in_it():
    noise = np.random.default_rng(2).normal(0, 0.03, 2 * M)
    sides = np.c_[padded(y), padded(y) + noise]
    alone = solve(A, y, "vamp").x, solve(padded(A), sides[:, 1], "vamp").x
    np.testing.assert_allclose(solve(padded(A), sides, "vamp").x.T, alone, atol=1e-5)


def test_a_row_of_zeros_is_a_sample_of_an_intercept_or_a_covariate():
    def rows(**options):
        return prepare(padded(A), padded(y), World(), None, Settings(**options)).shape[0]

    assert rows(intercept=True) == 2 * M
    assert rows(covariates=padded(C)) == M - 2
    assert rows(covariates=np.ones(2 * M)) == 2 * M - 1


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_outliers_keep_the_users_row_numbers(split):
    wild = y + 30 * np.isin(np.arange(M), [5, 40, 66])
    result = on_ranks(padded(A), padded(wild), split, covariates=padded(C))
    assert result.details["outliers"] == FILLED[[5, 40, 66]].tolist() and result.shape == (2 * M, N)
    assert_same(result, mpiamp.solve(A, wild, covariates=C))


@pytest.mark.parametrize(
    ("method", "split"), [("descent", "rows"), ("descent", "columns"), ("gibbs", "rows")]
)
def test_ranks_reduce_the_rows_as_one_process_does(method, split):
    options = {"covariates": np.c_[PAIRS[:, :20], C], "weights": WEIGHTS, "intercept": True}
    assert_same(on_ranks(A, y, split, method=method, **options), mpiamp.solve(A, y, method=method, **options))


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("factor", [1, 1 + 2j])
def test_the_reduced_rows_have_the_inner_products_of_the_projected_ones(private, factor):
    covariates, root = C + (factor - 1) * C[::-1], np.sqrt(WEIGHTS / WEIGHTS.mean())[:, np.newaxis]
    Q = np.linalg.qr(root * np.c_[np.ones(M), covariates], "complete")[0][:, 3:]
    wanted = Q.conj().T @ (root * np.c_[factor * A, y])

    def work(world):
        own = own_range(M, world.rank, world.size)
        settings = Settings(intercept=True, private=private, weights=WEIGHTS[own], covariates=covariates[own])
        problem = prepare(factor * A[own], y[own], world, "rows", settings)
        both = problem, problem.on_observed_rows()
        norms = problem.given_norms()
        return norms, [np.c_[each.block.given_forward(np.eye(N) + 0j).T, each.given_y] for each in both]

    norms, parts = zip(*on_threads(3, work), strict=True)
    reduced, observed = map(np.vstack, zip(*parts, strict=True))
    assert len(reduced) == M - 3
    np.testing.assert_allclose(reduced.conj().T @ reduced, wanted.conj().T @ wanted, atol=1e-10)
    np.testing.assert_allclose(observed, Q @ wanted, atol=1e-10)
    np.testing.assert_allclose(norms[0], np.linalg.norm(wanted[:, :N], axis=0))


@pytest.mark.parametrize("method", ["auto", "mp-amp", "vamp", "descent", "gibbs"])
def test_many_covariates_leave_the_noise_its_size(method):
    rng = np.random.default_rng(3)
    tall, pairs = rng.standard_normal((400, 30)), np.eye(200)[np.arange(400) // 2]
    result = solve(tall, tall[:, :4].sum(1) + rng.standard_normal(400), method, covariates=pairs)
    assert result.noise_variance == pytest.approx(1, abs=0.25)


def test_a_sampler_resumes_on_other_ranks_though_covariates_leave_fewer_rows(tmp_path):
    options = {"method": "gibbs", "covariates": C, "checkpoint": str(tmp_path / "state.h5")}
    mpiamp.solve(A, y, max_iterations=20, **options)
    assert_same(on_ranks(A, y, "rows", **options), mpiamp.solve(A, y, method="gibbs", covariates=C))


def test_a_state_on_rows_that_were_reduced_in_another_way_is_not_used(tmp_path):
    options = {"penalty": 0.05, "covariates": C, "tol": 1e-9, "checkpoint": str(tmp_path / "state.h5")}
    mpiamp.solve(A, y, max_iterations=1, **options)
    private = on_ranks(A, y, "rows", private=True, **options)
    assert any("began anew" in note for note in private.notes)
    np.testing.assert_allclose(private.x, mpiamp.solve(A, y, penalty=0.05, covariates=C).x, atol=1e-3)


def test_the_lasso_keeps_the_scale_of_its_weights():
    weighted = solve(A, y, penalty=0.4, weights=np.full(M, 4), intercept=True, tol=1e-9)
    np.testing.assert_allclose(weighted.x, solve(A, y, penalty=0.1, intercept=True, tol=1e-9).x, atol=1e-6)


def test_class_weights_move_only_the_intercept():
    sides, options = np.c_[y > 0, y > 0.2], {"loss": "logistic", "intercept": True}
    plain = solve(A, sides[:, 0], **options)
    weighted = solve(A, sides, weights=np.where(y > 0, 0.002, 0.1), **options)
    np.testing.assert_allclose(weighted.x[:, 0], plain.x, atol=1e-9)
    assert weighted.intercept[0] == pytest.approx(plain.intercept - np.log(50))


@pytest.mark.parametrize("intercept", [False, True])
def test_two_classes_have_the_evidence_of_their_effective_sample_size(intercept):
    settings = Settings(loss="logistic", intercept=intercept, weights=1e6 * WEIGHTS)
    exponents = prepare(A, y > 0, World(), None, settings).fixed.weighting.weights
    for rows in (y > 0, y <= 0) if intercept else (slice(None),):
        assert exponents[rows].sum() == pytest.approx(WEIGHTS[rows].sum() ** 2 / np.sum(WEIGHTS[rows] ** 2))


def rare(*rows):
    return 1.0 * np.isin(np.arange(M), rows)


@pytest.mark.parametrize(
    "options",
    [
        {"covariates": rare(30)},
        {"covariates": rare(1, 2, 3, 30, 31)},
        {"covariates": 1 - rare(30, 31)},
        {"covariates": np.c_[C[:, 0] + rare(30), 3 * C[:, 0]]},
        {"weights": WEIGHTS + 1e6 * rare(30)},
        {"counts": np.where(abs(np.arange(M) - 35) < 15, 5 * rare(30, 31), 1)},
    ],
)
def test_what_singles_out_a_private_row_is_refused(options):
    with pytest.raises(mpiamp.InputError, match="single out only one or two of rank 1's rows"):
        on_ranks(A, y, "rows", private=True, **options)


def test_a_category_of_three_private_rows_is_fitted():
    options = {"covariates": np.c_[C, rare(30, 31, 40)], "intercept": True, "penalty": 0.1, "tol": 1e-9}
    private = on_ranks(A, y, "rows", private=True, **options)
    np.testing.assert_allclose(private.x, mpiamp.solve(A, y, **options).x, atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, aslinearoperator])
@pytest.mark.parametrize("intercept", [False, True])
def test_columns_that_a_mask_all_but_hides_get_no_effect(form, intercept):
    peaks = np.exp(-0.5 * ((np.arange(40)[:, np.newaxis] - np.arange(50) * 0.8) / 0.9) ** 2)
    spectrum = peaks[:, 8] + peaks[:, 17] + intercept + np.random.default_rng(4).normal(0, 0.02, 40)
    for weights in np.arange(40) < 22, (np.arange(40) < 22) * np.linspace(1, 2, 40):
        result = mpiamp.solve(form(peaks), spectrum, intercept=intercept, weights=weights)
        assert not result.x[32:].any() and np.abs(result.x).max() < 10


def test_a_column_in_small_units_survives_a_code_for_missing_in_a_masked_row():
    column, table = np.argmax(np.abs(x)), A.copy()
    table[:, column] *= 1e-6
    table[0, column] = -999
    result = solve(table, y, "vamp", intercept=True, weights=np.arange(M) > 0)
    assert_same(result, solve(table[1:], y[1:], "vamp", intercept=True))


def test_the_command_takes_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("p.npz", A=A, y=y)
    np.savetxt("n.txt", COUNTS)
    assert main(["solve", "p.npz", "--counts", "n.txt", "--method", "vamp", "-o", "r.h5"]) == 0
    rows = np.repeat(np.arange(M), COUNTS)
    assert_same(read_result("r.h5"), mpiamp.solve(A[rows], y[rows], method="vamp"))
