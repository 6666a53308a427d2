"""Pictures, through Pillow, as a matrix of grey levels."""

import numpy as np
from PIL import Image

from mpiamp.errors import InputError
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.stored import Loaded
from mpiamp.machine import memory

FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM"]


def read_image(contents: Contents) -> None:
    with Image.open(contents.path, formats=FORMATS) as image:
        image.verify()  # Loading ignores the checksums of a PNG file.
    with Image.open(contents.path, formats=FORMATS) as image:
        if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
            raise InputError(f"{contents.path} holds several pictures. Save the one that you mean by itself")
        memory.require(12 * image.width * image.height, contents.path)
        contents.add(stored := Loaded.of(contents.path, "", np.array(image.convert("F"), np.float64)))
        if image.mode not in ("1", "L", "I", "F") and not image.mode.startswith("I;"):
            stored.notes = [f"{contents.path} is taken in grey."]
