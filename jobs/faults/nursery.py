"""Forks ranks from a process that has already loaded mpiamp, since loading is half the cost of a small job.

    python nursery.py LISTENING_DESCRIPTOR

It serves stand-ins until its standard input is closed.
"""

import gc
import marshal
import os
import select
import signal
import socket
import sys
from contextlib import chdir, redirect_stderr, suppress
from tempfile import TemporaryDirectory

import saboteur

from mpiamp.cli import main


def warm_up() -> None:
    with TemporaryDirectory() as folder, chdir(folder), open(os.devnull, "w") as null, redirect_stderr(null):
        main(["generate", "-o", "p.h5", "--rows", "30", "--cols", "60", "--sparsity", "2"])
        main(["solve", "p.h5", "-o", "result.h5", "--checkpoint", "state.h5", "--threads", "1"])
    gc.freeze()


def next_stand_in(listener: socket.socket) -> socket.socket:
    """Returns in a new child process for each one."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        line, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return line
        line.close()
    sys.exit()


def take_place_of(line: socket.socket) -> list[str]:
    """Returns the stand-in's words in a child that has its files, folder and environment."""
    message, (*standard, pmi), _, _ = socket.recv_fds(line, 1 << 20, 4)
    if rank := os.fork():
        # The launcher ends a rank by killing its stand-in, which closes the line.
        if line in select.select([line, os.pidfd_open(rank)], [], [])[0]:
            os.kill(rank, signal.SIGKILL)
        with suppress(OSError):
            line.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(rank, 0)[1]))
        os._exit(0)
    words, folder, environment = marshal.loads(message)
    for number, descriptor in enumerate(standard):
        os.dup2(descriptor, number)
    os.setsid()  # as a launcher does
    os.chdir(folder)
    os.environ.update(environment | ({"PMI_FD": str(pmi)} if "PMI_FD" in environment else {}))
    return words


if __name__ == "__main__":
    warm_up()
    saboteur.run(*take_place_of(next_stand_in(socket.socket(fileno=int(sys.argv[1])))))
