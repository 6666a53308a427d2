"""Reconstruct a simulated head from a part of its k-space."""

import matplotlib.pyplot as plt
import numpy as np

import mpiamp
from mpiamp.transforms import SubsampledFourier, Wavelets

rng = np.random.default_rng(0)
v, u = np.mgrid[-1:1:128j, -1:1:128j]
head = np.zeros(u.shape)
ellipses = [(0, 0, 0.72, 0.9, 1), (0, 0, 0.64, 0.82, 0.4), (-0.2, -0.1, 0.1, 0.35, 0.1)]
ellipses += [(0.2, -0.1, 0.12, 0.3, 0.1), (0.25, 0.5, 0.1, 0.07, 0.8), (-0.2, 0.55, 0.04, 0.04, 0.7)]
for u0, v0, width, height, brightness in ellipses:
    head[np.hypot((u - u0) / width, (v - v0) / height) < 1] = brightness

frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(128)] * 2))
mask = rng.random(head.shape) < 0.07 / (frequency + 0.01)  # Densest at the centre of k-space.
scanner = SubsampledFourier(head.shape, mask, randomise=False)
y = scanner.measure(head) + 0.003 * (rng.standard_normal((mask.sum(), 2)) @ [1, 1j])

basis = Wavelets(head.shape, "haar", levels=4)
result = mpiamp.solve(scanner @ basis, y)
pictures = {"Zero-filled": (scanner.H @ y).reshape(head.shape), "mpiamp": basis.synthesise(result.x)}

figure, panels = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
panels[0].imshow(np.fft.fftshift(mask), cmap="gray")
panels[0].set_title(f"{mask.mean():.0%} of k-space")
for axes, (name, picture) in zip(panels[1:], pictures.items(), strict=True):
    axes.imshow(abs(picture), cmap="gray", vmin=0, vmax=1)
    axes.set_title(f"{name}: PSNR {-10 * np.log10(np.mean((abs(picture) - head) ** 2)):.1f} dB")
    print(axes.get_title())
for axes in panels:
    axes.set_axis_off()
figure.savefig("mri.png")
