"""The estimate in a checkpoint, for when its problem can no longer be read."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mpiamp.checkpoint.file import index_of, opened
from mpiamp.errors import InputError
from mpiamp.io.rank_names import for_rank, part_name
from mpiamp.result import Result

ESTIMATE, INTERCEPT = "_estimate", "_intercept"
"""In a stored state, in the user's units."""


def salvage(path: str) -> list[Result]:
    """What each rank would have, if there is an estimate. Entries of x whose part of the checkpoint is lost
    are NaN. Not collective."""
    with opened(for_rank(path, 0), unchecked=True) as file:
        if file is None or (state := file.get("state")) is None or ESTIMATE not in state["like_x"]:
            return []
        (facts, blocks, tag, _), stored = index_of(state), index_of(file["fingerprint"]).facts
        x, intercept = state["like_x"][ESTIMATE][...], state["replicated"][INTERCEPT][()].item()
        residuals, seconds, _ = state["replicated/_records"][...].T
    notes = [
        "The answer is uncertain: it is the last estimate before a rank was lost for good, and was not "
        "checked."
    ]
    by_columns = blocks[0][2:] != blocks[-1][2:]
    for rank, (*_, start, stop) in enumerate(blocks[1:] if tag and by_columns else (), 1):
        part: Any = np.full(stop - start, np.nan)
        with suppress(InputError, KeyError, TypeError), opened(part_name(path, rank), unchecked=True) as file:
            part = file[f"{tag}/state/like_x/{ESTIMATE}"][...]  # type: ignore[index]
        if np.isnan(part).any():
            notes.append(
                f"Rank {rank}'s part of x, entries {start} to {stop - 1}, is lost, and is given as NaN."
            )
        x = np.concatenate([x, part])
    whole = Result(
        *(x, intercept, "interrupted", facts["method"], len(residuals), float(residuals[-1])),
        history={"residual_norm": residuals, "seconds": seconds},
        shape=tuple(stored["shape"]),
        split="columns" if by_columns else "rows",
        first_column=0,
        ranks=len(blocks),
        threads=0,
        isa="",
        solve_seconds=float(seconds[-1]),
        settings=stored["settings"],
        notes=notes,
        uncertain=True,
    )
    return [replace(whole, x=x[start:stop], first_column=start) for *_, start, stop in blocks]
