"""A cohort's genotypes, traits and covariates as a problem, from which each rank loads its own block."""

import os
from dataclasses import replace
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from mpiamp.arrays import Array
from mpiamp.errors import InputError
from mpiamp.io.formats.text import plain_text
from mpiamp.io.sources.genotypes import Dosages, Genotypes, HardCalls
from mpiamp.io.sources.phenotypes import Levels, Phenotypes, Trait
from mpiamp.io.sources.row_names import check_not_y
from mpiamp.io.sources.samples import BySample, open_by_id
from mpiamp.operators.block import Block
from mpiamp.operators.streamed import StreamedBlock
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import Result, Split
from mpiamp.settings import Settings


class CohortFiles(NamedTuple):
    """What the user has named."""

    genotypes: str
    traits: str | None
    targets: list[str]
    covariates: str | None
    weights: str | None
    counts: str | None
    keep: str | None
    extract: str | None
    encoding: str | None = None


class Cohort:
    """Its rows are the samples that have some trait and all covariates. Constructing one is not collective.

    With `as_values`, cases and controls keep their codes, and are fitted as numbers.
    """

    forced_split, dtype, can_stream = None, np.dtype(np.uint8), True
    natural_split: Split = "rows"
    """Under which both samplers share out their work, and no panel ends at a rank's edge."""

    def __init__(self, files: CohortFiles, as_values: bool, world: World) -> None:
        self._world, self._genotypes, self._encoding = world, Genotypes(files.genotypes), files.encoding
        samples = self._genotypes.samples
        self.paths = [*self._genotypes.paths, *filter(None, [files.extract])]
        variants = self._genotypes.variants
        self.notes = [f"{files.genotypes} has {len(samples):,} samples and {len(variants['id']):,} variants."]
        self._columns = self._extracted(files.extract)
        self._used = np.ones(len(samples), bool)
        if files.keep:
            listed = open_by_id(files.keep, samples, files.encoding)[0]
            self.paths.append(listed.path)
            self._drop(~BySample(listed, listed.records(), samples, None).present, f"are not in {files.keep}")
        sources = {"WEIGHT": files.weights, "COUNT": files.counts, "COVAR": files.covariates}
        beside = {stem: self._table(source, stem) for stem, source in sources.items() if source}
        traits = self._traits(files, as_values, list(beside.values()))
        self._drop(np.logical_and.reduce([np.isnan(trait.values) for trait in traits]), "have no trait")

        weights = self._per_sample(beside["WEIGHT"], "weight") if files.weights else np.ones(len(samples))
        counts = self._per_sample(beside["COUNT"], "count") if files.counts else None
        self.levels: Levels = {}
        self.covariate_names: list[str] | None = None
        self.covariates: Array | None = None
        if files.covariates:
            self._take_covariates(beside["COVAR"], traits)

        self.traits = [trait._replace(values=trait.values[self._used]) for trait in traits]
        self.notes += map(_described, self.traits)
        self.y = np.column_stack([trait.values for trait in self.traits])
        self.weights = np.where(np.isnan(self.y), 0, weights[self._used, np.newaxis])
        """For each trait, which has its own samples."""
        self.counts = None if counts is None else counts[self._used]
        self.variants = {name: each[self._columns] for name, each in variants.items()}
        self.column_names: list[str] = self.variants["id"].tolist()
        self.shape = (len(self.y), len(self._columns))
        self._dosages = bool(self._genotypes.has_dosages[self._columns].any())
        self.nbytes = (self.shape[0] if self._dosages else -(-self.shape[0] // 4)) * self.shape[1]
        self.notes += ["The dosages are held at 8 bits an entry."] * self._dosages
        if pooled := sum("," in alleles for alleles in self.variants["allele1"]):
            self.notes.append(
                f"{pooled:,} variants are multi-allelic, and their ALT alleles are counted together. To fit "
                "each on its own, split them first with: bcftools norm -m-"
            )

    def load(self, split: Split, in_file: bool = False) -> tuple[Block, Array, None]:
        """This rank's block and rows of y. A missing call takes its variant's mean. Collective."""
        world, by_rows = self._world, split == "rows"
        own = own_range(self.shape[not by_rows], world.rank, world.size)
        rows, columns = (own, self._columns) if by_rows else (slice(None), self._columns[own])
        samples, every = np.flatnonzero(self._used)[rows], slice(None)

        def read(rows: slice, variants: slice) -> HardCalls | Dosages:
            return self._genotypes.read(samples[rows], columns[variants], self._dosages)

        def filled(rows: slice, variants: slice) -> Block:
            return read(rows, variants).filled(mean[variants])

        shape = len(samples), len(columns)
        nbytes = shape[0] * shape[1] // (1 if self._dosages else 4)
        streamed = StreamedBlock(filled, shape, np.dtype(float), False, nbytes)
        with world.together():
            held = None if in_file and nbytes else read(every, every)
            sums = held.sums() if held else np.hstack([read(every, run).sums() for run in streamed.runs()])
        alleles, calls = world.sum(sums) if by_rows else sums
        mean = alleles / np.maximum(calls, 1)
        self.variants["mean"] = mean if by_rows else world.concatenate(mean)
        y = np.nan_to_num(self.y[rows])
        return held.filled(mean) if held else streamed, y[:, 0] if len(self.traits) == 1 else y, None

    def completed(self, settings: Settings) -> Settings:
        """With the arrays of all samples, and an intercept, which counts of alleles need. Sets `losses`."""
        self.losses = [settings.loss or ("logistic" if trait.two_classes else None) for trait in self.traits]
        settings = replace(
            settings, intercept=True, weights=self.weights, counts=self.counts, covariates=self.covariates
        )
        try:
            first, *_ = (replace(settings, loss=loss) for loss in self.losses)
        except InputError as error:
            raise InputError(
                f"{error}. A case/control trait makes the loss logistic; --loss squared takes it as numbers"
            ) from None
        if len(set(self.losses)) > 1 or (self.weights != self.weights[:, :1]).any():
            return settings  # Each trait is solved on its own.
        return replace(first, weights=None if (self.weights == 1).all() else self.weights[:, 0])

    def label(self, result: Result) -> None:
        """Adds what `predict` needs to know of the cohort."""
        result.variants, result.covariate_names = self.variants, self.covariate_names
        result.settings |= {"traits": [trait.name for trait in self.traits], "covariate_levels": self.levels}
        if classes := {trait.name: list(trait.words) for trait in self.traits if trait.words}:
            result.details["classes"] = classes

    def _table(self, source: str, stem: str) -> Phenotypes:
        table = Phenotypes.open(source, self._genotypes.samples, stem, self._encoding)
        self.paths.append(table.path)
        self.notes += {table.summary()}.difference(self.notes)
        return table

    def _traits(self, files: CohortFiles, as_values: bool, beside: list[Phenotypes]) -> list[Trait]:
        first = self._genotypes.filesets[0]
        table = self._table(files.traits, "PHENO") if files.traits else Phenotypes.of_fileset(first)
        columns = table.picked
        for other in beside:
            if os.path.samefile(other.path, table.path) and other.sheet == table.sheet:
                # A .psam's own table of traits lacks some of its columns, so only their names agree.
                key = table.name if table.source.names else int
                taken = list(map(other.name, other.picked)) if table.source.names else other.picked
                columns = [column for column in columns if key(column) not in taken] or columns
        measured = list(filterfalse(table.holds_remarks, () if files.targets else columns))
        if not (columns := list(map(table.index, files.targets)) or measured or columns):
            raise InputError(f"{table.label} has no trait, but only ids. Name a table of traits as y")
        if not (files.targets or files.traits) and len(columns) > 1:
            names = ", ".join(map(table.name, columns))
            self.notes.append(f"{table.label} has the traits {names}. --target picks others than the first.")
            columns = columns[:1]
        return [table.trait(column, as_values) for column in columns]

    def _take_covariates(self, table: Phenotypes, traits: list[Trait]) -> None:
        self.levels = table.levels(self._used & table.present)
        self.covariate_names, found = table.covariates(self.levels, self._used)
        self._drop(np.isnan(found).any(axis=1) | ~table.present, "lack a covariate")
        if (levels := table.levels(self._used)) != self.levels:  # A category has gone with those samples.
            self.levels = levels
            self.covariate_names, found = table.covariates(levels, self._used)
        self.covariates = found[self._used]
        for trait in traits:
            check_not_y(self.covariates, self.covariate_names, trait.values[self._used], table.label)
        for name, own in self.levels.items():
            self.notes += [f"The covariate {name} is categorical, with {len(own):,} levels."] * bool(own)

    def _extracted(self, path: str | None) -> Array:
        names = self._genotypes.variants["id"]
        if path is None:
            return np.arange(len(names))
        wanted = set(plain_text(path).split())
        if not len(columns := np.flatnonzero([name in wanted for name in names])):
            raise InputError(
                f"{path} has no variant ids in common with the cohort, whose first is {names[0]}"
            )
        self.notes.append(f"{path} keeps {len(columns):,} variants.")
        return columns

    def _per_sample(self, table: Phenotypes, what: str) -> Array:
        """A weight or a count for each sample. Those that have none, or 0, are dropped."""
        if len(table.picked) != 1:
            raise InputError(
                f"{table.label} has {len(table.picked)} columns: name that of the {what}s as FILE:NAME"
            )
        values = table.numbers(table.picked[0])
        self._drop(np.isnan(values) | (values == 0), f"have no {what}")
        return values

    def _drop(self, unfit: Array, reason: str) -> None:
        if count := np.count_nonzero(unfit & self._used):
            self._used &= ~unfit
            if not self._used.any():
                raise InputError(f"no sample is left, since the last {count:,} {reason}")
            self.notes.append(f"{count:,} samples are dropped, since they {reason}.")


def _described(trait: Trait) -> str:
    count, cases = np.count_nonzero(~np.isnan(trait.values)), np.count_nonzero(trait.values == 1)
    if not count:
        raise InputError(f"none of the samples in use has the trait {trait.name}")
    if not trait.two_classes:
        return f"{trait.name} is quantitative, with {count:,} samples. {trait.coding}".rstrip()
    if cases in (0, count):
        raise InputError(
            f"{trait.name} has only one class among its {count:,} samples, and a fit needs cases and controls"
        )
    return f"{trait.name} has {cases:,} cases and {count - cases:,} controls. {trait.coding}".rstrip()
