"""Recognises the problem and the settings that a checkpoint belongs to.

Sums differ in their last bits with the number of ranks and threads, so they are compared and not hashed.
"""

import json
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.arrays import Array
from mpiamp.problem.problem import Problem
from mpiamp.problem.state import State
from mpiamp.settings import Settings

_FREE_TO_CHANGE = (
    *("tol", "atol", "max_iterations", "time_limit"),
    *("checkpoint", "checkpoint_interval", "delay", "threads", "compact", "private", "start"),
    *("message_bits", "device"),
)
_ROUNDING = 1e-11


def facts(problem: Problem, settings: Settings) -> dict[str, Any]:
    """`reduction` says how covariates were taken out of the rows, on which a state's residuals depend."""
    fixed, shape, reduction = problem.fixed, list(problem.shape), None
    if fixed is not None and fixed.reduction is not None:
        shape[0], reduction = fixed.rows.length, list(fixed.rows.lengths) if fixed.rows.secret else []
    return {"shape": shape, "settings": _model(settings), "reduction": reduction}


def arrays(problem: Problem, settings: Settings) -> State:
    """Weighted sums in which every entry of A and y counts, from one pass over A. Collective."""
    problem = problem.on_observed_rows()
    index = np.arange(problem.rows.own.start, problem.rows.own.stop)
    weights = 0.5 + (index * 0.6180339887498949) % 1
    probe = problem.rows.sum(problem.block.given_adjoint(weights.astype(problem.y.dtype)))
    y = weights * problem.given_y
    if problem.fixed is not None:  # Under the logistic loss the covariates leave y as it is.
        y = y + weights * np.sum(np.abs(problem.fixed.basis) ** 2, axis=1)
    sums = [[part.sum()] for part in (y.real, y.imag, np.abs(y))]
    like_x = {"probe": probe, "scale": problem.block.scale, "groups": _numbered(settings.groups, len(probe))}
    if settings.penalty_weights is not None:
        like_x["penalty_weights"] = np.asarray(settings.penalty_weights, float)
    return State(like_x, replicated={"y": problem.rows.total(np.array(sums, float))})


def other_facts(stored: dict[str, Any], own: dict[str, Any]) -> str | None:
    """How the checkpoint's shape or settings differ from this run's, if they do."""
    if stored["shape"] != own["shape"]:
        return "its A is {:,} x {:,}, and this one {:,} x {:,}".format(*stored["shape"], *own["shape"])
    # A setting that is younger than the checkpoint was at its default.
    then = _model(Settings()) | stored["settings"]
    changes = [
        f"its {name.replace('_', '-')} is {_shown(then[name])}, not {_shown(now)}"
        for name, now in own["settings"].items()
        if then[name] != now
    ]
    return "; ".join(changes) or None


def other_arrays(problem: Problem, stored: State, own: State) -> str | None:
    """Which of A, y and the groups differ, if any. Collective."""
    probe, scale, y = own.like_x["probe"], own.like_x["scale"], own.replicated["y"]
    # An operator may compute in single precision, and its scales are only estimates.
    explicit = problem.explicit
    rounding = _ROUNDING if explicit else max(_ROUNDING, problem.precision)
    size = np.abs(probe) + np.divide(problem.shape[0] ** 0.5, scale, np.zeros_like(scale), where=scale > 0)
    differs = {
        "A": np.any(np.abs(stored.like_x["probe"] - probe) > rounding * size)
        or (explicit and not np.allclose(stored.like_x["scale"], scale, rtol=1e-5, atol=0)),
        "y": np.any(np.abs(stored.replicated["y"].sum(axis=1, keepdims=True) - y) > _ROUNDING * y[2]),
        "grouping": np.any(stored.like_x["groups"] != own.like_x["groups"]),
        "penalty-weights": np.any(stored.like_x.get("penalty_weights") != own.like_x.get("penalty_weights")),
    }
    counts = problem.world.sum(np.array(list(differs.values()), float))
    names = [name for name, count in zip(differs, counts, strict=True) if count]
    return f"it was made with another {' and '.join(names)}" if names else None


def _model(settings: Settings) -> dict[str, Any]:
    record = replace(settings, groups=None, inner=list(settings.schedule)).as_record()
    model = {name: value for name, value in record.items() if name not in _FREE_TO_CHANGE}
    return dict(json.loads(json.dumps(model, default=lambda value: np.asarray(value).tolist())))


def _shown(value: Any) -> str:
    return "unset" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)


def _numbered(groups: Any, length: int) -> Array:
    """A number for each entry's label that does not depend on which other labels this rank holds."""
    if np.shape(groups) != (length,):
        return np.zeros(length, np.uint32)
    labels, which = np.unique(groups, return_inverse=True)
    return np.array([zlib.crc32(str(label).encode()) for label in labels], np.uint32)[which]
