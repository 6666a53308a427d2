"""The families of problems, by suite.

A third of each suite is held out: change no constant or rule of a solver in view of those families.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import battery
import large
import matrix_free
from invariance import RESTATEMENTS
from problem import Problem, Random, generator
from regression import FOLDS, cohort, table

from mpiamp.result import Split


class Family(NamedTuple):
    draw: Callable[[int], Problem]
    """From a seed."""
    held_out: bool = False
    short: bool = True
    """Whether it is quick enough for the short form."""


class Suite(NamedTuple):
    families: dict[str, Family]
    seeds: int
    short_seeds: int


def _battery(size: battery.Size) -> dict[str, Family]:
    held_out = {
        "zeros-and-ones",
        "heavy-entries",
        "two-bases",
        "monomials",
        "ar-compressible",
        "uneven-noise",
    }
    held_out |= {"wavelet-heavy-noise", "banded", "circulant", "grouped", "categories", "chirps"}
    return {name: Family(partial(battery.draw, name, size=size), name in held_out) for name in battery.KINDS}


LARGE_MATRICES = {
    "chain": battery.autoregressive(0.9),
    "factors": large.common_factors,
    "power-law": large.power_law,
    "chaos": large.polynomial_chaos,
    "words": large.word_counts,
    "steering": large.sensor_array,
    "lead-field": large.lead_field,
    "banded": battery.banded,
    "circulant": battery.circulant,
    "grouped": battery.grouped,
}


def _large() -> dict[str, Family]:
    families = {
        f"{name}-{nonzeros}": Family(
            partial(large.draw, matrix, nonzeros), name in ("banded", "circulant", "grouped")
        )
        for name, matrix in LARGE_MATRICES.items()
        for nonzeros in (100, 300)
    }
    shuffled = Family(partial(large.draw, LARGE_MATRICES["chain"], 300, shuffled=True), held_out=True)
    return families | {"shuffled-chain-300": shuffled}


def _operator(make: Callable[[Random], Problem], **marks: bool) -> Family:
    return Family(lambda seed: make(generator("operator", seed)), **marks)


def _private(name: str, split: Split, **marks: bool) -> Family:
    return Family(lambda seed: battery.draw(name, seed)._replace(split=split), **marks)


def _batch(
    name: str, shape: tuple[int, int], nonzeros: int, sides: int, joint: bool = False, **marks: bool
) -> Family:
    return Family(lambda seed: battery.batch(name, seed, shape, nonzeros, sides, joint), **marks)


def _restated(name: str, restatement: str, seed: int) -> Problem:
    return RESTATEMENTS[restatement](battery.draw(name, seed), generator(restatement, seed))


def _invariance() -> dict[str, Family]:
    """Each family as it is, and as FAMILY/RESTATEMENT.

    All have white noise, which has no order to lose, and no constant column, which an intercept would hide.
    """
    tuned = ("gaussian", "ar-0.95", "complex", "factors", "thin", "uneven-rows", "blur", "wavelet")
    tuned += ("blocks", "compressible")
    originals, families = _battery(battery.SMALL), {}
    for name in (*tuned, "near-twins", "zeros-and-ones", "decays", "heavy-entries", "ar-compressible"):
        families[name] = originals[name]
        for restatement in RESTATEMENTS:
            families[f"{name}/{restatement}"] = originals[name]._replace(
                draw=partial(_restated, name, restatement)
            )
    return families


OPERATORS = {
    "dct": _operator(matrix_free.dct),
    "fourier": _operator(matrix_free.fourier),
    "compressed-picture": _operator(matrix_free.compressed_picture),
    "mri": _operator(matrix_free.mri, held_out=True),
    "blurred-picture": _operator(matrix_free.blurred_picture),
    "blurred-stars": _operator(matrix_free.blurred_stars, held_out=True),
    "short-trace": _operator(partial(matrix_free.seismic_trace, samples=400)),
    "long-trace": _operator(partial(matrix_free.seismic_trace, samples=5000)),
    "tomography": _operator(matrix_free.tomography, short=False),
    "dictionary": _operator(matrix_free.dictionary, held_out=True),
}
TABLES = {
    "ames": Family(partial(table, "regression/ames_housing")),
    "pbmc": Family(partial(table, "regression/pbmc_mito"), held_out=True),
    "wheat": Family(partial(table, "regression/wheat_yield")),
    "parkinson": Family(partial(table, "regression/parkinson_speech"), held_out=True),
    "tecator": Family(partial(table, "regression/tecator_fat")),
    "permeability": Family(partial(table, "regression/permeability_qsar"), short=False),
    "plum": Family(partial(table, "regression/plum_nir")),
    "palladium": Family(partial(table, "regression/pd_cluster")),
    "leukemia": Family(partial(table, "leukemia")),
    "mice": Family(partial(table, "mouse_cd8"), short=False),
}
COHORTS = {
    "few-effects": Family(partial(cohort, (600, 2000), 8, 0.4)),
    "many-effects": Family(partial(cohort, (1000, 3000), 200, 0.6), short=False),
    "strong-effects": Family(partial(cohort, (1500, 4000), 30, 0.9)),
    "tall": Family(partial(cohort, (3000, 1000), 40, 0.3), held_out=True, short=False),
    "two-classes": Family(partial(cohort, (800, 1500), 10, 0.6, prevalence=0.5)),
    "rare-class": Family(partial(cohort, (1500, 1500), 20, 0.7, prevalence=0.1), held_out=True, short=False),
}
PRIVATE = {
    f"{name}-by-{split}": _private(
        name, split, held_out=name in ("zeros-and-ones", "decays"), short=name in ("gaussian", "blur")
    )
    for name in ("gaussian", "ar-0.95", "factors", "blur", "zeros-and-ones", "decays")
    for split in ("rows", "columns")
}
BATCHES = {
    "gaussian-100": _batch("gaussian", (64, 128), 8, 100, short=False),
    "ar-0.95-12": _batch("ar-0.95", (64, 192), 8, 12),
    "ar-0.95-40": _batch("ar-0.95", (64, 192), 8, 40),
    "wavelet-40": _batch("wavelet", (128, 128), 6, 40, held_out=True),
    "joint-gaussian-6": _batch("gaussian", (40, 100), 18, 6, joint=True),
    "joint-steering-40": _batch("steering", (24, 100), 4, 40, joint=True, held_out=True),
}
SPARSE = {
    "expander": Family(partial(large.draw, large.expander, 1500, shape=(20_000, 100_000))),
    "words": Family(partial(large.draw, large.word_counts, 40, shape=(500, 2000))),
    "pooled-tests": Family(partial(large.draw, large.pooled_tests, 50, shape=(400, 1500)), held_out=True),
}
SUITES = {
    "small": Suite(_battery(battery.SMALL), seeds=12, short_seeds=4),
    "operators": Suite(OPERATORS, seeds=3, short_seeds=3),
    "tables": Suite(TABLES, seeds=FOLDS, short_seeds=FOLDS),
    "private": Suite(PRIVATE, seeds=2, short_seeds=2),
    "batches": Suite(BATCHES, seeds=3, short_seeds=3),
    "sparse": Suite(SPARSE, seeds=3, short_seeds=3),
    "cohorts": Suite(COHORTS, seeds=2, short_seeds=2),
    "medium": Suite(_battery(battery.MEDIUM), seeds=2, short_seeds=0),
    "large": Suite(_large(), seeds=1, short_seeds=0),
    "invariance": Suite(_invariance(), seeds=3, short_seeds=0),
}
