"""Keeps one thread pool active at a time: idle OpenMP and BLAS pools spin against each other."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from functools import lru_cache
from itertools import islice
from typing import Any

from threadpoolctl import ThreadpoolController

from mpiamp.machine.kernels import native


@contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    """Give the native kernels `count` threads, and BLAS one."""
    before = native.threads()
    native.set_threads(count)
    try:
        with _blas_limit(1):
            yield
    finally:
        native.set_threads(before)


@contextmanager
def blas_threads() -> Iterator[None]:
    """Lend this rank's threads to BLAS, for a large product or factorisation."""
    with _blas_limit(native.threads()):
        yield


def side_by_side(work: Callable[..., object], tasks: Iterable[tuple[Any, ...]], most: int) -> None:
    """Calls `work` with each task's arguments, on the kernels' threads. It must not communicate.

    The tasks are made on this thread, and at `most` so many exist at a time.
    """
    tasks, context = iter(tasks), copy_context()  # It holds NumPy's error state.
    while batch := list(islice(tasks, max(min(most, native.threads()), 1))):
        if len(batch) == 1:
            work(*batch[0])
        else:
            native.side_by_side(lambda place: context.copy().run(work, *batch[place]), len(batch))
        batch.clear()


@contextmanager
def _blas_limit(count: int) -> Iterator[None]:
    """The controller's own `limit` first describes each library, which a small solve would feel."""
    before = [(each, each.num_threads) for each in _find_blas("scipy.linalg" in sys.modules).lib_controllers]
    try:
        for library, _ in before:
            library.set_num_threads(count)
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)


@lru_cache(maxsize=1)
def _find_blas(_scipy_is_loaded: bool) -> ThreadpoolController:
    """The search takes milliseconds, so it is repeated only once SciPy has brought a BLAS of its own."""
    return ThreadpoolController().select(user_api="blas")
