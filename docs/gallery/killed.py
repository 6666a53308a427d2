"""Kill one rank in the middle of a solve, and compare the answer with an undisturbed one."""

import json
import re
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import psutil

from mpiamp.io.results import read_result

mpiamp = [sys.executable, "-m", "mpiamp"]
sizes = ["--rows", "600", "--cols", "2000", "--rate", "0.1", "--snr-db", "30"]
subprocess.run([*mpiamp, "generate", "-o", "problem.h5", *sizes], check=True, timeout=60)
solve = [*mpiamp, "solve", "problem.h5", "--method", "mp-amp"]
subprocess.run([*solve, "-o", "calm.h5"], check=True, timeout=60)

# The delay slows each iteration by 80 ms, which leaves time to interfere.
options = ["-o", "killed.h5", "--ranks", "2", "--delay", "0:80", "--time-limit", "60", "--json"]
job = subprocess.Popen([*solve, *options], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
counts = (int(found[1]) for line in job.stderr if (found := re.search(r"iteration (\d+)", line)))
moment = next(count for count in counts if count >= 8)
ranks = [p for p in psutil.Process(job.pid).children(recursive=True) if p.cmdline()[1:3] == mpiamp[1:]]
ranks[-1].kill()
record = json.loads(job.communicate(timeout=90)[0])

calm, killed = read_result("calm.h5"), read_result("killed.h5")
print(f"{record['status']}, with {record['lost_ranks']} rank lost")
print(f"largest difference in x: {abs(killed.x - calm.x).max():.0e}")

figure, axes = plt.subplots(figsize=(6, 3), layout="constrained")
for result, style, label in [(calm, "-", "undisturbed"), (killed, ".", "one rank killed")]:
    axes.semilogy(1 + np.arange(len(result.history["mse"])), result.history["mse"], style, label=label)
axes.axvline(moment, color="0.5", linestyle=":", label="SIGKILL")
axes.set(xlabel="iteration", ylabel="mean square error of x")
axes.legend()
figure.savefig("killed.png")
