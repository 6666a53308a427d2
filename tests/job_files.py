"""Small job files, and what the tests read back from an experiment's folder."""

import csv
from pathlib import Path

JOBS = sorted((Path(__file__).parent.parent / "jobs").glob("*.toml"))

SMALL = """
title = "A small study"
seed = 3
trials = 3

[problem]
rows = 60
cols = 150
sparsity = 6

[solver]
max_iterations = 12

[sweep]
snr_db = [20, 40]

[[method]]
method = "mp-amp"

[[method]]
name = "columns"
method = "c-mp-amp"
ranks = 3
inner = 2
"""

TIMED = """
trials = 1

[problem]
rows = 60
cols = 150
sparsity = 4

[solver]
method = "mp-amp"
slow_fraction = 0.4
sleep_ms = 5

[sweep]
ranks = [1, 2, 3]
"""


def write_job(folder, text=SMALL, name="job.toml"):
    (folder / name).write_text(text, encoding="utf-8")
    return str(folder / name)


def table(folder):
    with open(folder / "trials.csv", newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def journal_lines(folder):
    return sum(path.read_bytes().count(b"\n") for path in folder.glob("journal/*.jsonl"))
