"""The solves that faults are injected into, their input files, and what each does when left alone."""

import io
import random
import re
import subprocess
import sys
import threading
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import product

import h5py
import numpy as np
from launching import Aftermath, Files, launch

from mpiamp.arrays import Array
from mpiamp.synthetic import Recipe

ROWS, COLUMNS, NONZEROS = 120, 300, 10
FORMATS = ("npy", "npz", "h5", "checksummed.h5")


@dataclass(frozen=True)
class Setup:
    method: str
    split: str
    sharded: bool
    checkpointed: bool
    ranks: int
    snr_db: float | None
    result: str

    def problem(self) -> tuple[Array, Array, Array]:
        return Recipe(ROWS, COLUMNS, sparsity=NONZEROS, snr_db=self.snr_db).make()

    def words(self, form: str) -> list[str]:
        mark = "-{rank}" * self.sharded
        sources = [f"A{mark}.npy", f"y{mark}.npy"] if form == "npy" else [f"problem{mark}.{form}"]
        words = ["solve", *sources, "-o", self.result, "--method", self.method, "--split", self.split]
        words += ["--sparsity", str(NONZEROS)] * (self.method == "stoiht")
        interval = "0.01" if self.method == "gibbs" else "0"  # Its hundreds of writes would pass for a hang.
        return words + ["--checkpoint", "state.h5", "--checkpoint-interval", interval] * self.checkpointed

    def inputs(self, form: str) -> Files:
        A, y, _ = self.problem()
        if not self.sharded:
            return _stored(form, "", A=A, y=y)
        blocks = np.array_split(A, self.ranks, axis=int(self.split == "columns"))
        ys = [y] * self.ranks if self.split == "columns" else np.array_split(y, self.ranks)
        shards = (_stored(form, f"-{rank}", A=blocks[rank], y=ys[rank]) for rank in range(self.ranks))
        return {name: content for shard in shards for name, content in shard.items()}


def all_setups() -> list[Setup]:
    """Every method that the command line offers. Some of these it will refuse, such as the wrong split."""
    usage = subprocess.check_output(
        [sys.executable, "-m", "mpiamp", "solve", "--help"], text=True, timeout=60
    )
    methods = re.findall(r"--method \{(.*?)\}", usage)[0].split(",")
    setups = []
    for main in product(methods, ("rows", "columns"), (False, True), (False, True)):
        choice = random.Random(str(main)).choice
        result = choice(("result.h5", "result-{rank}.h5"))
        setups.append(Setup(*main, choice((2, 2, 2, 3)), choice((None, 30)), result))
    return setups


_in_progress: dict[tuple[Setup, tuple[str, ...]], threading.Lock] = defaultdict(threading.Lock)


def unharmed(setup: Setup, *more_words: str) -> Aftermath:
    """The run without a fault, which is made once."""
    with _in_progress[setup, more_words]:
        return _unharmed(setup, *more_words)


@cache
def _unharmed(setup: Setup, *more_words: str) -> Aftermath:
    return launch([*setup.words("npz"), *more_words], setup.ranks, setup.inputs("npz"))


def arrays_in(name: str, content: bytes) -> list[Array]:
    """As the format's own library reads them."""
    stream = io.BytesIO(content)
    if name.endswith(".npy"):
        return [np.load(stream)]
    with h5py.File(stream) if name.endswith(".h5") else np.load(stream) as file:
        return [file[key][()] for key in sorted(file)]


def _stored(form: str, mark: str, **arrays: Array) -> Files:
    if form == "npy":
        streams = {f"{name}{mark}.npy": io.BytesIO() for name in arrays}
        for stream, array in zip(streams.values(), arrays.values(), strict=True):
            np.save(stream, array)
        return {name: stream.getvalue() for name, stream in streams.items()}
    stream = io.BytesIO()
    if form == "npz":
        np.savez(stream, **arrays)
    else:
        with h5py.File(stream, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, fletcher32=form != "h5")
    return {f"problem{mark}.{form}": stream.getvalue()}
