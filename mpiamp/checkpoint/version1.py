"""Migrates a state of format version 1, whose scalars lay in vectors by position, to named fields."""

import numpy as np

from mpiamp.problem.state import State

_PROGRESS = ("last_progress", "backoff.least_merit", "backoff.least_step")
_AMP_COURSE = ("backoff.damping", "course.count", "course.learning", "finish.below", *_PROGRESS)
_VAMP_COURSE = (
    "backoff.damping",
    "course.learning",
    "finish.below",
    "course.count",
    "course.ended",
    *_PROGRESS,
)
_AMP_SCALARS = ("tau2", "merit", "residual", "step")
_VAMP_SCALARS = ("tau2", "slope", "noise", "merit", "residual", "linear_residual")
_PATH = ("step", "finished", "stopping.rows", "stopping.least", "stopping.least_typical", "stopping.since")
_CARRIED = {"like_x": "view", "private": "r"}


def migrate(method: str, old: State) -> State:
    if method in ("stoiht", "async-amp"):  # Theirs were by name already.
        return old
    new = State()
    for kind in ("like_x", "like_y", "private"):
        getattr(new, kind).update({_array_name(key, kind): each for key, each in getattr(old, kind).items()})
    for key, vector in old.replicated.items():
        if key.endswith("prior"):
            new.replicated[f"course.{key}"] = vector
        else:
            new.replicated.update(zip(_scalar_names(key, method), vector, strict=False))
    scalars = new.replicated
    if method != "descent":
        scalars["backoff.idle"] = scalars["course.count"] - scalars.pop("last_progress")
        for name in ("now", "best"):
            scalars.setdefault(f"{name}.step", np.array(np.inf))
            scalars[f"{name}.mean_tau2"] = scalars[f"{name}.tau2"]
            scalars[f"{name}.statistics"] = old.replicated.get(f"{name}_scalars", np.empty(0))[
                len(_AMP_SCALARS) :
            ]
    return new


def _array_name(key: str, kind: str) -> str:
    owner, _, part = key.partition("_")
    return {
        "anchor": f"memory.{part}",
        "solutions": f"memory.{kind}",
        "fit": f"memory.candidates.{part}.x",
        "errors": f"memory.candidates.{part}.errors",
        "path": "memory.path.x" if part == "x" else "memory.path.in_set",
    }.get(owner, f"{owner}.{_CARRIED[kind] if part == 'carried' else part}")


def _scalar_names(key: str, method: str) -> list[str]:
    owner, _, part = key.partition("_")
    prefix, names = {
        "course": ("", _VAMP_COURSE if "vamp" in method else _AMP_COURSE),
        "anchor": ("memory.", ("drift", "due")),
        "contest": ("", ("memory.stage", "memory.with_vamp", "finish.below")),
        "candidate": (f"memory.candidates.{part}.", ("error", "typical", "scatter", "penalty")),
        "path": ("memory.path.", _PATH),
    }.get(owner, (f"{owner}.", _AMP_SCALARS if part else _VAMP_SCALARS))
    return [prefix + name for name in names]
