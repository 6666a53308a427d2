"""The CUDA kernels, against NumPy in double precision. They need CuPy and a GPU."""

import json

import numpy as np
import pytest

import mpiamp
from mpiamp.cli import main
from mpiamp.operators.compact import COPY_ERROR
from mpiamp.operators.cuda import CudaBlock
from mpiamp.problem.inputs import as_block
from mpiamp.synthetic import Recipe

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.skipif(not cupy.cuda.is_available(), reason="there is no GPU")

SHAPES = [(1, 7), (3, 1), (131, 33), (997, 641), (530, 9001), (60, 12_288), (49, 31_003), (70_001, 6)]


def error(found, wanted):
    return np.linalg.norm(found - wanted) / (np.linalg.norm(wanted) or 1)


def check_products(block, A, tolerance):
    random = np.random.default_rng(1)
    for stack in ((), (2,), (11,)):
        x, z = (random.standard_normal((*stack, length)) for length in A.shape[::-1])
        residual, back = block.row_sweep(x, z)
        assert error(residual, z - x @ A.T) < tolerance and error(back, (z - x @ A.T) @ A) < tolerance
        assert error(block.forward(x), x @ A.T) < tolerance and error(block.adjoint(z), z @ A) < tolerance
        np.testing.assert_array_equal(block.row_sweep(x, z)[1], back)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32", "int8"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_kernels_on_a_part_of_a_larger_array(shape, dtype, order):
    (m, n), random = shape, np.random.default_rng(0)
    A = np.asarray(20 * random.standard_normal(shape) + 3, dtype).astype(float)
    around = cupy.full((m + 2, n + 2), 99 if dtype == "int8" else np.nan, dtype, order)
    around[1:-1, 1:-1] = cupy.asarray(A)
    block, y = as_block(around[1:-1, 1:-1]), random.standard_normal(m)
    assert isinstance(block, CudaBlock)
    check_products(block, A, 1e-13)
    for found, wanted in zip(block.survey(y), (A.mean(axis=0), m * A.var(axis=0), y @ A), strict=True):
        assert error(found, wanted) < 1e-12


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape[0] > 48])
def test_the_compact_copy(shape, dtype, order):
    A = np.asarray(
        np.random.default_rng(0).standard_normal(shape) * np.geomspace(1e-3, 1e3, shape[1]), dtype, order
    )
    survey, copy = as_block(cupy.asarray(A)).compacted(np.ones(len(A)), 0, lambda sums: sums)
    levels, variance = copy.entries.get().astype(float), A.var(axis=0, dtype=float)
    assert np.abs(levels - np.clip(A * copy.gain, -127, 127)).max() < 0.5001
    wanted = np.sum((levels / copy.gain - A) ** 2 / variance)
    assert copy.error(survey.spread / len(A)) == pytest.approx(wanted, rel=1e-3)
    assert wanted < COPY_ERROR**2 * A.size
    check_products(copy, levels, 1e-5)
    check_products(copy.rows(slice(5, 42)), levels[5:42], 1e-5)


@pytest.mark.parametrize("split", ["rows", "columns"])
@pytest.mark.parametrize("snr_db", [None, 20])
@pytest.mark.parametrize("matrix", ["gaussian", "complex", "binary", "correlated"])
def test_a_large_matrix_is_uploaded_and_solved_as_on_the_host(matrix, snr_db, split):
    A, y, x = Recipe(1201, 3601, 60, snr_db=snr_db, matrix=matrix, single=True).make(split=split)
    wanted, result = (mpiamp.solve(A, y, device=device, true_x=x) for device in ("cpu", "cuda"))
    assert isinstance(result.x, np.ndarray) and result.converged
    assert result.nmse < max(1.1 * wanted.nmse, 1e-10)


def test_a_file_is_solved_on_the_gpu(tmp_path, capsys):
    A, y, x = Recipe(1200, 3600, 60).make()
    np.savez(tmp_path / "problem.npz", A=A, y=y, x=x)
    assert main(["solve", str(tmp_path / "problem.npz"), "--device", "cuda", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nmse"] < 1e-20


def test_an_operator_of_pylops():
    pylops = pytest.importorskip("pylops")
    A, y, x = Recipe(300, 1024, 20).make()
    operator = pylops.MatrixMult(cupy.asarray(A)) @ pylops.Flip(1024)
    assert error(mpiamp.solve(operator, cupy.asarray(y)).x.get(), x[::-1]) < 1e-8
