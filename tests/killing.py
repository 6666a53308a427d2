"""Runs `solve --ranks`, and signals some of its ranks."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from launching import started


class Aftermath(NamedTuple):
    code: int
    record: dict
    messages: str
    signalled: int
    """Ranks that were signalled before the result appeared."""
    left: list
    """Processes and files."""


def ranks_of(supervisor):
    found = []
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(supervisor.pid).children(recursive=True):
            with suppress(psutil.Error):
                if (
                    process.cmdline()[1:3] == ["-m", "mpiamp"]
                    and {"PMI_RANK", "PMIX_RANK"} & process.environ().keys()
                ):
                    found.append(process)
    return sorted(found, key=lambda process: process.pid)


def after_iteration(count):
    """A cue: the progress has reached that iteration."""
    return lambda job, log: next(
        (True for line in job.stderr if log.append(line) or iteration(line) >= count), False
    )


def iteration(line):
    return int(line.partition(": iteration ")[2].partition(",")[0] or 0)


def after_seconds(seconds, ranks):
    """A cue: so long after that many ranks exist."""

    def cue(job, _):
        while len(ranks_of(job)) < ranks and job.poll() is None:
            time.sleep(0.01)
        time.sleep(seconds)

    return cue


def run(folder, words, *blows, timeout=100):
    """Each blow is a cue to wait for, and a function of the supervisor and its ranks that returns how many it
    hit."""
    scratch, seen, log, signalled = Path(folder, "tmp"), set(), [], 0
    scratch.mkdir(exist_ok=True)
    before = set(os.listdir(folder))
    with started(
        "solve", *words, "-o", "result.h5", "--json", cwd=folder, env={"TMPDIR": str(scratch)}
    ) as job:
        for cue, blow in blows:
            cue(job, log)
            with suppress(psutil.NoSuchProcess, IndexError):
                seen.update(psutil.Process(job.pid).children(recursive=True))
                hit = blow(job, ranks_of(job))
                signalled += hit * (not Path(folder, "result.h5").exists())
        out, err = job.communicate(timeout=timeout)
    left = [each for each in seen if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    left += sorted(set(os.listdir(folder)) - before - {"result.h5"}) + os.listdir(scratch)
    return Aftermath(job.returncode, json.loads(out or "{}"), "".join(log) + err, signalled, left)


def sending(number, *places):
    """A blow to the ranks in those places, or to all."""

    def blow(_, ranks):
        victims = [ranks[place % len(ranks)] for place in places if ranks] or ranks
        for victim in victims:
            os.kill(victim.pid, number)
        return len(victims)

    return blow
