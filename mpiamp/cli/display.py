"""What a solve shows: progress and a summary on standard error, or JSON on standard output."""

from __future__ import annotations

import json
import math
import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpiamp.parallel.world import World
    from mpiamp.result import Result
    from mpiamp.solvers.monitor import Progress

_BAR_WIDTH, _BAR_DECADES = 24, 12


def say(world: World, text: str) -> None:
    """A message for the user, once per job."""
    if world.rank == 0:
        print(text, file=sys.stderr, flush=True)


def print_json(world: World, record: dict[str, Any]) -> None:
    if world.rank == 0:
        # The round trip turns NaN and Infinity, which JSON does not have, into null.
        text = json.dumps(record, default=_listed)
        print(json.dumps(json.loads(text, parse_constant=lambda _: None)), flush=True)


class ProgressDisplay:
    """A bar on a terminal, which fills as the residual falls; in a log, lines that grow ever rarer."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._shown_at, self._next_line = -math.inf, 1
        self._bar_open = False

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        text = f"iteration {progress.iteration}, residual {progress.residual_norm:.3e}"
        if self._terminal and now - self._shown_at >= 0.1:
            relative = progress.relative_residual
            decades = -math.log10(max(relative, 10.0**-_BAR_DECADES)) if relative < 1 else 0
            bar = "#" * round(_BAR_WIDTH * decades / _BAR_DECADES)
            print(
                f"\r{progress.method} [{bar:<{_BAR_WIDTH}}] {text}\x1b[K", end="", file=sys.stderr, flush=True
            )
            self._shown_at, self._bar_open = now, True
        elif not self._terminal and (progress.iteration >= self._next_line or now - self._shown_at >= 10):
            print(f"{progress.method}: {text}", file=sys.stderr, flush=True)
            self._shown_at, self._next_line = now, 2 * progress.iteration

    def close(self) -> None:
        if self._bar_open:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def summary(result: Result, nonzeros: int) -> str:
    from mpiamp.report import explanation

    rows, columns = result.shape
    layout = f"{_counted(result.ranks, 'rank')} x {_counted(result.threads, 'thread')}"
    lines = {
        "problem": f"{rows:,} x {columns:,}, split by {result.split} over {layout} ({result.isa})",
        "work": f"{_counted(result.iterations, 'iteration')} in {result.solve_seconds:.3g} s",
        "residual": f"{result.residual_norm:.3g}",
        "nonzeros": f"{nonzeros:,}",
    }
    if result.settings["intercept"]:
        lines["intercept"] = str(result.intercept)
    if result.nmse is not None:
        lines["error"] = f"{_error(result.nmse)}, against the true x"
    elif result.estimated_nmse:
        lines["error"] = f"about {_error(result.estimated_nmse)}, by the solver's own estimate"
    table = (f"  {name:<10}{value}" for name, value in lines.items())
    return "\n".join([explanation(result), *table, *result.notes])


def _error(nmse: float) -> str:
    return f"{nmse**0.5:.2g} relative (NMSE {10 * math.log10(nmse):.1f} dB)" if nmse else "none"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _listed(value: Any) -> Any:
    return [value.real, value.imag] if isinstance(value, complex) else value.tolist()
