"""What a solve shows: progress and a summary on standard error, or JSON on standard output."""

from __future__ import annotations

import json
import math
import sys
import time
from typing import TYPE_CHECKING, Any

from mpiamp.errors import counted
from mpiamp.parallel import notices

if TYPE_CHECKING:
    from tqdm import tqdm

    from mpiamp.parallel.world import World
    from mpiamp.result import Progress, Result

_BAR_DECIBELS = 240
"""The bar is full when the residual has fallen this far, which is to rounding."""
_BAR_AFTER_SECONDS = 0.3
"""A solve that is over sooner shows no bar, and is spared loading tqdm."""
_LINE_SECONDS = 10


def say(world: World, *lines: str) -> None:
    """Messages for the user, once per job."""
    if world.rank == 0 and lines:
        print(*lines, sep="\n", file=sys.stderr, flush=True)


def print_json(world: World, record: dict[str, Any]) -> None:
    if world.rank == 0:
        # The round trip turns NaN and Infinity, which JSON does not have, into null.
        text = json.dumps(record, default=_listed)
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
        notices.write(text) if notices.orders else print(text, flush=True)


class ProgressDisplay:
    """A bar on a terminal, which fills as the residual falls; in a log, lines that grow ever rarer."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._shown_at, self._next_line = time.monotonic(), 1
        self._bar: tqdm | None = None

    def __call__(self, progress: Progress) -> None:
        now = time.monotonic()
        text = f"iteration {progress.iteration}, residual {progress.residual_norm:.3e}"
        if self._terminal:
            if now - self._shown_at >= _BAR_AFTER_SECONDS:
                self._draw(progress, text)
        elif progress.iteration >= self._next_line or now - self._shown_at >= _LINE_SECONDS:
            print(f"{progress.method}: {text}", file=sys.stderr, flush=True)
            self._shown_at, self._next_line = now, 2 * progress.iteration

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _draw(self, progress: Progress, text: str) -> None:
        from tqdm import tqdm

        relative = max(progress.relative_residual, 10 ** (-_BAR_DECIBELS / 20))
        fallen = round(-20 * math.log10(relative)) if relative < 1 else 0
        if self._bar is None:
            layout = {"bar_format": "{desc} |{bar:24}| {elapsed}{postfix}", "leave": False, "miniters": 0}
            self._bar = tqdm(
                total=_BAR_DECIBELS, initial=fallen, desc=progress.method, postfix=text, **layout
            )
        self._bar.set_description_str(progress.method, refresh=False)
        self._bar.set_postfix_str(text, refresh=False)
        self._bar.update(fallen - self._bar.n)


def summary(result: Result, nonzeros: int) -> str:
    from mpiamp.report import explanation

    rows, columns = result.shape
    layout = f"{counted(result.ranks, 'rank')} x {counted(result.threads, 'thread')}"
    lines = {
        "problem": f"{rows:,} x {columns:,}, split by {result.split} over {layout} ({result.isa})",
        "work": f"{counted(result.iterations, 'iteration')} in {result.solve_seconds:.3g} s",
        "residual": f"{result.residual_norm:.3g}",
        "nonzeros": f"{nonzeros:,}",
    }
    if result.settings["intercept"]:
        each_intercept = result.intercept if result.x.ndim == 2 else [result.intercept]
        lines["intercept"] = " ".join(f"{value:.6g}" for value in each_intercept)
    if result.credible_sets is not None:
        each = result.credible_sets if result.x.ndim == 2 else [result.credible_sets]
        lines["95% sets"] = ", ".join("-" if sets is None else str(len(sets)) for sets in each)
    shares = [each.get("heritability") for each in result.details.get("each", [result.details])]
    if any(shares):
        described = (
            "{mean:.2f} ({low:.2f} to {high:.2f})".format(**each) if each else "-" for each in shares
        )
        lines["heritability"] = ", ".join(described)
    if result.nmse is not None:
        lines["error"] = f"{_error(result.nmse)}, against the true x"
    elif result.estimated_nmse:
        lines["error"] = f"about {_error(result.estimated_nmse)}, estimated"
    width = 2 + max(map(len, lines))
    table = (f"  {name:<{width}}{value}" for name, value in lines.items())
    return "\n".join([explanation(result), *table, *result.notes])


def _error(nmse: float) -> str:
    return f"{nmse**0.5:.2g} relative (NMSE {10 * math.log10(nmse):.1f} dB)" if nmse else "none"


def _listed(value: Any) -> Any:
    return [value.real, value.imag] if isinstance(value, complex) else value.tolist()
