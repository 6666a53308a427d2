"""What can go wrong, and the exit code of each."""

NOT_CONVERGED, INTERRUPTED = 3, 4
"""The exit codes of a solve that has a result, but did not finish."""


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
