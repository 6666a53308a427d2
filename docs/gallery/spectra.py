"""Find which of 300 compounds are in a mixture, from its spectrum. All spectra are simulated."""

import matplotlib.pyplot as plt
import numpy as np

import mpiamp

rng = np.random.default_rng(0)
shift = np.linspace(400, 1800, 250)  # Raman shift, 1/cm
centre, width, height = (rng.uniform(*span, (6, 1, 300)) for span in [(450, 1750), (8, 30), (0.2, 1)])
library = (height / (1 + ((shift[:, None] - centre) / width) ** 2)).sum(axis=0)  # six peaks a compound

amounts = np.zeros(300)
amounts[[31, 112, 180, 257]] = 1, 0.5, 0.3, 0.15
background = np.vander(np.linspace(-1, 1, 250), 3)  # Fluorescence: some parabola.
y = library @ amounts + background @ [-0.4, 0.3, 1] + 0.02 * rng.standard_normal(250)

result = mpiamp.solve(library, y, nonnegative=True, covariates=background)
for compound in np.flatnonzero(result.x > 0.05):
    print(f"compound {compound}: {result.x[compound]:.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), width_ratios=(3, 2), layout="constrained")
left.plot(shift, y, ".", color="0.5", markersize=3, label="measured")
left.plot(shift, result.predict(library, covariates=background), linewidth=1, label="fit")
left.plot(shift, background @ result.covariate_effects, "--", label="background")
left.set(xlabel="Raman shift, 1/cm", ylabel="intensity")
right.vlines(range(300), 0, result.x, label="found")
right.plot(np.flatnonzero(amounts), amounts[amounts > 0], "ko", fillstyle="none", label="true")
right.set(xlabel="compound", ylabel="amount")
left.legend()
right.legend()
figure.savefig("spectra.png")
