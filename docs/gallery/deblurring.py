"""Undo the motion blur of a photograph (Lav Varshney, CC0). The blur and the noise are simulated."""

import matplotlib.pyplot as plt
import numpy as np
import pywt.data
from scipy.ndimage import convolve, correlate
from scipy.sparse.linalg import LinearOperator

import mpiamp

image = pywt.data.camera()[64:320, 128:384].reshape(128, 2, 128, 2).mean(axis=(1, 3)) / 255
streak = np.eye(9) / 9  # The camera moved nine pixels along the diagonal.
blur = LinearOperator(
    (image.size, image.size),
    matvec=lambda v: convolve(v.reshape(image.shape), streak, mode="wrap").ravel(),
    rmatvec=lambda v: correlate(v.reshape(image.shape), streak, mode="wrap").ravel(),
    dtype=float,
)
y = blur @ image.ravel() + 0.003 * np.random.default_rng(0).standard_normal(image.size)


def psnr(picture):
    return -10 * np.log10(np.mean((picture - image) ** 2))


path = mpiamp.solve(blur, y, x_shape=image.shape, norm="tv", penalty=[1e-4, 2e-4, 4e-4], tol=0.1).x
pictures = {
    "Blurred": y.reshape(image.shape),
    "Tuned total variation": max(np.moveaxis(path, -1, 0), key=psnr),
    "mpiamp": mpiamp.solve(blur, y, x_shape=image.shape).x,
}

figure, panels = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
    print(title := f"{title}: {psnr(picture):.1f} dB")
    axes.imshow(picture, cmap="gray", vmin=0, vmax=1)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig("deblurring.png")
