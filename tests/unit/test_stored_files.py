"""The problems, results and checkpoints of the releases since 0.2.0 open whole."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from stored_files import PROBLEMS, SOLVES, WEIGHTED, as_json, has_result

import mpiamp
from mpiamp.io.results import read_result

FOLDER = Path(__file__).parents[1] / "stored"
STORED = [(release, name) for release, solves in SOLVES.items() for name in solves]


@pytest.fixture
def unpack(tmp_path, release):
    with zipfile.ZipFile(FOLDER / f"{release}.zip") as archive:
        yield lambda name: Path(archive.extract(name, tmp_path))


def test_this_release_has_stored_its_files():
    assert mpiamp.__version__ in SOLVES


@pytest.mark.parametrize("release", SOLVES)
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_problem_opens_whole(unpack, name):
    path = unpack(f"{name}.problem.h5")
    for array, written in zip(("A", "y", "x"), PROBLEMS[name], strict=True):
        found = mpiamp.read(path, array)
        assert scipy.sparse.issparse(found) == scipy.sparse.issparse(written)
        assert found.shape == written.shape
        assert abs(found - written).max() < 1e-12


@pytest.mark.parametrize(("release", "name"), [each for each in STORED if has_result(each[1])])
def test_a_result_opens_whole(unpack, name):
    written = json.loads(unpack(f"{name}.result.json").read_text())
    found = json.loads(as_json(read_result(unpack(f"{name}.result.h5"))))
    np.testing.assert_equal({field: found[field] for field in written}, written)


@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_checkpoint_resumes_and_ends_about_as_well_as_a_fresh_solve(unpack, release, name):
    (A, y, x), options, stopped_in, after = SOLVES[release][name]
    seen = []
    path = unpack(f"{name}.checkpoint")
    resumed = mpiamp.solve(A, y, true_x=x, checkpoint=path, callback=seen.append, **options)
    assert resumed.converged
    assert resumed.nmse < 1.5 * mpiamp.solve(A, y, true_x=x, **options).nmse
    assert any(str(path) in note for note in resumed.notes)
    if stopped_in:  # The stored iterations are kept, and not done again.
        assert len(resumed.history["residual_norm"]) >= after
        assert all(progress.iteration > after for progress in seen)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_a_checkpoint_whose_weights_meant_repeats_is_kept_and_the_solve_begins_anew(unpack):
    (A, y, _), path = WEIGHTED.problem, unpack("weighted.checkpoint")
    before, result = path.read_bytes(), mpiamp.solve(A, y, checkpoint=path, **WEIGHTED.options)
    assert Path(f"{path}.~1~").read_bytes() == before and "began anew" in " ".join(result.notes)
    np.testing.assert_allclose(result.x, mpiamp.solve(A, y, **WEIGHTED.options).x)
