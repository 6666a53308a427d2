"""The battery: problems of random size, each from a kind of A, a kind of x and a kind of noise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.signal
from problem import Problem, Random, add_noise, generator, measured, standard_normal

from mpiamp.arrays import Array


def gaussian(random: Random, m: int, n: int) -> Array:
    return random.standard_normal((m, n))


def circular(random: Random, m: int, n: int) -> Array:
    return random.standard_normal((m, n, 2)) @ [1, 1j]


def chained(values: Array, correlation: float) -> Array:
    """AR(1) along the last axis, of the same variance."""
    start = correlation * values[..., -1:]
    return scipy.signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], values, zi=start)[0]


def autoregressive(correlation: float) -> Callable[[Random, int, int], Array]:
    return lambda random, m, n: chained(gaussian(random, m, n), correlation)


def factors(random: Random, m: int, n: int) -> Array:
    return gaussian(random, m, 5) @ gaussian(random, 5, n) + 0.5 * gaussian(random, m, n)


def ill_conditioned(random: Random, m: int, n: int) -> Array:
    left, values, right = np.linalg.svd(gaussian(random, m, n), full_matrices=False)
    return left * np.geomspace(1, 1e-3, len(values)) @ right


def duplicated(difference: float) -> Callable[[Random, int, int], Array]:
    def make(random: Random, m: int, n: int) -> Array:
        A, (copies, originals) = gaussian(random, m, n), random.choice(n, (2, n // 20 + 1), replace=False)
        A[:, copies] = A[:, originals] + difference * gaussian(random, m, len(copies))
        return A

    return make


def linked_genotypes(random: Random, m: int, n: int) -> Array:
    return np.sum(chained(random.standard_normal((2, m, n)), 0.95) > random.uniform(0, 1, n), axis=0) * 1.0


def thin(random: Random, m: int, n: int) -> Array:
    return gaussian(random, m, n) * (random.random((m, n)) < 6 / m)


def blocks(random: Random, m: int, n: int) -> Array:
    return scipy.linalg.block_diag(*random.standard_normal((4, m // 4, n // 4)))


def _lags(m: int, n: int) -> Array:
    return np.arange(m)[:, np.newaxis] - np.linspace(0, m - 1, min(m, n))


def blur(random: Random, m: int, n: int) -> Array:
    return np.exp(-0.5 * (_lags(m, n) / random.uniform(1, 3)) ** 2)


def wavelet(random: Random, m: int, n: int) -> Array:
    s = (_lags(m, n) / random.uniform(2, 5)) ** 2
    return (1 - 2 * s) * np.exp(-s)


def decays(random: Random, m: int, n: int) -> Array:
    return np.exp(-np.abs(lags := _lags(m, n)) / random.uniform(2, 20)) * (lags >= 0)


def cosines(random: Random, m: int, n: int) -> Array:
    return np.cos(np.pi * np.outer(np.arange(m) + 0.5, np.arange(n)) / n)


def spikes_and_cosines(random: Random, m: int, n: int) -> Array:
    return np.c_[np.eye(m), scipy.fft.dct(np.eye(m), norm="ortho")]


def fourier_rows(random: Random, m: int, n: int) -> Array:
    return np.exp(2j * np.pi * np.outer(random.choice(max(m, n), m, replace=False), np.arange(n)) / max(m, n))


def steering(random: Random, m: int, n: int) -> Array:
    return np.exp(1j * np.pi * np.outer(np.arange(m), np.sin(np.linspace(-1.2, 1.2, n))))


def monomials(random: Random, m: int, n: int) -> Array:
    powers = np.array([each for each in np.ndindex(5, 5, 5) if sum(each) < 5])
    return np.prod(random.uniform(0, 1.5, (m, 1, 3)) ** powers, axis=-1)


def banded(random: Random, m: int, n: int) -> Array:
    return gaussian(random, m, n) * ((np.arange(m)[:, np.newaxis] - np.arange(n) * m // n) % m < m // 5)


def circulant(random: Random, m: int, n: int) -> Array:
    """Some samples of a convolution with a random filter, which passes low frequencies best."""
    pulse = chained(random.standard_normal(max(m, n)), 0.7)
    return pulse[(random.permutation(len(pulse))[:m, np.newaxis] - np.arange(n)) % len(pulse)]


def grouped(random: Random, m: int, n: int) -> Array:
    """Groups of about twenty columns, scattered among the others, that are correlated by 0.8."""
    return (
        gaussian(random, m, n) + 2 * gaussian(random, m, n // 20 + 1)[:, random.integers(n // 20 + 1, size=n)]
    )


def kronecker(random: Random, m: int, n: int) -> Array:
    return np.kron(gaussian(random, 10, 15), gaussian(random, m // 10, max(n // 15, 1)))


def categories(random: Random, m: int, n: int) -> Array:
    """Indicators of all but one level, for variables of six levels."""
    return (random.integers(6, size=(m, n // 5, 1)) == np.arange(5)).reshape(m, -1) * 1.0


def chirps(random: Random, m: int, n: int) -> Array:
    times, (frequencies, rates) = np.arange(m)[:, np.newaxis], random.random((2, n))
    return np.exp(2j * np.pi * times * (frequencies + 0.02 * rates * times / m))


def spikes(values: Callable[[Random, int], Array]) -> Callable[[Random, int, int], Array]:
    return lambda random, n, k: random.permutation(np.r_[values(random, k), np.zeros(n - k)])


def clusters(random: Random, n: int, k: int) -> Array:
    support = (random.choice(n, k // 3 + 1)[:, np.newaxis] + np.arange(3)) % n
    return np.isin(np.arange(n), support) * random.standard_normal(n)


def compressible(random: Random, n: int, k: int) -> Array:
    return random.permutation(random.choice([-1, 1], n) * np.arange(1, n + 1) ** -random.uniform(1, 1.8))


normal = spikes(lambda random, k: random.standard_normal(k))
signs = spikes(lambda random, k: random.choice([-1.0, 1.0], k))
positive = spikes(lambda random, k: random.lognormal(0, 1, k))
NOISES: dict[str, Callable[[Random, int], Array]] = {
    "white": lambda random, m: random.standard_normal(m),
    "heavy-tailed": lambda random, m: random.standard_t(2.5, m),
    "correlated": lambda random, m: chained(random.standard_normal(m), 0.8),
    "uneven": lambda random, m: random.standard_normal(m) * np.geomspace(0.1, 1, m),
}


class Kind(NamedTuple):
    matrix: Callable[[Random, int, int], Array]
    signal: Callable[[Random, int, int], Array] = normal
    noise: str = "white"


KINDS = {
    "gaussian": Kind(gaussian),
    "ar-0.6": Kind(autoregressive(0.6)),
    "ar-0.95": Kind(autoregressive(0.95)),
    "complex": Kind(circular),
    "factors": Kind(factors, signs),
    "twins": Kind(duplicated(0)),
    "thin": Kind(thin),
    "blocks": Kind(blocks),
    "uneven-rows": Kind(lambda random, m, n: gaussian(random, m, n) * random.lognormal(0, 1.5, (m, 1))),
    "uneven-columns": Kind(lambda random, m, n: gaussian(random, m, n) * random.lognormal(0, 1.5, n)),
    "blur": Kind(blur, positive),
    "steps": Kind(lambda random, m, n: (_lags(m, n) >= 0) * 1.0),
    "cosines": Kind(cosines),
    "fourier": Kind(fourier_rows),
    "compressible": Kind(gaussian, compressible),
    "dense-x": Kind(gaussian, lambda random, n, k: random.standard_normal(n)),
    "heavy-noise": Kind(autoregressive(0.8), normal, "heavy-tailed"),
    "blur-red-noise": Kind(blur, normal, "correlated"),
    "near-twins": Kind(duplicated(0.05), signs),
    "ill-conditioned": Kind(ill_conditioned),
    "genotypes": Kind(linked_genotypes),
    "zeros-and-ones": Kind(lambda random, m, n: (random.random((m, n)) < 0.3) * 1.0, positive),
    "heavy-entries": Kind(lambda random, m, n: random.standard_t(2, (m, n))),
    "wavelet": Kind(wavelet, signs),
    "decays": Kind(decays, clusters),
    "two-bases": Kind(spikes_and_cosines, positive),
    "steering": Kind(steering),
    "monomials": Kind(monomials),
    "ar-compressible": Kind(autoregressive(0.8), compressible),
    "smooth-x": Kind(blur, lambda random, n, k: chained(random.standard_normal(n), 0.98)),
    "uneven-noise": Kind(gaussian, signs, "uneven"),
    "red-noise": Kind(gaussian, normal, "correlated"),
    "wavelet-heavy-noise": Kind(wavelet, normal, "heavy-tailed"),
    "banded": Kind(banded),
    "circulant": Kind(circulant, signs),
    "grouped": Kind(grouped),
    "kronecker": Kind(kronecker, positive),
    "categories": Kind(categories),
    "chirps": Kind(chirps),
}


class Size(NamedTuple):
    rows: tuple[int, ...]
    columns_per_row: tuple[float, ...]
    """Some kinds of A set their own number of columns."""


SMALL = Size((40, 80, 150, 300), (0.5, 1.5, 2, 3))
MEDIUM = Size((600, 900), (6,))


def draw(name: str, seed: int, size: Size = SMALL) -> Problem:
    """3 to 30 nonzeros for 100 rows, and from 10 dB to no noise."""
    random, kind = generator(name, seed), KINDS[name]
    rows = int(random.choice(size.rows))
    A = kind.matrix(random, rows, int(rows * random.choice(size.columns_per_row)))
    m, n = A.shape
    x = kind.signal(random, n, max(round(min(m, n) * 10 ** random.uniform(-1.5, -0.5)), 2))
    noise = NOISES[kind.noise](random, m)
    if A.dtype.kind == "c":
        x, noise = x * np.exp(2j * np.pi * random.random(n)), noise + 1j * NOISES[kind.noise](random, m)
    snr_db = random.choice([10, 20, 30, 45, np.inf if kind.noise == "white" else 25])
    return Problem(A, add_noise(A @ x, noise, snr_db), x)


def batch(name: str, seed: int, shape: tuple[int, int], nonzeros: int, sides: int, joint: bool) -> Problem:
    """Many right-hand sides at 30 dB. If they are `joint`, they have one support, and the solver is told."""
    random, kind = generator(f"{name} batch {sides}", seed), KINDS[name]
    A = kind.matrix(random, *shape)
    x = np.column_stack([kind.signal(random, A.shape[1], nonzeros) for _ in range(sides)])
    if joint:
        x = (x[:, :1] != 0) * standard_normal(random, x.shape, A)
    return measured(random, A, x, 30)._replace(options={"joint": joint})
