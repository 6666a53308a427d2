"""Seeded test problems. Any block of A can be made alone, and is the same however A is split."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mpiamp.arrays import Array, cut, energy, length, within
from mpiamp.errors import InputError
from mpiamp.operators.dense import DenseBlock
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.world import World
from mpiamp.result import Split
from mpiamp.settings import MATRIX_KINDS, suggestion

_TILE = (64, 1024)
"""Each tile of A has a random stream of its own."""
_CONDITIONED_LIMIT = 50_000_000
_MATRIX, _SIGNAL, _NOISE, _STRUCTURE = range(4)


@dataclass(frozen=True, eq=False)
class Recipe:
    """y = A x + noise. x is `signal`, or has `sparsity` nonzeros or nonzeros at `rate`, drawn from N(0, 1).

    `snr_db` is ||A x||^2 / E||noise||^2; None means no noise. `matrix` is "gaussian", "complex", "binary",
    "conditioned" (with the condition number `condition`), "correlated" (neighbouring columns, at
    `correlation`), "spread", "fourier" or "polynomial". `A, y, x = Recipe(300, 1000, sparsity=20).make()`.
    """

    rows: int
    columns: int
    sparsity: int | None = None
    rate: float | None = None
    signal: Array | None = None
    snr_db: float | None = None
    matrix: str = "gaussian"
    seed: int = 0
    single: bool = False
    """Whether A is float32 (or complex64)."""
    condition: float = 100.0
    correlation: float = 0.9

    def __post_init__(self) -> None:
        if self.matrix not in MATRIX_KINDS:
            raise InputError(f"unknown matrix {self.matrix!r}{suggestion(self.matrix, list(MATRIX_KINDS))}")
        signals = sum(given is not None for given in (self.sparsity, self.rate, self.signal))
        unmakeable = self.matrix == "conditioned" and self.rows * self.columns > _CONDITIONED_LIMIT
        for found, message in (
            (min(self.rows, self.columns) < 1, "rows and columns must be at least 1"),
            (self.seed < 0, "the seed must be at least 0"),
            (signals != 1, "give exactly one of sparsity, rate and signal"),
            (not 0 <= (self.sparsity or 0) <= self.columns, "sparsity must be from 0 to the columns' number"),
            (not 0 <= (self.rate or 0) <= 1, "rate must be between 0 and 1"),
            (not abs(self.snr_db or 0) <= 300, "the SNR must be between -300 and 300 dB"),
            (not 1 <= self.condition < np.inf, "the condition number must be at least 1"),
            (not abs(self.correlation) < 1, "the correlation must lie strictly between -1 and 1"),
            (self.matrix == "fourier" and self.rows > self.columns, "a DFT has no more rows than columns"),
            (
                unmakeable,
                f"a conditioned matrix is made whole, and limited to {_CONDITIONED_LIMIT:,} entries",
            ),
        ):
            if found:
                raise InputError(message)
        if self.signal is not None and self.signal.shape != (self.columns,):
            raise InputError(
                f"the signal has {self.signal.size} entries, but there are {self.columns} columns"
            )
        if self.signal is not None and not np.isfinite(self.signal).all():
            raise InputError("the signal holds NaN or Inf")

    @property
    def dtype(self) -> np.dtype:
        if self.matrix in ("complex", "fourier"):
            return np.dtype("complex64" if self.single else "complex128")
        return np.dtype("float32" if self.single else "float64")

    @cached_property
    def x(self) -> Array:
        """The whole true x."""
        if self.signal is not None:
            return self.signal.astype(complex if self.signal.dtype.kind == "c" else float)
        stream = self._stream(_SIGNAL)
        x = _normal(stream, (self.columns,), self.dtype.kind == "c")
        if self.rate is not None:
            x[stream.random(self.columns) >= self.rate] = 0
        else:
            x[stream.permutation(self.columns)[self.sparsity :]] = 0
        return x / self._column_norms if self.matrix == "spread" else x

    def make(self, world: World | None = None, split: Split = "rows") -> tuple[Array, Array, Array]:
        """This rank's A, y and x, laid out as `solve` takes them. Collective."""
        world = world or World()
        rows, columns = slice(0, self.rows), slice(0, self.columns)
        if split == "rows":
            rows = own_range(self.rows, world.rank, world.size)
        else:
            columns = own_range(self.columns, world.rank, world.size)
        A = np.empty((length(rows), length(columns)), self.dtype, order="C" if split == "rows" else "F")
        for first, panel in self.panels(rows, columns):
            A[first - rows.start :][: len(panel)] = panel
        clean = DenseBlock(A).forward(self.x[columns])
        y = self.noisy(world.concatenate(clean) if split == "rows" else world.sum(clean))
        return A, y[rows], self.x[columns]

    def noisy(self, clean: Array) -> Array:
        """y, from the whole A x."""
        if self.snr_db is None:
            return clean
        deviation = np.sqrt(energy(clean) / self.rows / 10 ** (self.snr_db / 10))
        return clean + deviation * _normal(self._stream(_NOISE), clean.shape, clean.dtype.kind == "c")

    def panels(self, rows: slice, columns: slice) -> Iterator[tuple[int, Array]]:
        """That block of A, a few rows at a time, each panel with the number of its first row."""
        for piece in cut(rows, _TILE[0]):
            yield piece.start, self._entries(piece, columns).astype(self.dtype, copy=False)

    def _entries(self, rows: slice, columns: slice) -> Array:
        match self.matrix:
            case "binary":
                return self._gaussian(rows, columns) > 0
            case "spread":
                return self._gaussian(rows, columns) * self._column_norms[columns]
            case "conditioned":
                return self._conditioned[rows, columns]
            case "correlated":
                from scipy.signal import lfilter

                shocks = self._gaussian(rows, slice(0, max(columns.stop, 1)))
                shocks[:, 1:] *= np.sqrt(1 - self.correlation**2)
                return lfilter([1], [1, -self.correlation], shocks)[:, columns]
            case "fourier":
                turns = (
                    np.outer(self._frequencies[rows], np.arange(columns.start, columns.stop)) % self.columns
                )
                return np.exp(-2j * np.pi / self.columns * turns) / np.sqrt(self.rows)
            case "polynomial":
                variables = -(-self.columns // 3)
                X = self._gaussian(rows, slice(0, variables)) * np.sqrt(self.rows)
                powers = np.hstack([X, (X**2 - 1) / np.sqrt(2), X**3 / np.sqrt(15)])
                return powers[:, columns] / np.sqrt(self.rows)
        return self._gaussian(rows, columns)

    def _gaussian(self, rows: slice, columns: slice) -> Array:
        """Entries from N(0, 1/m), for rows within one tile."""
        is_complex = self.matrix == "complex"
        panel = np.empty((length(rows), length(columns)), complex if is_complex else float)
        band, skipped = divmod(rows.start, _TILE[0])
        for piece in cut(columns, _TILE[1]):
            number, offset = divmod(piece.start, _TILE[1])
            shape = (min(_TILE[0], self.rows), min(_TILE[1], self.columns - number * _TILE[1]))
            tile = _normal(self._stream(_MATRIX, band, number), shape, is_complex)
            wanted = tile[skipped : skipped + len(panel), offset : offset + length(piece)]
            np.multiply(wanted, self.rows**-0.5, out=panel[:, within(piece, columns)])
        return panel

    @cached_property
    def _column_norms(self) -> Array:
        return 10 ** self._stream(_STRUCTURE).uniform(-3, 3, self.columns)

    @cached_property
    def _frequencies(self) -> Array:
        return self._stream(_STRUCTURE).permutation(self.columns)[: self.rows]

    @cached_property
    def _conditioned(self) -> Array:
        stream, rank = self._stream(_STRUCTURE), min(self.rows, self.columns)
        left, right = (
            np.linalg.qr(stream.standard_normal((size, rank)))[0] for size in (self.rows, self.columns)
        )
        values = np.geomspace(1, 1 / self.condition, rank)
        return (left * (values * np.sqrt(self.columns / energy(values)))) @ right.T

    def _stream(self, *purpose: int) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.seed, spawn_key=purpose)))


def _normal(stream: np.random.Generator, shape: tuple[int, ...], is_complex: bool) -> Array:
    if is_complex:
        return stream.standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)
    return stream.standard_normal(shape)
