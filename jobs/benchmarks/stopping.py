"""How long each method goes on after a time limit or a Ctrl-C at one second, on long problems.

python jobs/benchmarks/stopping.py [PROBLEM ...]
"""

import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

import mpiamp
from mpiamp.methods import METHODS
from mpiamp.synthetic import Recipe


def correlated(rows: int, columns: int) -> tuple[Any, Any]:
    return Recipe(rows, columns, rows // 10, snr_db=20, matrix="correlated", single=True).make()[:2]


def many_sides() -> tuple[Any, Any]:
    A, random = correlated(2000, 8000)[0], np.random.default_rng(0)
    return A, A @ (random.random((8000, 200)) < 0.03) + random.standard_normal((2000, 200)) / 20


def slow_operator() -> tuple[Any, Any]:
    """Each product takes 10 ms."""
    A, y = correlated(500, 1500)
    products = (lambda v, matrix=matrix: time.sleep(0.01) or matrix @ v for matrix in (A, A.T))
    return LinearOperator(A.shape, *products, dtype=float), y


PROBLEMS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "factorised": lambda: correlated(2200, 4400),
    "by-products": lambda: correlated(4000, 12_000),
    "many-sides": many_sides,
    "operator": slow_operator,
}


def seconds(A: Any, y: Any, method: str, by_signal: bool) -> tuple[float, str]:
    options: dict[str, Any] = {"sparsity": len(y) // 10} if METHODS[method].needs else {}
    timer = threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT))
    started = time.perf_counter()
    if by_signal:
        timer.start()
    try:
        result = mpiamp.solve(A, y, method=method, tol=0, time_limit=None if by_signal else 1, **options)
    except KeyboardInterrupt as interrupt:
        result = interrupt.result  # type: ignore[attr-defined]
    timer.cancel()
    return time.perf_counter() - started, result.status


def main() -> None:
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or PROBLEMS:
        A, y = PROBLEMS[name]()
        for method in METHODS:
            runs = (seconds(A, y, method, by_signal) for by_signal in (False, True))
            print(
                f"{name:12} {method:10}",
                *(f"{taken:5.2f} s {status:14}" for taken, status in runs),
                flush=True,
            )


if __name__ == "__main__":
    main()
