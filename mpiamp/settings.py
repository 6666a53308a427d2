"""Every option of a solve, checked once. The command line and the Python API share these names."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, get_type_hints

from mpiamp.errors import InputError
from mpiamp.methods import COMMON, METHODS

if TYPE_CHECKING:
    from mpiamp import option_types as kinds

Function = Callable[[float, float], tuple[float, float]]
CHOICES: dict[str, Iterable[str]] = {
    "method": METHODS,
    "loss": ("squared", "huber", "logistic", "poisson"),
    "norm": ("l1", "tv"),
    "denoiser": ("mixture", "bernoulli-gaussian", "soft"),
    "tally": ("bayes", "count", "none"),
    "inference": ("single-pass", "iterated"),
    "blocks": ("own", "all"),
    "device": ("cpu", "cuda"),
}
PRIOR_OPTIONS = ("sparsity", "rate", "variance", "groups")
ROW_OPTIONS = ("weights", "counts", "covariates")
DATA_OPTIONS = ("groups", "penalty_weights", "start", "background", *ROW_OPTIONS)
"""Arrays as long as a side of A. Each rank has its own part, so they are checked against the problem."""
_STATED_PRIOR = (*PRIOR_OPTIONS, "denoiser", "damping", "joint", "scale_columns")
_NOT_WITH_TV = ("penalty_weights", "joint", "scale_columns")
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


@dataclass(frozen=True)
class Settings:
    """The options of `solve`, whose docstring explains them. None means chosen or learned."""

    method: str = "auto"
    intercept: kinds.Flag = False

    denoiser: str | Function = "mixture"
    sparsity: kinds.Count | None = None
    rate: kinds.Fraction | None = None
    variance: kinds.Positive | None = None
    noise_variance: kinds.NotNegative | None = None
    nonnegative: kinds.Flag = False
    groups: Any = None

    inner: int | kinds.Counts = 1
    damping: kinds.Fraction | None = None
    finish: kinds.Flag = True
    compact: kinds.Flag = True

    tally: str = "bayes"
    inference: str = "single-pass"
    blocks: str = "own"
    block_size: kinds.Count | None = None
    block_probabilities: kinds.Weights | None = None
    step_size: kinds.Positive | None = None

    tol: kinds.NotNegative = DEFAULT_TOL
    atol: kinds.NotNegative = 0.0
    max_iterations: kinds.Count | None = None
    time_limit: kinds.Positive | None = None
    checkpoint: kinds.FileName | os.PathLike[str] | None = None
    checkpoint_interval: kinds.NotNegative = 60.0

    delay: kinds.Delays = field(default_factory=dict)
    threads: kinds.Count | None = None
    device: str | None = None
    seed: kinds.Whole = 0

    loss: str | None = None
    private: kinds.Flag = False
    message_bits: kinds.Bits | None = None
    weights: Any = None
    counts: Any = None
    covariates: Any = None

    penalty: kinds.Penalties | None = None
    sigma: kinds.NotNegative | None = None
    penalty_weights: Any = None
    start: Any = None
    huber_threshold: kinds.Positive | None = None
    joint: kinds.Flag = False
    scale_columns: kinds.Flag | None = None

    x_shape: kinds.Shape | None = None
    norm: str = "l1"
    picture_denoiser: Callable[[Any, float], Any] | None = None
    background: Any = None

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Settings:
        """Settings from keyword arguments, where None asks for the default."""
        for name in options:
            if name not in _DEFAULTS:
                raise InputError(f"unknown option {name!r}{suggestion(name, list(_DEFAULTS))}")
        return cls(**{name: value for name, value in options.items() if value is not None})

    def __post_init__(self) -> None:
        given = [name for name in DATA_OPTIONS if getattr(self, name) is not None]
        for name, default in _DEFAULTS.items():
            value = getattr(self, name)
            is_default = value is default or (type(value) is type(default) and value == default)
            if is_default or name in DATA_OPTIONS:
                continue
            value = _parse_delay(value) if name == "delay" else value if callable(value) else _plain(value)
            object.__setattr__(self, name, value)
            self._check_value(name, list(self.schedule) if name == "inner" else value)
            given += [name] * (self.schedule != (1,) if name == "inner" else value != default)
        if self.method == "auto" and {"penalty", "sigma"} & set(given):
            object.__setattr__(self, "method", "lasso")
        if "norm" in given and not self.states_objective:
            raise InputError("the norm tv needs a penalty or sigma. Without them, drop it: x_shape is enough")
        self._check_method(given)
        self._check_pairs(given)

    def _check_value(self, name: str, value: Any) -> None:
        if callable(value) and name in ("denoiser", "picture_denoiser"):
            return
        if name == "picture_denoiser":
            raise InputError(f"picture_denoiser must be a function f(picture, sigma), not {value!r}")
        if name not in CHOICES:
            from mpiamp.option_types import require

            require(name, value, _hints()[name])
        elif not (isinstance(value, str) and value in CHOICES[name]):
            raise InputError(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}")

    def _check_method(self, given: list[str]) -> None:
        """Refuses whatever the method would ignore."""
        method = METHODS[self.method]
        for name in given:
            if name not in COMMON | method.options:
                others = ", ".join(each.name for each in METHODS.values() if name in each.options)
                what = "your own denoiser" if callable(getattr(self, name)) else name
                raise InputError(f"{self.method} cannot use {what}: drop it, or choose the method {others}")
        if self.loss and self.loss not in method.losses:
            raise InputError(f"{self.method} cannot fit the loss {self.loss}")
        if method.needs and method.needs not in given:
            raise InputError(f"{self.method} needs {method.needs}: give it (--{method.needs})")
        if self.private and not method.private:
            raise InputError(
                f"{self.method} cannot keep A private: choose auto, or permit pooling with --no-private"
            )

    def _check_pairs(self, given: list[str]) -> None:
        """Refuses an option that another leaves nothing to do."""
        for holds, what, overruled in (
            (
                callable(self.denoiser),
                "your own denoiser is the whole prior",
                (*PRIOR_OPTIONS, "nonnegative"),
            ),
            (self.denoiser == "soft", "the soft threshold has no prior", PRIOR_OPTIONS[1:]),
            (
                self.loss == "logistic",
                "the loss logistic is fitted by sampling, with a prior and a noise of its own",
                METHODS["auto"].options,
            ),
            ("rate" in given, "rate fixes the share of nonzeros", ["sparsity"]),
            (self.tally != "bayes", f"the tally {self.tally} infers nothing", ["inference"]),
            (self.joint, "joint learns its own prior", (*PRIOR_OPTIONS, "denoiser", "damping")),
            (self.joint, "joint has no one residual", ["atol"]),
            ("sigma" in given, "sigma determines the penalty", ["penalty"]),
            (self.loss == "huber", "Huber's loss has a threshold for one side's noise", ["sigma", "joint"]),
            (self.loss != "huber", "only the loss huber has a threshold", ["huber_threshold"]),
            (self.loss != "poisson", "only the loss poisson has a background", ["background"]),
            (
                self.loss == "poisson",
                "under the loss poisson the mean of y is A x + background, and is also its variance",
                ["noise_variance", "intercept", "covariates", "joint"],
            ),
            (self.norm == "tv", "total variation is a norm of the picture as it is", _NOT_WITH_TV),
            (self.norm == "tv" and self.loss == "huber", "total variation needs the squared loss", ["loss"]),
            ("picture_denoiser" in given, "picture_denoiser is the whole prior", _STATED_PRIOR),
            (isinstance(self.penalty, list), "a path is several solves", ["checkpoint", "joint"]),
        ):
            if holds and (name := next((name for name in given if name in overruled), None)):
                raise InputError(f"{what}, so it cannot be used with {name}")

    @property
    def schedule(self) -> tuple[int, ...]:
        """The inner iterations of the first outer iterations."""
        return tuple(self.inner) if isinstance(self.inner, list) else (self.inner,)

    @property
    def tol_is_given(self) -> bool:
        """Even if it equals the default, which is one object."""
        return self.tol is not DEFAULT_TOL

    @property
    def states_objective(self) -> bool:
        """Whether the user has said just what to minimise."""
        return self.penalty is not None or self.sigma is not None

    @cached_property
    def has_prior(self) -> bool:
        """Whether the user has said anything about the distribution of x, beyond its sign."""
        return self.denoiser != "mixture" or any(getattr(self, name) is not None for name in PRIOR_OPTIONS)

    @property
    def suits_pictures(self) -> bool:
        """Whether the shape of x, if it has one, enters its prior or its penalty."""
        stated = self.has_prior or self.damping or self.joint or self.scale_columns or self.loss == "logistic"
        return self.norm == "tv" or (self.method in ("auto", "adaptive") and not stated)

    @property
    def is_picture(self) -> bool:
        """Whether it has one, and it does."""
        return self.suits_pictures and math.prod(self.x_shape or ()) > 1

    def as_record(self) -> dict[str, Any]:
        """The settings as JSON values, for result files and checkpoints."""
        record = {name: getattr(self, name) for name in _DEFAULTS}
        record |= {name: "given" for name in DATA_OPTIONS if record[name] is not None}
        functions = {name: value for name, value in record.items() if callable(value)}
        return record | {name: getattr(f, "__name__", type(f).__name__) for name, f in functions.items()}


_DEFAULTS: dict[str, Any] = {option.name: option.default for option in fields(Settings)} | {"delay": {}}


def suggestion(word: str, known: Sequence[str]) -> str:
    """The end of an error message that offers the known word nearest to a misspelt one."""
    from difflib import get_close_matches

    near = get_close_matches(word, known, n=1)
    return f"; did you mean {near[0]!r}?" if near else f"; choose from {', '.join(known)}"


@cache
def _hints() -> dict[str, Any]:
    from mpiamp import option_types

    return get_type_hints(Settings, globals() | {"kinds": option_types}, include_extras=True)


def _parse_delay(given: Any) -> dict[int, float]:
    """Accepts {rank: ms}, "RANK:MS", or a sequence of such strings or of pairs."""
    try:
        entries = (
            given.items() if isinstance(given, Mapping) else [given] if isinstance(given, str) else given
        )
        pairs = (entry.split(":") if isinstance(entry, str) else entry for entry in entries)
        return {int(rank): float(milliseconds) for rank, milliseconds in pairs}
    except (TypeError, ValueError):
        raise InputError(f"delay must be RANK:MS, such as 1:100, not {given!r}") from None


def _plain(value: Any) -> Any:
    """Python's own numbers and lists in place of NumPy's and the like."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return list(map(_plain, value)) if isinstance(value, Sequence) and not isinstance(value, str) else value
