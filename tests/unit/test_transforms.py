"""The built-in operators against their definitions, and pictures recovered through them."""

import numpy as np
import pytest
import pywt
import pywt.data
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.sparse.linalg import LinearOperator

import mpiamp
from mpiamp.problem.inputs import as_block
from mpiamp.transforms import SubsampledDCT, SubsampledFourier, Wavelets


def dct_matrix(n):
    matrix = np.sqrt(2 / n) * np.cos(np.pi * np.outer(np.arange(n), np.arange(n) + 0.5) / n)
    matrix[0] /= np.sqrt(2)
    return matrix


def dft_matrix(n):
    return scipy.linalg.dft(n, "sqrtn")


def psnr(picture, image):
    return 10 * np.log10(255**2 / np.mean((picture - image) ** 2))


@pytest.fixture(scope="module")
def image():
    return pywt.data.camera().reshape(128, 4, 128, 4).mean(axis=(1, 3))


@pytest.mark.parametrize(("kind", "matrix"), [(SubsampledDCT, dct_matrix), (SubsampledFourier, dft_matrix)])
def test_sensing_is_rows_of_the_transform_times_signs(kind, matrix):
    sensing = kind((4, 5), 0.4, seed=3)
    entries = np.kron(matrix(4), matrix(5))[sensing.rows] * sensing.signs.ravel()
    assert sensing.shape == (8, 20)
    assert set(sensing.signs.ravel()) == {-1, 1}
    assert_allclose(sensing @ np.eye(20), entries, atol=1e-14)
    assert_allclose(sensing.H @ np.eye(8), entries.conj().T, atol=1e-14)
    signal = np.arange(236, 256, dtype=np.uint8).reshape(4, 5)
    assert_allclose(sensing.measure(signal), entries @ signal.ravel())
    assert_allclose(kind((4, 5), 8, seed=3) @ np.eye(20), entries, atol=1e-14)


def test_measurements_can_be_listed_or_masked():
    signal = np.random.default_rng(0).standard_normal((4, 6))
    spectrum = np.fft.fft2(signal, norm="ortho")
    assert_allclose(SubsampledFourier((4, 6), [7, 2], randomise=False).measure(signal), spectrum.flat[[7, 2]])
    assert_allclose(
        SubsampledFourier((4, 6), signal > 0, randomise=False).measure(signal), spectrum[signal > 0]
    )


@pytest.mark.parametrize("shape", [64, 101, (32, 64), (45, 30), (32, 32, 3), (16, 16, 16)])
def test_wavelets_are_a_tight_frame_for_any_shape(shape):
    basis = Wavelets(shape)
    signal = np.random.default_rng(1).standard_normal(shape)
    assert_allclose(basis.synthesise(basis.analyse(signal)), signal, atol=1e-12)
    block = as_block(SubsampledFourier(shape, 0.5) @ basis)
    assert block.row_energy == pytest.approx(1)
    assert block.groups.shape == (basis.shape[1],)


def test_coefficients_are_in_pywavelets_order_and_no_group_spans_two_subbands(image):
    basis = Wavelets(image.shape, "sym4", levels=3)
    coefficients, places, _ = pywt.ravel_coeffs(pywt.wavedec2(image, "sym4", "periodization", 3))
    assert_allclose(basis.analyse(image), coefficients, atol=1e-9)
    subbands = [places[0], *(place for level in places[1:] for place in level.values())]
    assert sum(len(set(basis.groups[place])) for place in subbands) == len(set(basis.groups)) > len(subbands)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SubsampledDCT((8, 0), 0.3), "shape"),
        (lambda: SubsampledDCT(np.ones((8, 8)), 0.3), "shape"),
        (lambda: SubsampledDCT(8, 30.0), "fraction"),
        (lambda: SubsampledDCT(8, 9), "count up to 8"),
        (lambda: SubsampledDCT(8, [1, 1]), "distinct"),
        (lambda: SubsampledDCT(8, np.ones(4, bool)), "mask of shape"),
        (lambda: SubsampledDCT((4, 6), 0.5).measure(np.ones((6, 4))), r"made for shape \(4, 6\)"),
        (lambda: SubsampledDCT((32, 64), 0.5) @ Wavelets((64, 32)), r"\(64, 32\)"),
        (lambda: Wavelets(64, "bior2.2"), "not an orthogonal wavelet"),
        (lambda: Wavelets(64, "daub"), "not an orthogonal wavelet"),
        (lambda: Wavelets(64, levels=9), "levels must be from 1 to 3"),
        (lambda: Wavelets(5), "too small"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(mpiamp.InputError, match=message):
        make()


@pytest.mark.parametrize("kind", [SubsampledDCT, SubsampledFourier])
def test_a_signal_of_few_wavelets_is_recovered_exactly(kind):
    random = np.random.default_rng(2)
    basis, sensing = Wavelets(2048), kind(2048, 0.3)
    x = random.standard_normal(2048) * (random.random(2048) < 0.04)
    assert_allclose(mpiamp.solve(sensing @ basis, sensing.measure(basis.synthesise(x))).x, x, atol=1e-9)


def test_groups_improve_a_picture_whether_or_not_the_operator_names_them(image):
    sensing, basis = SubsampledDCT(image.shape, 0.3), Wavelets(image.shape)
    A, y = sensing @ basis, sensing.measure(image)
    one_prior = mpiamp.solve(A, y, groups=np.zeros(image.size))
    for operator in (A, LinearOperator(A.shape, A.matvec, A.rmatvec)):
        result = mpiamp.solve(operator, y)
        assert result.converged
        assert psnr(basis.synthesise(result.x), image) > psnr(basis.synthesise(one_prior.x), image) + 1 > 26


def test_coefficients_laid_out_as_a_picture_are_grouped_by_tiles(image):
    x = pywt.coeffs_to_array(pywt.wavedec2(image[:64], "db2", "periodization", 3))[0]
    A = SubsampledDCT(x.size, 0.3)
    result, one_prior = (mpiamp.solve(A, A @ x.ravel(), true_x=x, groups=g) for g in (None, 0 * x.ravel()))
    groups = result.details["prior"]["groups"]
    assert (groups[0]["label"], groups[-1]["label"]) == ("0:16, 0:16", "48:64, 112:128")
    assert result.nmse < 0.9 * one_prior.nmse


def test_scattered_nonzeros_get_no_groups():
    random = np.random.default_rng(3)
    A, x = SubsampledDCT(8192, 0.3), random.standard_normal(8192) * (random.random(8192) < 0.05)
    result = mpiamp.solve(A, A @ x + 0.01 * random.standard_normal(A.shape[0]), true_x=x)
    assert "groups" not in result.details["prior"]
    assert result.nmse < 1e-3


def test_a_coefficient_is_not_part_of_its_own_context():
    basis, sizes = Wavelets((64, 64), "haar", 3), np.zeros(4096)
    sizes[place := 3000] = 1
    context = basis.context(sizes)
    assert (
        abs(context[place]) < 1e-6
        and context[place + 1] > 0.1 > context[place + 2] > context[place + 3] + 0.01
    )


def test_a_prior_by_context_beats_one_by_tiles():
    picture = pywt.data.camera()[::2, ::2][:128, 64:192] / 255
    sensing, basis = SubsampledDCT(picture.shape, 0.3), Wavelets(picture.shape)
    A, y, x = sensing @ basis, sensing.measure(picture), basis.analyse(picture)
    by_context, by_tiles = (mpiamp.solve(A, y, groups=each, true_x=x) for each in (None, basis.groups))
    assert by_context.converged and by_context.nmse < 0.9 * by_tiles.nmse
    assert by_context.estimated_nmse == pytest.approx(by_context.nmse, rel=0.4)
