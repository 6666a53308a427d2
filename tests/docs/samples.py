"""The files that the manual's examples take for the reader's own. They go into the current folder."""

import h5py
import numpy as np
import pandas as pd
import scipy.io

from mpiamp.synthetic import Recipe


def write():
    A, y, _ = Recipe(120, 200, sparsity=6).make()
    scipy.io.savemat("problem.mat", {"A": A, "y": y})
    np.savez("problem.npz", A=A, y=y)
    for name, values in {"y": y, "labels": y, "w": np.linspace(0.5, 2, 200)}.items():
        np.save(name, values)
    with h5py.File("data.h5", "w") as file:
        file["train/X"] = A
    for rank, columns in enumerate(np.hsplit(A, 2)):
        np.save(f"A-{rank}", columns)

    table = pd.DataFrame(A[:, :12]).add_prefix("band")
    fat = 2 * table.band3 - table.band7
    table.assign(trait=fat).to_csv("table.csv", index=False)
    table.assign(fat=fat).to_excel("book.xlsx", sheet_name="Spectra", index=False)
    table.assign(fat=fat, water=1 - fat, variety=["a", "b"] * 60).to_csv("spectra.csv", index=False)
