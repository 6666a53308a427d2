"""Blocks that stay in their file, and the memory budget."""

import math
import re
from functools import partial

import numpy as np
import pytest
from cohorts import linked_genotypes, write_bed, write_pgen
from thread_ranks import on_ranks

import mpiamp
from mpiamp.api import solve_block
from mpiamp.io.sources.cohort import Cohort, CohortFiles
from mpiamp.machine import budget, memory
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.gram import GramTerms, Offset
from mpiamp.operators.standardised import Standardised
from mpiamp.operators.streamed import StreamedBlock, mapping_of
from mpiamp.parallel.thread_world import on_threads
from mpiamp.parallel.world import World
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe


def streamed(A, order="C"):
    """`read` counts the entries that it has read."""

    def read(rows, columns):
        block.read += A[rows, columns].size
        return DenseBlock(np.array(A[rows, columns], order=order))

    block = StreamedBlock(read, A.shape, A.dtype, order == "C", A.nbytes)
    block.read = 0
    return block


@pytest.fixture(autouse=True)
def small_pieces():
    with memory.limited(memory.Limit(piece_bytes=1500)):
        yield


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [float, np.float32, complex, np.int8])
def test_a_streamed_block_is_its_matrix(order, dtype):
    random = np.random.default_rng(0)
    A = 20 * random.standard_normal((53, 71)) + 7
    A = (A + 9j * random.standard_normal(A.shape) if dtype is complex else A).astype(dtype)
    block, exact = streamed(A, order), A.astype(np.result_type(A, float))
    x, z, weights = random.standard_normal((2, 71)), random.standard_normal(53), random.random(53)
    index, close = np.array([70, 3, 4, 5, 3, 40]), np.testing.assert_allclose

    close(block.forward(x), x @ exact.T, 1e-10)
    close(block.adjoint(z), z @ exact.conj(), 1e-10)
    close(block.row_sweep(x[0], z)[1], (z - exact @ x[0]) @ exact.conj(), 1e-10)
    close(block.survey(z), [exact.mean(0), 53 * exact.var(0), z @ exact.conj()], 1e-6)
    close(block.energies(weights), weights @ abs(exact) ** 2, 1e-6)
    close(block.panel(slice(1, None, 7), index), A[1::7, index])
    close(block.rows(slice(10, 30)).forward(x), x @ exact[10:30].T, 1e-10)
    centred = (exact - x[0])[:, 20:31]
    gram = block.gram(slice(20, 31), None, GramTerms(weights, Offset(np.ones((53, 1)), x[:1])))
    close(gram, centred.conj().T * weights @ centred, 1e-10)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("snr_db", [None, 20, 50])
def test_with_the_compact_copy_four_passes_give_the_same_error(order, snr_db):
    A, y, x = Recipe(1000, 2500, sparsity=150, snr_db=snr_db).make()
    with memory.limited(memory.Limit(piece_bytes=2e6)):
        result = solve_block(block := streamed(A, order), y, World(), None, Settings(), x)
    assert result.converged and result.details["compact"]
    assert result.nmse < 1.03 * mpiamp.solve(A, y, true_x=x).nmse + 1e-24
    assert block.read < 4.15 * A.size  # Some 110 rows are sampled too.


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("names", "passes"), [("weights", 4), ("counts", 4), ("weights covariates", 6)])
def test_adjusted_rows_keep_the_compact_copy_and_the_single_pass(order, names, passes):
    (A, y, x), random = Recipe(1000, 2500, sparsity=100, snr_db=20).make(), np.random.default_rng(0)
    given = {"weights": random.uniform(0.5, 2, 1000), "counts": 1 * (random.random(1000) < 0.9)}
    given["covariates"] = random.standard_normal((1000, 2))
    options = {name: given[name] for name in names.split()}
    with memory.limited(memory.Limit(piece_bytes=2e6)):
        result = solve_block(block := streamed(A, order), y, World(), None, Settings(**options), x)
    assert result.converged and result.details["compact"]
    assert result.nmse < 1.03 * mpiamp.solve(A, y, true_x=x, compact=False, **options).nmse
    assert block.read < (passes + 0.5) * A.size


def test_the_copy_gives_way_to_gathered_columns(monkeypatch):
    A = np.random.default_rng(0).standard_normal((100, 400))
    block, x, index = streamed(A), np.ones(400), np.arange(0, 80, 2)
    copy = block.compacted(np.ones(100), 0, np.asarray)[1]
    monkeypatch.setattr(memory, "spare", lambda: 41_000 - copy.nbytes)
    assert not block.columns(np.arange(0, 400, 2)).dense and copy.nbytes == A.size
    assert np.array_equal(block.columns(index).entries, A[:, index]) and not copy.nbytes
    np.testing.assert_allclose(copy.row_sweep(x / copy.gain, np.zeros(100))[1], -copy.gain * (A.T @ A @ x))


def test_the_copy_gives_way_once_the_budget_is_passed(monkeypatch):
    block = streamed(np.random.default_rng(0).standard_normal((100, 400)))
    copy = block.compacted(np.ones(100), 0, np.asarray)[1]
    for spare, held in (-1e4, 40_000), (-1e6, 0):
        monkeypatch.setattr(memory, "spare", lambda spare=spare: spare)
        block.adjoint(np.ones(100))
        assert copy.nbytes == held


def test_columns_in_small_parts_share_a_pass():
    A, index = np.random.default_rng(0).standard_normal((30, 400)), np.arange(399, 0, -4)
    parts, stacks = zip(
        *Standardised(block := streamed(A), np.full(400, 2.0), None).column_stacks(index), strict=True
    )
    assert np.array_equal(np.concatenate(parts), index) and block.read <= A.size
    np.testing.assert_allclose(np.vstack(stacks), 2 * A.T[index])


@pytest.mark.parametrize(
    ("split", "options"),
    [("rows", {"intercept": True}), ("columns", {"penalty": 0.05}), ("rows", {"method": "async-amp"})],
)
def test_streamed_blocks_on_ranks(split, options):
    A, y, x = Recipe(200, 400, sparsity=12, snr_db=30).make()
    with memory.limited(memory.Limit(piece_bytes=1e5)):
        found = on_ranks(A, y, split, streamed, **options).x
    assert np.linalg.norm(found - on_ranks(A, y, split, **options).x) < 5e-3 * np.linalg.norm(x)


def test_a_map_is_streamed_only_if_it_does_not_fit(tmp_path, monkeypatch):
    A, y, x = Recipe(400, 4000, sparsity=20).make()
    np.save(tmp_path / "A.npy", A.T.copy())
    mapped, made = np.load(tmp_path / "A.npy", mmap_mode="r").T, []
    of_map = StreamedBlock.of_map
    monkeypatch.setattr(StreamedBlock, "of_map", lambda *given: made.append(1) or of_map(*given))
    monkeypatch.setattr(memory, "rss", lambda: 60e6)
    with pytest.raises(mpiamp.InputError, match="too little") as refusal:
        mpiamp.solve(mapped, y, memory="10M")
    least = re.search(r"at least (\S+)", str(refusal.value))[1]
    for size, count in ((None, 0), ("1G", 0), (budget.in_bytes(least) - 4e6, 1)):
        assert mpiamp.solve(mapped, y, memory=size, true_x=x).nmse < 1e-20 and len(made) == count


def test_a_map_with_private_changes_is_not_streamed(tmp_path):
    np.save(tmp_path / "A.npy", np.eye(3))
    assert mapping_of(np.asarray(np.load(tmp_path / "A.npy", mmap_mode="r+"))[1:])
    assert not mapping_of(np.load(tmp_path / "A.npy", mmap_mode="c"))
    assert not mapping_of(np.load(tmp_path / "A.npy", mmap_mode="r") + 1)


def test_sizes():
    sizes = {"700M": 7e8, "30g": 3e10, "1.5 GB": 1.5e9, "2GiB": 2**31, 4e9: 4e9, 1e16: 1e16, "12345": 12345}
    assert {size: budget.in_bytes(size) for size in sizes} == sizes
    for size in ("", "lots", "-1G", "1,5G", math.nan, True):
        with pytest.raises(mpiamp.InputError, match="such as 700M"):
            budget.in_bytes(size)


@pytest.mark.parametrize(("write", "split"), [(write_bed, "rows"), (write_pgen, "columns")])
def test_a_cohort_in_its_file_is_the_one_in_memory(tmp_path, write, split):
    random, stem = np.random.default_rng(0), tmp_path / "c"
    counts = np.where(random.random((150, 90)) < 0.03, np.nan, linked_genotypes(150, 90))
    y = np.nan_to_num(counts[:, 10]) + 0.5 * random.standard_normal(150)
    samples, variants = [f"f {i} 0 0 0 {y[i]}" for i in range(150)], [f"1 v{j} 0 {j} A C" for j in range(90)]
    write(stem, counts if write is write_bed else 0.9 * counts, samples, variants)
    files = CohortFiles(f"{stem}.{write.__name__[6:]}", None, [], None, None, None, None, None)

    def solved(in_file, world):
        A, y, _ = Cohort(files, False, world).load(split, in_file)
        assert A.in_file == in_file
        return solve_block(A, y, world, split, Settings(penalty=5.0, intercept=True, tol=1e-9, threads=1)).x

    held, read = (np.concatenate(on_threads(2, partial(solved, in_file))) for in_file in (False, True))
    assert abs(held[10]) > 0.5
    np.testing.assert_allclose(read, held, atol=1e-6)
