"""Network namespaces as hosts, so that ranks on one machine talk over TCP. It needs root, MPICH and iproute2.

    python jobs/benchmarks/hosts.py FOLDER

Run by itself, it solves a correlated problem and a cohort on four hosts with links of 1 Gbit/s, and sets the
times beside those of `mpiamp plan --measure` on the same hosts.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cohort_size import write_cohort

from mpiamp.cli import main as mpiamp

SAMPLES, VARIANTS, ROWS, COLUMNS = 20_000, 40_000, 5000, 20_000
MPIRUN = Path(sys.executable).with_name("mpirun")


def _run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, timeout=20)


@contextmanager
def hosts(ranks: list[int], rate: str | None = None) -> Iterator[Callable[..., subprocess.CompletedProcess]]:
    """Gives a function that runs a command on hosts with so many ranks each. A `rate` is such as "1gbit"."""
    addresses = [f"192.168.77.{host + 1}" for host in range(len(ranks))]  # They exist only in the namespaces.
    prefix = f"mpiamp-{os.getpid()}"
    switch = f"{prefix}-switch"
    with ExitStack() as stack:
        for name in (switch, *(f"{prefix}-{address}" for address in addresses)):
            _run("ip", "netns", "add", name)
            stack.callback(_run, "ip", "netns", "delete", name)
        _run("ip", "-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        for number, address in enumerate(addresses):
            name, port = f"{prefix}-{address}", f"port{number}"
            _run("ip", "-n", name, "link", "add", "link0", "type", "veth", "peer", port, "netns", switch)
            _run("ip", "-n", switch, "link", "set", port, "master", "bridge0", "up")
            _run("ip", "-n", name, "address", "add", f"{address}/24", "dev", "link0")
            for device in ("link0", "lo"):
                _run("ip", "-n", name, "link", "set", device, "up")
            for space, device in ((name, "link0"), (switch, port)) if rate else ():
                limit = "tbf", "rate", rate, "burst", "128kb", "latency", "50ms"
                _run("tc", "-n", space, "qdisc", "add", "dev", device, "root", *limit)
        time.sleep(1.5)  # UCX ignores a link that the kernel has yet to report as running.

        # It stands in for ssh, and is called with the host and the words of a shell command.
        enter = Path(stack.enter_context(tempfile.TemporaryDirectory()), "enter")
        enter.write_text(f'#!/bin/sh\nhost=$1; shift\nexec ip netns exec {prefix}-$host sh -c "$*"\n')
        enter.chmod(0o755)
        listed = ",".join(f"{address}:{count}" for address, count in zip(addresses, ranks, strict=True))
        launcher = ["ip", "netns", "exec", f"{prefix}-{addresses[0]}", MPIRUN]
        launcher += ["-launcher", "rsh", "-launcher-exec", enter, "-iface", "link0", "-hosts", listed]
        environment = {
            "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # The hosts share their cores.
            "MPIEXEC_TIMEOUT": "600",
            "UCX_TLS": "tcp,self",  # Else UCX would find that they share their memory too.
            "UCX_NET_DEVICES": "link0",
            **os.environ,
        }
        yield lambda *command, **options: subprocess.run(
            list(map(str, [*launcher, "-n", sum(ranks), *command])), env=environment, check=True, **options
        )


def main(folder: Path) -> None:
    correlated, cohort = folder / "correlated.h5", folder / "cohort.bed"
    shape = ["--rows", str(ROWS), "--cols", str(COLUMNS), "--rate", "0.03", "--snr-db", "20"]
    mpiamp(["generate", "-o", str(correlated), "--matrix", "correlated", *shape])
    write_cohort(cohort, SAMPLES, VARIANTS)
    problems = {correlated: shape, cohort: ["--rows", SAMPLES, "--cols", VARIANTS, "--dtype", "calls"]}
    print("| Problem | Split | Method | Seconds | `plan` |\n" + "| --- " * 5 + "|")
    with hosts([1] * 4, "1gbit") as launch:

        def record(*words: object) -> dict:
            done = launch(sys.executable, "-m", "mpiamp", *words, "--json", stdout=subprocess.PIPE)
            return json.loads(done.stdout)

        for path, described in problems.items():
            plan = record("plan", *described, "--measure")
            print(plan["machine"], file=sys.stderr)
            for split in ("rows", "columns"):
                solved = record("solve", path, "--split", split)
                method, seconds = solved["method"], solved["solve_seconds"]
                planned = plan["engines"][method][split]["seconds"]
                print(f"| {path.stem} | {split} | {method} | {seconds:.1f} | {planned:.1f} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
