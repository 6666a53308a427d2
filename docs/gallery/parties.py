"""A clinic and a laboratory fit one model, and neither sends its columns. Run it on two ranks.

The diabetes data (Efron, Hastie, Johnstone and Tibshirani, 2004) ship with scikit-learn.
"""

import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_diabetes

import mpiamp

comm = MPI.COMM_WORLD
if comm.size != 2:
    raise SystemExit("Run this on two ranks: mpirun -n 2 python parties.py")

# In real use each party reads its own file. Both know y, and have the patients in the same order.
table, y = load_diabetes(return_X_y=True, scaled=False)
mine = table[:, :4] if comm.rank == 0 else table[:, 4:]
test = np.arange(len(y)) % 4 == 0

alone = mpiamp.solve(mine[~test], y[~test], intercept=True)
joint = mpiamp.solve(mine[~test], y[~test], intercept=True, comm=comm, split="columns", private=True)

# joint.x has this party's coefficients only, so a prediction is the sum of both parties' parts.
together = comm.reduce(joint.predict(mine[test]))
apart = comm.gather(alone.predict(mine[test]))

if comm.rank == 0:
    import matplotlib.pyplot as plt

    predictions = {"Clinic alone": apart[0], "Laboratory alone": apart[1], "Together": together}
    figure, panels = plt.subplots(1, 3, figsize=(8, 3), sharex=True, sharey=True, layout="constrained")
    for axes, (name, predicted) in zip(panels, predictions.items(), strict=True):
        axes.plot(predicted, y[test], ".")
        axes.axline((150, 150), slope=1, color="0.6")
        score = 1 - np.mean((y[test] - predicted) ** 2) / y[test].var()
        axes.set(title=f"{name}: R² {score:.2f}", xlabel="predicted")
        print(axes.get_title())
    panels[0].set_ylabel("progression after a year")
    figure.savefig("parties.png")
