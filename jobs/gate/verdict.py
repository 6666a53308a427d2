"""The rules by which a run fails. None of them looks at a time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from invariance import TOLERANCE_DB
from scipy import stats
from trials import Case, Trial

MEDIAN_LIMIT_DB = 0.5
"""How much worse a family's median may be, given enough seeds."""
ENOUGH_SEEDS = 12
"""With fewer, the limit on a median widens as its standard error does."""
TEST_ERROR_LIMIT_DB = 10 * math.log10(1.01)
"""Errors on test rows may be 1% worse."""
NEGLIGIBLE_DB = 0.01
"""A change that is neither a loss nor a gain, however consistent it is."""
OVERCONFIDENT_SHARE = 0.01
"""The share of results that may be overconfident."""
SIGNIFICANCE = 0.005
"""The probability that one test of a mean or a share fails by chance. A run makes about twenty."""
SIGN_TEST_LEVEL = 0.075
"""A worse median counts only if so many problems lose that chance would rarely do it: 4 of 4, or 9 of 12."""
BEYOND_CHANCE_DB = 3.0
"""A median that is so much worse needs no sign test."""


class Pair(NamedTuple):
    """A trial, and the one that it is compared with."""

    new: Trial
    old: Trial

    @property
    def change_db(self) -> float:
        return self.new.error_db - self.old.error_db

    @property
    def cut_short(self) -> bool:
        """Whether the new error may be worse only because the machine was slow."""
        return self.new.status == "time-limit"


def grouped(trials: Iterable[Trial], field: str) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[getattr(trial, field)].append(trial)
    return groups


def references(trials: Iterable[Trial], baseline: Mapping[Case, Trial]) -> dict[Case, Trial]:
    """What each case is compared with: the baseline, or for a restated problem the original in this run."""
    own = {trial.case: trial for trial in trials}
    found = {}
    for case in own:
        original, restated, _ = case.family.partition("/")
        old = own.get(case._replace(family=original)) if restated else baseline.get(case)
        if old and old.answered:
            found[case] = old
    return found


def paired(trials: Iterable[Trial], old: Mapping[Case, Trial]) -> list[Pair]:
    return [Pair(trial, old[trial.case]) for trial in trials if trial.answered and trial.case in old]


def _changes(trials: Iterable[Trial], old: Mapping[Case, Trial]) -> list[float]:
    return [pair.change_db for pair in paired(trials, old) if not pair.cut_short]


def _mostly_above(changes: Sequence[float], limit: float) -> bool:
    """A sign test, on the problems whose error has changed. If they are too few for it, all must be above."""
    above = sum(change > limit for change in changes)
    changed = sum(abs(change) > NEGLIGIBLE_DB for change in changes)
    return above == len(changes) or stats.binom.sf(above - 1, changed, 0.5) < SIGN_TEST_LEVEL


def suspects(trials: Sequence[Trial], old: Mapping[Case, Trial]) -> Iterator[str]:
    """The families whose median is over its limit, with no allowance for chance."""
    for suite, members in grouped(trials, "suite").items():
        for family, own in grouped(members, "family").items():
            limit = TEST_ERROR_LIMIT_DB if own[0].predicts else MEDIAN_LIMIT_DB
            if "/" not in family and np.median(_changes(own, old) or [0]) > limit:
                yield f"{suite} {family}"


def failures(trials: Sequence[Trial], old: Mapping[Case, Trial]) -> Iterator[str]:
    """A sentence for each rule that the trials of one method break."""
    for suite, members in grouped(trials, "suite").items():
        for family, own in grouped(members, "family").items():
            yield from (f"{suite} {family}: {fault}" for fault in _family_faults(own, old))
        originals = [trial for trial in members if "/" not in trial.family]
        yield from (f"{suite}: {fault}" for fault in _suite_faults(originals, old))


def _family_faults(trials: Sequence[Trial], old: Mapping[Case, Trial]) -> Iterator[str]:
    restated = "/" in trials[0].family
    for trial in trials:
        if trial.status == "crashed" or (trial.status == "refused" and trial.case in old):
            yield f"the solver {trial.status} on seed {trial.seed}."
    if not restated and any(abs(new.y_norm / was.y_norm - 1) > 1e-3 for new, was in paired(trials, old)):
        yield "the problems are not those of the saved run, which must be made again."
    elif changes := _changes(trials, old):
        median = np.median(changes)
        if restated and abs(median) > TOLERANCE_DB:
            yield f"the restatement changes the median error by {median:+.1f} dB."
        limit = MEDIAN_LIMIT_DB * math.sqrt(max(ENOUGH_SEEDS / len(changes), 1))
        significant = median > BEYOND_CHANCE_DB or _mostly_above(changes, MEDIAN_LIMIT_DB)
        if not restated and median > limit and significant:
            yield f"the median error is {median:.2f} dB worse, where {limit:.2f} dB is allowed."


def _suite_faults(trials: Sequence[Trial], old: Mapping[Case, Trial]) -> Iterator[str]:
    changes = _changes(trials, old)
    predicts = any(trial.predicts for trial in trials)
    if len(changes) > 1:
        mean, median = np.mean(changes), np.median(changes)
        chance = stats.t.isf(SIGNIFICANCE, len(changes) - 1) * stats.sem(changes)
        if mean > max(chance, TEST_ERROR_LIMIT_DB if predicts else NEGLIGIBLE_DB):
            yield f"the mean error is {mean:.2f} dB worse, of which chance explains {chance:.2f} dB."
        # A table of forty rows moves the mean by several per cent from one solver's seed to the next.
        if predicts and median > TEST_ERROR_LIMIT_DB and _mostly_above(changes, NEGLIGIBLE_DB):
            yield f"the median error on test rows is {10 ** (median / 10) - 1:.1%} worse."
    judged = [trial for trial in trials if not math.isnan(trial.nmse) and trial.status != "time-limit"]
    count = sum(trial.overconfident for trial in judged)
    if stats.binom.sf(count - 1, len(judged), OVERCONFIDENT_SHARE) < SIGNIFICANCE:
        yield f"{count} of {len(judged)} results are overconfident."
