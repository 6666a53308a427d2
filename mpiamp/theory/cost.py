"""What a solve costs a rank in time, memory and traffic, for each engine.

Time is the bytes read over the memory bandwidth, the operations over the rate of arithmetic, and the
messages' latency and length. Work in Python or in a denoiser is counted as the operations that BLAS would do
meanwhile. The counts are those of typical runs, and jobs/benchmarks/scaling.py checks them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from mpiamp.machine.budget import INTERPRETER_BYTES, SAMPLER_BYTES, VECTORS

LEAST_COMPACTED = 16e6
"""Bytes. A smaller A stays in cache, where an 8-bit copy gains nothing."""
MANY_RANKS = 4
"""On fewer, the part of the lasso's work on a Gram matrix that one rank does alone is small."""
GPU_BANDWIDTH = 2.9e12
"""Bytes per second that a sweep reads on an H100."""
_GPU_SWEEP_OVER_READ_OF_COPY = 1.5
"""The sweep of the 8-bit copy is limited by arithmetic there."""
_GPU_LONGEST_FUSED = 10_240
"""Longer rows, and any columns, are read once for each of the two products."""
_GPU_OPERATIONS_PER_ENTRY = 400
"""The copies and the host's arithmetic for each entry of x and of y, which a sweep no longer dwarfs."""
_GPU_OTHER_BYTES = 700e6
"""CUDA's context, its libraries and the pieces that are converted."""
_SWEEP_OVER_READ_OF_COPY = 1.9
"""A sweep of the 8-bit copy takes so many times as long as reading it."""
_DENOISING = 600
"""Operations to denoise an entry of x and learn from it."""
_ITERATION = 6e6
"""Operations that Python's share of an iteration is worth."""
_PANEL_WIDTH = 64
"""That of the samplers where correlations reach over a dozen columns. Their Gram matrices grow with it."""
_LONGEST_GRAM = 10_000
"""Beyond this shorter side, VAMP and descent take conjugate gradients and proximal steps."""


class Storage(NamedTuple):
    """How an entry of A is held."""

    entry_bytes: float
    product_bytes: float
    """What could be read in the time that a product spends on it."""
    gram_operations: float
    """For each pair of entries of a row that meet in a panel's Gram matrix."""
    column_operations: float = 0.0
    """What a product spends on each column, beside its entries."""


STORAGES = {
    "float64": Storage(8, 10.4, 1.7),
    "float32": Storage(4, 5.2, 1.5),
    "dosages": Storage(1, 1.5, 1.4),
    "calls": Storage(0.25, 0.55, 0.3, column_operations=7000),
}


def sparse_storage(density: float) -> Storage:
    """A nonzero has a value and an index, and a product jumps to its place in a vector."""
    return Storage(12 * density, 80 * density, 0.0)


@dataclass(frozen=True)
class Machine:
    memory_bandwidth: float = 20e9
    """Bytes per second that one rank reads while all others read too."""
    network_bandwidth: float = 10e9
    latency: float = 2e-6
    flops: float = 40e9
    """Of one rank's matrix products in double precision."""
    has_gpus: bool = False
    """Whether each rank's block is on a GPU of its own, whose bandwidth then counts."""


class Cost(NamedTuple):
    """Of the rank with the largest block."""

    block_bytes: int
    memory_bytes: int
    traffic_bytes: int
    seconds: float
    gpu_bytes: int = 0


@dataclass(frozen=True)
class Job:
    """A problem on some ranks. The `iterations` are those of AMP."""

    shape: tuple[int, int]
    nonzeros: float
    storage: Storage
    ranks: int
    split: str
    machine: Machine
    iterations: int = 20

    @property
    def block(self) -> tuple[int, int]:
        (m, n), ranks = self.shape, self.ranks
        return (math.ceil(m / ranks), n) if self.split == "rows" else (m, math.ceil(n / ranks))

    @property
    def block_bytes(self) -> int:
        return round(math.prod(self.block) * self.storage.entry_bytes)

    @property
    def copy_bytes(self) -> int:
        large = self.storage.entry_bytes >= 4 and self.block_bytes * self.ranks >= LEAST_COMPACTED
        return math.prod(self.block) * large

    @property
    def whole_length(self) -> int:
        """Of the vectors that every rank holds whole, and that are summed."""
        return self.shape[self.split == "rows"]

    def cost(
        self,
        products: float = 0,
        copy_products: float = 0,
        read: float = 0,
        operations: float = 0,
        summed: float = 0,
        collectives: float = 0,
        held: float = 0,
    ) -> Cost:
        """Of so many products with the block and with its copy, other bytes `read`, and numbers `summed`."""
        machine, (rows, columns), copy = self.machine, self.block, self.copy_bytes * bool(copy_products)
        exact = rows * columns * self.storage.product_bytes
        read += products * exact + copy_products * (_SWEEP_OVER_READ_OF_COPY * copy or exact)
        operations += (products + copy_products) * columns * self.storage.column_operations
        # A sum over the ranks is a reduce-scatter and an all-gather.
        traffic = 16 * summed * (self.ranks - 1) / self.ranks
        seconds = read / machine.memory_bandwidth + operations / machine.flops
        seconds += collectives * math.ceil(math.log2(self.ranks)) * machine.latency
        seconds += traffic / machine.network_bandwidth
        memory = self.block_bytes + copy + held + 8 * VECTORS * (rows + columns) + INTERPRETER_BYTES
        return Cost(self.block_bytes, round(memory), round(traffic), seconds)


def iteration_cost(job: Job, inner: int = 1, message_bits: int | None = None) -> Cost:
    """Of one outer iteration of AMP."""
    (rows, columns), by_rows = job.block, job.split == "rows"
    sweeps, copy = 1 if by_rows else inner, job.copy_bytes * (not message_bits)
    summed = job.whole_length * (1 if by_rows else 2) * (message_bits or 64) / 64
    others = {"summed": summed, "collectives": 6}
    operations = sweeps * _DENOISING * job.shape[1] / job.ranks + _ITERATION
    if not job.machine.has_gpus:
        return job.cost(sweeps * (not copy), sweeps * bool(copy), operations=operations, **others)
    passes = sweeps * (1 if by_rows and columns <= _GPU_LONGEST_FUSED else 2)
    read = passes * (_GPU_SWEEP_OVER_READ_OF_COPY * copy or job.block_bytes)
    operations += sweeps * _GPU_OPERATIONS_PER_ENTRY * (rows + columns)
    cost = job.cost(read=read, operations=operations, **others)
    return cost._replace(gpu_bytes=round(job.block_bytes + copy + _GPU_OTHER_BYTES))


def _amp(job: Job, iterations: float | None = None) -> Cost:
    """The first pass, which also writes the copy, two anchors, the residual, and the iterations."""
    one, count = iteration_cost(job), iterations or job.iterations
    rest = job.cost(products=5, read=8 * job.copy_bytes, summed=5 * job.whole_length, collectives=50)
    return one._replace(
        traffic_bytes=round(count * one.traffic_bytes + rest.traffic_bytes),
        seconds=count * one.seconds + rest.seconds,
    )


def _async_amp(job: Job) -> Cost:
    """Old news costs iterations, and every rank denoises all of x."""
    count, n = 2 * job.iterations, job.shape[1]
    cost, denoising = _amp(job, count), job.cost(operations=count * _DENOISING * n)
    return cost._replace(seconds=cost.seconds + denoising.seconds, memory_bytes=cost.memory_bytes + 100 * n)


def _stoiht(job: Job) -> Cost:
    """Some 25 passes in all, by blocks of as many rows as x has nonzeros."""
    count, n = 25 * max(job.block[0] / job.nonzeros, 1), job.shape[1]
    operations = count * (_ITERATION + _DENOISING * n)
    return job.cost(12, 25, operations=operations, summed=count * 2 * n, collectives=count, held=200 * n)


def _pursuit(job: Job) -> Cost:
    """Ten rounds, each of a pass and a few steps of least squares. A wide A is dealt out by columns first."""
    moves = job.split == "rows" and job.ranks > 1 and 2 * job.shape[0] <= job.shape[1]
    job = replace(job, split="columns") if moves else job
    return job.cost(
        products=20 + 200 * job.nonzeros / job.shape[1] + 20 * moves,
        operations=8000 * sum(job.block),
        summed=20 * job.whole_length + moves * job.block_bytes / 12,
        collectives=350,
        held=3 * moves * job.block_bytes,
    )


def _lasso(job: Job) -> Cost:
    """Ten passes, and descent on a working set: by its Gram matrix, or on many ranks by proximal steps."""
    (m, n), ranks = job.shape, job.ranks
    size = min(2.5 * job.nonzeros, m, n)
    entries = m * size / ranks
    if ranks >= MANY_RANKS:
        summed = 12 * job.whole_length + 130 * (size if job.split == "rows" else m)
        shares = {"read": 1200 * entries, "held": 8 * entries}
        return job.cost(12, operations=500 * _ITERATION, summed=summed, collectives=400, **shares)
    return job.cost(
        products=12,
        read=500 * size**2 + 200 * entries,
        operations=2.5 * entries * size,
        summed=12 * job.whole_length + size**2 / 2 + entries * (job.split == "columns"),
        collectives=300,
        held=8 * (2 * size**2 + entries),
    )


def _vamp(job: Job) -> Cost:
    """Every rank holds the Gram matrix of the shorter side, and has a share in its tridiagonal form."""
    short, long = sorted(job.shape)
    if short > _LONGEST_GRAM:
        return job.cost(products=2000, summed=1000 * job.whole_length, collectives=3000)
    gathered = short * long * ((job.split == "rows") == (job.shape[0] == short)) / job.ranks
    return job.cost(
        products=100,
        read=600 * short**2 / job.ranks,
        operations=(1.2 * short**2 * long + 5 * short**3) / job.ranks,
        summed=2 * short**2 + gathered / 2 + 50 * job.whole_length,
        collectives=600 + short,
        held=(8 + 4 / job.ranks) * short**2,
    )


def _descent(job: Job) -> Cost:
    """Five folds, each with a path of penalties and a ridge regression."""
    short, long = sorted(job.shape)
    if short > _LONGEST_GRAM:
        return job.cost(products=20_000, summed=10_000 * job.whole_length, collectives=30_000)
    return job.cost(
        products=200,
        operations=25 * short**2 * long / job.ranks + 50 * short**3,
        summed=50 * short**2,
        collectives=3000,
        held=60 * short**2,
    )


def _sampler(job: Job, products: float, sampling: float, summed: float, collectives: float) -> Cost:
    """With the Gram matrices of two cuts into panels, and so many operations for each column of the block."""
    (rows, columns), n, by_rows = job.block, job.shape[1], job.split == "rows"
    gram_entries = 2 * _PANEL_WIDTH
    return job.cost(
        products=products / 3,
        copy_products=2 * products / 3,
        operations=columns * (rows * gram_entries * job.storage.gram_operations + sampling + 3e5),
        summed=summed + by_rows * n * (gram_entries + 30),
        collectives=collectives + by_rows * 2 * n / _PANEL_WIDTH,
        held=4 * gram_entries * n / job.ranks + SAMPLER_BYTES * columns,
    )


def _gibbs_amp(job: Job) -> Cost:
    """A dozen iterations of two products and 16 sweeps, after the products that choose the panels."""
    sampling = 6.5e5 * job.shape[1] / job.ranks / job.block[1]
    return _sampler(job, 65, sampling, 60 * job.whole_length, 400)


def _gibbs(job: Job) -> Cost:
    """A hundred sweeps of four chains, in which the ranks meet at every panel."""
    (m, n), by_rows = job.shape, job.split == "rows"
    turns, panels = 1 if by_rows else job.ranks, 100 * n / _PANEL_WIDTH
    summed = panels * 4 * (_PANEL_WIDTH if by_rows else m / job.block[1] * _PANEL_WIDTH)
    return _sampler(job, 1000 * turns, 5e7 * turns, summed, 6 * panels)


ENGINES: dict[str, Callable[[Job], Cost]] = {
    "amp": _amp,
    "async-amp": _async_amp,
    "stoiht": _stoiht,
    "pursuit": _pursuit,
    "lasso": _lasso,
    "vamp": _vamp,
    "descent": _descent,
    "gibbs-amp": _gibbs_amp,
    "gibbs": _gibbs,
}
"""The cost of a whole solve by each."""
