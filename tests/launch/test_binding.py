"""An OpenMP runtime that pins the main thread does not cost a rank its other cores."""

import json
import os

import pytest
from launching import launch

PROGRAM = """
import json, os, {first}, sklearn.linear_model
from mpiamp import SparseRegressor
from mpiamp.synthetic import Recipe

A, y, _ = Recipe(300, 1000, sparsity=10).make()
threads = SparseRegressor(method="mp-amp").fit(A, y).result_.threads
masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
print(json.dumps([threads, len(set().union(*masks))]))
"""


@pytest.mark.parametrize("first", ["sklearn", "mpiamp.cli", "mpiamp.api"])
def test_whichever_runtime_loads_first(first):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    variables = {"OMP_PROC_BIND": "true", "OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    done = launch(program=("-c", PROGRAM.format(first=first)), env=variables)
    threads, cores = json.loads(done.stdout)
    assert threads == 2 and cores >= 2
