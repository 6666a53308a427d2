"""The words of a job file, and the values that each may have."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from mpiamp.errors import InputError
from mpiamp.settings import Settings, suggestion


class Rule(NamedTuple):
    wanted: str
    holds: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _whole(least: int) -> Rule:
    return Rule(f"a whole number of at least {least}", lambda value: type(value) is int and value >= least)


def _one_of(*choices: str) -> Rule:
    return Rule(f"one of {', '.join(choices)}", lambda value: value in choices)


def _list_of(kind: type, wanted: str) -> Rule:
    return Rule(wanted, lambda value: type(value) is list and all(type(each) is kind for each in value))


_NUMBER = Rule("a number", _is_number)
_POSITIVE = Rule("a positive number", lambda value: _is_number(value) and value > 0)
_FRACTION = Rule("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1)
_TEXT = Rule("text in quotes", lambda value: type(value) is str)
_SWITCH = Rule("true or false", lambda value: type(value) is bool)
_TABLE = Rule("a table", lambda value: type(value) is dict)
_TABLES = Rule("a table", lambda value: _TABLE.holds(value) or _list_of(dict, "").holds(value))
_LEFT_TO_SETTINGS = Rule(
    "a number, text or a list of numbers",
    lambda value: all(map(_is_number, value)) if type(value) is list else type(value) in (int, float, str),
)

TOP = {
    "title": _TEXT,
    "seed": _whole(0),
    "trials": _whole(1),
    "history": _SWITCH,
    **dict.fromkeys(("problem", "method", "panel"), _TABLES),
    **dict.fromkeys(("solver", "sweep"), _TABLE),
}
PROBLEM = {
    **dict.fromkeys(("rows", "cols", "sparsity"), _whole(1)),
    **dict.fromkeys(("rows_per_col", "nonzeros_per_row"), _POSITIVE),
    **dict.fromkeys(("snr_db", "condition", "correlation"), _NUMBER),
    "rate": _FRACTION,
    **dict.fromkeys(("matrix", "matrix_file"), _TEXT),
    "dtype": _one_of("float64", "float32"),
}
_SET_BY_THE_JOB = ("sparsity", "rate", "seed", "delay", "groups", "checkpoint", "checkpoint_interval")
OPTIONS = {
    option.name: _SWITCH if type(option.default) is bool else _LEFT_TO_SETTINGS
    for option in fields(Settings)
    if option.name not in _SET_BY_THE_JOB
}
"""The options of `solve` that keep their name and meaning."""
SOLVER = {
    **OPTIONS,
    **dict.fromkeys(("ranks", "slow_period", "assumed_sparsity"), _whole(1)),
    **dict.fromkeys(("slow_fraction", "assumed_rate"), _FRACTION),
    "slow_ranks": _whole(0),
    "sleep_ms": Rule("a number of at least 0", lambda value: _is_number(value) and value >= 0),
    "prior": _one_of("learned", "given"),
    "split": _one_of("rows", "columns"),
    "clock": _one_of("none", "scripted", "real"),
}
PARAMETERS = PROBLEM | SOLVER
NAMED = {"name": _TEXT, "sweep": _TABLE}
RANGE = {"from": _NUMBER, "to": _NUMBER, "step": _POSITIVE}
MEASURES = (
    "nmse",
    "success",
    "iterations",
    "residual_norm",
    "time_steps",
    "seconds",
    "seconds_per_iteration",
)
PANEL = {
    "kind": _one_of("curves", "convergence", "phase"),
    **dict.fromkeys(("title", "x"), _TEXT),
    "y": _one_of(*MEASURES),
    "where": _TABLE,
    "methods": _list_of(str, "a list of the methods' names"),
    **dict.fromkeys(("log", "predicted"), _SWITCH),
    "success_nmse": _POSITIVE,
}

_HOMES = {
    "the top of the file, above every [table]": TOP,
    "[problem]": PROBLEM,
    "[solver] or [[method]]": SOLVER,
}
_SYNONYMS = {"columns": "cols", "delay": "sleep_ms", "figure": "panel", "label": "name", "snr": "snr_db"}


def checked(table: Mapping[str, Any], rules: Mapping[str, Rule], place: str) -> dict[str, Any]:
    """The table with its keys in their usual spelling. An unknown key or a bad value is an InputError."""
    clean: dict[str, Any] = {}
    for written, value in table.items():
        key = known_key(written, rules, place)
        if key in clean:
            raise InputError(f"{key} is given twice in {place}")
        if not rules[key].holds(value):
            hint = ". Several values go in [sweep]" if type(value) is list and key in PARAMETERS else ""
            raise InputError(f"{key} in {place} must be {rules[key].wanted}, not {value!r}{hint}")
        clean[key] = value
    return clean


def known_key(written: str, rules: Mapping[str, Rule], place: str) -> str:
    """Letter case does not matter, and hyphens may stand for underscores as on the command line."""
    key = written.lower().replace("-", "_")
    if key in rules:
        return key
    meant = _SYNONYMS.get(key, f"assumed_{key}")
    home = next((name for name, others in _HOMES.items() if key in others), None)
    if meant in rules:
        advice = f"; did you mean {meant!r}?"
    elif home is not None and rules is not PANEL:
        advice = f"; it belongs in {home}"
    else:
        advice = suggestion(key, list(rules))
    raise InputError(f"unknown key {written!r} in {place}{advice}")
