"""Whole commands against `python -c "import numpy"`.

python jobs/benchmarks/startup.py
"""

import subprocess
import sys
import tempfile
import time

import numpy as np

from mpiamp.synthetic import Recipe

ROUNDS = 15
COMMANDS = {
    "import numpy": ["-c", "import numpy"],
    "mpiamp --help": ["-m", "mpiamp", "--help"],
    "mpiamp solve": ["-m", "mpiamp", "solve", "small.npz"],
    "mpiamp solve -o": ["-m", "mpiamp", "solve", "small.npz", "-o", "result.h5"],
}


def main() -> None:
    seconds: dict[str, list[float]] = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        A, y, _ = Recipe(100, 300, sparsity=10).make()
        np.savez(f"{folder}/small.npz", A=A, y=y)
        for _ in range(ROUNDS):
            for name, words in COMMANDS.items():
                started = time.perf_counter()
                subprocess.run(
                    [sys.executable, *words], cwd=folder, check=True, capture_output=True, timeout=60
                )
                seconds[name].append(time.perf_counter() - started)
    for name, taken in seconds.items():
        median = np.median(taken)
        print(f"{name:16} {1e3 * median:4.0f} ms  {median / np.median(seconds['import numpy']):.2f}")


if __name__ == "__main__":
    main()
