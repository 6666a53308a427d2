"""Restating a problem in a way that leaves its answer as it is must leave `auto`'s error as it is."""

from functools import cache

import numpy as np
import pytest
import trials
from invariance import RESTATEMENTS, TOLERANCE_DB
from suites import SUITES
from trials import Case

SLOW_IN_BATCHES = {
    "heavy-entries",
    "compressible",
    "uneven-rows",
    "thin",
    "wavelet",
    "ar-compressible",
    "blocks",
}
"""These are left to the gate's suite."""
FAMILIES = [name for name in SUITES["invariance"].families if "/" not in name and name not in SLOW_IN_BATCHES]


@cache
def error_db(family, seed):
    trial = trials.run(Case("auto", "invariance", family, seed))
    assert trial.status == "converged"
    return trial.error_db


@pytest.mark.parametrize("restatement", RESTATEMENTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_restatement_leaves_the_error(family, restatement):
    def change(seed):
        return error_db(f"{family}/{restatement}", seed) - error_db(family, seed)

    # If two changes are within the tolerance, so is the median of three.
    changes = [change(0), change(1)]
    if np.abs(changes).max() >= TOLERANCE_DB:
        changes.append(change(2))
    assert abs(np.median(changes)) < TOLERANCE_DB, changes
