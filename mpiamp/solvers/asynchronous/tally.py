"""The ranks' shared opinion of the support, after Zaeemzadeh, Haddock, Rahnavard and Needell.

Every update of a tally is an addition. So each rank keeps the sum of its own additions in its own slot, and
a reader adds up the slots: no two ranks ever write to one place.
"""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.machine.kernels import native
from mpiamp.parallel.board import Board, Fields
from mpiamp.settings import Settings

PRIOR = 1.0
"""Of every Beta parameter: the uniform distribution. The native kernels know it too."""
SETTLED = 1e-6
"""Iterated inference ends when no E[u] moves by more than this, which is near the evidence's precision."""
MOST_PASSES = 200
"""It also ends after so many passes, since it need not converge."""


def largest(values: Array, count: int) -> Array:
    """supp_s: the positions of the `count` largest magnitudes, rising. Ties go to the lower position."""
    positions = np.empty(count, np.int64)
    native.largest(np.abs(values) if values.dtype.kind == "c" else values, positions)
    return positions


class Tally:
    """One rank's access to the tally. This base class is `--tally none`, which shares nothing."""

    summed: tuple[str, ...] = ()
    """Those of its fields that are as long as x."""

    def __init__(self, board: Board, sparsity: int) -> None:
        self._board, self._sparsity = board, sparsity

    @staticmethod
    def fields(length: int) -> Fields:
        """What this tally keeps in a slot, for an x of that length."""
        return []

    def read(self) -> Array:
        """supp_s(phi), from the board as it stands."""
        return np.empty(0, np.int64)

    def report(self, detected: Array, observed: Array, missed: int) -> None:
        """Enter this rank's support, `detected`, into its draft.

        `observed` is its union with the tally's support, both rising. `missed` is K - k of (9): how many
        more iterations than this one the fastest rank has finished since this rank's last report.
        """

    def reliabilities(self) -> Array:
        """E[r_i] of every rank."""
        return self.trust(self._board.slots)

    @staticmethod
    def trust(slots: Array) -> Array:
        """The same, by those slots."""
        return np.ones(len(slots))


class CountTally(Tally):
    """Needell and Woolf's tally: a rank votes for its latest support with its iteration count."""

    summed, _iteration = ("votes",), 0

    @staticmethod
    def fields(length: int) -> Fields:
        return [("votes", np.float64, (length,))]

    def read(self) -> Array:
        return largest(self._board.parts("votes").sum(axis=0), self._sparsity)

    def report(self, detected: Array, observed: Array, missed: int) -> None:
        # Adding t on the new support and taking t - 1 off the previous one leaves just this.
        self._iteration += 1
        votes = self._board.draft["votes"]
        votes[:] = 0
        votes[detected] = self._iteration


class BayesTally(Tally):
    """Beta posteriors of each coefficient's tally score and each rank's reliability: (8), (9), Appendix C."""

    summed = ("evidence",)

    def __init__(self, board: Board, sparsity: int, passes: int) -> None:
        super().__init__(board, sparsity)
        self._passes = passes
        self._evidence = np.zeros(board.draft["evidence"].shape)

    @staticmethod
    def fields(length: int) -> Fields:
        # What this rank has added to (a^0, a^1) and to its (beta^0, beta^1). The first is most of what every
        # rank reads in every iteration, so it travels in single precision.
        return [("evidence", np.float32, (2, length)), ("record", np.float64, (2,))]

    def read(self) -> Array:
        positions = np.empty(self._sparsity, np.int64)
        native.favourites(self._board.parts("evidence"), positions)
        return positions

    def report(self, detected: Array, observed: Array, missed: int) -> None:
        parts, draft = self._board.parts("evidence"), self._board.draft
        beta0, beta1 = (PRIOR + part for part in draft["record"].tolist())
        report = (detected, observed, beta1, beta0, missed)
        beta1, beta0 = native.infer(parts, *report, self._passes, SETTLED, self._evidence, draft["evidence"])
        draft["record"] = beta0 - PRIOR, beta1 - PRIOR

    @staticmethod
    def trust(slots: Array) -> Array:
        beta0, beta1 = slots["record"].T + PRIOR
        return beta1 / (beta0 + beta1)


TALLIES: dict[str, type[Tally]] = {"bayes": BayesTally, "count": CountTally, "none": Tally}


def build(board: Board, sparsity: int, settings: Settings) -> Tally:
    """The tally that the settings name, on a board that has its fields."""
    if settings.tally == "bayes":
        return BayesTally(board, sparsity, MOST_PASSES if settings.inference == "iterated" else 1)
    return TALLIES[settings.tally](board, sparsity)
