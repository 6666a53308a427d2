"""Solve one problem on several ranks, none of which ever holds the whole A."""

import numpy as np
from mpi4py import MPI

import mpiamp

comm = MPI.COMM_WORLD
m, N = 1200, 4000

# The same seed gives every rank the same x.
shared = np.random.default_rng(0)
x = np.zeros(N)
x[shared.choice(N, 100, replace=False)] = shared.standard_normal(100)

# Each rank makes its own rows of A and y. Your program would read or measure them here.
own = np.random.default_rng([1, comm.rank])
rows = len(range(comm.rank, m, comm.size))
A = own.standard_normal((rows, N)) / np.sqrt(m)
y = A @ x + 0.005 * own.standard_normal(rows)


def show(progress):
    if comm.rank == 0 and progress.iteration % 5 == 0:
        print(f"iteration {progress.iteration}: residual {progress.relative_residual:.3f} of ||y||")


try:
    result = mpiamp.solve(A, y, comm=comm, split="rows", true_x=x, callback=show)
except mpiamp.InputError as error:  # Raised on every rank, so all can leave together.
    raise SystemExit(str(error) if comm.rank == 0 else 2) from None

# Under a row split every rank has all of x.
if comm.rank == 0:
    print(f"{result.method} {result.status} on {result.ranks} ranks: NMSE {result.nmse:.1e}")
    np.save("x.npy", result.x)
