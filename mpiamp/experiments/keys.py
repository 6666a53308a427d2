"""The words of a job file, and the values that each may have."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
from msgspec import Meta

from mpiamp.errors import InputError
from mpiamp.methods import METHODS
from mpiamp.option_types import FINITE, Count, NotNegative, Positive, Whole
from mpiamp.settings import Settings, suggestion

Number = Annotated[float, Meta(ge=-FINITE, le=FINITE, description="a number")]
Fraction = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]
Text = Annotated[str, Meta(description="text in quotes")]
Switch = Annotated[bool, Meta(description="true or false")]
Names = Annotated[list[str], Meta(description="a list of the methods' names")]
Table = Annotated[dict[str, Any], Meta(description="a table")]
Tables = Annotated[dict[str, Any] | list[dict[str, Any]], Meta(description="a table")]
LeftToSettings = Annotated[
    bool | float | str | list[Number], Meta(description="a number, a list of numbers, text, true or false")
]

Rules = dict[str, Any]
"""The type of each key of a table."""

TOP: Rules = {
    "title": Text,
    "seed": Whole,
    "trials": Count,
    "history": Switch,
    **dict.fromkeys(("problem", "method", "panel"), Tables),
    **dict.fromkeys(("solver", "sweep"), Table),
}
PROBLEM: Rules = {
    **dict.fromkeys(("rows", "cols", "sparsity"), Count),
    **dict.fromkeys(("rows_per_col", "nonzeros_per_row"), Positive),
    **dict.fromkeys(("snr_db", "condition", "correlation"), Number),
    "rate": Fraction,
    **dict.fromkeys(("matrix", "matrix_file"), Text),
    "dtype": Literal["float64", "float32"],
}
_SET_BY_THE_JOB = ("sparsity", "rate", "seed", "delay", "groups", "checkpoint", "checkpoint_interval")
OPTIONS: Rules = {
    option.name: LeftToSettings for option in fields(Settings) if option.name not in _SET_BY_THE_JOB
}
"""The options of `solve` that keep their name and meaning."""
SOLVER: Rules = {
    **OPTIONS,
    **dict.fromkeys(("ranks", "slow_period", "assumed_sparsity"), Count),
    **dict.fromkeys(("slow_fraction", "assumed_rate"), Fraction),
    "method": Literal[tuple(METHODS)],
    "slow_ranks": Whole,
    "sleep_ms": NotNegative,
    "link_mbit": Positive,
    "prior": Literal["learned", "given"],
    "split": Literal["rows", "columns"],
    "clock": Literal["none", "scripted", "real"],
}
PARAMETERS = PROBLEM | SOLVER
NAMED: Rules = {"name": Text, "sweep": Table}
RANGE: Rules = {"from": Number, "to": Number, "step": Positive}

_HOMES = {
    "the top of the file, above every [table]": TOP,
    "[problem]": PROBLEM,
    "[solver] or [[method]]": SOLVER,
}
_SYNONYMS = {"columns": "cols", "delay": "sleep_ms", "figure": "panel", "label": "name", "snr": "snr_db"}


def checked(table: Mapping[str, Any], rules: Rules, place: str) -> dict[str, Any]:
    """The table with its keys in their usual spelling. An unknown key or a bad value is an InputError."""
    clean: dict[str, Any] = {}
    for written, value in table.items():
        key = known_key(written, rules, place)
        if key in clean:
            raise InputError(f"{key} is given twice in {place}")
        try:
            msgspec.convert(value, rules[key])  # The value is kept as written: 15 does not become 15.0.
        except msgspec.ValidationError:
            hint = ". Several values go in [sweep]" if type(value) is list and key in PARAMETERS else ""
            raise InputError(f"{key} in {place} must be {_wanted(rules[key])}, not {value!r}{hint}") from None
        clean[key] = value
    return clean


def known_key(written: str, rules: Rules, place: str) -> str:
    """Letter case does not matter, and hyphens may stand for underscores as on the command line."""
    key = written.lower().replace("-", "_")
    if key in rules:
        return key
    meant = _SYNONYMS.get(key, f"assumed_{key}")
    home = next((name for name, others in _HOMES.items() if key in others), None)
    if meant in rules:
        advice = f"; did you mean {meant!r}?"
    elif home is not None and place != "[[panel]]":
        advice = f"; it belongs in {home}"
    else:
        advice = suggestion(key, list(rules))
    raise InputError(f"unknown key {written!r} in {place}{advice}")


def _wanted(rule: Any) -> str:
    parts = get_args(rule)
    return f"one of {', '.join(parts)}" if get_origin(rule) is Literal else parts[1].description
