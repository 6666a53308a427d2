"""Sparse recovery from y = Ax + noise across MPI ranks.

A solve passes through `call.py` (Python's arguments), `api.py` (its steps in order), `problem/` (the
standardised problem), `solvers/` (the method, and the estimate of its error) and `report.py` (the result).
"""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

from mpiamp.errors import ConvergenceWarning, FileWarning, InputError
from mpiamp.version import __version__

# In a checkout the source folder shadows the installed package, and only that has the native module.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from mpiamp.call import solve
    from mpiamp.estimator import SparseClassifier as SparseClassifier
    from mpiamp.estimator import SparseRegressor as SparseRegressor
    from mpiamp.io import read
    from mpiamp.result import Result

__all__ = ["ConvergenceWarning", "FileWarning", "InputError", "Result", "__version__", "read", "solve"]

# Importing NumPy takes longer than many solves, so each name loads on first use.
_HOMES = {
    "solve": "call",
    "read": "io",
    "Result": "result",
    "SparseRegressor": "estimator",
    "SparseClassifier": "estimator",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'mpiamp' has no attribute {name!r}")
    return globals().setdefault(name, getattr(import_module(f"mpiamp.{_HOMES[name]}"), name))
