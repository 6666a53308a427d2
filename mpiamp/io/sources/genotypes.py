"""The genotypes of one cohort, in one PLINK file set or in one for each chromosome."""

from __future__ import annotations

import glob
import os
from contextlib import suppress

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.naming import naturally
from mpiamp.io.formats.plink import SIGNATURE, Fileset
from mpiamp.operators.packed import PackedBlock


def is_cohort(source: str) -> bool:
    with suppress(OSError):
        if os.path.isfile(source):
            with open(source, "rb") as stream:
                if stream.read(2) == SIGNATURE:
                    return True
    return source.lower().endswith(".bed")


class Genotypes:
    """`source` is a .bed file, or a pattern such as chr*.bed. Samples are in the order of the first .fam."""

    def __init__(self, source: str) -> None:
        paths = [source] if os.path.exists(source) else sorted(glob.glob(source), key=naturally) or [source]
        self.filesets = [Fileset(path) for path in paths]
        first = self.filesets[0]
        self.samples, self._places = first.samples, []
        for each in self.filesets:
            place = {sample: row for row, sample in enumerate(each.samples)}
            if strangers := place.keys() ^ self.samples:
                raise InputError(
                    f"{each.fam} and {first.fam} must list the same samples, but only one has "
                    f"{' '.join(min(strangers))}"
                )
            self._places.append(np.array([place[sample] for sample in self.samples]))
        self.variants = {
            name: np.concatenate([each.variants[name] for each in self.filesets]) for name in first.variants
        }
        self.paths = [path for each in self.filesets for path in each.paths]

    def block(self, samples: Array, variants: Array) -> PackedBlock:
        """Their codes, to be `recoded`. `variants` must be sorted, and may repeat."""
        codes, first = np.empty((len(variants), -(-len(samples) // 4)), np.uint8), 0
        for fileset, places in zip(self.filesets, self._places, strict=True):
            own = slice(*np.searchsorted(variants, [first, first + fileset.shape[1]]))
            fileset.read(places[samples], variants[own] - first, codes[own])
            first += fileset.shape[1]
        return PackedBlock(codes, np.zeros((len(variants), 4)), len(samples))
