"""Reconstruct the Shepp-Logan phantom from 18 noisy views, with scikit-image's projector."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.sparse.linalg import LinearOperator
from skimage.data import shepp_logan_phantom
from skimage.transform import iradon, radon, resize

import mpiamp

phantom, angles = resize(shepp_logan_phantom(), (64, 64)), np.arange(0, 180, 10)
disc = np.hypot(*np.ogrid[-32:32, -32:32]) <= 32
scanner = LinearOperator(
    (64 * 18, 64 * 64),
    matvec=lambda x: radon(disc * x.reshape(64, 64), angles, preserve_range=True).ravel(),
    rmatvec=lambda z: iradon(z.reshape(64, 18), angles, filter_name=None).ravel() * 2 * 18 / np.pi,
    dtype=float,
)
sinogram = scanner @ phantom.ravel() + 0.2 * np.random.default_rng(0).standard_normal(64 * 18)


def psnr(picture):
    return -10 * np.log10(np.mean((picture - phantom) ** 2))


told = {"x_shape": (64, 64), "nonnegative": True}
result = mpiamp.solve(scanner, sinogram, **told)
path = mpiamp.solve(scanner, sinogram, norm="tv", penalty=[0.1, 0.2, 0.4], tol=0.1, **told).x
pictures = {
    "Filtered back-projection": iradon(sinogram.reshape(64, 18), angles),
    "Tuned total variation": max(np.moveaxis(path, -1, 0), key=psnr),
    "mpiamp": result.x,
}

figure, panels = plt.subplots(1, 3, figsize=(9, 3.3), layout="constrained")
for axes, (title, picture) in zip(panels, pictures.items(), strict=True):
    axes.imshow(picture, cmap="gray", vmin=0, vmax=0.6)
    axes.set_title(f"{title}: {psnr(picture):.1f} dB")
    axes.set_axis_off()
    print(axes.get_title())
print(result.notes[-1])
figure.savefig("ct.png")
