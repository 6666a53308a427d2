"""What one rank that sleeps 100 ms per iteration costs each method, on 3,000 x 10,000 with 200 nonzeros.

    mpirun -n 5 python jobs/benchmarks/stragglers.py
    python jobs/benchmarks/stragglers.py --two-nodes    # as root, with MPICH and iproute2

The second form makes two network namespaces, joins them by a veth pair, and runs three ranks in one and two
in the other, so that they talk over TCP as two nodes would.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from mpiamp.api import solve_block
from mpiamp.parallel.launcher import start_world
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe

SPARSITY = 200
ADDRESSES = ("192.168.77.1", "192.168.77.2")
"""They exist only inside the two namespaces."""


def measure(arguments: argparse.Namespace) -> None:
    world = start_world()
    A, y, x = Recipe(3000, 10_000, SPARSITY, snr_db=arguments.snr_db, seed=arguments.seed).make(world)
    stopping = {"finish": False, "atol": 1e-7, "tol": 0.0} if arguments.no_finish else {}

    def seconds(method: str, slow: int | None) -> float:
        delay = {} if slow is None else {slow: arguments.sleep}
        sparsity = SPARSITY if method == "stoiht" else None
        settings = Settings.from_options({"method": method, "sparsity": sparsity, "delay": delay, **stopping})
        world.barrier()
        result = solve_block(A, y, world, "rows", settings, x)
        assert result.converged and (arguments.snr_db is not None or result.residual_norm <= 1e-7), result
        return result.solve_seconds

    slow_ranks = arguments.slow or [0, world.size - 1]
    cases = [(method, slow) for method in arguments.methods for slow in (None, *slow_ranks)]
    seconds("async-amp", None)  # Connections are made on first use.
    rounds = [[seconds(*case) for case in cases] for _ in range(arguments.rounds)]
    times = dict(zip(cases, np.median(rounds, axis=0), strict=True))
    if world.rank:
        return
    print(f"{world.size} ranks, median of {arguments.rounds}; allowed = 1.5 x undelayed + two sleeps")
    for (method, slow), taken in times.items():
        line = f"{method:10} {'undelayed' if slow is None else f'rank {slow} slow':12} {taken:6.3f} s"
        if slow is not None and method != "mp-amp":
            line += f", allowed {1.5 * times[method, None] + 2e-3 * arguments.sleep:.3f} s"
            if ("mp-amp", slow) in times:
                line += f", {times['mp-amp', slow] / taken:.2f} times as fast as mp-amp"
        print(line, flush=True)


@contextmanager
def two_namespaces() -> Iterator[list[str]]:
    """Their names. Each has one of ADDRESSES on its end of the link, which is called `link0`."""

    def ip(*words: str) -> None:
        subprocess.run(["ip", *words], check=True, timeout=20)

    names = [f"mpiamp-{os.getpid()}-{address}" for address in ADDRESSES]
    with ExitStack() as stack:
        for name in names:
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "link0", "type", "veth", "peer", "name", "link0", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "link0")
            ip("-n", name, "link", "set", "link0", "up")
            ip("-n", name, "link", "set", "lo", "up")
        time.sleep(1.5)  # UCX ignores a link that the kernel has yet to report as running.
        yield names


def run_on_two_nodes(command: list[str], ranks: tuple[int, int] = (3, 2), timeout: int = 600) -> int:
    """Runs `command` under MPICH's mpirun, and says how much crossed the link. Returns the exit code."""
    with two_namespaces() as names, tempfile.TemporaryDirectory() as folder:
        # It stands in for ssh, and is called with the host and the words of a shell command.
        enter = Path(folder, "enter")
        enter.write_text(
            f'#!/bin/sh\nhost=$1; shift\nexec ip netns exec mpiamp-{os.getpid()}-$host sh -c "$*"\n'
        )
        enter.chmod(0o755)
        hosts = ",".join(f"{address}:{count}" for address, count in zip(ADDRESSES, ranks, strict=True))
        inside = ["ip", "netns", "exec", names[0]]
        mpirun = [
            "mpirun",
            "-launcher",
            "rsh",
            "-launcher-exec",
            str(enter),
            "-iface",
            "link0",
            "-hosts",
            hosts,
        ]
        environment = {
            "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",  # The two nodes share their cores.
            "MPIEXEC_TIMEOUT": str(timeout),
            "UCX_TLS": "tcp,self",  # Else UCX would find that they share their memory too.
            "UCX_NET_DEVICES": "link0",
            **os.environ,
        }
        code = subprocess.run([*inside, *mpirun, "-n", str(sum(ranks)), *command], env=environment).returncode
        sent = subprocess.check_output([*inside, "cat", "/sys/class/net/link0/statistics/tx_bytes"])
        print(f"{int(sent) / 1e6:.0f} MB went from the first node to the second")
        return code


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--two-nodes", action="store_true")
    parser.add_argument(
        "--no-finish", action="store_true", help="iterate to ||y - Ax|| <= 1e-7, as the paper"
    )
    parser.add_argument("--methods", nargs="+", default=["mp-amp", "async-amp", "stoiht"])
    parser.add_argument(
        "--slow", type=int, nargs="+", metavar="RANK", help="default: the first, then the last"
    )
    parser.add_argument("--sleep", type=float, default=100, metavar="MS")
    parser.add_argument("--snr-db", type=float)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.two_nodes:
        rest = [word for word in sys.argv if not (word.startswith("--t") and "--two-nodes".startswith(word))]
        sys.exit(run_on_two_nodes([sys.executable, *rest]))
    measure(arguments)


if __name__ == "__main__":
    main()
