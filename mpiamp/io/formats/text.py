"""The bytes of a text file, which may be packed."""

import codecs
import os
from importlib import import_module
from typing import IO

from mpiamp.errors import InputError, reading
from mpiamp.machine import memory

TEXT_PIECE_BYTES = 16 << 20
MEMORY_PER_TEXT_BYTE = 5
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
"""A header has too few letters to tell one 8-bit code from another, so any other must be named."""

PACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}


def unpacked(path: str) -> bytes:
    """The bytes of a text file, through gzip, bzip2 or xz if it is packed."""
    pieces: list[bytes] = []
    size = os.path.getsize(path)
    with open_unpacked(path) as stream:
        # A packed file does not tell its size, so memory is checked as the text grows.
        while True:
            memory.require(
                MEMORY_PER_TEXT_BYTE * max(size, sum(map(len, pieces))), f"reading the text of {path}"
            )
            pieces.append(stream.read(step := max(size + 1, TEXT_PIECE_BYTES)))
            if len(pieces[-1]) < step:
                break
    return b"".join(pieces)


def decoded(path: str, encoding: str | None) -> tuple[str, str]:
    """The text, and its encoding. A byte-order mark decides, then `encoding`, else the first that fits."""
    from bs4 import UnicodeDammit

    try:
        encoding = encoding and codecs.lookup(encoding).name
    except (LookupError, TypeError):
        raise InputError(
            f"--encoding {encoding} is unknown. Names are like cp1250, latin9 or shift-jis"
        ) from None
    found = UnicodeDammit(unpacked(path), user_encodings=[encoding, "latin-1"] if encoding else ENCODINGS)
    if encoding and found.original_encoding not in (encoding, found.detector.sniffed_encoding):
        raise InputError(f"{path} is not in the --encoding {encoding}")
    return str(found.unicode_markup), str(found.original_encoding)


def plain_text(path: str) -> str:
    """The text of a format whose syntax is ASCII."""
    with reading(path):
        return unpacked(path).decode("utf-8-sig", "replace")


def open_unpacked(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        head = file.read(8)
    for signature, module in PACKERS.items():
        if head.startswith(signature):
            return import_module(module).open(path, "rb")
    return open(path, "rb")
