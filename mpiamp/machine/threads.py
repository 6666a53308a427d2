"""Keeps one thread pool active at a time: idle OpenMP and BLAS pools spin against each other."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from mpiamp.machine.kernels import native


@contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    """Give the native kernels `count` threads, and BLAS one."""
    before = native.threads()
    native.set_threads(count)
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        native.set_threads(before)


@contextmanager
def blas_threads() -> Iterator[None]:
    """Lend this rank's threads to BLAS, for a large product or factorisation."""
    with _blas().limit(limits=native.threads()):
        yield


def _blas() -> ThreadpoolController:
    return _find_blas("scipy.linalg" in sys.modules)


@lru_cache(maxsize=1)
def _find_blas(_scipy_is_loaded: bool) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only once SciPy has brought a BLAS of its own."""
    return ThreadpoolController().select(user_api="blas")
