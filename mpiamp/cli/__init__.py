"""The command line. Each command has its arguments in options.py, and a module that is loaded to `run` it."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from mpiamp import interrupts
from mpiamp.errors import INTERRUPTED, InputError, MpiampError
from mpiamp.parallel import notices
from mpiamp.parallel.launcher import abort, find_launcher, start_world
from mpiamp.version import __version__

if TYPE_CHECKING:
    from mpiamp.parallel.world import World

COMMANDS = {
    "solve": "recover x from the A and y in your files",
    "predict": "apply a stored result to new rows",
    "generate": "write a test problem",
    "plan": "predict error, memory, traffic and time without data",
    "run": "run an experiment from a job file",
    "plot": "draw a result or an experiment",
    "convert": "rewrite a problem as HDF5 that both splits read quickly",
    "info": "show MPI, ranks, threads and anything that looks wrong",
}
_FOR_ONE_PROCESS, _QUESTIONS = ("plan", "plot", "predict"), ("-h", "--help", "--version", "--srun-mpi")
_OBJECTS_PER_COLLECTION = 50_000
_LOADING_GRACE = 3
"""Seconds in which a signalled solve may still reach an iteration, and so end in order with a result."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see `{self.prog} --help`)")


def main(words: Sequence[str] | None = None) -> int:
    """Returns the exit code: 0 converged, 1 our fault, 2 bad input, 3 not converged, 4 interrupted."""
    # BLAS would start a spinning thread per core on every rank. Solvers raise this where it pays.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if words is None:
        # Imports make many objects and no garbage. Looking for some, then and at exit, takes a tenth of a
        # small solve.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    # Signals wait until MPI has started, since before that one rank could not end the others.
    with interrupts.catching(interrupts.SIGNALS, to_the_end=words is None):
        return _start(sys.argv[1:] if words is None else list(words))


def _start(words: list[str]) -> int:
    launcher, parser = find_launcher(), _parser(words)
    if launcher and _needs_no_ranks(words):
        if launcher.rank:
            return 0
        launcher = None
    notices.report_in(launcher.rank if launcher else 0)
    try:
        # MPI starts first, so that no rank exits before rank 0 has said why.
        world = start_world() if launcher else None
        if world is None:
            parser.parse_args(words)  # Answers --help and mistakes before NumPy is loaded.
    except MpiampError as error:
        if launcher and launcher.rank:
            time.sleep(1)  # A launcher kills rank 0 as soon as another rank fails.
        # Where the launcher tells no size, rank 0 may take itself for the only one.
        if not (launcher and launcher.rank and launcher.size):
            print(f"mpiamp: {error}", file=sys.stderr, flush=True)
        notices.report_out(error.exit_code, speaks_for_all=True)
        return error.exit_code
    from mpiamp.parallel.world import World

    code = _run(parser, words, world := world or World())
    notices.report_out(code, speaks_for_all=world.rank == 0)
    return code


def _needs_no_ranks(words: list[str]) -> bool:
    """Rank 0 does these alone, so they work even where MPI cannot start."""
    alone = any(word in _FOR_ONE_PROCESS for word in words[:1]) and "--measure" not in words
    return alone or any(word in _QUESTIONS for word in words)


def _run(parser: argparse.ArgumentParser, words: list[str], world: World) -> int:
    try:
        # A supervisor has checked the words, and its ranks must not meet before they can survive a death.
        with nullcontext() if notices.orders else world.together():
            arguments = parser.parse_args(words, argparse.Namespace(words=words))
        command = import_module(f"mpiamp.cli.{arguments.command or 'demo'}")
        try:
            interrupts.admit(_LOADING_GRACE if arguments.command == "solve" else 0)
            code = int(command.run(arguments, world))
            print(end="", flush=True)  # A closed pipe must show here, and not at exit.
            return code
        finally:
            interrupts.defer()
    except MpiampError as error:
        if not error.on_every_rank:
            abort(world, f"mpiamp: {error}", error.exit_code)
        elif world.rank == 0:
            print(f"mpiamp: {error}", file=sys.stderr, flush=True)
        return error.exit_code
    except KeyboardInterrupt:
        message, code = "interrupted", INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit.
        message, code = "the reader of the output has left", INTERRUPTED
    except MemoryError as error:
        message, code = f"out of memory on rank {world.rank}: {error}", InputError.exit_code
    except Exception:
        import traceback

        message, code = f"rank {world.rank} hit a fault in mpiamp:\n{traceback.format_exc().rstrip()}", 1
    abort(world, f"mpiamp: {message}", code)
    return code


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="mpiamp",
        description="Recover a sparse x from y = Ax + noise. With no command, run a demo.",
        epilog="On several ranks: mpirun -n P python -m mpiamp ...",
    )
    parser.add_argument("--version", action="version", version=f"mpiamp {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == "plan" and name in words[:1]:  # Its defaults are those of the cost model.
            import_module("mpiamp.cli.plan").add_arguments(command)
        elif name in words[:1]:
            getattr(import_module("mpiamp.cli.options"), name)(command)
    return parser
