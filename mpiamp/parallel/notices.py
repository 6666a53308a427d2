"""What the ranks of `solve --ranks` tell their supervisor.

Notices go to standard output, which every launcher carries from any node, so no port need be opened.
"""

import json
import os
import re
import threading
import time
from typing import Any, NamedTuple

_VARIABLE = "MPIAMP_SUPERVISOR"
_PATTERN = re.compile(rb"\x1empiamp (\[.*?\])\x1e\n")
DEATH = r"""printf '\036mpiamp [%d, "died"]\036\n' "${PMI_RANK:-$SLURM_PROCID}" """
"""The shell's command for the notice of a rank that cannot give it itself."""
_PIECE = 500
"""Characters of text in a notice. Even escaped they fit one write to a pipe, which is never split."""
_BEATS, _LONGEST_BEAT = 5, 1.0
"""A rank shows life so many times within the patience, and at least once in so many seconds."""


class Orders(NamedTuple):
    """What the supervisor tells its ranks."""

    ranks: int
    """In this start."""
    lost: int
    """Ranks that died in earlier starts."""
    in_place: bool
    """Whether survivors are to go on by themselves."""
    patience: float | None
    checkpoint: str | None
    """For a solve that names none. It is deleted once that is over."""

    def environment(self) -> dict[str, str]:
        return {_VARIABLE: json.dumps(self)}


orders = Orders(*json.loads(os.environ.pop(_VARIABLE))) if _VARIABLE in os.environ else None
"""None unless this process is a supervised rank."""
_rank = 0


def report_in(rank: int) -> None:
    """Says that this rank has started and, under a patience, keeps showing that it lives."""
    global _rank
    _rank = rank
    tell("started", os.uname().nodename, os.getpid())
    if orders and (patience := orders.patience):
        threading.Thread(target=_beat, args=(min(patience / _BEATS, _LONGEST_BEAT),), daemon=True).start()


def report_out(code: int, speaks_for_all: bool) -> None:
    """Says that this rank is about to exit."""
    if speaks_for_all:
        tell("ended", code)
    tell("leaving")


def tell(kind: str, *facts: Any) -> None:
    if orders:
        os.write(1, f"\x1empiamp {json.dumps([_rank, kind, *facts])}\x1e\n".encode())


def write(text: str) -> None:
    """Standard output, for the supervisor to print once the job is over."""
    for start in range(0, len(text), _PIECE):
        tell("output", text[start : start + _PIECE])


def extract(stream: bytes) -> tuple[list[list[Any]], bytes]:
    """The notices in what a launcher has printed, each as [rank, kind, facts...], and everything else."""
    return [json.loads(found) for found in _PATTERN.findall(stream)], _PATTERN.sub(b"", stream)


def _beat(seconds: float) -> None:
    while True:
        time.sleep(seconds)
        tell("alive")
