"""What a job must and must not have done, after a fault."""

from collections.abc import Iterator

import numpy as np
from faults import Fault
from launching import HANG_SECONDS, Aftermath, launch
from setups import Setup, arrays_in, unharmed

_EXIT_CODES = {
    "stall": {0},
    "signal": {0, 4},
    "full disk": {0, 2},
    "failed write": {0, 2},
    "cut short": {0, 2},
    "byte changed": {0, 2, 3},
    "raise": {1, 2},
}
_SLACK, _ROUNDING = 1.5, 1e-6
"""A right x is within this factor of the unharmed run's error, plus this much."""


def offences(fault: Fault, after: Aftermath) -> Iterator[str]:
    if after.exit_code is None:
        yield f"hang: not over after {HANG_SECONDS} s"
        return
    killed = fault.trap.get("detail") == "SIGKILL"
    if after.exit_code == 0 if killed else after.exit_code not in _EXIT_CODES[fault.kind]:
        yield f"exit code {after.exit_code}"
    if after.survivors:
        yield f"{after.survivors} process(es) left behind"
    yield from _harm_to_files(fault, after)
    if after.exit_code == 0 and _could_be_known(fault) and not _has_right_x(fault.setup, after):
        yield "exit 0 without the right x"
    if after.exit_code and fault.trap and any(name.startswith("state") for name in after.written):
        again = launch(fault.words, fault.setup.ranks, after.files)
        if again.exit_code != 0 or not _has_right_x(fault.setup, again):
            yield f"going on from its checkpoint gave no right x, and exit {again.exit_code}: {again.stderr}"


def _harm_to_files(fault: Fault, after: Aftermath) -> Iterator[str]:
    outputs = unharmed(fault.setup).written - {fault.damaged}
    for name, content in fault.before.items():
        if name not in after.files:
            yield f"{name} is lost"
        elif name not in outputs and after.files[name] != content:
            yield f"{name} was changed"
    yield from (f"{name} is damaged" for name, result in after.results.items() if result is None)
    # Only a rank that is killed, by a signal or by another rank's abort, cannot clear up.
    if fault.kind not in ("raise", "signal"):
        yield from (f"{name} is left behind" for name in after.files.keys() - fault.before.keys() - outputs)


def _could_be_known(fault: Fault) -> bool:
    """Not if the format's own library reads other numbers from a changed input, and finds nothing amiss."""
    original = fault.setup.inputs(fault.form).get(fault.damaged)
    if original is None or fault.kind == "cut short":
        return True
    try:
        found = arrays_in(fault.damaged, fault.before[fault.damaged])
    except Exception:
        return True
    return all(map(np.array_equal, found, arrays_in(fault.damaged, original)))


def _has_right_x(setup: Setup, after: Aftermath) -> bool:
    clean = unharmed(setup)
    if after.results.keys() != clean.results.keys() or not all(after.results.values()):
        return False
    truth = setup.problem()[2]
    x, expected = (
        np.concatenate([each.x for each in run.results.values() if each]) for run in (after, clean)
    )
    bound = _SLACK * np.linalg.norm(expected - truth) + _ROUNDING
    return x.shape == truth.shape and bool(np.linalg.norm(x - truth) <= bound)
