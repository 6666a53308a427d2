"""PLINK 1 files: genotypes in a .bed, with the samples in a .fam and the variants in a .bim."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpiamp.arrays import Array, cut
from mpiamp.errors import InputError, reading
from mpiamp.io.formats.stored import PIECE_BYTES
from mpiamp.io.formats.text import plain_text
from mpiamp.machine.kernels import native

SIGNATURE = b"\x6c\x1b"
MISSING = 1
COUNTS = np.array([2, np.nan, 1, 0])
"""Copies of the first allele, for each code."""
HAPLOID = ("23", "24", "26")
"""The chromosomes of which some samples have one copy: X, Y and MT."""

_NUMBERED = {"X": "23", "Y": "24", "XY": "25", "PAR1": "25", "PAR2": "25", "M": "26", "MT": "26"}
_HEADER_BYTES = 3
_SHIFTS = np.array([0, 2, 4, 6], np.uint8)
_PADDINGS_SEEN = 256
"""Lines whose last bytes are checked. Real genotypes seldom stay the same for so many."""
_VARIED = 0.25
"""Share of calls that differ from padding, above which no sample equals padding throughout by chance."""
_SKIP_FROM = 2048
"""Bytes of other ranks' samples in a line, from which a read for each line beats reading across them."""


def read_columns(path: str, fewest: int) -> list[list[str]]:
    """Of a text file whose lines, but for blank ones and comments, must have equally many fields."""
    if "\0" in (text := plain_text(path)):
        number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {number}, has a NUL byte: the file is damaged, or is not in UTF-8")
    fields, width = list[str](), 0
    for number, line in enumerate(text.splitlines(), 1):
        if (own := line.split()) and not line.startswith(("##", "# ")):
            width = width or max(len(own), fewest)
            if len(own) != width:
                raise InputError(f"{path}, line {number}, has {len(own)} fields, and needs {width}")
            fields += own
    if not fields:
        raise InputError(f"{path} is empty")
    return [fields[column::width] for column in range(width)]


def chromosome_code(name: str) -> str:
    """One spelling for each chromosome: its number, where PLINK gives it one."""
    name = name.upper().removeprefix("CHR").lstrip("0")
    return _NUMBERED.get(name, name)


def require_distinct(ids: list[Any], path: str) -> None:
    if len(set(ids)) < len(ids):
        repeated, count = Counter(ids).most_common(1)[0]
        raise InputError(f"{path} has duplicate sample ids: {' '.join(repeated)} occurs {count} times")


class Fileset(ABC):
    """Genotypes with their lists of samples and of variants."""

    variants: dict[str, Array]
    has_dosages: Array
    """For each variant, whether it has more than hard calls."""
    trait_names: list[str] | None = None

    def __init__(self, path: str, sample_file: str, variant_file: str) -> None:
        self.path, self.sample_file, self.variant_file = self.paths = [path, sample_file, variant_file]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.samples), len(self.variants["id"])

    def take_samples(self, families: list[str], people: list[str], traits: list[list[str]]) -> None:
        self.samples, self.traits = list(zip(families, people, strict=True)), traits
        require_distinct(self.samples, self.sample_file)

    def read_fam(self) -> None:
        families, people, _, _, _, *traits = read_columns(self.sample_file, 6)
        self.take_samples(families, people, traits)

    @abstractmethod
    def read(self, samples: Array, variants: Array, out: Array) -> None:
        """Fills a line of `out` with each variant's packed codes for those samples."""

    @abstractmethod
    def counts(self, samples: Array, variants: Array) -> Iterator[tuple[slice, Array]]:
        """Some of the variants at a time, and their counts by variant and sample, with NaN where missing."""


class BedFileset(Fileset):
    """Opening one reads the .fam and the .bim, and checks the .bed against them."""

    def __init__(self, path: str) -> None:
        super().__init__(path, *(os.path.splitext(path)[0] + end for end in (".fam", ".bim")))
        with reading(path), open(path, "rb") as stream:
            header = stream.read(_HEADER_BYTES)
        if header[:2] != SIGNATURE or header[2:] not in (b"\0", b"\1"):
            raise InputError(f"{path} is no PLINK 1 .bed file: it does not start with the bytes 6c 1b 01")
        self._by_variant = header[2] == 1
        self.read_fam()
        # The third of the six columns, the position in centimorgans, may be absent.
        chromosome, names, *rest = read_columns(self.variant_file, 5)[:6]
        position, first, second = rest[-3:]
        texts = {"id": names, "chromosome": chromosome, "allele1": first, "allele2": second}
        self.variants = {name: np.array(each, object) for name, each in texts.items()}
        with reading(self.variant_file):
            self.variants["position"] = np.array(position, float).astype(np.int64)
        self.has_dosages = np.zeros(len(names), bool)
        self._lines, self._length = self.shape[::-1] if self._by_variant else self.shape
        self._line_bytes = -(-self._length // 4)
        self._check_size()
        self._check_padding()

    def read(self, samples: Array, variants: Array, out: Array) -> None:
        if not out.size:
            return
        if self._by_variant:
            return self._select(variants, samples, out)
        for part in cut(slice(0, len(samples)), 4 * max(PIECE_BYTES // 4 // len(variants), 1)):
            codes = self._codes(samples[part], variants).T
            fours = np.pad(codes, ((0, 0), (0, -codes.shape[1] % 4))).reshape(len(codes), -1, 4)
            out[:, part.start // 4 : -(-part.stop // 4)] = (fours << _SHIFTS).sum(axis=2)

    def counts(self, samples: Array, variants: Array) -> Iterator[tuple[slice, Array]]:
        of_byte = COUNTS.astype(np.float32)[_unpacked(np.arange(256, dtype=np.uint8))]
        for part in cut(slice(0, len(variants)), max(PIECE_BYTES // max(len(samples), 1), 1)):
            codes = np.empty((len(variants[part]), -(-len(samples) // 4)), np.uint8)
            self.read(samples, variants[part], codes)
            yield part, of_byte[codes].reshape(len(codes), 4 * codes.shape[1])[:, : len(samples)]

    def _select(self, lines: Array, places: Array, out: Array) -> None:
        """Reads only the bytes from the first of those places to the last, in each of those lines."""
        first, last, whole = places.min() // 4, places.max() // 4 + 1, self._line_bytes
        with reading(self.path), open(self.path, "rb", buffering=0) as file:
            for part in cut(slice(0, len(lines)), max(PIECE_BYTES // whole, 1)):
                own = lines[part]
                if whole - (last - first) < _SKIP_FROM and (np.diff(own) == 1).all():
                    own_starts, skipped, size = own[:1], 0, len(own) * whole
                else:
                    own_starts, skipped, size = own, first, last - first
                offsets = (_HEADER_BYTES + own_starts * whole + skipped).tolist()
                found = np.frombuffer(b"".join(os.pread(file.fileno(), size, at) for at in offsets), np.uint8)
                native.select_codes(found.reshape(len(own), -1), places - 4 * skipped, out[part])

    def _check_size(self) -> None:
        size, (samples, variants) = os.path.getsize(self.path) - _HEADER_BYTES, self.shape
        if size == (needed := self._lines * self._line_bytes):
            return
        across, along = [self.variant_file, self.sample_file][:: 1 if self._by_variant else -1]
        causes = ["the .bed is truncated, or cut short"] * (size < needed)
        for path, step, lines in ((across, self._line_bytes, 1), (along, self._lines, 4)):
            if size and size % step == 0:
                causes.append(
                    f"{path} has the wrong length, and should have about {size // step * lines:,} lines"
                )
        raise InputError(
            f"{self.path} has {size + _HEADER_BYTES:,} bytes, but {samples:,} samples and {variants:,} "
            f"variants take {needed + _HEADER_BYTES:,}: "
            f"{'; or '.join(causes) or 'the .fam and the .bim belong to another .bed'}"
        )

    def _check_padding(self) -> None:
        """Lines are padded to whole bytes, so the size alone lets a few lines too many or too few pass."""
        places = np.arange(max(4 * self._line_bytes - 8, 0), 4 * self._line_bytes)
        codes = self._codes(np.unique(np.linspace(0, self._lines - 1, _PADDINGS_SEEN).astype(int)), places)
        listed, padding = np.split(codes, [self._length - places[0]], axis=1)
        wrong = f"{self.sample_file if self._by_variant else self.variant_file} has the wrong length"
        if np.any(padding != padding[:1]):
            raise InputError(f"{wrong}: {self.path} holds genotypes beyond its {self._length:,} lines")
        # A last byte that holds one sample is needed, whatever its value.
        may_be_padding = self._by_variant and self._length % 4 != 1 and not listed[:, -1].any()
        if (
            may_be_padding
            and len(codes) == _PADDINGS_SEEN
            and np.mean(listed != 0) > _VARIED
            and not self._codes(np.arange(self._lines), np.array([self._length - 1])).any()
        ):
            raise InputError(f"{wrong}: where its last line's genotypes would be, {self.path} has padding")

    def _codes(self, lines: Array, places: Array) -> Array:
        packed = np.empty((len(lines), -(-len(places) // 4)), np.uint8)
        self._select(lines, places, packed)
        return _unpacked(packed)[:, : len(places)]


def _unpacked(lines: Array) -> Array:
    return (lines[..., np.newaxis] >> _SHIFTS & 3).reshape(len(lines), -1)
