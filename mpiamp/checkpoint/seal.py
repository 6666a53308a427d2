"""The checksum at the end of every checkpoint file."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO

from mpiamp.errors import InputError, reading

_MARK = b"\nmpiamp checkpoint sha256 "
_SEAL_BYTES = len(_MARK) + 64
_PIECE_BYTES = 1 << 22
ADVICE = "It is left as it is: name another checkpoint, or delete it"


def append(path: Path) -> None:
    with open(path, "r+b") as stream:
        stream.write(_seal(stream, path.stat().st_size))


def require(path: str) -> None:
    """This comes before HDF5 sees the file, since on a damaged one it can crash or return wrong numbers."""
    with reading(path), open(path, "rb") as stream:
        length = max(0, os.path.getsize(path) - _SEAL_BYTES)
        stream.seek(length)
        found = stream.read()
        stream.seek(0)
        if not found.startswith(_MARK) or found != _seal(stream, length):
            fault = "is damaged" if found.startswith(_MARK) else "is no checkpoint of mpiamp, or is damaged"
            raise InputError(f"{path} {fault}. {ADVICE}")


def _seal(stream: BinaryIO, length: int) -> bytes:
    """What follows the next `length` bytes in a whole checkpoint."""
    digest = hashlib.sha256()
    for start in range(0, length, _PIECE_BYTES):
        digest.update(stream.read(min(_PIECE_BYTES, length - start)))
    return _MARK + digest.hexdigest().encode()
