"""The distributed operators of PyLops-MPI give what the same matrix gives in one process."""

import numpy as np
import pytest
from scipy.linalg import block_diag

import mpiamp
from mpiamp.synthetic import Recipe

pytestmark = pytest.mark.mpi


@pytest.mark.parametrize("scattered", [False, True])
@pytest.mark.parametrize("kind", ["MPIBlockDiag", "MPIVStack", "MPIHStack"])
def test_the_lasso_on_a_distributed_operator(comm, kind, scattered):
    pylops, library = pytest.importorskip("pylops"), pytest.importorskip("pylops_mpi")
    join, uneven = {
        "MPIBlockDiag": (lambda parts: block_diag(*parts), (1, 2)),
        "MPIVStack": (np.vstack, (3, 0)),
    }.get(kind, (np.hstack, (0, 3)))
    parts = [Recipe(30 + uneven[0] * r, 20 + uneven[1] * r, 1, seed=r).make()[0] for r in range(comm.size)]
    A, operator = join(parts), getattr(library, kind)([pylops.MatrixMult(parts[comm.rank])], comm)
    y = given = A @ (np.arange(A.shape[1]) % 9 == 0)
    if scattered and kind != "MPIHStack":
        given = library.DistributedArray.to_dist(y, comm, local_shapes=[(len(each),) for each in parts])
    result = mpiamp.solve(operator, given, penalty=0.1, tol=1e-7)
    np.testing.assert_allclose(result.x, mpiamp.solve(A, y, penalty=0.1, tol=1e-9).x, atol=1e-6)
    assert result.ranks == comm.size
    with pytest.raises(mpiamp.InputError, match="but y has shape"):
        mpiamp.solve(operator, y[1:])


@pytest.mark.parametrize("form", ["plain", "scaled", "product", "adjoint", "stack"])
def test_blocks_of_very_different_heights(comm, form):
    pylops, library = pytest.importorskip("pylops"), pytest.importorskip("pylops_mpi")
    parts = [Recipe(20 if rank else 150, 15, 1, seed=rank).make()[0] for rank in range(comm.size)]
    A, own = block_diag(*parts), pylops.MatrixMult(parts[comm.rank])
    diagonal = library.MPIBlockDiag([own], comm)
    A, operator = {
        "plain": (A, diagonal),
        "scaled": (3 * A, 2 * diagonal + diagonal),
        "product": (A, diagonal @ library.MPIBlockDiag([pylops.Identity(15)], comm)),
        "adjoint": (A, library.MPIBlockDiag([own.H], comm).H),
        "stack": (np.vstack(parts), library.MPIVStack([own], comm)),
    }[form]
    y = A @ (np.arange(A.shape[1]) % 9 == 0)
    for given in y, library.DistributedArray.to_dist(y, comm):
        found = mpiamp.solve(operator, given, penalty=0.1, tol=1e-7).x
        np.testing.assert_allclose(found, mpiamp.solve(A, y, penalty=0.1, tol=1e-9).x, atol=1e-5)
