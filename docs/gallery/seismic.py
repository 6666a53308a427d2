"""Recover the reflectors under a simulated seismic section, given the source wavelet."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import convolve1d
from scipy.sparse.linalg import LinearOperator

import mpiamp

samples, traces, dt = 150, 40, 0.004
reflectivity, trace = np.zeros((samples, traces)), np.arange(traces)
for top, dip, strength in [(20, 0.1, 1), (45, 0.5, -0.7), (75, -0.1, 0.8), (105, 0.2, -1), (110, 0.3, 0.6)]:
    reflectivity[np.round(top + dip * trace).astype(int), trace] = strength

phase = (np.pi * 25 * dt * np.arange(-15, 16)) ** 2
ricker = (1 - 2 * phase) * np.exp(-phase)  # 25 Hz


def convolved(v):
    return convolve1d(v.reshape(samples, traces), ricker, axis=0, mode="constant").ravel()


# The wavelet is symmetric, so the convolution is its own adjoint.
A = LinearOperator((reflectivity.size,) * 2, matvec=convolved, rmatvec=convolved, dtype=float)
y = A @ reflectivity.ravel() + 0.03 * np.random.default_rng(0).standard_normal(reflectivity.size)

result = mpiamp.solve(A, y, true_x=reflectivity.ravel())
print(f"NMSE {10 * np.log10(result.nmse):.1f} dB")

sections = {"True reflectivity": reflectivity, "Recorded": y, "Deconvolved": result.x}
figure, panels = plt.subplots(1, 3, figsize=(8, 3.4), sharey=True, layout="constrained")
for axes, (title, section) in zip(panels, sections.items(), strict=True):
    style = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1, "aspect": "auto", "interpolation": "nearest"}
    axes.imshow(section.reshape(samples, traces), extent=(0, traces, samples * dt, 0), **style)
    axes.set(title=title, xlabel="trace")
panels[0].set_ylabel("two-way time, s")
figure.savefig("seismic.png")
