"""Matrices and operators of other array libraries, against NumPy. tests/mpi has each method on ranks."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from foreign import count_crossings, strict
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

import mpiamp
from mpiamp.api import prepare
from mpiamp.cli import main
from mpiamp.devices import numpy_type, to_host
from mpiamp.errors import SetupError
from mpiamp.operators.block import ColumnSubset
from mpiamp.operators.gram import GramTerms
from mpiamp.operators.standardised import Standardised
from mpiamp.parallel.gpus import claim_gpu
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.problem.inputs import as_block
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")


def draw(random, shape, dtype):
    parts = 4 * random.standard_normal((2, *shape)) + 1
    return np.asarray(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def close(found, wanted):
    assert isinstance(found, np.ndarray) and found.shape == wanted.shape and found.flags.writeable
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-12 * np.abs(wanted).max(initial=1))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "complex64", "int8", "bool"])
def test_a_block_is_its_matrix(put, monkeypatch, dtype, order):
    monkeypatch.setattr("mpiamp.operators.array_api._PIECE_BYTES", 8000)
    random, (m, n) = np.random.default_rng(0), (37, 53)
    given = np.asarray(draw(random, (m, n), "int8" if dtype == "bool" else dtype), dtype, order)
    block, A = as_block(put(given)), given.astype(np.result_type(given, float))
    for stack, kind in [((), float), ((), complex), ((1,), float), ((2,), float), ((12,), complex)]:
        x, z = draw(random, (*stack, n), kind), draw(random, (*stack, m), kind)
        close(block.forward(x), x @ A.T)
        close(block.adjoint(z), z @ A.conj())
        residual, back = block.row_sweep(x, z)
        close(residual, z - x @ A.T), close(back, (z - x @ A.T) @ A.conj())
    x, z, weights, index = x[0], z[0], random.random(m), np.array([50, 2, 9])
    for y in (z, z.real):
        for found, wanted in zip(block.survey(y), (A.mean(0), m * A.var(0), y @ A.conj()), strict=True):
            close(found, wanted)
    close(block.energies(weights), weights @ np.abs(A) ** 2)
    close(block.panel(slice(3, None, 5), index), A[3::5, index])
    close(block.rows(slice(5, 99)).forward(x), A[5:] @ x)
    close(block.columns(index).adjoint(z), z @ A[:, index].conj())
    close(block.gram(index, slice(None), GramTerms(weights)), A[:, index].conj().T * weights @ A)
    part, B = Standardised(ColumnSubset(block, index), np.ones(3), A[0, :3]), A[:, index] - A[0, :3]
    close(part.gram(slice(None)), B.conj().T @ B), close(part.row_gram(), B @ B.conj().T)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (1, 1)])
def test_a_rank_may_hold_next_to_nothing(put, shape):
    A = np.full(shape, 2.0)
    block, x, z = as_block(put(A)), np.ones(shape[1]), np.ones(shape[0])
    close(block.row_sweep(x, z)[1], (z - A @ x) @ A)
    close(block.survey(z).spread, 0 * x), close(block.energies(z), z @ A**2)
    close(block.gram(slice(None), None, GramTerms()), A.T @ A)
    close(block.columns(np.arange(0)).forward(x[:0]), 0 * z)


@pytest.mark.parametrize("matrix", ["gaussian", "complex"])
def test_means_weights_and_covariates_are_taken_out_on_the_device(put, matrix):
    (A, y, _), random = Recipe(40, 70, 3, matrix=matrix).make(), np.random.default_rng(0)
    settings = Settings(intercept=True, weights=random.integers(0, 3, 40), covariates=random.random((40, 2)))
    here, there = (prepare(each, y, World(), "rows", settings).block for each in (A + 5, put(A + 5)))
    B = here.panel(slice(None), slice(None))
    np.testing.assert_allclose(there.gram(np.arange(70)), B.conj().T @ B, atol=1e-10)
    np.testing.assert_allclose(there.row_gram(), B @ B.conj().T, atol=1e-10)


@pytest.mark.parametrize("single", [False, True])
def test_x_comes_back_where_a_is(put, single):
    A, y, x = Recipe(120, 300, 10, snr_db=30, single=single).make()
    options = {"weights": np.linspace(1, 2, 120), "covariates": A[:, :2] ** 2, "true_x": x}
    wanted, there = mpiamp.solve(A, y, method="mp-amp", **options), put(A)
    result = mpiamp.solve(
        there, put(y), method="mp-amp", **{name: put(each) for name, each in options.items()}
    )
    for name in ("x", "variance", "support_probability"):
        found = getattr(result, name)
        assert type(found) is type(there) and found.device == there.device
        np.testing.assert_allclose(to_host(found), getattr(wanted, name), atol=1e-6)
    assert result.nmse == pytest.approx(wanted.nmse)
    assert numpy_type(result.x.dtype) == A.dtype
    for new in (A, there):
        predicted = result.predict(new, put(options["covariates"]))
        assert type(predicted) is type(new)
        np.testing.assert_allclose(to_host(predicted), wanted.predict(A, options["covariates"]), atol=1e-5)


@pytest.mark.parametrize("device", ["CPU_DEVICE", "no_float64"])
def test_the_host_and_a_device_without_double_precision(device):
    A, y, x = Recipe(900, 2400, 40, single=True).make()
    there = strict(A, device)
    assert as_block(there).on_device == (device != "CPU_DEVICE")
    result = mpiamp.solve(there, y)
    assert result.converged and result.x.device == there.device
    np.testing.assert_allclose(to_host(result.x), x, atol=1e-5)


@pytest.mark.parametrize(
    ("matrix", "options"),
    [
        ("gaussian", {"method": "mp-amp"}),
        ("gaussian", {"method": "c-mp-amp", "intercept": True}),
        ("gaussian", {"method": "stoiht", "sparsity": 6}),
        ("gaussian", {"method": "async-amp"}),
        ("gaussian", {"method": "vamp"}),
        ("gaussian", {"method": "adaptive"}),
        ("gaussian", {"method": "descent"}),
        ("gaussian", {"penalty": 0.5}),
        ("gaussian", {"weights": 1}),
        ("complex", {}),
        ("gaussian", {"device": "cpu"}),
    ],
)
def test_what_crosses_to_the_host_does_not_grow_as_the_entries_do(monkeypatch, matrix, options):
    """Four times the rows make four times the entries. Both matrices are too large to be gathered."""
    monkeypatch.setattr("mpiamp.solvers.traits._MOST_SMALL", 0)
    sizes, crossed = count_crossings(monkeypatch), []
    for m in (100, 400):
        A, y, _ = Recipe(m, 4000, 6, snr_db=30, matrix=matrix).make()
        given = options | ({"weights": np.linspace(1, 2, m)} if "weights" in options else {})
        mpiamp.solve(strict(A), y, max_iterations=3, **given)
        crossed.append(sum(sizes))
        sizes.clear()
    growth = (crossed[1] - crossed[0]) / (0.75 * A.nbytes)
    assert min(crossed) > 0 and (growth > 0.99 if "device" in options else growth < 0.2)


class Operator:
    """It takes only arrays of its own library, device and type."""

    def __init__(self, matrix, adjoint):
        self.matrix, self.adjoint, self.shape = matrix, adjoint, tuple(matrix.shape)

    def matvec(self, x):
        assert type(x) is type(self.matrix)
        return self.matrix @ x

    def rmatvec(self, z):
        return self.adjoint @ z


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("matrix", ["gaussian", "complex"])
def test_an_operator_is_given_arrays_like_y(put, matrix, declared):
    A, y, x = Recipe(120, 300, 10, matrix=matrix, single=True).make()
    operator, y = Operator(put(A), put(A.conj().T)), put(y.astype(A.dtype))
    if declared:
        operator.dtype = operator.matrix.dtype
    result = mpiamp.solve(operator, y)
    assert type(result.x) is type(y) and result.x.device == y.device
    np.testing.assert_allclose(to_host(result.x), x, atol=1e-4)
    with pytest.raises(mpiamp.InputError, match="library and the device of y"):
        mpiamp.solve(operator, to_host(y))


def test_an_operator_of_the_host_takes_a_y_from_a_device(put):
    A, y, x = Recipe(60, 100, 5).make()
    np.testing.assert_allclose(to_host(mpiamp.solve(aslinearoperator(A), put(y)).x), x, atol=1e-6)


def test_bad_entries_are_named(put):
    A, y, _ = Recipe(30, 50, 3).make()
    with pytest.raises(mpiamp.InputError, match="two dimensions"):
        mpiamp.solve(put(A[0]), y)
    A[4, 7] = np.nan
    with pytest.raises(mpiamp.InputError, match="nan at row 4, column 7"):
        mpiamp.solve(put(A), y)


def test_a_checkpoint_from_the_host_goes_on_on_a_device(put, tmp_path):
    A, y, _ = Recipe(120, 300, 10, snr_db=20).make()
    options = {"method": "mp-amp", "checkpoint": tmp_path / "state.h5"}
    mpiamp.solve(put(A), y, max_iterations=3, device="cpu", **options)
    wanted = mpiamp.solve(A, y, method="mp-amp")
    np.testing.assert_allclose(to_host(mpiamp.solve(put(A), y, **options).x), wanted.x, atol=1e-6)


class NoGpu(RuntimeError):
    pass


def pretend_gpus(monkeypatch, free):
    """A CuPy that knows of GPUs with so many bytes free, and can do nothing else."""

    class Device:
        def __init__(self, number):
            self.number, self.pci_bus_id = number, f"bus {number}"

        def __enter__(self):
            return self

        def __exit__(self, *failure):
            pass

    def count():
        if not free:
            raise NoGpu("cudaErrorNoDevice")
        return len(free)

    runtime = SimpleNamespace(
        getDeviceCount=count,
        getDeviceProperties=lambda number: {"name": b"Imaginary"},
        memGetInfo=lambda: (min(free), 0),
        CUDARuntimeError=NoGpu,
    )
    cupy = SimpleNamespace(cuda=SimpleNamespace(runtime=runtime, Device=Device))
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    monkeypatch.setitem(sys.modules, "cupy", cupy)


def test_ranks_take_the_gpus_in_turn_and_those_that_share_one_must_fit_together(monkeypatch):
    pretend_gpus(monkeypatch, [10e9, 10e9])
    assert on_threads(3, lambda world: claim_gpu(4 * 10**9, world)) == [0, 1, 0]
    assert on_threads(2, lambda world: claim_gpu(9 * 10**9, world)) == [0, 1]
    with pytest.raises(mpiamp.InputError, match=r"11 GB on GPU 0 .* only 10 GB is free"):
        on_threads(3, lambda world: claim_gpu(5 * 10**9, world))


def test_what_the_device_cuda_lacks_is_named(monkeypatch):
    A, y, _ = Recipe(30, 50, 3).make()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(SetupError, match=r"needs CuPy.*mpiamp\[cuda12\]"):
        mpiamp.solve(A, y, device="cuda")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pretend_gpus(monkeypatch, [])
    with pytest.raises(SetupError, match=r"needs a GPU.*CUDA_VISIBLE_DEVICES is ''"):
        mpiamp.solve(A, y, device="cuda")
    pretend_gpus(monkeypatch, [1e6])
    with pytest.raises(mpiamp.InputError, match="only 1 MB is free"):
        mpiamp.solve(A, y, device="cuda")
    for other in (sparse.csr_array(A), aslinearoperator(A)):
        with pytest.raises(mpiamp.InputError, match="takes a dense A"):
            mpiamp.solve(other, y, device="cuda")
    with pytest.raises(mpiamp.InputError, match="one of cpu, cuda"):
        mpiamp.solve(A, y, device="gpu")


def test_the_commands_know_of_gpus(monkeypatch, capsys, tmp_path):
    def run(*words):
        return main(list(map(str, words))), *capsys.readouterr()

    pretend_gpus(monkeypatch, [])
    assert "none: the device cuda needs a GPU" in run("info")[1]
    code, _, message = run("solve", tmp_path / "not even opened.npz", "--device", "cuda")
    assert code == 2 and "needs a GPU" in message
    pretend_gpus(monkeypatch, [80e9])
    assert "GPU 0 (Imaginary, 80 GB free)" in run("info")[1]
    host, gpu = (
        json.loads(run("plan", "--json", "--device", each)[1])["per_rank"]["rows"] for each in ("cpu", "cuda")
    )
    assert host["gpu_bytes"] == 0 and gpu["block_bytes"] < gpu["gpu_bytes"] < 1.3 * gpu["block_bytes"] + 1e9
    assert gpu["seconds"] < host["seconds"]
