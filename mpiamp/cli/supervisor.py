"""`mpiamp solve --ranks P`: starts the ranks, and again from a checkpoint if a death ends them."""

import argparse
import hashlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

from mpiamp import interrupts
from mpiamp.errors import INTERRUPTED, NOT_CONVERGED, InputError
from mpiamp.io.atomic import remove_leftovers
from mpiamp.io.rank_names import RANK_FIELD, for_rank, is_per_rank, part_name
from mpiamp.parallel.allocation import slurm_remainder
from mpiamp.parallel.attempt import Attempt, Ending
from mpiamp.parallel.notices import Orders
from mpiamp.parallel.starter import Starter, find_starter, launched
from mpiamp.result import Result

_MOST_STARTS, _MOST_FALSE_STARTS = 20, 3
"""In all, and in a row without the ranks joining up, which is more likely a fault in the set-up than a
death."""
_FREE_TO_CHANGE = ("ranks", "patience", "words", "json", "threads", "delay", "time_limit", "max_iterations")


def supervise(arguments: argparse.Namespace, deliver: Callable[[list[Result], int], None]) -> int:
    """Returns the exit code. `deliver` writes the results that the ranks could not, and is told how many were
    lost."""
    interrupts.defer()
    starter = find_starter()
    checkpoint = arguments.checkpoint or _own_checkpoint(arguments)
    # An earlier run's hidden file may be of other data, until this run has checked it and written it again.
    unchecked = None if arguments.checkpoint else _written_at(checkpoint)
    try:
        ending, lost = _see_through(arguments, starter, checkpoint)
    finally:
        for rank in range(arguments.ranks):
            remove_leftovers(part_name(checkpoint, rank))
            if arguments.output:
                remove_leftovers(for_rank(arguments.output, rank))

    kept = _written_at(checkpoint) is not None
    unreadable = ending.code == InputError.exit_code and lost > ending.lost and not ending.loaded
    if unreadable and _written_at(checkpoint) not in (None, unchecked):
        return _salvage(checkpoint, lost, deliver)
    if ending.code is None:
        if not (ending.began or interrupts.caught):
            sys.stderr.write(ending.launcher_said.decode(errors="replace"))
        cause = "every rank was lost" if ending.began else "the ranks did not start"
        cause = "interrupted" if interrupts.caught else cause
        _say(f"mpiamp: {cause}." + f" The same command goes on from {checkpoint}." * kept)
        return INTERRUPTED if ending.began or interrupts.caught else InputError.exit_code
    record = json.loads(ending.output or "{}")
    is_over = ending.code in (0, NOT_CONVERGED) and record.get("status") != "time-limit"
    if is_over and not arguments.checkpoint:
        for part in Path(checkpoint).parent.glob(f"{Path(checkpoint).stem}*.h5"):
            part.unlink(missing_ok=True)
    if arguments.json and record:
        print(json.dumps(record | {"lost_ranks": lost}), flush=True)
    return ending.code


def _see_through(arguments: argparse.Namespace, starter: Starter, checkpoint: str) -> tuple[Ending, int]:
    """The last start's ending, and the ranks lost in all."""
    # Survivors cannot take over what belongs to a rank by its number.
    numbered = any(is_per_rank(name or "") for name in (arguments.a_source, arguments.output, checkpoint))
    movable = not (numbered or arguments.private or arguments.block_probabilities)
    ranks, lost, false_starts, left = arguments.ranks, 0, 0, None
    own = None if arguments.checkpoint else checkpoint
    for _ in range(_MOST_STARTS):
        in_place = bool(starter.tolerant) and movable and false_starts < 2
        orders = Orders(ranks, lost, in_place, arguments.patience, own)
        with launched(starter, arguments.words, orders, left) as launcher:
            ending = Attempt(launcher, orders, starter.on_this_node).watch()
        lost, false_starts = lost + ending.lost, 0 if ending.began else false_starts + 1
        all_lost = ending.began and ending.lost >= ranks
        if ending.code is not None or interrupts.caught or all_lost:
            break
        if (now := slurm_remainder()) and now != left:
            left, false_starts = now, 0
            ranks = now.fitting(arguments.ranks) if movable else ranks
            lost = max(lost, arguments.ranks - ranks)
        if false_starts == _MOST_FALSE_STARTS:
            break
        _say(f"{lost} of the ranks {'has' if lost == 1 else 'have'} been lost. Starting again.")
    return ending, lost


def _own_checkpoint(arguments: argparse.Namespace) -> str:
    """A hidden name that only the same command gives again: beside the result, if there is one."""
    command = {name: value for name, value in vars(arguments).items() if name not in _FREE_TO_CHANGE}
    digest = hashlib.sha256(repr((os.getcwd(), sorted(command.items()))).encode()).hexdigest()[:12]
    output = arguments.output and RANK_FIELD.sub("0", arguments.output)
    beside = [os.path.dirname(output)] if output else ["", os.path.expanduser("~")]
    folder = next((each for each in beside if os.access(each or ".", os.W_OK)), beside[0])
    return os.path.join(folder, f".mpiamp-{digest}.h5")


def _written_at(checkpoint: str) -> int | None:
    main = Path(for_rank(checkpoint, 0))
    return main.stat().st_mtime_ns if main.exists() else None


def _salvage(checkpoint: str, lost: int, deliver: Callable[[list[Result], int], None]) -> int:
    """Some of A is gone, so the solve cannot go on. What is left is the estimate in its checkpoint."""
    from mpiamp.checkpoint.salvage import salvage

    _say("mpiamp: a lost rank's block of A cannot be read again, so the solve cannot go on.")
    if not (results := salvage(checkpoint)):
        return InputError.exit_code
    deliver(results, lost)
    return NOT_CONVERGED


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
