"""The method of docs/extending.md gets everything that the page promises from the driver."""

import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import mpiamp
from mpiamp.methods import METHODS, Method
from mpiamp.solvers import engines
from mpiamp.synthetic import Recipe

pytestmark = [pytest.mark.mpi, pytest.mark.filterwarnings("ignore::mpiamp.ConvergenceWarning")]
DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_the_example_runs_stops_and_resumes(world, shared_folder, split, monkeypatch):
    page = (DOCS / "extending.md").read_text()
    *_, source, row, engine = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert source == (DOCS / "examples" / "iht.py").read_text() and source.count("\n") < 60
    assert not re.search("checkpoint|time_limit|split", source)
    monkeypatch.syspath_prepend(DOCS / "examples")
    monkeypatch.setitem(METHODS, "iht", eval(row, {"Method": Method}))
    names = {"Iht": import_module("iht").Iht, "iterate": engines.iterate, "OF_METHOD": {}}
    exec(engine, names)
    monkeypatch.setitem(engines.OF_METHOD, "iht", names["OF_METHOD"]["iht"])

    A, y, x = Recipe(120, 300, 8).make(world, split)
    options = {"comm": world.comm, "split": split, "method": "iht", "sparsity": 8, "tol": 1e-9, "true_x": x}
    whole = mpiamp.solve(A, y, **options)
    assert whole.converged and whole.nmse < 1e-14

    options["checkpoint"] = shared_folder / "state.h5"
    part = mpiamp.solve(A, y, time_limit=1e-9, **options)
    assert (part.status, part.iterations) == ("time-limit", 1)
    resumed = mpiamp.solve(A, y, **options)
    assert resumed.iterations == whole.iterations and np.array_equal(resumed.x, whole.x)

    for refused, cause in [
        ({"rate": 0.1, "sparsity": None}, "iht cannot use rate"),
        ({"private": True}, "private"),
    ]:
        with pytest.raises(mpiamp.InputError, match=cause):
            mpiamp.solve(A, y, **options | refused)
