"""Diagonalisation that a signal or a time limit can end.

LAPACK cannot be interrupted, and takes minutes on a large matrix. So that work goes to a process of its own,
which runs this file and can be killed.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

_LONGEST_IN_PROCESS = 2.5e9
"""n^3, or four times that if complex: about a third of a second."""
_LARGEST_FOR_NUMPY = 32 << 20
"""Bytes. NumPy's method is the quicker, but needs four more matrices where SciPy's needs one."""
_POLL_SECONDS = 0.02
"""The clock is read this often while another process diagonalises, so that a stop seems immediate."""
_SET_PARENT_DEATH_SIGNAL = 1


def diagonalise(matrix: Any, threads: int, cores: Collection[int], overdue: Callable[[], bool]) -> Any:
    """The rising eigenvalues of a Hermitian matrix, whose rows become the eigenvectors. Not collective.

    Once `overdue`, it may return at once, with values that mean nothing.
    """
    if len(matrix) ** 3 * (matrix.itemsize / 8) ** 2 <= _LONGEST_IN_PROCESS:
        return _in_place(matrix)
    values = np.ones(len(matrix))
    words = [str(each) for each in (len(matrix), matrix.dtype, *cores)]
    limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    # Detached from the terminal, so that Ctrl-C reaches this process alone.
    with subprocess.Popen(
        [sys.executable, "-P", __file__, *words],
        env=os.environ | limits | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as child:
        pipes: Any = child.stdin, child.stdout
        try:
            pipes[0].write(matrix.data)
            pipes[0].close()
            while not select.select([pipes[1]], [], [], _POLL_SECONDS)[0]:
                if overdue():
                    return values
            if pipes[1].readinto(values) + pipes[1].readinto(matrix) < values.nbytes + matrix.nbytes:
                raise MemoryError(f"diagonalising {len(matrix):,} rows ended with the code {child.wait()}")
        finally:
            child.kill()
    return values


def _in_place(matrix: Any) -> Any:
    if matrix.nbytes <= _LARGEST_FOR_NUMPY:
        values, columns = np.linalg.eigh(matrix)
    else:
        from scipy.linalg import eigh

        values, columns = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evr")
        np.conjugate(columns, out=columns)
    matrix[...] = columns.T
    return values


def _serve(length: str, dtype: str, *cores: str) -> None:
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    for task in os.listdir("/proc/self/task"):  # OpenMP may have pinned the parent's thread to one core.
        os.sched_setaffinity(int(task), map(int, cores))
    matrix = np.empty((int(length),) * 2, dtype)
    stream: Any = sys.stdin.buffer
    if stream.readinto(matrix) == matrix.nbytes:
        values = _in_place(matrix)
        with open(sys.stdout.fileno(), "wb") as answer:
            answer.writelines([values.data, matrix.data])


if __name__ == "__main__":
    _serve(*sys.argv[1:])
