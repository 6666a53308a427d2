"""A problem on some of its rows."""

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem


class MaskedProblem:
    """Vectors like y keep their length, and are 0 in the rows that are left out. All is collective.

    `mask` is True for the local rows in use, and None for all rows. With a stack of masks, each method takes
    a stack of vectors and treats each with its own mask.
    """

    def __init__(self, problem: Problem, mask: Array | None = None) -> None:
        self.problem, self.mask = problem, mask
        self.count = np.array(problem.shape[0]) if mask is None else problem.rows.total(mask.sum(-1))
        """Of the rows in use."""

    def centre(self, z: Array) -> Array:
        """z less its mean over the rows in use, if the problem was centred.

        Centred columns sum to zero, so without a fresh mean the rows in use would betray the others.
        """
        if self.problem.means is None:
            return z
        total = self.problem.rows.sum(np.asarray(z.sum(-1, where=True if self.mask is None else self.mask)))
        return z - (total / self.count)[..., np.newaxis]

    def project(self, z: Array) -> Array:
        """What a fit sees of z."""
        return z if self.mask is None else self.centre(z) * self.mask

    def forward(self, x: Array) -> Array:
        """A x on the rows in use."""
        return self.project(self.problem.forward(x))
