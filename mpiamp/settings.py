"""Every option of a solve, checked once. The command line and the Python API share these names."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any

from mpiamp.errors import InputError

METHODS = ("auto", "mp-amp", "c-mp-amp", "stoiht", "async-amp", "vamp", "descent")
CHOICES = {
    "method": METHODS,
    "denoiser": ("mixture", "bernoulli-gaussian", "soft"),
    "tally": ("bayes", "count", "none"),
    "inference": ("single-pass", "iterated"),
    "blocks": ("own", "all"),
}
SPLIT_OF_METHOD = {"mp-amp": "rows", "stoiht": "rows", "async-amp": "rows", "c-mp-amp": "columns"}
DEFAULT_TOL = 1e-4
MATRIX_KINDS = {
    "gaussian": "entries from N(0, 1/m)",
    "complex": "complex Gaussian",
    "binary": "entries 0 or 1",
    "conditioned": "singular values falling geometrically by the factor --condition",
    "correlated": "neighbouring columns correlated at --correlation",
    "spread": "column norms spread over six decades, with x scaled inversely",
    "fourier": "random rows of the DFT",
    "polynomial": "columns X, X^2 and X^3 of a Gaussian X, centred and normalised",
}

_Rule = tuple[type, Callable[[Any], bool], str]
_COUNT: _Rule = (Integral, lambda value: value >= 1, "a whole number of at least 1")
_POSITIVE: _Rule = (Real, lambda value: 0 < value < math.inf, "a positive number")
_NOT_NEGATIVE: _Rule = (Real, lambda value: 0 <= value < math.inf, "a number of at least 0")
_FRACTION: _Rule = (Real, lambda value: 0 < value <= 1, "above 0 and at most 1")
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(("sparsity", "block_size", "max_iterations", "threads"), _COUNT),
    **dict.fromkeys(("variance", "step_size", "time_limit"), _POSITIVE),
    **dict.fromkeys(("noise_variance", "tol", "atol", "checkpoint_interval"), _NOT_NEGATIVE),
    **dict.fromkeys(("rate", "damping"), _FRACTION),
    "seed": (Integral, lambda value: value >= 0, "a whole number of at least 0"),
}


@dataclass(frozen=True)
class Settings:
    """The options of `solve`, in the units of the user's data. None means chosen or learned."""

    method: str = "auto"
    intercept: bool = False
    private: bool = False
    """Whether only products with A, and scalars, may leave a rank."""

    denoiser: str | Callable[[float, float], tuple[float, float]] = "mixture"
    sparsity: int | None = None
    rate: float | None = None
    variance: float | None = None
    noise_variance: float | None = None
    nonnegative: bool = False
    groups: Any = None
    """One label per local entry of x. Each group learns a prior of its own."""

    inner: int | Sequence[int] = 1
    """Inner iterations of C-MP-AMP. The last entry of a schedule repeats."""
    damping: float | None = None
    finish: bool = True
    """Whether to finish by least squares on the support."""
    compact: bool = True
    """Whether `auto` may iterate on an 8-bit copy of A."""

    tally: str = "bayes"
    inference: str = "single-pass"
    blocks: str = "own"
    block_size: int | None = None
    block_probabilities: Sequence[float] | None = None
    step_size: float | None = None

    tol: float = DEFAULT_TOL
    atol: float = 0.0
    max_iterations: int | None = None
    time_limit: float | None = None
    checkpoint: str | os.PathLike[str] | None = None
    checkpoint_interval: float = 60.0

    delay: Mapping[int, float] = field(default_factory=dict)
    """Milliseconds of sleep per iteration, by rank."""
    threads: int | None = None
    seed: int = 0

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Settings:
        """Settings from keyword arguments, where None asks for the default."""
        names = [option.name for option in fields(cls)]
        for name in options:
            if name not in names:
                raise InputError(f"unknown option {name!r}{suggestion(name, names)}")
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            if value not in choices and not (name == "denoiser" and callable(value)):
                raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        for name, rule in _RULES.items():
            if getattr(self, name) is not None:
                _require(name, getattr(self, name), rule)
        object.__setattr__(self, "delay", _parse_delay(self.delay))
        for count in self.schedule or (None,):
            _require("inner", count, _COUNT)
        if self.method == "stoiht" and self.sparsity is None:
            raise InputError("stoiht needs the number of nonzeros: give sparsity (--sparsity S)")
        if max(self.schedule) > 1 and self.method != "c-mp-amp":
            raise InputError("inner iterations belong to c-mp-amp: choose that method, or drop inner")
        self._check_prior()

    def _check_prior(self) -> None:
        """Refuse a model of x that would be ignored."""
        given = [name for name in ("groups", "rate", "variance") if getattr(self, name) is not None]
        if callable(self.denoiser) and (unused := given + ["nonnegative"] * bool(self.nonnegative)):
            raise InputError(f"your own denoiser is the whole prior, so it cannot be used with {unused[0]}")
        if self.denoiser == "soft" and given:
            raise InputError(f"the soft threshold has no prior, so it cannot be used with {given[0]}")
        if self.method in ("stoiht", "descent") and (callable(self.denoiser) or self.groups is not None):
            what = "your own denoiser" if callable(self.denoiser) else "groups"
            raise InputError(f"{self.method} cannot use {what}: choose auto, vamp or a kind of AMP")

    @property
    def schedule(self) -> tuple[Any, ...]:
        """The inner iterations of the first outer iterations."""
        return tuple(self.inner) if hasattr(self.inner, "__iter__") else (self.inner,)

    def as_record(self) -> dict[str, Any]:
        """The settings as JSON values, for result files and checkpoints."""
        record = {option.name: getattr(self, option.name) for option in fields(self)}
        if self.groups is not None:
            record["groups"] = "given"  # Labels are data, one per entry of x, and can run to millions.
        record["inner"] = self.inner if isinstance(self.inner, Integral) else list(self.schedule)
        return {name: _plain(value) for name, value in record.items()}


def suggestion(word: str, known: Sequence[str]) -> str:
    """The end of an error message that offers the known word nearest to a misspelt one."""
    from difflib import get_close_matches

    near = get_close_matches(word, known, n=1)
    return f"; did you mean {near[0]!r}?" if near else f"; choose from {', '.join(known)}"


def _require(name: str, value: Any, rule: _Rule) -> None:
    kind, holds, wanted = rule
    if isinstance(value, bool) or not isinstance(value, kind) or not holds(value):
        raise InputError(f"{name} must be {wanted}, not {value!r}")


def _parse_delay(given: Any) -> dict[int, float]:
    """Accepts {rank: ms}, "RANK:MS", or a sequence of such strings or of pairs."""
    try:
        entries = (
            given.items() if isinstance(given, Mapping) else [given] if isinstance(given, str) else given
        )
        pairs = (entry.split(":") if isinstance(entry, str) else entry for entry in entries)
        delay = {int(rank): float(milliseconds) for rank, milliseconds in pairs}
    except (TypeError, ValueError):
        raise InputError(f"delay must be RANK:MS, such as 1:100, not {given!r}") from None
    for rank, milliseconds in delay.items():
        _require("the rank of a delay", rank, _NOT_NEGATIVE)
        _require("delay", milliseconds, _NOT_NEGATIVE)
    return delay


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return getattr(value, "__name__", repr(value))
    return value.tolist() if hasattr(value, "tolist") else value
