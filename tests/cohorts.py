"""Small cohorts."""

from pathlib import Path

import numpy as np
import pgenlib


def linked_genotypes(samples, variants, seed=0):
    """Allele counts. Along a haplotype each allele is usually a copy of the last."""
    random = np.random.default_rng(seed)
    alleles = random.random((2, samples, variants)) < 0.3
    for column in range(1, variants):
        copied = random.random((2, samples)) < 0.9
        alleles[copied, column] = alleles[copied, column - 1]
    return alleles.sum(axis=0).astype(np.int8)


def write_bed(stem, counts, fam, bim, by_variant=True):
    """`counts` is samples x variants, with NaN where missing. The other two are lines of text."""
    codes = np.select([counts == 2, counts == 1, counts == 0], [0, 2, 3], 1)
    codes = codes.T if by_variant else codes
    bits = np.stack([codes & 1, codes >> 1], axis=-1).reshape(len(codes), -1)
    packed = np.packbits(bits, axis=1, bitorder="little")
    Path(f"{stem}.bed").write_bytes(bytes([0x6C, 0x1B, by_variant]) + packed.tobytes())
    for suffix, lines in (("fam", fam), ("bim", bim)):
        Path(f"{stem}.{suffix}").write_text("".join(f"{line}\n" for line in lines))


def write_pgen(stem, dosages, psam, pvar):
    """As `write_bed`. The lines of text have their headers."""
    whole = np.nanmax(np.abs(dosages - np.rint(dosages))) == 0
    lines = np.ascontiguousarray(np.nan_to_num(dosages.T, nan=-9), np.int8 if whole else np.float32)
    with pgenlib.PgenWriter(
        f"{stem}.pgen".encode(), *dosages.shape, False, dosage_present=not whole
    ) as writer:
        (writer.append_biallelic_batch if whole else writer.append_dosages_batch)(lines)
    for suffix, lines in (("psam", psam), ("pvar", pvar)):
        Path(f"{stem}.{suffix}").write_text("".join(f"{line}\n" for line in lines))
