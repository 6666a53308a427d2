"""From a cohort's result to the tests of all its traits."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.association.kinship import Genome
from mpiamp.association.scan import CLEAR, FittedTrait, Scan
from mpiamp.io.formats.plink import chromosome_code
from mpiamp.io.sources.cohort import Cohort
from mpiamp.machine.threads import kernel_threads
from mpiamp.operators.block import Block
from mpiamp.parallel.world import World
from mpiamp.problem.axis import Axis, SplitAxis
from mpiamp.result import ASSOCIATION, Result, Split

_MOST_CHROMOSOMES = 64
"""Each costs an eigendecomposition. The contigs of a draft genome are left out several at a time."""


def associate(
    cohort: Cohort, block: Block, split: Split, result: Result, world: World
) -> tuple[dict[str, Array], list[str]]:
    """`Result.association`, and notes. Collective."""
    rows, columns = (
        SplitAxis(world, world.each(length), False) if split == name else Axis(world, length)
        for name, length in zip(("rows", "columns"), block.shape, strict=True)
    )
    numbers = _chromosome_numbers(cohort.variants["chromosome"])
    chromosomes = [np.flatnonzero(numbers[columns.own] == number) for number in range(numbers.max() + 1)]
    covariates = np.empty((rows.length, 0)) if cohort.covariates is None else cohort.covariates
    scan = Scan(Genome(block, rows, columns, world, chromosomes), covariates[rows.own])
    with kernel_threads(result.threads):
        tests = [
            columns.gather(scan.tested(_fitted(cohort, result, side, rows.own)).T.copy())
            for side in range(len(cohort.traits))
        ]
    found = np.stack(tests, axis=-1).swapaxes(0, 1).reshape(3, -1, *result.x.shape[1:])
    alone = "With one chromosome there is no other to correct the tests for ancestry and relatives."
    return dict(zip(ASSOCIATION, found, strict=True)), [alone] * (len(chromosomes) == 1)


def _chromosome_numbers(names: Array) -> Array:
    number_of: dict[str, int] = {}
    spelled = {
        name: number_of.setdefault(chromosome_code(name), len(number_of)) for name in dict.fromkeys(names)
    }
    numbers = np.array([spelled[name] for name in names])
    return numbers * min(len(number_of), _MOST_CHROMOSOMES) // len(number_of)


def _fitted(cohort: Cohort, result: Result, side: int, own: slice) -> FittedTrait:
    def of_side(values: Array | None) -> Array:
        return (
            np.zeros(len(result.x)) if values is None else np.nan_to_num(np.column_stack([values])[:, side])
        )

    details = result.details["each"][side] if result.x.ndim == 2 else result.details
    precisions, fixed = (
        cohort.weights[:, side].copy(),
        np.full(len(cohort.y), np.ravel(result.intercept)[side]),
    )
    precisions[details.get("outliers", [])] = 0
    if cohort.covariates is not None:
        fixed += cohort.covariates @ of_side(result.covariate_effects)
    x, probability = of_side(result.x), of_side(result.support_probability)
    # Only the samplers' noise tells how far they have overfitted. Of other fits the clear effects are taken.
    sampled = "factors" in details
    return FittedTrait(
        y=np.nan_to_num(cohort.y[own, side]),
        two_classes=bool(np.broadcast_to(result.two_classes, len(cohort.traits))[side]),
        precisions=precisions[own],
        counts=(np.ones(len(fixed)) if cohort.counts is None else cohort.counts)[own],
        x=x * (sampled | (probability >= CLEAR)),
        probability=probability,
        fixed=fixed[own],
        noise_variance=details.get("noise_variance", result.noise_variance) if sampled else None,
        factors=details.get("factors", 0),
    )
