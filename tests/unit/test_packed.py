"""Packed and int8 blocks, on every instruction set that this processor has, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import relative_error

from mpiamp.api import prepare, solve_block
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.gram import GramTerms, Offset, Spans
from mpiamp.operators.packed import PackedBlock
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.solvers.gibbs.layout import find_layout

SHAPES = [(1, 1), (3, 17), (130, 33), (1027, 300), (17001, 35)]

pytestmark = pytest.mark.usefixtures("isa")


def genotypes(shape, missing=0.03, seed=0):
    """A block with the codes of a .bed file, whose last byte is filled up at random, and its entries."""
    (m, n), random = shape, np.random.default_rng(seed)
    padded = (-(-m // 4) * 4, n)
    codes = np.array([3, 2, 0])[random.binomial(2, random.uniform(0.02, 0.98, n), padded)]
    codes[random.random(padded) < missing] = 1
    values = np.tile([2.0, 0, 1, 0], (n, 1))
    values[:, 1] = np.take_along_axis(values.T, codes, axis=0).mean(axis=0)
    packed = (codes.T.reshape(n, -1, 4) << np.array([0, 2, 4, 6])).sum(axis=2).astype(np.uint8, order="C")
    return PackedBlock(packed, values, m), np.take_along_axis(values.T, codes[:m], axis=0)


def likeness_of(block):
    return block.compacted(np.zeros(block.shape[0]), 0, lambda own: own)[1]


@pytest.mark.parametrize("missing", [0, 0.03, 0.5])
@pytest.mark.parametrize("shape", SHAPES)
def test_gram_matrices_of_genotypes(shape, missing):
    (block, A), random = genotypes(shape, missing), np.random.default_rng(1)
    (m, n), index = shape, random.permutation(shape[1])
    offset = Offset(random.standard_normal((m, 2)), random.standard_normal((2, n)))
    assert_allclose(block.gram(slice(None), None, GramTerms()), A.T @ A, rtol=1e-12)
    B = A - offset.basis @ offset.loadings
    for weights in (0.7 * random.integers(0, 2, m), random.random(m), np.zeros(m)):
        gram = B.T * weights @ B
        assert_allclose(
            block.gram(index, index[:9], GramTerms(weights, offset)),
            gram[index][:, index[:9]],
            atol=1e-11 * m,
        )
        assert_allclose(
            block.grams(
                Spans(index, np.array([[0, n], [1, n]]), np.full(n, 0.5), True), GramTerms(weights, offset)
            ),
            np.append(gram[index][:, index], gram[index[1:]][:, index[1:]]) / 4,
            atol=2e-6 * gram.max(),
        )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("least", "largest"), [(0, 2), (0, 3), (3, 3), (-1, 1), (-128, -125), (124, 127), (0, 4)]
)
def test_int8_entries_are_packed_and_multiplied_exactly(least, largest, order):
    random = np.random.default_rng(2)
    for shape in [(1, 1), (5, 1), (1, 70), (259, 4300), (33001, 5)]:
        entries = random.integers(least, min(largest, least + 3), shape, endpoint=True).astype("i1", order)
        entries[0, 0], entries[-1, -1] = least, largest
        packed, some = PackedBlock.of_bytes(entries), entries[:, -40:].astype(float)
        assert (packed is None) == (largest - least > 3 and entries.size > 1)
        assert_array_equal(DenseBlock(entries).gram(slice(-40, None), None, GramTerms()), some.T @ some)
        if packed:
            assert_array_equal(packed.panel(slice(None), slice(None)), entries)


@pytest.mark.parametrize("stack", [(), (2,), (9,)])
@pytest.mark.parametrize("shape", SHAPES)
def test_exact_and_rough_products(shape, stack):
    (block, A), random = genotypes(shape), np.random.default_rng(3)
    x, z = random.standard_normal((*stack, shape[1])), random.standard_normal((*stack, shape[0]))
    assert relative_error(block.forward(x), x @ A.T) < 1e-13
    assert relative_error(block.adjoint(z + 1j), (z + 1j) @ A) < 1e-13
    copy, spread = likeness_of(block), np.sqrt(np.sum((A - A.mean(axis=0)) ** 2, axis=0)) + 1e-9
    for size in (1e-90, 1, 1e90):
        assert np.linalg.norm(copy.forward(size * x) / size - x @ A.T) < 1e-3 * np.linalg.norm(x * spread)
        limit = 2e-3 * np.linalg.norm(z) * np.linalg.norm(spread) / min(shape[0], 100) ** 0.5
        assert np.linalg.norm(copy.adjoint(size * z) / size - z @ A) < limit
    assert not copy.forward(0 * x).any()
    assert not copy.adjoint(0 * z).any()
    x[..., 0] = z[..., 0] = np.nan
    assert np.isnan(copy.forward(x)).all()
    assert np.isnan(copy.adjoint(z)).all()


def test_the_survey_comes_from_counts_of_the_codes():
    (block, A), y = genotypes((1027, 30)), np.random.default_rng(4).random(1027)
    assert_allclose(block.survey(y), [A.mean(axis=0), len(A) * A.var(axis=0), y @ A], rtol=1e-12)


def test_a_run_of_columns_is_a_view():
    block, A = genotypes((50, 30))
    assert np.shares_memory(block.columns(np.arange(3, 9))._codes, block._codes)
    for entries in (A, np.asfortranarray(A + 1j)):
        for index in (np.arange(3, 9), np.arange(3, 4)):
            part = DenseBlock(entries).columns(index)
            assert np.shares_memory(part.entries, entries)
            assert_allclose(part.forward(index * 1.0), entries[:, index] @ index)


@pytest.mark.parametrize("adjusted", ["", "weights", "covariates", "weights covariates"])
@pytest.mark.parametrize("kind", ["packed", "genotypes", "int8", "float64"])
def test_solvers_get_a_copy_whatever_is_taken_from_the_block(kind, adjusted, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    (block, A), random = genotypes((400, 90), 0.03 * (kind == "packed")), np.random.default_rng(5)
    normal = 20 * random.standard_normal(A.shape)
    given = {"packed": block, "genotypes": A.astype("i1"), "int8": normal.astype("i1"), "float64": normal}[
        kind
    ]
    options = {"weights": random.integers(0, 4, 400), "covariates": random.standard_normal((400, 2))}
    settings = Settings(method="mp-amp", intercept=True, **{name: options[name] for name in adjusted.split()})
    problem = prepare(given, random.standard_normal(400), World(), None, settings)
    x, z, limit = random.standard_normal(90), problem.y, 0.015 if kind == "float64" else 2e-3
    assert problem.compact is not None
    assert relative_error(problem.roughly().forward(x), problem.forward(x)) < limit
    assert relative_error(problem.roughly().adjoint(z), problem.adjoint(z)) < limit
    some = slice(10, 50)
    assert relative_error(problem.compact.rows(some).forward(x), problem.forward(x)[some]) < limit
    B = problem.block.forward(np.eye(90))
    assert_allclose(
        problem.block.grams(np.arange(len(B)), np.array([[0, len(B)]]), True), np.ravel(B @ B.T), atol=5e-6
    )


def test_rare_variants_do_not_spoil_the_rough_product_of_common_ones():
    random = np.random.default_rng(6)
    A = (random.random((20000, 400)) < np.exp(random.uniform(-10, -1, 400))).astype("i1")
    A[0] = 2
    x = random.standard_normal(400) / A.std(axis=0)
    assert relative_error(likeness_of(DenseBlock(A)).forward(x), A @ x) < 1e-3


@pytest.mark.parametrize(
    ("split", "options"),
    [
        ("rows", {"method": "mp-amp", "private": True, "covariates": True}),
        ("columns", {"method": "c-mp-amp", "covariates": True}),
        ("rows", {"method": "stoiht", "sparsity": 5, "blocks": "all"}),
    ],
)
def test_ranks_whose_copies_differ_in_kind_solve_together(split, options, monkeypatch):
    monkeypatch.setattr("mpiamp.problem.standardise.LEAST_COMPACTED", 0)
    random, x = np.random.default_rng(7), np.repeat([1.0, 0], [5, 295])
    A, covariate = random.integers(-1, 2, (240, 300)).astype("i1"), random.standard_normal(240)
    A[-1, -1] = 4  # The last rank's block cannot be packed.
    y = A @ x + ("covariates" in options) * covariate

    def work(world):
        own = own_range(A.shape[split == "columns"], world.rank, world.size)
        rows, columns = (own, slice(None)) if split == "rows" else (slice(None), own)
        given = options | ({"covariates": covariate[rows]} if "covariates" in options else {})
        settings = Settings(threads=1, **given)
        block = prepare(A[rows, columns], y[rows], world, split, settings).block
        B = block.forward(np.eye(block.shape[1]))
        assert_allclose(
            block.grams(np.arange(len(B)), np.array([[0, len(B)]]), True), np.ravel(B @ B.T), atol=5e-6
        )
        return solve_block(A[rows, columns], y[rows], world, split, settings).x

    found = on_threads(2, work)
    assert relative_error(np.concatenate(found) if split == "columns" else found[0], x) < 1e-3


def test_a_genome_keeps_its_order_where_memory_allows_no_panel_as_wide_as_its_linkage():
    random = np.random.default_rng(0)
    shared = np.repeat(random.random((2, 300, 50)) < 0.4, 100, axis=2)
    counts = np.where(random.random(shared.shape) < 0.1, ~shared, shared).sum(axis=0, dtype=np.int8)
    problem = prepare(counts, random.standard_normal(300), World(), None, Settings(intercept=True))
    layout = find_layout(replace(problem, workspace_bytes=0))
    assert layout.width == 64 and np.array_equal(layout.order, np.arange(5000))
