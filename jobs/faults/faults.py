"""Draws a fault from a seed, and injects it."""

import random
from dataclasses import dataclass, field
from typing import Any

from launching import Aftermath, Files, launch
from setups import FORMATS, Setup, unharmed

TRAPS = {
    # The events that a trap counts, and the details that it is drawn with.
    "raise": ("collective", ("MPI.Exception", "MemoryError")),
    "stall": ("collective", (0.05, 0.2, 0.5)),
    "signal": ("collective", ("SIGINT", "SIGTERM", "SIGUSR1", "SIGKILL")),
    "full disk": ("write", (0, 100, 1000, 3000, 6000)),
    "failed write": ("write", ("EIO", "ENOSPC", "EDQUOT", "EACCES")),
}
DAMAGES = ("cut short", "byte changed")
KINDS = (*TRAPS, *DAMAGES)
_ENDS_BYTES = 2000
"""Formats keep their structure at the ends of a file, so half of all damage falls this near one."""


@dataclass
class Fault:
    seed: int
    kind: str
    setup: Setup
    form: str
    before: Files
    """The folder as the job finds it."""
    trap: dict[str, Any] = field(default_factory=dict)
    damaged: str = ""
    offset: int = 0

    @property
    def words(self) -> list[str]:
        return self.setup.words(self.form)

    def __str__(self) -> str:
        what = self.trap or f"{self.damaged} {self.kind} at {self.offset}"
        return f"seed {self.seed}: {what}, in `{' '.join(self.words)}` on {self.setup.ranks} ranks"

    def inject(self) -> Aftermath:
        """Runs differ, most of all asynchronous ones, so a trap that did nothing is set earlier."""
        while True:
            after = launch(self.words, self.setup.ranks, self.before, self.trap)
            # A disk that fills after the last write has done nothing either.
            felt = after.exit_code != 0 or (after.sprung and self.kind != "full disk")
            if felt or self.trap.get("number", 1) == 1:
                return after
            self.trap["number"] //= 2


def draw(seed: int, setups: list[Setup]) -> Fault:
    """Kinds take turns, so that a few seeds in a row have them all."""
    chance, kind = random.Random(seed), KINDS[seed % len(KINDS)]
    setup = next(each for each in chance.sample(setups, len(setups)) if unharmed(each).exit_code != 2)
    form, clean = chance.choice(FORMATS), unharmed(setup)
    if clean.exit_code != 0:
        raise RuntimeError(f"{setup} fails without any fault:\n{clean.stderr}")
    inputs = setup.inputs(form)
    earlier = {name: clean.files[name] for name in clean.results}
    checkpoints: Files = {}
    if setup.checkpointed and chance.random() < 0.6:
        halfway = unharmed(setup, "--max-iterations", "2")
        checkpoints = {name: halfway.files[name] for name in halfway.written - halfway.results.keys()}
    fault = Fault(seed, kind, setup, form, inputs | earlier | checkpoints)

    if kind in TRAPS:
        event, details = TRAPS[kind]
        totals = {rank: counts[event] for rank, counts in sorted(clean.counts.items()) if event in counts}
        rank, total = chance.choice(list(totals.items()))
        fault.trap = {"kind": kind, "detail": chance.choice(details), "event": event, "rank": rank}
        fault.trap["number"] = chance.randint(1, total)
        return fault
    fault.damaged = chance.choice(sorted(checkpoints or inputs))
    content = bytearray(fault.before[fault.damaged])
    reach = chance.choice((len(content), min(len(content), _ENDS_BYTES)))
    fault.offset = chance.randrange(-reach, reach) % len(content)
    if kind == "cut short":
        del content[fault.offset :]
    else:
        content[fault.offset] ^= chance.randint(1, 255)
    fault.before[fault.damaged] = bytes(content)
    return fault
