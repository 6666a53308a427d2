"""The genotypes of one cohort, in one PLINK file set or in one for each chromosome."""

import glob
import os

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.filesets import open_fileset
from mpiamp.io.formats.naming import naturally
from mpiamp.io.formats.plink import COUNTS, MISSING, Fileset
from mpiamp.operators.block import Block
from mpiamp.operators.dense import DenseBlock
from mpiamp.operators.dosages import STEPS, DosageBlock, as_bytes
from mpiamp.operators.packed import PackedBlock

_Parts = list[tuple[Fileset, Array, Array, slice]]
"""Each file set, its own numbers for some samples and variants, and the place of the latter."""
_GAP = -128
"""The byte of a missing dosage, until it is filled."""


class HardCalls:
    """Some samples and variants at 2 bits an entry, with their gaps."""

    def __init__(self, parts: _Parts, shape: tuple[int, int]) -> None:
        codes = np.empty((shape[1], -(-shape[0] // 4)), np.uint8)
        for fileset, samples, variants, place in parts:
            fileset.read(samples, variants, codes[place])
        self._block = PackedBlock(codes, np.zeros((shape[1], 4)), shape[0])

    def sums(self) -> Array:
        """Each variant's alleles, and the samples that have a value."""
        ones = np.ones(self._block.shape[0])
        return np.array(
            [self._block.recoded(each).adjoint(ones) for each in (np.nan_to_num(COUNTS), ~np.isnan(COUNTS))]
        )

    def filled(self, means: Array) -> Block:
        values = np.tile(COUNTS, (len(means), 1))
        values[:, MISSING] = means
        return self._block.recoded(values)


class Dosages:
    """The same at 8 bits an entry."""

    def __init__(self, parts: _Parts, shape: tuple[int, int]) -> None:
        self._lines, self._gaps = np.empty(shape[::-1], np.int8), np.zeros(shape[1], int)
        for fileset, samples, variants, place in parts:
            for part, counts in fileset.counts(samples, variants):
                self._lines[place][part] = np.fmax(as_bytes(counts), _GAP)
                if (gaps := np.isnan(counts)).any():
                    self._gaps[place][part] = np.count_nonzero(gaps, axis=1)

    def sums(self) -> Array:
        calls = self._lines.shape[1] - self._gaps
        steps = DenseBlock(self._lines.T).adjoint(np.ones(self._lines.shape[1])) - _GAP * self._gaps
        return np.array([calls + steps / STEPS, calls])

    def filled(self, means: Array) -> Block:
        for variant in np.flatnonzero(self._gaps):
            line = self._lines[variant]
            line[line == _GAP] = as_bytes(means[variant])
        return DosageBlock(DenseBlock(self._lines.T))


class Genotypes:
    """`source` is a .bed or .pgen, or a pattern such as chr*.pgen. Samples are in the first one's order."""

    def __init__(self, source: str) -> None:
        paths = [source] if os.path.exists(source) else sorted(glob.glob(source), key=naturally) or [source]
        self.filesets = [open_fileset(path) for path in paths]
        first = self.filesets[0]
        self.samples, self._places = first.samples, []
        for each in self.filesets:
            place = {sample: row for row, sample in enumerate(each.samples)}
            if strangers := place.keys() ^ self.samples:
                raise InputError(
                    f"{each.sample_file} and {first.sample_file} must list the same samples, but only one "
                    f"has {' '.join(min(strangers))}"
                )
            self._places.append(np.array([place[sample] for sample in self.samples]))
        self.variants = {
            name: np.concatenate([each.variants[name] for each in self.filesets]) for name in first.variants
        }
        self.has_dosages = np.concatenate([each.has_dosages for each in self.filesets])
        self.paths = [path for each in self.filesets for path in each.paths]

    def read(self, samples: Array, variants: Array, dosages: bool) -> HardCalls | Dosages:
        """`variants` must be sorted, and may repeat."""
        parts, first = [], 0
        for fileset, places in zip(self.filesets, self._places, strict=True):
            own = slice(*np.searchsorted(variants, [first, first + fileset.shape[1]]))
            parts.append((fileset, places[samples], variants[own] - first, own))
            first += fileset.shape[1]
        return (Dosages if dosages else HardCalls)(parts, (len(samples), len(variants)))
