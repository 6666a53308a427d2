"""Recover a photograph from 30% of its sign-randomised DCT, and draw the result.

python docs/examples/image.py                    # the photograph that ships with PyWavelets
python docs/examples/image.py mine.png -o out.png
"""

import argparse

import numpy as np
import pywt.data
from matplotlib.figure import Figure
from PIL import Image

import mpiamp
from mpiamp.transforms import SubsampledDCT

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("picture", nargs="?", help="an 8-bit picture, which is turned to grey")
parser.add_argument("-o", "--output", default="recovered.png")
arguments = parser.parse_args()
image = np.asarray(Image.open(arguments.picture).convert("L")) if arguments.picture else pywt.data.camera()

sensing = SubsampledDCT(image.shape, 0.3)
y = sensing.measure(image)

result = mpiamp.solve(sensing, y, x_shape=image.shape)
recovered = result.x


def psnr(picture):
    return 10 * np.log10(255**2 / np.mean((picture - image) ** 2))


print(
    f"{result.status} after {result.iterations} iterations of {result.method}, {result.solve_seconds:.2f} s"
)
print(f"PSNR {psnr(recovered):.2f} dB")

linear = (sensing.H @ y).reshape(image.shape)
panels = {
    "Original": image,
    f"Least squares, {psnr(linear):.1f} dB": linear,
    f"mpiamp, {psnr(recovered):.1f} dB": recovered,
}
figure = Figure(figsize=(12, 4.3), layout="constrained")
for axes, (title, picture) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    axes.imshow(picture, cmap="gray", vmin=0, vmax=255)
    axes.set_title(title)
    axes.set_axis_off()
figure.savefig(arguments.output, dpi=130)
print(f"wrote {arguments.output}")
