"""From a TOML file to a checked Job."""

import math
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

from mpiamp.errors import InputError, reading
from mpiamp.experiments import keys, own_matrix
from mpiamp.experiments.case import Case
from mpiamp.experiments.job import Job, Panel
from mpiamp.settings import suggestion

MOST_CASES, MOST_TRIALS = 100_000, 2_000_000
_MOST_BYTES = 1 << 20

Sweep = dict[str, list[Any]]


class _Entry(NamedTuple):
    """A [[problem]] or a [[method]]."""

    name: str
    fixed: dict[str, Any]
    sweep: Sweep


def read_job(path: str, trials: int | None = None) -> Job:
    """`trials` overrides the file's. Every case is checked now, before any work. Not collective."""
    with reading(path), open(path, "rb") as stream:
        content = stream.read(_MOST_BYTES + 1)
    try:
        if len(content) > _MOST_BYTES:
            raise InputError("it is over 1 MB, so it is no job file")
        document = tomllib.loads(content.decode("utf-8-sig"))
        return _job(keys.checked(document, keys.TOP, "the job"), Path(path), trials)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _job(document: dict[str, Any], path: Path, trials: int | None) -> Job:
    if not document.get("problem"):
        raise InputError("there is no [problem]")
    solver = keys.checked(document.get("solver", {}), keys.SOLVER, "[solver]")
    sweep = _sweep(document.get("sweep", {}), "[sweep]")
    problems = _entries(document["problem"], keys.PROBLEM, "problem", "matrix", "gaussian")
    usual_method = solver.get("method", "auto")
    methods = _entries(document.get("method") or {}, keys.SOLVER, "method", "method", usual_method)
    if len(problems) == 1:
        problems = [problems[0]._replace(name="")]
    for name in sweep:
        if name in solver or any(all(name in each.fixed for each in some) for some in (problems, methods)):
            raise InputError(f"{name} is in [sweep], but is also given one value elsewhere. Drop either")

    own_matrix.load.cache_clear()  # The file may have changed since the last job.
    folder = str(path.absolute().parent)
    cases: dict[str, Case] = {}
    for problem, method in product(problems, methods):
        for case in _cases(problem, method, solver, sweep, MOST_CASES - len(cases)):
            if "matrix_file" in case.parameters:
                case = case.changed(**own_matrix.completed(case.parameters, folder))
            cases[case.key] = case
    swept = list(dict.fromkeys([*sweep, *(name for each in problems + methods for name in each.sweep)]))
    for case in cases.values():
        try:
            case.check()
        except InputError as error:
            raise InputError(f"for {case.described(swept)}: {error}") from None
    trials = document.get("trials", 1) if trials is None else trials
    if not 1 <= trials * len(cases) <= MOST_TRIALS:
        raise InputError(f"it has {trials * len(cases):,} trials in all; a job may have 1 to {MOST_TRIALS:,}")

    title, seed = document.get("title", path.stem), document.get("seed", 0)
    job = Job(title, seed, trials, document.get("history", True), swept, list(cases.values()), [], folder)
    return replace(job, panels=[_panel(table, job) for table in _listed(document.get("panel") or {})])


def _listed(tables: Any) -> list[dict[str, Any]]:
    return tables if isinstance(tables, list) else [tables]


def _entries(tables: Any, rules: keys.Rules, kind: str, naming_key: str, default: str) -> list[_Entry]:
    entries: list[_Entry] = []
    for table in _listed(tables):
        fixed = keys.checked(table, rules | keys.NAMED, f"[{kind}]")
        sweep = _sweep(fixed.pop("sweep", {}), f"the sweep of a {kind}")
        name = str(fixed.pop("name", fixed.get(naming_key, fixed.get("matrix_file", default))))
        if any(name == other.name for other in entries):
            raise InputError(f"two {kind}s are called {name!r}. Give each a name of its own")
        if both := fixed.keys() & sweep.keys():
            raise InputError(f"the {kind} {name!r} both sweeps and fixes {min(both)}")
        entries.append(_Entry(name, fixed, sweep))
    return entries


def _sweep(table: dict[str, Any], place: str) -> Sweep:
    sweep = {}
    for written, values in table.items():
        name = keys.known_key(written, keys.PARAMETERS, place)
        if isinstance(values, dict):
            values = _range(keys.checked(values, keys.RANGE, f"the range of {name}"), name)
        if not isinstance(values, list) or not values:
            raise InputError(f"{name} in {place} must be a list of values, or {{ from = 1, to = 9 }}")
        sweep[name] = [keys.checked({name: value}, keys.PARAMETERS, place)[name] for value in values]
    return sweep


def _range(limits: dict[str, Any], name: str) -> list[Any]:
    """Both ends are included."""
    if not {"from", "to"} <= limits.keys():
        raise InputError(f"the range of {name} needs from and to")
    first, step = limits["from"], limits.get("step", 1)
    steps = (limits["to"] - first) / step
    if not 0 <= steps < MOST_CASES:
        raise InputError(f"the range of {name} must rise, in fewer than {MOST_CASES:,} steps")
    values = [first + index * step for index in range(math.floor(steps + 1e-9) + 1)]
    return [value if isinstance(value, int) else float(f"{value:.12g}") for value in values]


def _cases(
    problem: _Entry, method: _Entry, solver: dict[str, Any], sweep: Sweep, room: int
) -> Iterator[Case]:
    """What a problem or a method says for itself wins over [sweep] and [solver]."""
    axes = {name: [value] for name, value in solver.items()} | sweep
    for entry in (problem, method):
        axes |= {name: [value] for name, value in entry.fixed.items()} | entry.sweep
    if math.prod(map(len, axes.values())) > room:
        raise InputError(f"the sweep has more than {MOST_CASES:,} cases")
    for values in product(*axes.values()):
        parameters = dict(zip(axes, values, strict=True))
        unnamed = method.name == "auto" and "method" in sweep
        yield Case(str(parameters["method"]) if unnamed else method.name, problem.name, parameters)


def _panel(table: dict[str, Any], job: Job) -> Panel:
    given = keys.checked(table, get_type_hints(Panel, include_extras=True), "[[panel]]")
    given["where"] = keys.checked(given.get("where", {}), keys.PARAMETERS, "the where of a panel")
    axes = [name for name in job.swept if name not in (*given["where"], "method")]
    if "x" in given:
        given["x"] = keys.known_key(given["x"], keys.PARAMETERS, "the x of a panel")
    given.setdefault("x", axes[0] if axes else "")
    clocks = {case.clock for case in job.cases}
    if not table and not axes and job.history and "scripted" not in clocks:
        given["kind"] = "convergence"
    if not table and len(clocks) == 1:
        given["y"] = {"real": "seconds", "scripted": "time_steps"}.get(clocks.pop(), "nmse")
    panel = Panel(**given)

    names = list(dict.fromkeys(case.name for case in job.cases))
    for name in panel.methods:
        if name not in names:
            raise InputError(f"a panel asks for the method {name!r}{suggestion(name, names)}")
    shown = [case for case in job.cases if panel.shows(case)]
    used = {name for case in shown for name in case.parameters}
    wanted = {*panel.where, *(["rows_per_col", "nonzeros_per_row"] if panel.kind == "phase" else [panel.x])}
    clock = {"time_steps": "scripted", "seconds": "real", "seconds_per_iteration": "real"}.get(panel.y)
    if panel.against != "iterations" and any(case.clock != "real" for case in shown):
        raise InputError(f'a panel against {panel.against} needs clock = "real"')
    if not shown:
        raise InputError(f"no case matches a panel's where = {panel.where}")
    if missing := wanted - used - {""}:
        raise InputError(f"a panel needs {min(missing)}, which the job does not set")
    if panel.kind == "convergence" and not job.history:
        raise InputError("a convergence panel needs history = true")
    if clock and all(case.clock != clock for case in shown):
        raise InputError(f'a panel shows {panel.y}, which only clock = "{clock}" measures')
    return panel
