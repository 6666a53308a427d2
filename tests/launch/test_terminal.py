"""What a solve shows on a terminal."""

import os
import pty
import re
import subprocess
import sys
import termios

import numpy as np

from mpiamp.synthetic import Recipe


def test_a_bar_fills_and_gives_way_to_the_summary(tmp_path):
    A, y, _ = Recipe(100, 300, sparsity=10, snr_db=40).make()
    np.savez(tmp_path / "p.npz", A=A, y=y)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    words = ["solve", tmp_path / "p.npz", "--method", "mp-amp", "--delay", "0:100"]
    with open(screen, "rb", buffering=0), open(terminal, "wb"):
        subprocess.run([sys.executable, "-m", "mpiamp", *words], stderr=terminal, check=True, timeout=60)
        shown = os.read(screen, 1 << 16).decode()
    bars = re.findall(r"\rmp-amp \|(.{24})\| \S+, iteration \d+, residual", shown)
    assert len(bars[0].rstrip()) < len(bars[-1].rstrip())
    assert re.search(r"\r +\rmp-amp converged", shown)
