"""Loading one rank's block from a warm file, against a plain read of as many bytes into a new array.

    python jobs/benchmarks/loading.py [--rows 10000 --cols 25000 --ranks 2] [--folder DIR]

The files (three of 2 GB by default) go to a temporary folder, or to --folder, where they are kept for reuse.
Each layout's peak memory is measured in a fresh process.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import h5py
import numpy as np

from mpiamp.io.problems import write_problem
from mpiamp.io.sources.problem_source import open_problem
from mpiamp.parallel.world import World
from mpiamp.result import Split

LAYOUTS = {"npy": "A.npy", "contiguous": "contiguous.h5", "chunked": "chunked.h5"}


class LastOf(World):
    """The last rank of several, with nobody to wait for."""

    def __init__(self, size: int) -> None:
        self.rank, self.size = size - 1, size


def panels(shape: tuple[int, int], dtype: np.dtype) -> Iterator[tuple[int, np.ndarray]]:
    panel = np.random.default_rng(0).standard_normal((256, shape[1])).astype(dtype)
    for first in range(0, shape[0], len(panel)):
        yield first, panel[: shape[0] - first]


def write(path: Path, shape: tuple[int, int], dtype: np.dtype) -> None:
    if path.name == LAYOUTS["chunked"]:
        tiles = ((first, 0, panel) for first, panel in panels(shape, dtype))
        write_problem(str(path), shape, dtype, tiles, dict, World(), {})
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            A = file.create_dataset("A", shape, dtype)
            for first, panel in panels(shape, dtype):
                A[first : first + len(panel)] = panel
    else:
        with open(path, "wb") as stream:
            header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)
            for _, panel in panels(shape, dtype):
                stream.write(panel.data)


def load(path: Path, split: Split, ranks: int) -> np.ndarray:
    return open_problem(str(path), str(path.with_name("y.npy")), None, LastOf(ranks)).load(split)[0]


def plain_read(path: Path, nbytes: int) -> np.ndarray:
    return np.fromfile(path, np.uint8, nbytes, offset=path.stat().st_size - nbytes)


def seconds(action: Callable[[], np.ndarray]) -> float:
    started = time.perf_counter()
    kept = action()
    elapsed = time.perf_counter() - started
    del kept
    return elapsed


def memory_beside_block(path: Path, split: Split, ranks: int) -> int:
    """Peak resident bytes, less the block's. Linux only."""
    block = load(path, split, ranks)
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0]) - block.nbytes


def compare(path: Path, split: Split, ranks: int, repeats: int) -> str:
    nbytes = load(path, split, ranks).nbytes
    times = [
        (seconds(lambda: plain_read(path, nbytes)), seconds(lambda: load(path, split, ranks)))
        for _ in range(repeats)
    ]
    plain, ours = np.min(times, axis=0)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        extra = pool.apply(memory_beside_block, (path, split, ranks))
    return f"{nbytes / 1e6:9.0f} {plain:8.3f} {ours:8.3f} {ours / plain:6.2f} {extra / 1e6:14.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--cols", type=int, default=25_000)
    parser.add_argument("--dtype", default="float64", choices=("float64", "float32", "int8"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)) / f"{arguments.rows}x{arguments.cols}-{arguments.dtype}"
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / "y.npy", np.ones(arguments.rows))
        print("layout      split     block MB  plain s   load s  ratio  peak-block MB")
        for layout in arguments.layouts:
            path = folder / LAYOUTS[layout]
            if not path.exists():
                write(path, (arguments.rows, arguments.cols), np.dtype(arguments.dtype))
            for split in ("rows", "columns"):
                figures = compare(path, split, arguments.ranks, arguments.repeats)
                print(f"{layout:11} {split:8} {figures}", flush=True)


if __name__ == "__main__":
    main()
