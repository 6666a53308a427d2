"""What can go wrong, and the exit code of each."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

NOT_CONVERGED, INTERRUPTED = 3, 4
"""The exit codes of a solve that has a result, but did not finish."""


def counted(count: int, noun: str) -> str:
    """For messages, such as "1 rank" or "2,000 iterations"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


class MpiampError(Exception):
    """A failure whose message says all that the user needs, so no traceback is shown."""

    exit_code = 1
    on_every_rank = False
    """Set by `World.together`. An error that some ranks have not seen must abort the job."""


class InputError(MpiampError, ValueError):
    """Bad data, a bad option, or a file that cannot be read or written."""

    exit_code = 2


class SetupError(MpiampError, RuntimeError):
    """The installation or the launcher is unfit to run."""

    exit_code = 2


class LeakError(RuntimeError):
    """A method has asked for what `private` withholds. That is a fault in the method."""


class FileWarning(UserWarning):
    """`read` left something out of a file, or filled something in."""


class ConvergenceWarning(UserWarning):
    """The solver stopped before it had an answer that it could vouch for."""


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Reports a library's failure as bad input. On a damaged file they raise every kind of exception."""
    try:
        yield
    except MpiampError:
        raise
    except MemoryError as error:
        raise InputError(f"cannot read {label}: it does not fit in memory") from error
    except Exception as error:
        if isinstance(error, OSError) and error.filename is not None:
            raise InputError(f"cannot read {label}: {error.strerror}") from error
        raise InputError(f"cannot read {label}, which may be truncated or damaged: {error}") from error


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Reports the system's refusal to write as the user's error."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
