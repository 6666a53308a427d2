"""Reconstruct a simulated head from a quarter of its k-space. Each rank has some of the eight coils."""

import matplotlib.pyplot as plt
import numpy as np
import pylops
import skimage
from mpi4py import MPI

import mpiamp

comm, random = MPI.COMM_WORLD, np.random.default_rng(0)
v, u = np.mgrid[-1:1:96j, -1:1:96j]
tissue = skimage.transform.resize(skimage.data.shepp_logan_phantom(), u.shape) ** 0.5
head = tissue * (0.8 + 0.2 * np.sin(5 * u + 3 * v)) * np.exp(1j * u)
lines = np.flatnonzero(random.random(96) * abs(np.fft.fftfreq(96)) < 0.05)  # Densest at the centre.
sampling = pylops.Restriction(u.shape, lines, axis=0, dtype=complex)
fourier = pylops.signalprocessing.FFT2D(u.shape, norm="ortho")
coils = 1.5 * np.exp(2j * np.pi * np.arange(8) / 8)[comm.rank :: comm.size]
maps = [pylops.Diagonal(0.5 / (u + 1j * v - coil), dtype=complex) for coil in coils]
A = pylops.VStack([sampling @ fourier @ each for each in maps])
y = A @ head.ravel() + 0.02 * np.random.default_rng(comm.rank).standard_normal((A.shape[0], 2)) @ [1, 1j]


def solve(**options):
    return mpiamp.solve(A, y, x_shape=head.shape, comm=comm, split="rows", **options).x


def psnr(picture):
    return -10 * np.log10(np.mean(abs(picture - head) ** 2))


path = solve(norm="tv", penalty=[0.003, 0.006, 0.012], tol=0.2)
pictures = {"Tuned total variation": max(np.moveaxis(path, -1, 0), key=psnr), "mpiamp": solve()}

if comm.rank == 0:
    figure, panels = plt.subplots(1, 3, figsize=(8, 3), layout="constrained")
    for axes, (title, picture) in zip(panels, {"Original": head, **pictures}.items(), strict=True):
        if picture is not head:
            print(title := f"{title}: {psnr(picture):.1f} dB")
        axes.imshow(abs(picture), cmap="gray", vmin=0, vmax=1)
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig("mri.png")
