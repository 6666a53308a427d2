"""Every feature beside its quickest peer, through Python, the command line and mpirun, worst ratio first.

    python jobs/benchmarks/overview.py [CASE ...]

mpiamp has default options, and a peer has the memory order that it prefers. From Python only the call is
timed. As commands, both sides start an interpreter and read the same file, and the peer has both cores of
mpirun's two ranks. peers.py and lasso.py search the peers' settings further.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from overview_cases import CASES

ROUNDS, PATIENCE = 3, 1.0
"""A solver runs so often, or for so many seconds."""
WARM_SECONDS = 0.2
"""A quicker solver is repeated for so long before it is timed, since an idle core takes time to wake."""


def race(*entrants: Callable[[], Any]) -> list[float]:
    """Median seconds, in turns and after a warm-up."""
    times: list[list[float]] = [[] for _ in entrants]
    for _ in range(ROUNDS + 1):
        for own, entrant in zip(times, entrants, strict=True):
            if len(own) < 2 or sum(own[1:]) < PATIENCE:
                time.sleep(0.1)  # until the last one's threads have stopped spinning
                for _ in range(1 + int(WARM_SECONDS / own[-1]) if own else 1):
                    started = time.perf_counter()
                    entrant()
                own.append(time.perf_counter() - started)
    return [float(np.median(own[1:])) for own in times]


def command(*words: Any) -> Callable[[], Any]:
    return partial(subprocess.run, list(map(str, words)), check=True, capture_output=True, timeout=600)


def flag(key: str, value: Any) -> str:
    text = "x".join(map(str, value)) if isinstance(value, tuple) else value
    return f"--{key.replace('_', '-')}" + f"={text}" * (value is not True)


def measure(name: str, folder: Path) -> tuple[float, str]:
    """The least ratio of the peer's time to ours, and the row of the table."""
    from scipy import sparse

    import mpiamp

    case = CASES[name]
    A, y, x = case.make()
    stored = folder / "A.npz" if sparse.issparse(A) else folder / "A.npy"
    (partial(sparse.save_npz, compressed=False) if sparse.issparse(A) else np.save)(stored, A)
    np.save(folder / "y.npy", y)

    preferred = A.tocsc() if sparse.issparse(A) else np.asfortranarray(A)
    solve = partial(mpiamp.solve, A, y, **case.options)
    peers = (partial(peer, preferred, y) for peer in case.peers.values())
    ours, on_one_thread, *theirs = race(solve, partial(solve, threads=1), *peers)
    peer = list(case.peers)[np.argmin(theirs)]

    flags = [flag(*each) for each in case.options.items()]
    words = (sys.executable, "-m", "mpiamp", "solve", stored, folder / "y.npy", *flags)
    *our_commands, their_command = race(
        command(*words),
        command(Path(sys.executable).with_name("mpirun"), "-n", 2, *words),
        command(sys.executable, __file__, "--peer", name, peer, stored),
    )
    ratios = [min(theirs) / ours, *(their_command / each for each in our_commands)]

    found = () if "loss" in case.options else (solve().x.reshape(x.shape), case.peers[peer](preferred, y))
    errors = " / ".join(
        f"{20 * np.log10(np.linalg.norm(each - x) / np.linalg.norm(x)):.0f}" for each in found
    )
    figures = " | ".join(f"{each:.2g}" for each in (*ratios, on_one_thread / ours))
    return min(ratios), f"| {case.title} | {peer} | {errors} | {1e3 * ours:,.1f} | {figures} |"


def run_peer(name: str, peer: str, stored: str) -> None:
    if stored.endswith(".npz"):
        from scipy.sparse import load_npz as load
    else:
        load = np.load
    CASES[name].peers[peer](load(stored), np.load(Path(stored).with_name("y.npy")))


def main(names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = sorted(measure(name, Path(folder)) for name in names or CASES)
    print(
        "| Problem | Peer | NMSE in dB, ours / the peer's | Ours, ms | Python | Command | mpirun | Threads |"
    )
    print("| --- " * 8 + "|")
    print(*(row for _, row in rows), sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_peer(*sys.argv[2:]) if sys.argv[1:2] == ["--peer"] else main(sys.argv[1:])
