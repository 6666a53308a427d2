"""The nodes that a scheduler has given to this job."""

import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from mpiamp.errors import SetupError

_NODE_FILES = ("PBS_NODEFILE", "PE_HOSTFILE", "COBALT_NODEFILE", "LOADL_HOSTFILE")
"""Of PBS, Grid Engine, Cobalt and LoadLeveler. A line has a host, and its slots if they are not one."""
_HOST_FILE = re.compile(r"(I_MPI_)?HYDRA_(HOST|CONFIG)_FILE|(OMPI|PRTE)_MCA_\w*(hostfile|dash_host)")
_ANSWER_SECONDS = 30
"""For SLURM's controller, which may itself have been on the node that failed."""


def in_slurm() -> bool:
    return "SLURM_JOB_ID" in os.environ


def scheduled_slots() -> Counter[str]:
    """The slots on each host, under a scheduler other than SLURM."""
    slots: Counter[str] = Counter()
    if in_slurm():
        return slots
    if words := os.environ.get("LSB_MCPU_HOSTS", "").split():
        lines = [words[start : start + 2] for start in range(0, len(words), 2)]
    elif name := next(filter(os.environ.get, _NODE_FILES), None):
        try:
            lines = [line.split() for line in Path(os.environ[name]).read_text().splitlines()]
        except OSError as error:
            raise SetupError(f"cannot read {name}, {os.environ[name]}: {error.strerror}") from None
    else:
        return slots
    for host, *more in filter(None, lines):
        slots[host] += int(more[0]) if more and more[0].isdecimal() else 1
    return slots


def reaches_other_nodes() -> bool:
    """Whether a launcher may start ranks on any node but this one."""
    here = {"localhost", os.uname().nodename.partition(".")[0]}
    return (
        in_slurm()
        or any(value and _HOST_FILE.fullmatch(name) for name, value in os.environ.items())
        or any(host.partition(".")[0] not in here for host in scheduled_slots())
    )


class Remainder(NamedTuple):
    """What is left of a SLURM job that has lost nodes. Its environment still describes all of them."""

    tasks: dict[str, int]
    """For each node that is left, as many as the job was to run there."""
    share: float
    """Of all its tasks."""

    def fitting(self, ranks: int) -> int:
        """How many of the ranks that the whole job held can start again."""
        return min(ranks, max(sum(self.tasks.values()), int(ranks * self.share)))

    def describe_in(self, environment: dict[str, str]) -> None:
        """Makes it name these nodes alone, and not limit the tasks on them."""
        for name in "NTASKS", "NPROCS", "NTASKS_PER_NODE":
            environment.pop(f"SLURM_{name}", None)
        nodes, count = ",".join(self.tasks), str(len(self.tasks))
        cores = _on_each_node("SLURM_JOB_CPUS_PER_NODE")
        environment.update(
            SLURM_JOB_NODELIST=nodes,
            SLURM_NODELIST=nodes,
            SLURM_JOB_NUM_NODES=count,
            SLURM_NNODES=count,
            SLURM_TASKS_PER_NODE=",".join(map(str, self.tasks.values())),
            SLURM_JOB_CPUS_PER_NODE=",".join(str(cores.get(node, 1)) for node in self.tasks),
        )


def slurm_remainder() -> Remainder | None:
    """None unless SLURM has taken some nodes from this job, or has no answer from them."""
    if not (in_slurm() and "SLURM_JOB_NODELIST" in os.environ):
        return None
    tasks = _on_each_node("SLURM_TASKS_PER_NODE")
    held = _hosts("".join(_ask("squeue", "-h", "-o", "%N", "-j", os.environ["SLURM_JOB_ID"])[:1]))
    silent = _ask("sinfo", "-h", "-N", "-o", "%N", "--dead")
    left = {node: count for node, count in tasks.items() if node in held and node not in silent}
    return Remainder(left, sum(left.values()) / sum(tasks.values())) if 0 < len(left) < len(tasks) else None


def _on_each_node(variable: str) -> dict[str, int]:
    """From a list such as 2(x3),1."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return dict(zip(_hosts(os.environ["SLURM_JOB_NODELIST"]), counts, strict=False))


def _hosts(node_list: str) -> list[str]:
    return _ask("scontrol", "show", "hostnames", node_list) if node_list else []


def _ask(*command: str) -> list[str]:
    """The words of a SLURM command's answer. Without one, the job is taken to be whole."""
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=_ANSWER_SECONDS).stdout.split()
    except (OSError, subprocess.TimeoutExpired):
        return []
