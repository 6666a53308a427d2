"""PLINK 2 files: hard calls or dosages in a .pgen, the samples in a .psam and the variants in a .pvar."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
import pgenlib

from mpiamp.arrays import Array, cut
from mpiamp.errors import InputError, reading
from mpiamp.io.formats.plink import Fileset, read_columns
from mpiamp.machine.kernels import native

_VARIABLE_RECORDS = 0x10
"""From this storage mode on, the header gives the type and the length of each variant's record."""
_DOSAGE_MODES = (0x03, 0x04)
"""Those of the other modes in which every variant has dosages."""
_DOSAGE_BITS = 0x60
"""Of a record's type."""
_HEADER_BLOCK = 1 << 16
"""The variants that the header describes together."""
_PIECE_ENTRIES = 1 << 18
"""So many stay in cache while they are converted."""
_NO_CALL = -9
"""What pgenlib gives for a missing value."""
_PEDIGREE = ("FID", "IID", "SID", "PAT", "MAT", "SEX")
"""The columns of a .psam that are no traits."""


@contextmanager
def _reading(path: str) -> Iterator[None]:
    """pgenlib words some of its errors in bytes."""
    with reading(path):
        try:
            yield
        except RuntimeError as error:
            raise RuntimeError(os.fsdecode(error.args[0]).strip()) from error


class PgenFileset(Fileset):
    """The counted allele is ALT. Where there are several, they are counted together."""

    def __init__(self, path: str) -> None:
        stem = os.path.splitext(path)[0]
        psam, pvar = (
            next(filter(os.path.exists, (stem + end for end in ends)), stem + ends[0])
            for ends in ((".psam", ".fam"), (".pvar", ".pvar.zst", ".bim"))
        )
        super().__init__(path, psam, pvar)
        self._read_samples()
        self._read_variants()
        with _reading(path), open(path, "rb") as stream:
            self.has_dosages = self._check_header(stream)
            self._reader(None).close()

    def read(self, samples: Array, variants: Array, out: Array) -> None:
        for part, references in self._references(samples, variants, np.int8):
            codes = out[part]
            native.pack_bytes(references, False, codes)
            # The two lowest bits of 0, 1, 2 and -9 copies of REF become the codes of a .bed.
            high, low = codes >> 1 & 0x55, codes & 0x55
            codes[:] = (high ^ low) << 1 | high

    def counts(self, samples: Array, variants: Array) -> Iterator[tuple[slice, Array]]:
        for part, references in self._references(samples, variants, np.float32):
            references[references == _NO_CALL] = np.nan
            if (references > 2).any():
                raise InputError(f"{self.path} is damaged: it holds dosages outside the range from 0 to 2")
            yield part, np.subtract(2, references, out=references)

    def _references(self, samples: Array, variants: Array, dtype: type) -> Iterator[tuple[slice, Array]]:
        """The copies of REF, in pieces of variants x samples."""
        if not (len(samples) and len(variants)):
            return
        ascending, order = np.unique(samples, return_inverse=True)
        in_order = np.array_equal(ascending, samples)
        with _reading(self.path), self._reader(ascending.astype(np.uint32)) as reader:
            read = reader.read_list if dtype is np.int8 else reader.read_dosages_list
            for part in cut(slice(0, len(variants)), max(_PIECE_ENTRIES // len(samples), 1)):
                piece: Array = np.empty((len(variants[part]), len(ascending)), dtype)
                read(variants[part].astype(np.uint32), piece, allele_idx=0)
                yield part, piece if in_order else piece.take(order, axis=1)

    def _reader(self, samples: Array | None) -> pgenlib.PgenReader:
        return pgenlib.PgenReader(os.fsencode(self.path), *self.shape, samples, self._allele_offsets)

    def _read_samples(self) -> None:
        """Without a header a .psam is a .fam. Without the column FID, that is 0."""
        columns = read_columns(self.sample_file, 1)
        if columns[0][0] not in ("#FID", "#IID"):
            return self.read_fam()
        named = {column[0].removeprefix("#"): column[1:] for column in columns}
        if "IID" not in named:
            raise InputError(f"{self.sample_file} has no column IID after #FID")
        self.trait_names = [name for name in named if name.upper() not in _PEDIGREE]
        families = named.get("FID", ["0"] * len(named["IID"]))
        self.take_samples(families, named["IID"], [named[name] for name in self.trait_names])

    def _read_variants(self) -> None:
        with _reading(self.variant_file):
            os.stat(self.variant_file)  # Its absence is no damage.
            with pgenlib.PvarReader(os.fsencode(self.variant_file)) as listed:
                numbers, allele = range(listed.get_variant_ct()), listed.get_allele_code
                self._allele_offsets = listed.get_allele_idx_offsets()
                texts = {
                    "id": map(listed.get_variant_id, numbers),
                    "chromosome": map(listed.get_variant_chrom, numbers),
                    "allele1": (
                        b",".join(allele(j, k) for k in range(1, listed.get_allele_ct(j))) for j in numbers
                    ),
                    "allele2": (allele(j, 0) for j in numbers),
                }
                self.variants = {
                    name: np.array([text.decode(errors="replace") for text in each], object)
                    for name, each in texts.items()
                }
                self.variants["position"] = np.fromiter(map(listed.get_variant_pos, numbers), np.int64)

    def _check_header(self, stream: BinaryIO) -> Array:
        """Whether each variant has dosages, which pgenlib does not tell. Nor does it miss the file's end."""
        head, (samples, variants) = stream.read(12), self.shape
        if head[2] == 1:  # A .bed under another name.
            return np.zeros(variants, bool)
        stated = np.frombuffer(head, "<u4", 2, 3).tolist()
        lists = (self.variant_file, "variants", variants), (self.sample_file, "samples", samples)
        for (path, what, listed), held in zip(lists, stated, strict=True):
            if listed != held:
                counts = f"it lists {listed:,} {what}, but {self.path} holds {held:,}"
                raise InputError(f"{path} has the wrong length: {counts}")
        if head[2] != _VARIABLE_RECORDS:
            return np.full(variants, head[2] in _DOSAGE_MODES or head[2] > _VARIABLE_RECORDS)
        whole_types, length_bytes, flagged = bool(head[11] & 4), 1 + (head[11] & 3), head[11] >> 6 == 3
        starts = np.frombuffer(stream.read(8 * -(-variants // _HEADER_BLOCK)), "<u8")
        found = np.zeros(variants, bool)
        for part in cut(slice(0, variants), _HEADER_BLOCK):
            count = part.stop - part.start
            types = np.frombuffer(stream.read(count if whole_types else -(-count // 2)), np.uint8)
            if whole_types:
                found[part] = types & _DOSAGE_BITS
            lengths = np.frombuffer(stream.read(count * length_bytes), np.uint8).reshape(count, length_bytes)
            stream.read(flagged * -(-count // 8))
        end = int(starts[-1]) + int(lengths.sum(axis=0, dtype=np.int64) @ 256 ** np.arange(length_bytes))
        if (size := os.path.getsize(self.path)) != end:
            cause = "truncated" if size < end else "damaged"
            raise InputError(f"{self.path} is {cause}: it has {size:,} bytes, and its header says {end:,}")
        return found
