"""A real block on an NVIDIA GPU, swept in one pass, and its 8-bit copy. The kernels are in cuda.cu."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpiamp import devices
from mpiamp.arrays import Array
from mpiamp.errors import SetupError
from mpiamp.machine import gpus
from mpiamp.operators import compact
from mpiamp.operators.array_api import ArrayBlock
from mpiamp.operators.block import CompactCopy, Products, RowSubset, Survey, Total

_WARP = 32
_ALIGNMENT = 16
"""Each line of the 8-bit copy starts at a multiple of so many bytes."""
_SURVEY_THREADS = 256
_SURVEY_BLOCKS = 16
"""For each multiprocessor: enough that the last ones leave it idle only briefly."""
_C_TYPES = {"float64": "double", "float32": "float", "int8": "signed char"}
_MOST_PASSES = {8: 2, 4: 5, 1: 10}
"""By the bytes of an entry, the most vectors for which a pass each beats a product of matrices."""


class _Tiling(NamedTuple):
    """The template arguments of `sweep`, which fuses lines of up to threads * loads * width entries."""

    entry: str
    sums: str
    threads: int
    loads: int
    width: int
    lines: int


class _Launch(NamedTuple):
    kernel: Any
    grid: tuple[int, int]
    """The blocks that share out the lines, and the segments into which a line is cut."""
    threads: int
    shared_bytes: int


_TILINGS = {name: _Tiling(entry, "double", 512, 24, 1, 1) for name, entry in _C_TYPES.items()}
_TILING_OF_COPY = _Tiling("Level", "float", 512, 5, 4, 4)
"""These were the fastest on an H100 of those whose arrays fit in the registers."""


def block_on_device(array: Any) -> ArrayBlock:
    """The block of a foreign array. CuPy, if it is installed, reads another library's GPU memory in place."""
    entries = devices.plain(array)
    if devices.on_cuda(entries) and str(entries.dtype).rpartition(".")[2] in _C_TYPES:
        with suppress(SetupError):
            entries = gpus.load_cupy().from_dlpack(entries)
            if entries.itemsize in entries.strides and min(entries.strides) > 0:
                return CudaBlock(entries)
    return ArrayBlock(entries)


def uploaded(entries: Array, gpu: int) -> ArrayBlock:
    """The block of a copy of those entries on that GPU."""
    cupy = gpus.load_cupy()
    with cupy.cuda.Device(gpu):
        # `asarray` would keep a second copy in the host's pinned memory.
        copy = cupy.empty(
            entries.shape, entries.dtype, "C" if entries.strides[1] == entries.itemsize else "F"
        )
        copy.set(entries)
        return block_on_device(copy)


class CudaBlock(ArrayBlock):
    """A CuPy array of float64, float32 or int8 with one contiguous axis."""

    def __init__(self, entries: Any, device: devices.Device | None = None) -> None:
        super().__init__(entries, device)
        self._cupy, self._tiling = gpus.load_cupy(), _TILINGS[entries.dtype.name]
        self._by_rows = entries.strides[1] == entries.itemsize
        self.natural_split = "rows" if self._by_rows else "columns"
        self._lines = entries if self._by_rows else entries.T
        self._matrix = self._lines.data.ptr, *self._lines.shape, _stride(self._lines)

    def survey(self, y: Array) -> Survey:
        return super().survey(y) if 0 in self.shape else self._surveyed(y, None)[0]

    def compacts(self, neighbours: int) -> bool:
        if self.entries.itemsize == 1 or 0 in self.shape:
            return False
        with self.device.active(), suppress(MemoryError):
            self._levels()  # CuPy's pool keeps this memory, so ranks that share a GPU cannot count on it too.
            return bool(self._cupy.cuda.runtime.memGetInfo()[0] >= neighbours * gpus.WORKSPACE_BYTES)
        return False

    def compacted(self, y: Array, first_row: int, total: Total) -> tuple[Survey, CompactCopy]:
        with self.device.active():
            copy = _Copy(self._levels(), self.device)
        count = min(max(compact.SAMPLE_ROWS - first_row, 0), self.shape[0])
        sample = CudaBlock(self.entries[:count], self.device).survey(np.zeros(count))
        power = total(sample.spread + count * sample.mean**2) / compact.SAMPLE_ROWS
        copy.gain = compact.gain_for(power)
        survey, copy.squared_errors = self._surveyed(y, copy)
        return survey, copy

    def _levels(self) -> Any:
        """Room for the copy. Its lines are padded, so that several entries can be read at a time."""
        count, length = self._lines.shape
        lines = self._cupy.empty((count, -(-length // _ALIGNMENT) * _ALIGNMENT), np.int8)[:, :length]
        return lines if self._by_rows else lines.T

    def _surveyed(self, y: Array, copy: _Copy | None) -> tuple[Survey, Array]:
        """Also fills the copy, and gives the squared error of each of its columns."""
        (m, n), cupy, fused = self.shape, self._cupy, y.ndim == 1 and y.dtype.kind != "c"
        across = -(-n * (1 if self._by_rows else _WARP) // _SURVEY_THREADS)
        with self.device.active():
            down = max(min(_SURVEY_BLOCKS * _processors(self.device.place.id) // across, m // _WARP), 1)
            parts = cupy.empty((down, 4 * n))
            name = f"survey<{_C_TYPES[self.entries.dtype.name]}, {str(self._by_rows).lower()}>"
            filled = (
                (0, 0, 0) if copy is None else (cupy.asarray(copy.gain), copy._lines, _stride(copy._lines))
            )
            weights = cupy.asarray(y if fused else np.zeros(m), float)
            _kernel(name)(
                (across, down),
                (_SURVEY_THREADS,),
                (self._lines, m, n, _stride(self._lines), weights, *filled, parts),
            )
            first, second, correlation, errors = parts.sum(axis=0).get().reshape(4, n)
            pivot = self.entries[0].get()
        spread = np.maximum(second - first**2 / m, 0)
        return Survey(pivot + first / m, spread, correlation if fused else self.adjoint(y)), errors

    def _sweep(self, x: Array | None, target: Array | None, height: int) -> tuple[Array, Array]:
        if height > _MOST_PASSES[self.entries.itemsize]:
            return super()._sweep(x, target, height)
        if x is not None and target is not None:
            if self._by_rows and self._launch(True, True).grid[1] == 1:
                return self._passes(x, target, height)
            z = target - self._sweep(x, None, height)[0]
            return z, self._sweep(None, z, height)[1]
        return self._passes(x, target, height) if self._by_rows else self._passes(target, x, height)[::-1]

    def _launch(self, dots: bool, combine: bool) -> _Launch:
        return _launch(self.device.place.id, self._tiling, *self._lines.shape, dots, combine)

    def _passes(self, vectors: Array | None, targets: Array | None, height: int) -> tuple[Array, Array]:
        """The residuals and the sums of the kernel `sweep`, from a pass for each vector of the stacks.

        They take the places of the targets and the vectors in pinned memory, so the host waits only once.
        """
        cuda, (count, length) = self._cupy.cuda, self._lines.shape
        launch, stream = self._launch(vectors is not None, targets is not None), cuda.get_current_stream()
        (blocks, segments), nbytes = launch.grid, 8 * height * (length + count)
        pinned = cuda.alloc_pinned_memory(nbytes)
        along = np.ndarray((height, length), float, pinned)
        across = np.ndarray((height, count), float, pinned, along.nbytes)
        along[:], across[:] = 0 if vectors is None else vectors, 0 if targets is None else targets
        memory = cuda.alloc(nbytes + 8 * (segments * count + blocks * length))
        memory.copy_from_host_async(pinned.ptr, nbytes, stream)
        residuals, sums = memory.ptr + nbytes, memory.ptr + nbytes + 8 * segments * count
        for k in range(height):
            vector, target = 8 * k * length, along.nbytes + 8 * k * count
            arguments = (*self._matrix, memory.ptr + vector, memory.ptr + target, residuals, sums)
            launch.kernel(launch.grid, (launch.threads,), arguments, shared_mem=launch.shared_bytes)
            if vectors is not None:
                _add_up(residuals, segments, count, pinned.ptr + target)
            if targets is not None:
                _add_up(sums, blocks, length, pinned.ptr + vector)
        stream.synchronize()
        return across, along


class _Copy(CudaBlock, CompactCopy):
    """round(A diag(gain)) as int8. Its sums are in single precision."""

    squared_errors: Array

    def __init__(self, entries: Any, device: devices.Device | None = None) -> None:
        super().__init__(entries, device)
        self._tiling = _TILING_OF_COPY

    def rows(self, rows: slice) -> Products:
        """A part of a column need not be aligned."""
        return super().rows(rows) if self._by_rows else RowSubset(self, rows)

    def joined(self, join: Callable[[Array], Array]) -> CompactCopy:
        raise NotImplementedError("ranks share rows in the host's memory only")

    def error(self, variance: Array) -> float:
        live = variance > 0
        return float(np.sum(self.squared_errors[live] / (self.gain**2 * variance)[live]))


@lru_cache(maxsize=256)
def _launch(gpu: int, tiling: _Tiling, count: int, length: int, dots: bool, combine: bool) -> _Launch:
    """As many blocks as run at once, each with as many warps as a segment needs."""
    cupy, per_warp = gpus.load_cupy(), _WARP * tiling.loads * tiling.width
    kernel = _kernel(f"sweep<{', '.join(map(str, (*tiling, int(dots), int(combine))))}>")
    bytes_per_warp = per_warp * (8 if tiling.sums == "double" else 4)
    room = cupy.cuda.Device(gpu).attributes["MaxSharedMemoryPerBlockOptin"] - kernel.shared_size_bytes
    kernel.max_dynamic_shared_size_bytes = room
    needed = -(-length // per_warp)
    segments = -(-needed // min(tiling.threads // _WARP, room // bytes_per_warp))
    warps = -(-needed // segments)
    shared = warps * bytes_per_warp * dots
    resident = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
        kernel.kernel.ptr, _WARP * warps, shared
    )
    blocks = max(min(resident * _processors(gpu) // segments, count), 1)
    return _Launch(kernel, (blocks, segments), _WARP * warps, shared)


def _add_up(parts: int, count: int, length: int, out: int) -> None:
    _kernel("add_up")((-(-length // _WARP),), (_WARP, min(count, _WARP)), (parts, count, length, out))


def _stride(lines: Any) -> int:
    return int(lines.strides[0] // lines.itemsize)


@cache
def _processors(gpu: int) -> int:
    return int(gpus.load_cupy().cuda.Device(gpu).attributes["MultiProcessorCount"])


@cache
def _kernel(name: str) -> Any:
    """CuPy keeps what it has compiled on disk."""
    code = Path(__file__).with_suffix(".cu").read_text()
    return (
        gpus.load_cupy()
        .RawModule(code=code, options=("-std=c++17",), name_expressions=[name])
        .get_function(name)
    )
