"""Applies the effects of one cohort's variants to another cohort, whose variants and alleles may differ."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from mpiamp.arrays import Array, cut
from mpiamp.errors import InputError
from mpiamp.io.formats.plink import chromosome_code
from mpiamp.io.formats.stored import PIECE_BYTES
from mpiamp.io.sources.genotypes import Genotypes

Variants = Mapping[str, Array]

_LEAST_MATCH = 0.3
"""Of the effects' weight. With less, a prediction is mostly the training mean."""
_OTHER_STRAND = str.maketrans("ACGT", "TGCA")
_UNSEEN = ("0", ".")
"""What PLINK writes for an allele that no sample has."""


class _Variant(NamedTuple):
    id: str
    locus: tuple[str, int]
    alleles: tuple[str, str]


def genetic_values(x: Array, fitted: Variants, genotypes: Genotypes) -> tuple[Array, list[str]]:
    """A x for all of the cohort's samples, and notes. x is (N, K). Whatever is absent takes its training
    mean."""
    place, swapped, notes = _matched(_listed(fitted), _listed(genotypes.variants))
    mean, found = fitted["mean"], place >= 0
    weight = x**2 * (mean * (2 - mean))[:, np.newaxis]
    lost = (weight[~found].sum(axis=0) / np.maximum(weight.sum(axis=0), 1e-300)).max()
    counts = f"{found.sum():,} of the fit's {len(x):,} variants are matched"
    if 1 - lost < _LEAST_MATCH or not found.any():
        raise InputError(
            f"only {counts}, and the others carry {lost:.0%} of the effects' weight. Variants are matched "
            "by id, or else by chromosome and position, and their alleles must agree: check the ids and "
            "the genome build"
        )
    rest = f" The others carry {lost:.1%} of the effects' weight, and take their training means."
    notes.insert(0, f"{counts}, {swapped[found].sum():,} of them with their alleles swapped.")
    notes[0] += "" if found.all() else rest
    samples = np.arange(len(genotypes.samples))
    values = np.tile(mean[~found] @ x[~found], (len(samples), 1))
    order = np.flatnonzero(found)[np.argsort(place[found], kind="stable")]
    dosages = bool(genotypes.has_dosages[place[found]].any())
    for part in cut(slice(0, len(order)), max((1 if dosages else 4) * PIECE_BYTES // len(samples), 1)):
        own = order[part]
        # Of a swapped variant the cohort has 2 less the fit's count.
        signs = np.where(swapped[own], -1, 1)
        block = genotypes.read(samples, place[own], dosages).filled(1 + signs * (mean[own] - 1))
        values += block.forward(signs * x[own].T).T + (1 - signs) @ x[own]
    return values, notes


def _listed(variants: Variants) -> list[_Variant]:
    columns = (variants[name].tolist() for name in ("id", "chromosome", "position", "allele1", "allele2"))
    return [
        _Variant(name, (chromosome_code(chromosome), position), (first.upper(), second.upper()))
        for name, chromosome, position, first, second in zip(*columns, strict=True)
    ]


def _matched(fitted: list[_Variant], new: list[_Variant]) -> tuple[Array, Array, list[str]]:
    """Each fitted variant's place among the new ones or -1, whether its alleles are swapped there, and
    notes."""
    repeats = Counter(each.id for each in fitted) | Counter(each.id for each in new)
    by_id = {each.id: column for column, each in enumerate(new) if repeats[each.id] == 1 and each.id != "."}
    by_locus: dict[Any, list[int]] = {}
    for column, each in enumerate(new):
        by_locus.setdefault(each.locus, []).append(column)
    place, (swapped, flipped) = np.full(len(fitted), -1), np.zeros((2, len(fitted)), bool)
    copies, earlier = Counter(fitted), Counter[_Variant]()
    for column, own in enumerate(fitted):
        # A position below 1 is unknown, and says nothing of which variant it is.
        near = [each for each in by_locus.get(own.locus, ()) if own.locus[1] > 0 or new[each].id == own.id]
        same_id = [by_id[own.id]] if own.id in by_id else [each for each in near if new[each].id == own.id]
        complements = tuple(each.translate(_OTHER_STRAND)[::-1] for each in own.alleles)
        for flip, alleles in ((False, own.alleles), (True, complements)):
            tried = ((each, _swapped(alleles, new[each].alleles)) for each in same_id or near)
            fits = [(each, swap) for each, swap in tried if swap is not None]
            fits = [fit for fit in fits if not fit[1]] or fits
            # Copies are paired in order. With neither id nor position, that needs all of them.
            if fits and (own.id != "." or own.locus[1] > 0 or len(fits) == copies[own]):
                (place[column], swapped[column]), flipped[column] = fits[: earlier[own] + 1][-1], flip
            if fits:
                break
        earlier[own] += 1
    if not flipped.any():
        return place, swapped, []
    ambiguous = (place >= 0) & [own.alleles[0].translate(_OTHER_STRAND) == own.alleles[1] for own in fitted]
    place[ambiguous] = -1
    note = f"{flipped.sum():,} variants are on the other strand, and are flipped."
    if ambiguous.any():
        note += f" So {ambiguous.sum():,} A/T and C/G variants, whose strand cannot be told, are left out."
    return place, swapped, [note]


def _swapped(alleles: tuple[str, ...], new: tuple[str, str]) -> bool | None:
    """None if they are other alleles."""
    for swap, order in ((False, new), (True, new[::-1])):
        pairs = zip(alleles, order, strict=True)
        known = [one == other for one, other in pairs if one not in _UNSEEN and other not in _UNSEEN]
        if known and all(known):
            return swap
    return None
