"""Cheap tests that tell `auto` whether a method's own account of its answer can be believed.

Everything here is collective.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from mpiamp.linalg.gram import ShortGram, trace_of_inverse
from mpiamp.parallel.coded_sum import CodedSum
from mpiamp.problem.outcome import Outcome
from mpiamp.problem.problem import Problem
from mpiamp.problem.watch import STOPS, Stopped
from mpiamp.settings import Settings
from mpiamp.solvers.auto.columns import Likeness, discrete, likeness, peaked
from mpiamp.solvers.control import CHANCE_GAIN
from mpiamp.solvers.monitor import Monitor
from mpiamp.solvers.structure import correlated, structured
from mpiamp.solvers.supports.limits import QUICK_ENTRIES, can_shortlist, gatherable

_FEWEST_FOR_AMP, _FEWEST_FOR_ORTHOGONAL, _FEWEST_TO_TRUST = 100, 30, 200
"""Rows and columns for the theory of AMP, and of VAMP on orthogonal rows; and rows to believe a small
error."""
_FEWEST_TO_SAMPLE = 16
"""On fewer rows many supports fit, and only a full search finds the smallest."""
_DECISIVE_NMSE = 3e-3
"""An estimated error so small that the data, not the prior or luck, must have fixed x."""
_LOST_NMSE, _PROMISING_NMSE = 0.05, 0.5
"""Below the first a method has found x, and what it leaves is noise. Below the second it may yet win on
folds."""
_DETERMINED_NMSE = 0.25
"""Where the data leave more doubt about x, the prior decides. On real data a validated blend predicts better
then."""
_SQUARE, _VERY_TALL = 0.05, 200
"""The logarithm of m / N within which A is square, and the rows per column beyond which all fits predict
alike."""
_SURE_NMSE, _LITTLE_NOISE = 0.02, 0.02
"""A sample of supports leaves no method anything to gain if its error is this low, or if few columns leave
this little of y."""
_SURE_ON_A_LIST = 0.01
"""The same for a shortlist, unless each column has only a few rivals, which the list then holds. Stand-ins
can leave as little of y as x does."""
_QUICK_SEARCH = 1e7
"""m^2 N up to which a search costs little more than AMP's own overhead."""
_LEAST_SAMPLED = 1e-3
"""A chain that leaves less of y unexplained may be stuck."""
_NO_NOISE = 1e-5
"""What VAMP leaves of y, at most, when a square A lets it fit all."""
_SEARCHED_FREEDOM = 400
"""Degrees of freedom. A fit has about twice as many as x has nonzeros."""
_LARGEST_SUPPORT, _UNDERSTATEMENT = 1000, 4
"""Up to that size a support is checked: least squares on it may have this many times the error that VAMP
claims."""
_PROBE_BITS = 6
"""Where messages are compressed. They keep the energy of the probe's product to under 1%."""
PEAKED = "a few entries dominate its columns"


class Evidence(NamedTuple):
    """All that the policy may look at, the same on every rank: facts about the problem and the last
    answer."""

    rows: int
    columns: int
    orthogonal: bool = False
    large_operator: bool = False
    thin: bool = False
    gram_affordable: bool = True
    searchable: bool = False
    shortlist: bool = False
    """A is too large to search, but not to sample on some of its columns."""
    searched: bool = False
    """An exact answer has been sought."""
    structured: bool = False
    """A is an instrument or a dictionary, and the user has asked for nothing that needs message passing."""
    joint: bool = False
    told_prior: bool = False
    tuned: bool = False
    """The user has set a prior, or something else that only an iteration can honour."""
    signed: bool = False
    discrete: bool = False
    """A is open to the sampler, and its columns take few values, as genotypes and indicators do."""
    likeness: Likeness | None = None
    """It is measured only where A is too large to search and open to the sampler, once AMP has failed."""
    resumed: bool = False
    flaw: str | None = None
    """How A differs from a random matrix. It is measured only if AMP has not found an exact answer."""

    stage: str = ""
    kept: bool = False
    exact: bool = False
    stopped: bool = False
    converged: bool = False
    empty: bool = True
    nmse: float = 1.0
    unexplained: float = 1.0
    """The answer's mean square error on new rows."""
    interpolates: bool = False
    """It takes nearly all of y for signal, so that its account of the noise is void."""
    picture: bool = False
    """It is too smooth, or has too many degrees of freedom, to be found by a search."""
    like_noise: bool = False
    """The answer predicts new rows no better than x = 0 does."""
    flat: bool = False
    """VAMP found the spectrum flat, on a matrix large enough for its theory."""
    credible: bool = False
    """The support's columns are independent enough for VAMP's estimate of its error."""
    sure: bool = False
    """Chains from different starts agree on a posterior that leaves little doubt."""
    fits_fully: bool = False
    """A is very tall, and the residual is that of least squares."""

    @property
    def small(self) -> bool:
        return min(self.rows, self.columns) < _FEWEST_FOR_AMP

    @property
    def sample_first(self) -> bool:
        """Whether sampling supports is quicker than VAMP. Between these sizes VAMP's Gram matrix is cheap."""
        if not self.searchable:
            return self.shortlist
        return (
            self.small
            or self.structured
            or (self.rows * self.columns <= QUICK_ENTRIES and not self.orthogonal)
        )

    @property
    def tiny(self) -> bool:
        return self.rows < _FEWEST_TO_SAMPLE

    @property
    def operator(self) -> bool:
        return not self.small if self.orthogonal else self.large_operator

    @property
    def generic(self) -> bool:
        """Whether the methods for random matrices and tables are worth a try."""
        return not (self.kept or self.structured or self.joint)

    @property
    def square(self) -> bool:
        return abs(math.log(self.rows / self.columns)) < _SQUARE

    @property
    def random(self) -> bool:
        """Whether the theory of message passing holds."""
        return not (self.small or self.orthogonal or self.square or self.flaw)

    @property
    def decisive(self) -> bool:
        return self.rows >= _FEWEST_TO_TRUST and self.nmse < _DECISIVE_NMSE

    @property
    def samplable(self) -> bool:
        """Whether sweeps are cheap, and there are rows enough that the noise does not collapse in them."""
        return self.discrete and self.rows >= _FEWEST_TO_TRUST and not (self.orthogonal or self.thin)

    @property
    def determined(self) -> bool:
        return self.nmse < _DETERMINED_NMSE

    @property
    def noisy_enough(self) -> bool:
        """For a chain to mix."""
        return self.unexplained > _LEAST_SAMPLED

    @property
    def lost(self) -> bool:
        return self.nmse > _LOST_NMSE

    @property
    def ambiguous(self) -> bool:
        return self.square and not self.decisive

    @property
    def beyond_doubt(self) -> bool:
        return self.converged and self.credible and self.decisive

    @property
    def in_doubt(self) -> bool:
        """Whether a search is worth its time."""
        if self.exact or self.stopped:
            return False
        if self.stage == "amp":
            return self.lost and not self.flaw and self.rows**2 * self.columns <= _QUICK_SEARCH
        return (
            self.stage not in ("sample", "search", "gibbs")
            and not self.picture
            and (self.interpolates or not self.beyond_doubt)
        )

    @property
    def promising(self) -> bool:
        """Whether VAMP is worth validating. By conjugate gradients that takes several times all the other
        fits."""
        return self.credible and self.nmse < (_PROMISING_NMSE if self.gram_affordable else _LOST_NMSE)


def at_the_start(monitor: Monitor, resumed: bool) -> Evidence:
    problem, settings = monitor.problem, monitor.settings
    known = Evidence(
        *problem.shape,
        orthogonal=problem.row_energy is not None,
        large_operator=problem.large_operator,
        thin=problem.thin,
        gram_affordable=ShortGram(problem).affordable(copies=3),
        searchable=gatherable(problem),
        shortlist=can_shortlist(problem) and not problem.is_table,
        structured=structured(problem, settings),
        joint=problem.y.ndim == 2,
        told_prior=settings.has_prior,
        tuned=settings.has_prior or bool(settings.damping),
        signed=settings.nonnegative,
        flaw=problem.once("flaw", lambda: PEAKED) if problem.thin and _is_peaked(problem) else None,
        resumed=resumed,
    )
    if resumed or known.small or known.joint:  # Else that can wait until AMP has failed.
        known = known._replace(discrete=_has_few_values(problem, settings))
    if resumed:
        known = known._replace(likeness=_likeness(problem, settings, known))
    return (
        known._replace(flaw=_unlike_random(problem, settings))
        if resumed and known.random and not known.joint
        else known
    )


def after(stage: str, outcome: Outcome, monitor: Monitor, before: Evidence) -> Evidence:
    """With what that stage's answer shows."""
    problem, (m, n), noise = monitor.problem, monitor.problem.shape, outcome.noise_variance
    stopped = outcome.status in STOPS or monitor.iterations >= (monitor.settings.max_iterations or math.inf)
    known = before._replace(
        stage=stage, exact=outcome.exact, stopped=stopped, converged=outcome.status == "converged"
    )
    if outcome.exact:
        return known._replace(nmse=0.0, empty=False, like_noise=False)
    if belief := outcome.belief:
        may_be_dense = known.structured or problem.is_table
        quiet = belief.noise < _LITTLE_NOISE and belief.size < m / 4 and not may_be_dense
        bar = _SURE_NMSE if known.searchable or known.likeness == "local" else _SURE_ON_A_LIST
        clear = belief.nmse < bar or (quiet and known.searchable)
        sure = (
            belief.agreed
            and belief.white
            and clear
            and belief.noise > 0
            and monitor.settings.noise_variance != 0
        )
        return known._replace(sure=sure or outcome.settled, nmse=min(1.0, belief.nmse), empty=False)
    nmse, error = outcome.own_nmse(problem), outcome.squared_error
    unexplained = outcome.unexplained or (0.0 if error is None or noise is None else noise + error / m)
    freedom = outcome.details.get("degrees_of_freedom", 0)
    quick = known.small or m * m * n <= _QUICK_SEARCH
    spread_out = freedom > m / 2 or outcome.details.get("fit") == "ridge"
    known = known._replace(
        nmse=1.0 if nmse is None else nmse,
        unexplained=unexplained,
        interpolates=stage == "vamp" and known.square and unexplained < _NO_NOISE,
        picture=freedom > _SEARCHED_FREEDOM or (spread_out and not (quick or known.joint)),
        like_noise=unexplained > math.exp(-CHANCE_GAIN / m),
    )
    if stopped:
        return known._replace(empty=not problem.columns.total(np.count_nonzero(outcome.x)))
    if stage == "amp":
        flaw = problem.once("flaw", lambda: _unlike_random(problem, monitor.settings))
        known = known._replace(discrete=_has_few_values(problem, monitor.settings))
        if flaw or not known.converged:
            known = known._replace(likeness=_likeness(problem, monitor.settings, known))
        if not flaw and known.samplable and known.converged and _entangled(problem, outcome):
            flaw = "the columns in its answer resemble each other"
        return known._replace(flaw=flaw)
    if outcome.method != "vamp":
        return known
    return known._replace(
        flat=outcome.orthogonal and min(m, n) >= _FEWEST_FOR_ORTHOGONAL,
        credible=known.nmse < _PROMISING_NMSE and (outcome.orthogonal or not _entangled(problem, outcome)),
        fits_fully=m >= _VERY_TALL * n and problem.residual(outcome.x) ** 2 <= 1.01 * m * (noise or 0),
    )


def _unlike_random(problem: Problem, settings: Settings) -> str | None:
    """How A differs from a matrix of independent entries, for which AMP is the best there is. Two passes."""
    n = problem.shape[1]
    probe = np.random.default_rng(settings.seed).choice([-1.0, 1.0], n)[problem.columns.own] + problem.zeros()
    if settings.message_bits and len(problem.rows.lengths) > 1:
        z, own = problem.block.row_sweep(probe, np.zeros_like(problem.y))
        back = CodedSum(problem.world, _PROBE_BITS, 0 * own, 0 * own)(own)
    else:
        z, back = problem.roughly().residual_and_gradient(probe, np.zeros_like(problem.y))
    if correlated(problem, back, problem.norm(z) ** 2):
        return "its columns are correlated"
    return PEAKED if problem.explicit and _is_peaked(problem) else None


def _is_peaked(problem: Problem) -> bool:
    return problem.once("peaked", lambda: peaked(problem))


def _open_to_sampling(problem: Problem, settings: Settings) -> bool:
    told = settings.has_prior or settings.nonnegative or settings.damping or settings.noise_variance == 0
    told = told or settings.scale_columns is False or settings.loss == "huber"
    return not (told or problem.private or not problem.explicit or problem.y.dtype.kind == "c")


def _has_few_values(problem: Problem, settings: Settings) -> bool:
    return _open_to_sampling(problem, settings) and problem.once("discrete", lambda: discrete(problem))


def _likeness(problem: Problem, settings: Settings, known: Evidence) -> Likeness | None:
    other = known.searchable or known.discrete or known.thin or known.orthogonal or known.joint
    if other or known.rows < _FEWEST_TO_TRUST or not _open_to_sampling(problem, settings):
        return None
    return problem.once("likeness", lambda: None if _is_peaked(problem) else likeness(problem))


def _entangled(problem: Problem, outcome: Outcome) -> bool:
    """Whether the support's columns are so nearly dependent that VAMP's estimate of its error is void.

    VAMP can settle on a cluster of neighbouring columns in place of the one that they resemble. It fits y
    as well, and VAMP takes the cluster's members to be as well determined as any other entry.
    """
    chosen = outcome.x != 0 if outcome.posterior is None else outcome.posterior.support_probability > 0.5
    index = problem.covered(np.flatnonzero(chosen & (problem.block.scale != 0)))
    if not 0 < problem.columns.count(index) <= _LARGEST_SUPPORT:
        return False
    try:
        least_squares_error = (outcome.noise_variance or 0) * trace_of_inverse(problem, index)
    except Stopped:
        return True
    return problem.world.any(least_squares_error > _UNDERSTATEMENT * (outcome.squared_error or 0))
