"""The table of methods. The command line reads it at every start, so solvers/engines.py has their code."""

from dataclasses import dataclass
from typing import Literal

Split = Literal["rows", "columns"]

COMMON = frozenset(
    {"method", "loss", "intercept", "private", "compact", "tol", "atol", "max_iterations", "time_limit"}
    | {"checkpoint", "checkpoint_interval", "delay", "threads", "seed", "weights", "counts", "covariates"}
    | {"x_shape", "device"}
)
"""Options that standardisation, the driver and the monitor honour for every method."""
_MODEL = frozenset({"noise_variance", "finish"})
_BAYESIAN = _MODEL | {"denoiser", "sparsity", "rate", "variance", "nonnegative", "groups", "damping"}
_AMP = _BAYESIAN | {"message_bits"}
_ADAPTIVE = _MODEL | {"nonnegative", "joint", "scale_columns"}
_PICTURES = frozenset({"picture_denoiser", "background"})
_SAMPLING = _MODEL | {"joint"}
_LASSO = frozenset(
    {
        "penalty",
        "sigma",
        "norm",
        "penalty_weights",
        "start",
        "nonnegative",
        "joint",
        "scale_columns",
        "huber_threshold",
    }
)
_STOIHT = _MODEL | {
    "sparsity",
    "tally",
    "inference",
    "blocks",
    "block_size",
    "block_probabilities",
    "step_size",
}


@dataclass(frozen=True)
class Method:
    name: str
    options: frozenset[str] | set[str] = frozenset()
    """Those that it honours beyond COMMON. Any other is refused."""
    split: Split | None = None
    """The one that it needs, if it does not run under both."""
    losses: tuple[str, ...] = ("squared",)
    needs: str | None = None
    """An option that it cannot do without."""
    private: bool = False
    """Whether it makes do with a sealed block. If not, it is refused for a private A."""
    asynchronous: bool = False
    orthogonal: bool = False
    """Whether it gains from orthogonal rows, which standardisation must then look for and keep."""
    compact: bool = False
    """Whether it iterates on the 8-bit copy of A."""


METHODS = {
    method.name: method
    for method in (
        Method(
            "auto",
            _AMP | _ADAPTIVE | _PICTURES | {"start"},
            losses=("squared", "huber", "logistic", "poisson"),
            private=True,
            orthogonal=True,
            compact=True,
        ),
        Method("mp-amp", _AMP, "rows", private=True, compact=True),
        Method(
            "c-mp-amp",
            _AMP | {"inner"},
            "columns",
            private=True,
            compact=True,
        ),
        Method(
            "stoiht",
            _STOIHT,
            "rows",
            needs="sparsity",
            private=True,
            asynchronous=True,
            compact=True,
        ),
        Method(
            "async-amp",
            _AMP,
            "rows",
            private=True,
            asynchronous=True,
            compact=True,
        ),
        Method("vamp", _BAYESIAN | {"scale_columns"}, private=True, orthogonal=True),
        Method("descent", _ADAPTIVE - {"joint"}, private=True),
        Method("adaptive", _ADAPTIVE | _PICTURES, losses=("squared", "poisson"), private=True),
        Method("lasso", _LASSO, losses=("squared", "huber"), private=True),
        Method("gibbs", _SAMPLING, losses=("squared", "logistic")),
        Method("gibbs-amp", _SAMPLING, losses=("squared", "logistic"), private=True, compact=True),
    )
}
