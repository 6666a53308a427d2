"""The bytes of a text file, which may be packed."""

from __future__ import annotations

import codecs
import os
from importlib import import_module
from typing import IO

from mpiamp.machine import memory

TEXT_PIECE_BYTES = 16 << 20
MEMORY_PER_TEXT_BYTE = 5
PACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


def unpacked(path: str) -> bytes:
    """The bytes of a text file, through gzip, bzip2 or xz if it is packed."""
    pieces: list[bytes] = []
    with open_unpacked(path) as stream:
        # A packed file does not tell its size, so memory is checked as the text grows.
        while piece := stream.read(TEXT_PIECE_BYTES):
            pieces.append(piece)
            size = max(os.path.getsize(path), sum(map(len, pieces)))
            memory.require(MEMORY_PER_TEXT_BYTE * size, f"reading the text of {path}")
    return b"".join(pieces).removeprefix(codecs.BOM_UTF8)


def open_unpacked(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        head = file.read(8)
    for signature, module in PACKERS.items():
        if head.startswith(signature):
            return import_module(module).open(path, "rb")
    return open(path, "rb")
