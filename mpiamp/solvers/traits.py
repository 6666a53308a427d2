"""What cheap probes show about A. None depends on the order of the rows. Everything is collective."""

import math
from functools import partial

import numpy as np

from mpiamp.arrays import Array, energy
from mpiamp.problem.problem import Problem
from mpiamp.settings import Settings
from mpiamp.solvers.control import gcv

DETECTABLE = 10
"""An entry of x stands out once its square is this many times the noise's variance."""
TAIL_FACTOR = 5
"""An error is estimated at no less than its far tail over this factor, so that an unlikely large
one counts."""
UNMIXED = 4.0
"""Chains that disagree have each seen a part of the posterior, and understate it about so many times."""
FEWEST_FOR_THEORY = 100
"""The rows, and the columns, from which the theory of message passing describes a problem."""
UNEVEN_NORMS = 0.35
"""Above this deviation of the logarithms of the column norms, it matters in which units x has its prior."""
_MOST_SMALL = 1 << 21
"""The entries of an A whose supports can be sampled from nothing in about a second."""
_MOST_GATHERED = 1 << 23
"""The entries that every rank may hold a copy of, which is half of its workspace."""
_MOST_WRITTEN_OUT = 1100
"""The products that may be spent on writing out an operator: about as many as a solve takes."""
_CHANCE = 4.0
"""Standard errors. A probe's statistic must be this far from what a random matrix gives."""
_SKETCH_ROWS = 64
"""So many rows show a correlation of 0.7 among hundreds of columns."""
_SKETCH_COLUMNS = 192
"""The columns that matter most. Their sketch costs less than an iteration."""
_MOST_SKETCHED = 1024
"""It has all columns in use, up to so many, since duplicates share an entry and so have small ones."""
_MOST_TALLER = 4
"""A sketch of few columns has up to so many times the rows, and then shows a correlation of 0.35."""
_COMPARED = 12
"""The largest products with y of each rank. A duplicate of a weaker column adds little error."""
_SPARE_KURTOSIS = 1.0
"""The entries of a random matrix may have so much more than Gaussian ones."""
_PEAKED_KURTOSIS = 9.0
"""That of a column which is Gaussian in a third of its rows, and 0 in the others."""
_FALSE_ALARMS = 1e-4
"""The chance that some pair of independent columns passes for correlated."""
_UNEVEN = 0.03
"""The variance of the columns' squared norms, over the square of their mean, that random signs stay below."""
_FILLED = 0.18
"""Blurred stars fill a smaller share of the pixels, and the Shepp-Logan phantom a larger one."""
_FAINT_AUTOCORRELATION = 0.05
"""That of A^H y for a picture, if a random A has this many rows for each pixel."""
_LEAST_AUTOCORRELATION = 0.15
"""Neighbouring columns that are less correlated do message passing no harm."""


def is_large(problem: Problem) -> bool:
    """Not collective, and nor are the next four."""
    return math.prod(problem.shape) > _MOST_SMALL


def has_few_rows(problem: Problem) -> bool:
    """Whether a model can all but interpolate y, so that its own score says little."""
    return problem.shape[0] < FEWEST_FOR_THEORY


def is_small(problem: Problem) -> bool:
    """Whether sampling its supports on one rank is the quickest way after AMP."""
    cheap = problem.explicit or min(problem.shape) <= _MOST_WRITTEN_OUT
    return cheap and not (is_large(problem) or problem.private)


def can_be_gathered(problem: Problem) -> bool:
    stored = problem.explicit and not (problem.private or problem.on_device)
    return is_small(problem) or (stored and math.prod(problem.shape) <= _MOST_GATHERED)


def is_heavy_tailed(kurtosis: float, count: int) -> bool:
    """Whether so many Gaussian numbers would hardly ever have that kurtosis."""
    return kurtosis > 3 + _CHANCE * math.sqrt(24 / max(count, 1))


def has_few_labels(problem: Problem) -> bool:
    """Whether y holds two classes on few rows. No linear model is then true, yet a wide one can fit y."""
    is_open = has_few_rows(problem) and not problem.rows.secret
    return is_open and len(set(problem.rows.gather(problem.given_y.T).flat)) == 2


def typical_if_uneven(problem: Problem, norms: Array) -> float | None:
    """The geometric mean of the columns' norms that are not 0, if they differ enough to matter."""
    logs = np.log(norms[norms > 0])
    count, first, second = problem.columns.total([len(logs), logs.sum(), energy(logs)]).tolist()
    mean = first / max(count, 1)
    return math.exp(mean) if second > count * (mean**2 + UNEVEN_NORMS**2) else None


def is_peaked(problem: Problem) -> bool:
    """Whether each column has its energy in a small share of the rows, as those of a blur or a scanner do."""
    own, step = problem.columns.own, max(problem.shape[1] // _SKETCH_ROWS, 1)
    index = np.arange(-own.start % step, own.stop - own.start, step)
    return problem.world.any(problem.block.sketch(index, _SKETCH_COLUMNS)[2] > _PEAKED_KURTOSIS)


def has_random_spectrum(problem: Problem) -> bool:
    """||A^H y||^2 / ||y||^2 against the Marchenko-Pastur law, which costs no pass over a stored A."""
    (m, n), sides = problem.shape, len(np.atleast_2d(problem.y))
    if min(m, n) < FEWEST_FOR_THEORY or sides > 1:
        return False
    gain, live = problem.columns.total([energy(problem.correlation), np.count_nonzero(problem.block.scale)])
    if gain > (1 + (_CHANCE + 2) / math.sqrt(min(m, n))) * (m + live):
        return False
    return problem.explicit or not problem.once(is_instrument)


def ridge_score(problem: Problem) -> float:
    """The error that ridge regression would have on new rows, or 0 if that would be slow to find."""
    from mpiamp.linalg.ridge import DirectStep

    if not (is_small(problem) and problem.explicit and problem.y.ndim == 1):
        return 0.0
    squares, spares = DirectStep(problem.with_column_means()).fits()
    return problem.world.settled(
        min(map(partial(gcv, rows=problem.shape[0], doubt=0.0), squares.tolist(), spares.tolist()))
    )


def is_random(problem: Problem, x: Array, noise: float) -> bool:
    """Whether A is like a matrix of independent entries, in its spectrum and in the columns that matter.

    Those are the columns of x, and those most correlated with y. Correlated columns are among them together.
    """
    if problem.thin or not has_random_spectrum(problem):
        return False
    if not problem.explicit:
        return True
    products = np.abs(problem.correlation)
    clear = np.abs(x) ** 2 > DETECTABLE * noise
    sizes = np.maximum(products, np.abs(x) * clear / math.sqrt(noise + 1e-30))
    most = min(max(int(np.count_nonzero(clear)), _SKETCH_COLUMNS), _MOST_SKETCHED)
    count = min(most, max(int(np.count_nonzero(sizes**2 > _CHANCE)), 2))
    index = np.argpartition(-sizes, count)[:count] if count < len(sizes) else np.arange(len(sizes))
    taller = min(max(_SKETCH_COLUMNS // count, 1), _MOST_TALLER)
    rows, columns, kurtosis, coherence = problem.block.sketch(index, _SKETCH_ROWS * taller)
    by_chance = 1 - (_FALSE_ALARMS / (columns**2 or 1)) ** (2 / max(rows - 1, 1))
    if problem.world.any(
        is_heavy_tailed(kurtosis - _SPARE_KURTOSIS, rows * columns) or coherence > by_chance
    ):
        return False
    return len(problem.columns.lengths) == 1 or not _has_ties(problem, products[index])


def is_instrument(problem: Problem) -> bool:
    """Whether an operator's neighbouring columns are correlated, or its columns are measured unevenly."""
    problem, n, columns = problem.in_given_units(), problem.shape[1], problem.columns
    back = problem.adjoint(problem.rows.gaussian(np.random.default_rng(0), problem.y.dtype, 4))
    lag_one, size = columns.total([np.vdot(back[:, 1:], back[:, :-1]), energy(back)])
    if abs(lag_one) > max(_LEAST_AUTOCORRELATION, _CHANCE / math.sqrt(n)) * abs(size):
        return True
    one, other = np.sum(np.abs(back.reshape(2, 2, -1)) ** 2, axis=0)
    mean, shared, square = columns.total([(one + other).sum() / 2, one @ other, energy(one)]) / n
    return bool(shared - mean**2 > max(_UNEVEN * mean**2, _CHANCE * (square - mean**2) / math.sqrt(n)))


def shows_neighbours(problem: Problem, settings: Settings) -> bool:
    """Whether neighbouring pixels of A^H y are correlated at all. Under a random A, a sparse x's are not."""
    shape, back = settings.x_shape or [], problem.correlation
    lags = [(1 + problem.block.paired) * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    *shared, size = abs(
        problem.columns.total([*(np.vdot(back[lag:], back[:-lag]) for lag in lags), energy(back)])
    )
    return bool(max(shared) > min(_CHANCE / math.sqrt(problem.shape[1]), _FAINT_AUTOCORRELATION) * size)


def is_filled(problem: Problem, x: Array) -> bool:
    """Whether x, in the user's units, is spread over its entries as the light of most pictures is."""
    sizes = np.abs(problem.to_user(x)) / (problem.x_unit or 1)
    first, second = problem.columns.total([sizes.sum(), energy(sizes)])
    return bool(first**2 > _FILLED * problem.shape[1] * second)


def _has_ties(problem: Problem, products: Array) -> bool:
    """Duplicate columns on different ranks show as equal products with y."""
    largest = np.sort(np.pad(products, (_COMPARED, 0)))[-_COMPARED:]
    products = np.sort(problem.world.stack(largest), axis=None)
    products = products[products > 0]
    return bool(np.any(np.diff(products) <= problem.precision * products[1:] / 8))
