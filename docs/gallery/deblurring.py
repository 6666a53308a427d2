"""Undo the motion blur of a photograph (Lav Varshney, CC0). The blur and the noise are simulated."""

import matplotlib.pyplot as plt
import numpy as np
import pywt.data
from scipy.ndimage import convolve, correlate
from scipy.sparse.linalg import LinearOperator

import mpiamp
from mpiamp.transforms import Wavelets

image = pywt.data.camera()[64:320, 128:384].reshape(128, 2, 128, 2).mean(axis=(1, 3)) / 255
streak = np.eye(9) / 9  # The camera moved nine pixels along the diagonal.
blur = LinearOperator(
    (image.size, image.size),
    matvec=lambda v: convolve(v.reshape(image.shape), streak, mode="wrap").ravel(),
    rmatvec=lambda v: correlate(v.reshape(image.shape), streak, mode="wrap").ravel(),
    dtype=float,
)
y = blur @ image.ravel() + 0.003 * np.random.default_rng(0).standard_normal(image.size)

basis = Wavelets(image.shape, "haar", levels=3)
result = mpiamp.solve(blur @ basis, y)
pictures = {"Original": image, "Blurred": y.reshape(image.shape), "Restored": basis.synthesise(result.x)}

figure, panels = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
    if picture is not image:
        title += f": PSNR {-10 * np.log10(np.mean((picture - image) ** 2)):.1f} dB"
        print(title)
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("deblurring.png")
