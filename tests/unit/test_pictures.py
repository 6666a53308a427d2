"""Pictures: the learned prior, total variation, plug-in denoisers, counts and approximate adjoints."""

import h5py
import numpy as np
import pylops
import pytest
import pywt.data
import scipy.sparse
from PIL import Image
from scipy.ndimage import gaussian_filter, rotate
from scipy.sparse.linalg import LinearOperator, aslinearoperator
from thread_ranks import on_ranks

import mpiamp
from mpiamp.cli import main
from mpiamp.machine.kernels import native
from mpiamp.transforms import SubsampledFourier

PHOTO = pywt.data.camera()[64:320, 128:384].reshape(32, 8, 32, 8).mean(axis=(1, 3)) / 255
BLUR = np.array([gaussian_filter(each.reshape(32, 32), 1).ravel() for each in np.eye(1024)]).T


def noisy(A, x, deviation=0.01):
    return A @ x.ravel() + deviation * np.random.default_rng(0).standard_normal(A.shape[0])


def nmse(x, truth):
    return np.sum(abs(np.ravel(x) - truth.ravel()) ** 2) / np.sum(abs(truth) ** 2)


def sampling(shape, share):
    size = np.prod(shape)
    return scipy.sparse.eye_array(size, format="csr")[np.random.default_rng(1).random(size) < share]


def blurring(shape, width):
    def blur(v):
        return gaussian_filter(v.reshape(shape), width, mode="wrap").ravel()

    return LinearOperator((np.prod(shape),) * 2, blur, blur, dtype=float)


def stars(shape, count):
    random, sky = np.random.default_rng(2), np.zeros(shape)
    sky.flat[random.choice(sky.size, count, replace=False)] = random.uniform(0.5, 1.5, count)
    return sky


def differences(shape):
    """For each axis, the matrix of differences to the next pixel."""
    pixels = np.eye(np.prod(shape)).reshape(*shape, -1)
    steps = (np.diff(pixels, axis=axis, append=pixels.take([-1], axis)) for axis in range(len(shape)))
    return np.array([each.reshape(np.prod(shape), -1) for each in steps])


def variation(x):
    return np.linalg.norm(differences(x.shape) @ x.ravel(), axis=0).sum()


@pytest.mark.parametrize("corners", [2, 4, 8])
def test_the_kernel_inverts_each_cells_covariance(corners):
    random, (a, b) = np.random.default_rng(0), np.tril_indices(corners, -1)
    samples = random.standard_normal((37, corners, 20))
    pairs = np.mean((samples[:, a] - samples[:, b]) ** 2, axis=2).T.astype(np.float32, order="C")
    draws = np.repeat(np.eye(corners, dtype=np.float32)[..., np.newaxis], 37, axis=2)
    native.invert_variograms(pairs, draws)
    centred = samples - samples.mean(axis=1, keepdims=True)
    precision = np.linalg.pinv(centred @ centred.mT / 20, rtol=1e-9)
    np.testing.assert_allclose(pairs.T, -precision[:, a, b], atol=1e-4)
    np.testing.assert_allclose(np.einsum("kac,kbc->cab", draws, draws), precision, atol=1e-4)


@pytest.mark.parametrize("A", [BLUR, sampling((32, 32), 0.4)], ids=["blur", "missing pixels"])
def test_the_prior_beats_tuned_total_variation_and_knows_its_error(A):
    y = noisy(A, PHOTO)
    result = mpiamp.solve(A, y, x_shape=(32, 32), true_x=PHOTO)
    path = mpiamp.solve(A, y, x_shape=(32, 32), norm="tv", penalty=[3e-4, 1e-3, 3e-3], tol=0.01)
    assert result.converged and result.x.shape == (32, 32) and result.details["fit"] == "picture"
    assert result.nmse < 0.95 * min(nmse(path.x[..., k], PHOTO) for k in range(3))
    assert 1 / 4 < result.estimated_nmse / result.nmse < 4
    assert A is not BLUR or 0.5 < result.noise_variance / 0.01**2 < 2
    np.testing.assert_allclose(result.predict(A), A @ result.x.ravel())


def test_a_complex_picture_and_a_volume():
    frequency = np.hypot(*np.ix_(*[np.fft.fftfreq(32)] * 2))
    A = SubsampledFourier(
        (32, 32), np.random.default_rng(0).random((32, 32)) * frequency < 0.12, randomise=False
    )
    truth = PHOTO * np.exp(1j * np.linspace(0, 1, 32))
    y = noisy(A, truth)
    assert nmse(mpiamp.solve(A, y).x, truth) < 0.4 * nmse(A.H @ y, truth)

    ball = 1.0 * (np.linalg.norm(np.indices((10, 12, 14)) - 5.5, axis=0) < 5)
    y = noisy(A := blurring(ball.shape, 1), ball)
    result = mpiamp.solve(A, y, x_shape=ball.shape, nonnegative=True)
    assert result.x.min() >= 0 and nmse(result.x, ball) < 0.25 * nmse(y, ball)


def test_threads_give_the_same_large_picture():
    photo = pywt.data.camera()[::2, ::2] / 255
    y = noisy(A := sampling(photo.shape, 0.5), photo)
    one, two = (mpiamp.solve(A, y, x_shape=photo.shape, threads=count).x for count in (1, 2))
    assert nmse(one, photo) < 0.01 and nmse(two, one) < 1e-8


def test_units_do_not_matter():
    y = noisy(BLUR, PHOTO)
    plain, scaled = (mpiamp.solve(a * BLUR, b * y, x_shape=(32, 32)) for a, b in ((1, 1), (1e-20, 1e25)))
    assert nmse(scaled.x / 1e45, plain.x) < 1e-6


def test_stars_stay_sharp():
    sky, A = stars((48, 48), 30), blurring((48, 48), 1.5)
    for method in ("auto", "adaptive"):
        assert nmse(mpiamp.solve(A, noisy(A, sky, 0.002), x_shape=sky.shape, method=method).x, sky) < 0.03


def test_a_blurred_photograph_is_recognised_without_its_shape():
    photo, A = np.kron(PHOTO, np.ones((2, 2)))[:48], blurring((48, 64), 1.5)
    y = noisy(A, photo, 0.04)
    assert nmse(mpiamp.solve(A, y).x, photo) < 0.6 * nmse(y, photo)


def test_traces_are_interpolated_through_their_windowed_spectra():
    time, offset = np.arange(48), np.arange(32)[:, np.newaxis]
    phase = ((time - 12 - 0.02 * offset**2) / 3) ** 2
    gather = (1 - 2 * phase) * np.exp(-phase)
    window = pylops.signalprocessing.FFT2D((14, 48), nffts=(28, 48), real=True)
    dims = pylops.signalprocessing.sliding2d_design((32, 48), 14, 5, window.dimsd)[1]
    spectra = pylops.signalprocessing.Sliding2D(window.H, dims, (32, 48), 14, 5, tapertype="cosine")
    kept = np.sort(np.random.default_rng(0).choice(32, 20, replace=False))
    A = pylops.Restriction((32, 48), kept, axis=0, dtype=complex) @ spectra
    result = mpiamp.solve(A, gather[kept])
    assert A.matvec_count + A.rmatvec_count < 800 and "outliers" not in result.details
    peer = pylops.optimization.sparsity.fista(A, gather[kept].ravel(), niter=200, eps=0.01, alpha=0.9)[0]
    assert nmse((spectra @ result.x).real, gather) < nmse((spectra @ peer).real, gather)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("options", [{}, {"norm": "tv", "penalty": 1e-3, "tol": 0.05}, {"loss": "poisson"}])
def test_ranks_give_the_picture_of_one(split, options):
    y = np.round(noisy(200 * BLUR, PHOTO, 2).clip(0)) if "loss" in options else noisy(BLUR, PHOTO)
    alone = mpiamp.solve(BLUR, y, x_shape=(32, 32), **options)
    assert nmse(on_ranks(BLUR, y, split, x_shape=(32, 32), **options).x, alone.x) < 1e-6


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
@pytest.mark.parametrize("options", [{}, {"norm": "tv", "sigma": 0.3}, {"picture_denoiser": lambda x, s: x}])
def test_a_checkpoint_gives_the_same_picture(tmp_path, options):
    y, options = noisy(BLUR, PHOTO), options | {"x_shape": (32, 32)}
    whole = mpiamp.solve(BLUR, y, **options)
    mpiamp.solve(BLUR, y, checkpoint=tmp_path / "c.h5", max_iterations=whole.iterations - 2, **options)
    resumed = mpiamp.solve(BLUR, y, checkpoint=tmp_path / "c.h5", **options)
    assert resumed.iterations == whole.iterations and nmse(resumed.x, whole.x) < 1e-12


def test_a_good_start_is_used_and_a_bad_one_does_no_harm():
    y = noisy(A := sampling((32, 32), 0.3), PHOTO)
    plain, good, bad = (
        nmse(mpiamp.solve(A, y, x_shape=(32, 32), start=each).x, PHOTO) for each in (None, PHOTO, PHOTO.T)
    )
    assert good < 0.9 * plain and bad == pytest.approx(plain)


@pytest.mark.parametrize(
    ("shape", "kind", "nonnegative"),
    [((6, 7), float, False), ((6, 7), float, True), ((3, 4, 3), complex, False), ((40,), float, False)],
)
def test_total_variation_reaches_the_minimum_that_chambolle_pock_finds(shape, kind, nonnegative):
    random, D = np.random.default_rng(0), differences(shape)
    A = random.standard_normal((25, np.prod(shape) * (1 + (kind is complex)))).view(kind) / 8
    y = noisy(A, np.repeat([-0.3, 1.0], A.shape[1] // 2), 0.1)
    x, p, inverse = 0 * A[0], 0 * D[:, 0], np.linalg.inv(np.eye(A.shape[1]) + 0.5 * A.conj().T @ A)
    for _ in range(3000):
        v = x - 0.5 * np.einsum("kij,ki->j", D, p)
        new = (v + 0.5 * A.T @ (y - A @ x)).clip(0) if nonnegative else inverse @ (v + 0.5 * A.conj().T @ y)
        p = p + 0.1 * D @ (2 * new - x)
        x, p = new, p / np.maximum(np.linalg.norm(p, axis=0) / 0.05, 1)

    def objective(x):
        return np.linalg.norm(y - A @ x.ravel()) ** 2 / 2 + 0.05 * variation(x.reshape(shape))

    options = {"x_shape": shape, "norm": "tv", "nonnegative": nonnegative}
    for tol in (0.1, 1e-5):
        result = mpiamp.solve(A, y, penalty=0.05, tol=tol, **options)
        assert 1 - objective(x) / objective(result.x) <= result.details["duality_gap"] + 1e-12 <= tol
    within = mpiamp.solve(A, y, sigma=result.residual_norm, tol=1e-5, **options)
    assert nmse(within.x, x) < 1e-5 and within.details["penalty"] == pytest.approx(0.05, rel=0.01)


@pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")
def test_total_variation_is_stable_with_limited_angles_and_a_tiny_penalty():
    angles, places = np.radians(range(0, 120, 6)), np.indices((32, 32)).reshape(2, -1) - 15.5
    offsets = (np.c_[np.cos(angles), np.sin(angles)] @ places)[:, np.newaxis] - np.c_[-22:23]
    A = scipy.sparse.csr_array(np.maximum(1 - abs(offsets), 0).reshape(-1, 1024))
    truth = np.pad(np.kron(np.eye(2) + 0.5, np.ones((10, 10))), 6)
    options = {"norm": "tv", "penalty": 1e-4, "nonnegative": True, "max_iterations": 15}
    result = mpiamp.solve(A, A @ truth.ravel(), x_shape=(32, 32), true_x=truth, **options)
    assert result.nmse < 0.01
    assert result.details["duality_gap"] >= 0


def test_total_variation_at_its_extremes():
    truth = np.kron([[0, 1.0], [2, 0.5]], np.ones((6, 6)))
    A = np.random.default_rng(0).standard_normal((80, 144))
    y, options = A @ truth.ravel(), {"x_shape": (12, 12), "norm": "tv"}
    assert nmse(mpiamp.solve(A, y, sigma=0, **options).x, truth) < 1e-6
    level = np.linalg.lstsq(A.sum(axis=1, keepdims=True), y)[0]
    for flat in ({"sigma": 1e3}, {"penalty": 1e6}):
        np.testing.assert_allclose(mpiamp.solve(A, y, **flat, **options).x, level[0], rtol=0.01)
    assert mpiamp.solve(A, y, penalty=0, **options).residual_norm < 1e-3 * np.linalg.norm(y)


def test_a_denoiser_that_knows_more_gives_a_better_picture():
    truth, sigmas = 100 * np.tile(np.random.default_rng(0).random(32), (32, 1)), []

    def along_columns(picture, sigma):
        sigmas.append(sigma)
        return np.broadcast_to(picture.mean(axis=0), picture.shape)

    y = noisy(A := sampling((32, 32), 0.2), truth, 1)
    own, plugged = (mpiamp.solve(A, y, x_shape=(32, 32), picture_denoiser=f) for f in (None, along_columns))
    assert nmse(plugged.x, truth) < 0.6 * nmse(own.x, truth)
    assert 0.2 < plugged.details["denoiser_sigma"] / np.std(own.x - truth) < 5
    assert sigmas[-1] == pytest.approx(plugged.details["denoiser_sigma"])


def test_counts_are_weighted_by_their_means():
    random = np.random.default_rng(0)
    A, x = random.random((300, 60)) ** 8, 20 * stars((60,), 4)
    background = np.where(np.arange(300) % 2, 400, 1)
    y = random.poisson(A @ x + background)
    result = mpiamp.solve(A, y, loss="poisson", background=background)
    assert nmse(result.x, x) < 0.5 * nmse(mpiamp.solve(A, y - background, loss="squared").x, x)
    assert result.settings["loss"] == "poisson"
    assert result.residual_norm == pytest.approx(np.linalg.norm(y - background - A @ result.x))


def test_a_picture_from_counts_whether_or_not_they_are_scaled():
    y = np.random.default_rng(0).poisson(100 * BLUR @ PHOTO.ravel() + 5).reshape(32, 32)
    for scale in (1, 1 / 7):
        result = mpiamp.solve(
            100 * scale * BLUR, scale * y, x_shape=(32, 32), loss="poisson", background=5 * scale
        )
        assert nmse(result.x, PHOTO) < 0.65 * nmse((y - 5) / 100, PHOTO)


def test_an_approximate_adjoint_is_used_and_named():
    def turned(v, angle):
        return rotate(v.reshape(32, 32), angle, reshape=False, order=1)

    angles, truth = range(0, 180, 12), PHOTO * (np.hypot(*np.indices((32, 32)) - 15.5) < 14)

    def projector(factor):
        return LinearOperator(
            (32 * len(angles), 1024),
            lambda v: np.concatenate([turned(v, angle).sum(axis=0) for angle in angles]),
            lambda z: (
                factor * sum(map(turned, np.tile(z.reshape(-1, 1, 32), (32, 1)), np.negative(angles))).ravel()
            ),
            dtype=float,
        )

    result = mpiamp.solve(A := projector(1), y := noisy(A, truth), x_shape=(32, 32))
    assert nmse(result.x, truth) < 0.02 and "mismatch" in result.notes[-1]
    with pytest.raises(mpiamp.InputError, match=r"dot test.* 1\.1\d* times"):
        mpiamp.solve(projector(1.1), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x_shape": (5, 5)}, "25 entries, but A has 16"),
        ({"x_shape": (2, 2, 2, 2)}, "at most 3 axes"),
        ({"x_shape": "4x4"}, "sides of a picture"),
        ({"norm": "tv", "penalty": 1}, "needs x_shape"),
        ({"norm": "tv", "x_shape": (4, 4)}, "needs a penalty or sigma"),
        ({"picture_denoiser": min}, "needs x_shape"),
        ({"picture_denoiser": lambda x, sigma: x[1:], "x_shape": (4, 4)}, r"array of shape \(4, 4\)"),
        ({"background": 1}, "only the loss poisson"),
        ({"loss": "poisson", "background": -1}, "not negative"),
        ({"loss": "poisson", "weights": np.arange(16)}, "0 or 1"),
    ],
)
def test_bad_options_are_refused_with_the_cause(options, message):
    with pytest.raises(mpiamp.InputError, match=message):
        mpiamp.solve(np.eye(16), np.arange(16), **options)


@pytest.mark.parametrize("shape", [(2, 2), (1, 9), (3, 1, 4)])
@pytest.mark.parametrize("kind", [0, 1])
def test_tiny_and_flat_pictures(shape, kind):
    A = aslinearoperator(np.eye(np.prod(shape)))
    y = 3 + kind * np.arange(A.shape[0])
    result = mpiamp.solve(A, y, x_shape=shape, noise_variance=1e-6)
    assert result.x.shape == shape and nmse(result.x, y) < 0.01


def test_the_command_line_reads_and_writes_pictures(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", BLUR)
    Image.fromarray(np.uint8(255 * BLUR @ PHOTO.ravel()).reshape(32, 32)).save("y.png")
    for name in ("x.h5", "x.tif", "x.png", "x.png"):
        assert main(f"solve A.npy y.png --x-shape 32x32 -o {name}".split()) == 0
    with h5py.File("x.h5") as file:
        x = file["x"][()]
    assert x.shape == (32, 32) and nmse(x, 255 * PHOTO) < 0.01
    np.testing.assert_allclose(Image.open("x.tif"), x, rtol=1e-6)
    np.testing.assert_allclose(Image.open("x.png"), 65535 * (x - x.min()) / np.ptp(x), atol=1)
    for command in ("predict x.h5 A.npy -o fit.npy", "plot x.h5 -o figure.svg"):
        assert main(command.split()) == 0
    np.testing.assert_allclose(np.load("fit.npy"), BLUR @ x.ravel())
    assert "pixel row" in (tmp_path / "figure.svg").read_text()
    for options, message in (("-o z.png", "give --x-shape"), ("--x-shape 4x16x16 -o z.png", "volume")):
        assert main(f"solve A.npy y.png {options}".split()) == 2 and message in capsys.readouterr().err
