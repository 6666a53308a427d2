"""A result that is a picture, as a PNG or TIFF file."""

from pathlib import Path

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.kinds import PICTURE_MARK, PICTURE_SUFFIXES
from mpiamp.io.rank_names import is_per_rank


def check_picture(path: str, shape: list[int] | None, y: Array | None) -> None:
    """Refuses a name of a picture that the result will not fit."""
    if not path.lower().endswith(PICTURE_SUFFIXES):
        return
    if not shape or len(shape) not in (2, 3) or is_per_rank(path) or (y is not None and y.ndim > 1):
        raise InputError(
            f"{path} holds one whole picture: give --x-shape, one y, and a name without {{rank}}"
        )
    if len(shape) == 3 and path.lower().endswith(".png"):
        raise InputError(f"{path} cannot hold a volume: write a .tif file, which has a page for each slice")


def write_picture(path: Path, picture: Array) -> list[str]:
    """TIFF keeps the values in single precision, and PNG has 16 bits. Returns notes for the user."""
    from PIL import Image, PngImagePlugin

    notes = ["The picture shows |x|, without its phase."] * np.iscomplexobj(picture)
    picture = np.abs(picture) if notes else picture
    if path.suffix.lower() != ".png":
        first, *rest = map(Image.fromarray, picture.astype(np.float32).reshape(-1, *picture.shape[-2:]))
        first.save(path, "TIFF", save_all=True, append_images=rest, software=PICTURE_MARK)
        return notes
    black, white, text = picture.min(), picture.max(), PngImagePlugin.PngInfo()
    text.add_text("Software", PICTURE_MARK)
    text.add_text("Description", scale := f"Black is {black:.6g}, and white is {white:.6g}.")
    levels = np.iinfo(np.uint16).max * (picture - black) / (white - black or 1)
    Image.fromarray(levels.round().astype(np.uint16)).save(path, "PNG", pnginfo=text)
    return [*notes, scale]
