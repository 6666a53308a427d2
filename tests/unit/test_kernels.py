"""Every kernel, on every instruction set that this processor has, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from reference import mixture_posterior, normal, relative_error

from mpiamp.denoisers.mixture import Learned, Mixture
from mpiamp.denoisers.soft import SoftThreshold
from mpiamp.machine import kernels
from mpiamp.machine.kernels import native
from mpiamp.machine.products import add_inner_products, cholesky, inner_products
from mpiamp.operators.compact import COPY_ERROR, Compact
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.sparse import SparseBlock

SHAPES = [(1, 1), (1, 9), (9, 1), (0, 5), (5, 0), (7, 33), (53, 18), (301, 517)]
DTYPES = ["float64", "float32", "int8", "complex128", "complex64"]

pytestmark = pytest.mark.usefixtures("isa")


@pytest.fixture(params=[(dtype, order) for dtype in DTYPES for order in "CF"], ids="-".join)
def matrices(request):
    """Each shape in that type and order, and one whose lines have gaps between them."""
    dtype, order = request.param
    stream = np.random.default_rng(0)
    whole = [(9 * normal(stream, shape, "complex" in dtype)).astype(dtype, order=order) for shape in SHAPES]
    return [*whole, whole[-1][3:40, 5:90]]


def close(actual, expected):
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize("stack", [(), (2,), (3,), (17,)])
def test_products_and_row_sweep(matrices, stack):
    stream = np.random.default_rng(1)
    for A in matrices:
        for is_complex in {True, A.dtype.kind == "c"}:
            x, t = (normal(stream, (*stack, size), is_complex) for size in A.shape[::-1])
            block = DenseBlock(A)
            close(block.forward(x), x @ A.T)
            close(block.adjoint(t), t @ A.conj())
            z, back = block.row_sweep(x, t)
            close(z, t - x @ A.T)
            close(back, z @ A.conj())


@pytest.mark.parametrize("soft", [False, True])
def test_column_sweep(matrices, soft):
    stream = np.random.default_rng(2)
    for A in matrices:
        for is_complex in {True, A.dtype.kind == "c"}:
            denoiser = SoftThreshold(2.0) if soft else Mixture(0.2, [1, 4, 9], is_complex, Learned())
            z, base, origin = (normal(stream, size, is_complex) for size in (*A.shape, A.shape[1]))
            scale = stream.uniform(0.001, 0.01, A.shape[1])
            for start in (origin, None):
                step = DenseBlock(A).column_sweep(z, base, denoiser, 0.7, scale, start)
                close(step.f, base + scale * (z @ A.conj()))
                x, statistics = denoiser.apply(step.f, 0.7)
                close(step.x, x)
                close(step.statistics, statistics)
                close(step.product, A @ (scale * x - (0 if start is None else start)))


def test_survey_and_gather(matrices):
    stream = np.random.default_rng(3)
    for A in (matrix for matrix in matrices if matrix.size):
        y, exact = stream.standard_normal(len(A)), A.astype(np.result_type(A, float))
        block = DenseBlock(A)
        mean, spread, correlation = block.survey(y)
        close(mean, exact.mean(axis=0))
        close(spread, len(A) * exact.var(axis=0))
        close(correlation, y @ exact.conj())

        index = stream.permutation(A.shape[1])
        first = block.columns(index[:5])
        assert_array_equal(first.entries, A[:, index[:5]])
        again = np.concatenate([index[:1], index[5:8]])
        assert_array_equal(block.columns_again(again, first, np.array([0])).entries, A[:, again])


@pytest.mark.parametrize("order", "CF")
def test_a_huge_mean_does_not_cancel_the_spread(order):
    noise = np.random.default_rng(4).standard_normal((100, 40))
    spread = DenseBlock(np.asarray(1e9 + noise, order=order)).survey(np.zeros(100)).spread
    assert_allclose(spread, 100 * noise.var(axis=0), rtol=1e-5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
def test_compact_copy(dtype, order):
    stream = np.random.default_rng(5)
    is_complex = "complex" in dtype
    A = np.asarray(normal(stream, (203, 341), is_complex) * 10 ** stream.uniform(-3, 3, 341), dtype, order)
    block = DenseBlock(A)
    copy = Compact(block.shape, block.by_rows, block.dtype, np.mean(np.abs(A[:48]) ** 2, axis=0, dtype=float))
    block.survey(np.zeros(203), (copy.gain, copy.lines, copy.peak))
    scaled = DenseBlock(A * copy.gain).lines
    assert np.abs(copy.lines - np.clip(scaled, -128, 127)).max() <= 0.5 + 1e-9
    assert abs(copy.peak.max() - np.abs(scaled).max()) <= 0.5
    x, z = normal(stream, 341, is_complex), normal(stream, 203, is_complex)
    assert relative_error(copy.forward(x), A @ (copy.gain * x)) < COPY_ERROR
    assert relative_error(copy.adjoint(z), copy.gain * (z @ A.conj())) < COPY_ERROR


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("width", [2, 3, 4, 33])
def test_a_stack_of_vectors_on_the_compact_copy(width, order):
    stream = np.random.default_rng(width)
    for shape in [(1, 1), (31, 64), (203, 341), (70, 2100)]:
        copy = Compact(
            shape, DenseBlock(np.ones(shape, order=order)).by_rows, np.dtype(float), np.ones(shape[1])
        )
        copy.lines[...] = stream.integers(-128, 128, copy.lines.shape)
        A = (copy.lines if copy.by_rows else copy.lines.T).astype(float)
        sizes = 10.0 ** stream.integers(-9, 9, (width, 1))
        x, target = (sizes * normal(stream, (width, length), False) for length in shape[::-1])
        z, back = copy.row_sweep(x, target)
        for found, right in ((z, target - x @ A.T), (back, z @ A), (copy.adjoint(target), target @ A)):
            assert max(map(relative_error, found, right)) < 1e-3
        assert (
            relative_error(copy.rows(slice(shape[0] // 2, None)).forward(x), x @ A[shape[0] // 2 :].T) < 1e-3
        )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(4, 0), (5, 1), (24, 256), (25, 700), (200, 31), (530, 300)])
def test_inner_products(shape, order):
    stream = np.random.default_rng(8)
    a, b = (np.asarray(normal(stream, (count, shape[1]), False), order=order) for count in (shape[0], 49))
    for one, other in ((a, a), (a, b), (b[::-2], a), (a[1:], a), (a, b[:0])):
        close(inner_products(one, other), one @ other.T)
        wider = np.ones((len(one), len(other) + 3))
        add_inner_products(one, other, wider[:, :-3])
        close(wider - 1, np.pad(one @ other.T, ((0, 0), (0, 3))))


@pytest.mark.parametrize("is_complex", [False, True])
def test_a_cholesky_factor_solves(is_complex):
    stream = np.random.default_rng(9)
    columns, vector = normal(stream, (23, 60), is_complex), normal(stream, 23, is_complex)
    gram = inner_products(columns, columns)
    close(cholesky(gram, 0.5)(vector), np.linalg.solve(gram + 0.5 * np.eye(23), vector))


def test_the_spread_of_sparse_columns_with_a_huge_mean_keeps_its_digits():
    A = np.random.default_rng(10).standard_normal((50, 4)) + np.array([0, 1e8, 3, 0])
    assert_allclose(
        SparseBlock(scipy.sparse.csr_array(A)).survey(A[:, 0]).spread, 50 * A.var(axis=0), rtol=1e-6
    )


@pytest.mark.parametrize("tau2", [1e-30, 1e-16, 1e-3, 50.0])
@pytest.mark.parametrize("components", [1, 2, 3])
@pytest.mark.parametrize("is_complex", [False, True])
def test_mixture(tau2, components, is_complex):
    stream = np.random.default_rng(6)
    means = [0, *(stream.standard_normal(components) * (not is_complex))]
    prior = np.array([stream.dirichlet(np.ones(components + 1)), means, [0, 0.3, 1, 4][: components + 1]])
    f = normal(stream, 2501, is_complex) * (stream.random(2501) < 0.3)
    f += np.sqrt(tau2) * normal(stream, 2501, is_complex)
    posterior = np.empty((2, len(f)))
    x, statistics = kernels.denoise(native.mixture(prior, tau2, is_complex), f, posterior)

    mean, variance, p = mixture_posterior(f, tau2, *prior)
    assert_allclose(x, mean, rtol=1e-11, atol=1e-14)
    assert_allclose(posterior[1], p[1:].sum(axis=0), atol=1e-13)
    assert (posterior[0] >= 0).all()
    assert statistics[0] == pytest.approx(variance.sum() / tau2, rel=1e-9 if tau2 > 1e-20 else 0.05)
    assert_allclose(statistics[1::3], p.sum(axis=1), rtol=1e-11)
    assert_allclose(statistics[3::3], (p * np.abs(f - prior[1][:, None]) ** 2).sum(axis=1), rtol=1e-11)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("soft", [False, True])
def test_the_first_statistic_is_the_sum_of_derivatives(soft, is_complex):
    denoiser = SoftThreshold(1.2) if soft else Mixture(0.1, [1, 3], is_complex, Learned())
    f = normal(np.random.default_rng(7), 500, is_complex)
    x, statistics = denoiser.apply(f, 0.2)
    steps = [1e-7, 1e-7j] if is_complex else [1e-7]
    numeric = np.mean([((denoiser.apply(f + step, 0.2)[0] - x) / step).real.sum() for step in steps])
    assert statistics[0] == pytest.approx(numeric, rel=1e-5)
    if soft:
        close(x, np.sign(f) * np.maximum(np.abs(f) - 1.2 * np.sqrt(0.2), 0))


def test_the_denoiser_gives_the_same_bits_on_any_thread_count():
    denoiser, f = Mixture(0.1, [1, 3, 5], False, Learned()), np.random.default_rng(8).standard_normal(20_000)
    several = denoiser.apply(f, 0.1)[1]
    native.set_threads(1)
    assert_array_equal(denoiser.apply(f, 0.1)[1], several)


@pytest.mark.parametrize("shape", [(1, 1), (7, 33), (8, 64), (53, 200), (20, 4099)])
def test_integer_sweeps(shape):
    """The extreme entries would overflow a careless sum."""
    stream = np.random.default_rng(7)
    for lines in (
        stream.integers(-128, 128, shape, np.int8),
        np.full(shape, 127, np.int8),
        np.full(shape, -128, np.int8),
    ):
        for x in (
            stream.standard_normal((1, shape[1])) + 0.5,
            np.ones((1, shape[1])),
            np.zeros((1, shape[1])),
        ):
            target, A = stream.standard_normal(shape[0]), lines.astype(float)
            z, back = target.copy(), np.empty_like(x)
            native.residual_sweep(lines, 1, True, x, z, back)
            assert relative_error(z, target - A @ x[0]) < 2e-3 and relative_error(back[0], z @ A) < 2e-3
    x[0, 0] = np.nan
    native.residual_sweep(lines, 1, True, x, z, back)
    assert np.isnan(z).all() and np.isnan(back).all()


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("shape", [(1, 1), (5, 0), (0, 5), (40, 9), (600, 1500)])
def test_sparse_sweeps(shape, form, index_type):
    stream = np.random.default_rng(8)
    A = (
        stream.standard_normal(shape)
        * (stream.random(shape) < 0.2)
        * (np.arange(shape[0]) % 7 > 0)[:, np.newaxis]
    )
    matrix = scipy.sparse.coo_array(A).asformat(form)
    matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    block, x, t = (
        SparseBlock(matrix),
        stream.standard_normal((2, shape[1])),
        stream.standard_normal((2, shape[0])),
    )
    close(block.forward(x), x @ A.T)
    close(block.adjoint(t), t @ A)
    z, back = block.row_sweep(x[0], t[0])
    close(z, t[0] - A @ x[0])
    close(back, z @ A)
    if A.size:
        close(block.survey(t[0]).spread, len(A) * A.var(axis=0))
        index = stream.integers(shape[1], size=6)
        close(block.panel(slice(None), index), A[:, index])


def test_long_rows_are_surveyed_in_tiles():
    A = np.random.default_rng(11).standard_normal((19, 30_011))
    A[3, 5] = 9
    block = DenseBlock(A)
    copy = Compact(block.shape, block.by_rows, block.dtype, np.ones(A.shape[1]))
    mean, spread, back = block.survey(A[:, 0], (copy.gain, copy.lines, copy.peak))
    close(np.array([mean, spread, back]), np.array([A.mean(axis=0), 19 * A.var(axis=0), A[:, 0] @ A]))
    assert np.abs(copy.lines - np.clip(A * copy.gain, -128, 127)).max() <= 0.5 + 1e-9
    assert copy.peak.max() == pytest.approx(9 * copy.gain[5], abs=0.5)
