"""Which reader a file needs. Its first bytes decide, so a missing or wrong suffix does no harm."""

import os
import re
from importlib import import_module
from pathlib import Path

from mpiamp.errors import InputError, reading
from mpiamp.io.formats.contents import Contents
from mpiamp.io.formats.text import PACKERS, open_unpacked
from mpiamp.io.formats.unread import why_unread

HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
PLINK_SIGNATURE = b"\x6c\x1b"
HEAD_BYTES = 1 << 16

BINARY_READERS = {
    rb"\x89HDF\r\n": "hdf5.reader.read_hdf5",
    rb"\x93NUMPY": "numpy_files.read_npy",
    rb"PK\x03\x04|PK\x05\x06": "numpy_files.read_npz",
    rb"\xd0\xcf\x11\xe0": "tables.workbook.read_workbook",
    rb"PAR1\x15": "tables.parquet.read_parquet",
    PLINK_SIGNATURE: "filesets.read_genotypes",
    rb"\x89PNG|\xff\xd8\xff|II\*\x00|MM\x00\*": "images.read_image",
    rb"MATLAB \d\.\d MAT-file|(?s:.{124})(\x00\x01IM|\x01\x00MI)": "matlab.read_matlab",
}
"""By how a file starts. A reader is imported only when it is needed."""
BINARY_SUFFIXES = {
    **dict.fromkeys((".h5", ".hdf5"), "HDF5"),
    **dict.fromkeys((".npy", ".npz"), "NumPy"),
    **{".parquet": "Parquet", ".bed": "PLINK 1 .bed", ".pgen": "PLINK 2 .pgen"},
}
COHORT_SUFFIXES = (".bed", ".pgen", ".bgen", ".bcf", ".vcf", ".vcf.gz", ".vcf.bgz")
"""All but the first two get the command that converts them, whatever other options there are."""
WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}

LIBSVM_LINE = re.compile(r"^[ \t]*[-+.\d][-+.,\deE]*[ \t]+(qid:\S+[ \t]+)?\d+:[-+.\w]+(\s|$)", re.MULTILINE)


def split_source(source: str) -> tuple[str, str | None]:
    """FILE and NAME of "FILE:NAME". Either may contain colons, so the longest FILE that exists wins."""
    if os.path.exists(source):
        return source, None
    colons = [match.start() for match in re.finditer(":", source)]
    for colon in reversed(colons):
        if os.path.exists(source[:colon]):
            return source[:colon], source[colon + 1 :] or None
    return (source[: colons[-1]] if colons else source), None


def open_file(path: str) -> Contents:
    """Lists the arrays of a file. Formats that cannot be read by block may be read whole."""
    contents = Contents(path)
    try:
        with reading(path):
            module, _, function = _reader(path).rpartition(".")
            read = getattr(import_module(f"mpiamp.io.formats.{module}"), function)
            if module.startswith("tables."):
                contents.tables = read(path)
                contents.paths += map(str, Path(path).rglob("*.p*q*"))  # The parts, if it is a folder.
            else:
                read(contents)
    except BaseException:
        contents.close()
        raise
    return contents


def files_behind(source: str) -> list[str]:
    """The file of "FILE:NAME", and every other that it draws on."""
    path = split_source(source)[0]
    with reading(path):
        if os.path.isdir(path) or not _is_hdf5(path):
            return [path]
    with open_file(path) as contents:
        return contents.paths


def is_cohort(source: str) -> bool:
    if os.path.isfile(source):
        with reading(source), open(source, "rb") as stream:
            if stream.read(2) == PLINK_SIGNATURE:
                return True
    return source.lower().endswith(COHORT_SUFFIXES)


def _reader(path: str) -> str:
    if os.path.isdir(path):
        return "tables.parquet.read_parquet"
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"cannot read {path}: it is no ordinary file")
    # MATLAB's own header cannot be trusted: some v7.3 files call themselves 7.0.
    if _is_hdf5(path):
        return "hdf5.reader.read_hdf5"
    with open(path, "rb") as file:
        packed = file.read(8).startswith(tuple(PACKERS))
    with open_unpacked(path) as stream:
        head = stream.read(HEAD_BYTES)
    if not head.strip():
        raise InputError(f"{path} is empty")
    suffix = os.path.splitext(path)[1].lower()
    if binary := _binary_reader(head, suffix):
        if packed:
            raise InputError(f"{path} is a compressed binary file. Unpack it first")
        return "tables.workbook.read_workbook" if head.startswith(b"PK") and _is_workbook(path) else binary
    if cause := why_unread(head):
        raise InputError(f"{path} {cause}")
    if suffix in BINARY_SUFFIXES:
        raise InputError(f"{path} is no {BINARY_SUFFIXES[suffix]} file, or its start is damaged")
    if b"%matrixmarket" in head[:64].lower() or suffix == ".mtx":
        return "matrix_market.read_matrix_market"
    if LIBSVM_LINE.search(head.decode("utf-8-sig", "replace")):
        return "libsvm.read_libsvm"
    return "tables.delimited.read_table"


def _is_hdf5(path: str) -> bool:
    """The signature is at the start, or after a user block of 512 bytes, or twice that, and so on."""
    with open(path, "rb", buffering=0) as file:
        blocks = (1 << power for power in range(9, os.path.getsize(path).bit_length()))
        return any(os.pread(file.fileno(), 8, offset) == HDF5_SIGNATURE for offset in (0, *blocks))


def _is_workbook(path: str) -> bool:
    import zipfile

    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is truncated: the list of contents at its end is missing")
    with zipfile.ZipFile(path) as archive:
        return not WORKBOOK_PARTS.isdisjoint(archive.namelist())


def _binary_reader(head: bytes, suffix: str) -> str | None:
    for pattern, reader in BINARY_READERS.items():
        if re.match(pattern, head):
            return reader
    if suffix == ".mat" and 0 in head[:4]:  # Version 4 has no signature.
        return "matlab.read_matlab"
    return "images.read_image" if suffix in (".bmp", ".gif", ".pgm", ".ppm") else None
