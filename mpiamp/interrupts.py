"""Ctrl-C, SIGTERM and SIGUSR1. A solve notes them, and its ranks stop together between iterations."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_ECHO_SECONDS = 1.0
"""One Ctrl-C can arrive twice, from the terminal and from a launcher. A later one means `stop at once`."""

caught: dict[int, float] = {}
"""When each signal first arrived."""
_deferring, _grace = False, 0


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a solve. `result` holds the best estimate so far."""

    def __init__(self, result: Any) -> None:
        super().__init__("the estimate so far is this exception's `result`")
        self.result = result


def defer() -> None:
    """From now on a signal is only noted."""
    global _deferring
    _deferring = True
    if signal.getsignal(signal.SIGALRM) is _interrupt:
        signal.alarm(0)


def admit(grace: int = 0) -> None:
    """From now on a signal, even one that was deferred, raises KeyboardInterrupt.

    It does so `grace` seconds later, and only if `defer` has not been called by then.
    """
    global _deferring, _grace
    _deferring, _grace = False, grace
    if caught:
        _interrupt_after_grace()


@contextmanager
def catching(signals: Iterable[signal.Signals], to_the_end: bool = False) -> Iterator[set[int]]:
    """Defers those signals, and yields a set that afterwards holds the ones that came.

    The earlier handlers are put back, unless the process is about to exit: then the signals are ignored, so
    that a late one cannot replace the exit code. Outside the main thread this does nothing.
    """
    came: set[int] = set()
    is_main = threading.current_thread() is threading.main_thread()
    signals = list(signals) if is_main else []
    if not signals:
        yield came
        return
    defer()
    before = {number: signal.signal(number, _handle) for number in signals}
    try:
        yield came
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_IGN if to_the_end else handler or signal.SIG_DFL)
        came.update(caught)
        caught.clear()


def unclaimed(has_checkpoint: bool) -> list[signal.Signals]:
    """The signals that a library call may borrow: Ctrl-C, and with a checkpoint the scheduler's too.

    One that the program handles or ignores is left to it.
    """
    wanted = SIGNALS if has_checkpoint else SIGNALS[:1]
    return [each for each in wanted if signal.getsignal(each) in (signal.SIG_DFL, signal.default_int_handler)]


def _handle(number: int, _frame: object) -> None:
    now = time.monotonic()
    if now - caught.setdefault(number, now) > _ECHO_SECONDS and number == signal.SIGINT:
        _interrupt()
    elif not _deferring:
        _interrupt_after_grace()


def _interrupt_after_grace() -> None:
    if not _grace:
        _interrupt()
    signal.signal(signal.SIGALRM, _interrupt)
    signal.alarm(_grace)


def _interrupt(*_: object) -> None:
    defer()  # An echo must not break into the clean-up.
    raise KeyboardInterrupt
