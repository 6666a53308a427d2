"""One method on one problem at one point of the sweep: what a trial is a sample of."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from mpiamp.errors import InputError
from mpiamp.experiments import keys
from mpiamp.experiments.own_matrix import RecipeOnFile
from mpiamp.methods import METHODS
from mpiamp.result import Split
from mpiamp.settings import Settings
from mpiamp.synthetic import Recipe
from mpiamp.theory.state_evolution import noise_variance

_OF_RECIPE = ("rate", "snr_db", "matrix", "condition", "correlation")
REAL_TIME_LIMIT = 600.0
"""Seconds for a solve on the real clock, unless the job says otherwise."""


@dataclass(frozen=True)
class Case:
    """`parameters` holds the keys of `keys.PARAMETERS` that the job sets, and the facts of a matrix file."""

    name: str
    problem: str
    parameters: dict[str, Any]

    @cached_property
    def key(self) -> str:
        return _digest([self.name, self.problem, self.parameters])

    @cached_property
    def problem_key(self) -> str:
        """Equal for the cases that share each trial's A, x and y."""
        return _digest({name: value for name, value in self.parameters.items() if name in keys.PROBLEM})

    @property
    def method(self) -> str:
        return str(self.parameters.get("method", Settings.method))

    @property
    def ranks(self) -> int:
        return int(self.parameters.get("ranks", 1))

    @property
    def split(self) -> Split:
        split: Split = self.parameters.get("split", METHODS[self.method].split or "rows")
        return split

    @property
    def clock(self) -> str:
        needs_one = {"sleep_ms", "link_mbit"} & self.parameters.keys() or self._races
        return str(self.parameters.get("clock", "real" if needs_one else "none"))

    @property
    def _races(self) -> bool:
        """Whether the answer depends on the ranks' timing."""
        return self.ranks > 1 and METHODS[self.method].asynchronous

    @property
    def slow_ranks(self) -> range:
        """The last ranks are the slow ones."""
        share = int(self.parameters.get("slow_fraction", 0) * self.ranks + 1e-9)
        return range(self.ranks - self.parameters.get("slow_ranks", share), self.ranks)

    @property
    def periods(self) -> list[int]:
        """Each rank's time steps per iteration, on the scripted clock."""
        slow = self.parameters.get("slow_period", 1)
        return [slow if rank in self.slow_ranks else 1 for rank in range(self.ranks)]

    @property
    def rate(self) -> float:
        """The expected fraction of nonzeros."""
        recipe = self.recipe()
        return recipe.rate or (recipe.sparsity or 0) / recipe.columns

    @property
    def noise(self) -> float:
        """The expected noise variance, for columns of norm 1."""
        recipe = self.recipe()
        return noise_variance(recipe.rows, recipe.columns, self.rate, recipe.snr_db)

    def seed(self, job_seed: int, trial: int) -> int:
        """Of the problem and of the solver. It depends on no other case, nor on who runs the trial."""
        return int(_digest([job_seed, self.problem_key, trial])[:10], 16)

    def recipe(self, seed: int = 0, folder: str = "") -> Recipe:
        """`folder` is where a `matrix_file` is looked for, once the recipe is made."""
        given = self.parameters
        columns = given["cols"]
        rows = given.get("rows") or max(1, round(given["rows_per_col"] * columns))
        sparsity = given.get("sparsity")
        if "nonzeros_per_row" in given:
            sparsity = max(1, round(given["nonzeros_per_row"] * rows))
        rest: dict[str, Any] = {name: given[name] for name in _OF_RECIPE if name in given}
        rest |= {"seed": seed, "single": given.get("dtype") == "float32"}
        if "matrix_file" not in given:
            return Recipe(rows, columns, sparsity, **rest)
        rest |= {"source": os.path.join(folder, given["matrix_file"]), "digest": given["matrix_digest"]}
        rest["matrix"] = "complex" if given["complex"] else "gaussian"
        return RecipeOnFile(rows, columns, sparsity, **rest)

    def settings(self, nonzeros: int, seed: int = 0) -> Settings:
        """`nonzeros` is the trial's true count. Only StoIHT, which cannot do without, is told it."""
        given = self.parameters
        # One thread, so that the rounding does not depend on how many cores a process has.
        options: dict[str, Any] = {"threads": 1, "seed": seed}
        if self.clock == "real":
            delay = dict.fromkeys(self.slow_ranks, given.get("sleep_ms", 0))
            options |= {"time_limit": REAL_TIME_LIMIT, "delay": delay}
        if self.method == "stoiht":
            options["sparsity"] = max(nonzeros, 1)
        if given.get("prior") == "given":
            truth = {"rate": self.rate, "variance": 1.0, "noise_variance": self.noise}
            options |= {name: value for name, value in truth.items() if name in METHODS[self.method].options}
        options |= {name: value for name, value in given.items() if name in keys.OPTIONS}
        stated = [name for name in ("rate", "sparsity") if f"assumed_{name}" in given]
        if assumed := {name: given[f"assumed_{name}"] for name in stated}:
            options = {name: value for name, value in options.items() if name != "rate"} | assumed
        return Settings.from_options(options)

    def check(self) -> None:
        """Raises InputError for anything that is wrong, so far as that is known before a trial."""
        given, clock, method = self.parameters, self.clock, METHODS[self.method]
        heights = len(given.keys() & {"rows", "rows_per_col"})
        signals = len(given.keys() & {"sparsity", "rate", "nonzeros_per_row"})
        slow = len(given.keys() & {"slow_ranks", "slow_fraction"})
        slowness = len(given.keys() & {"sleep_ms", "slow_period"})
        normalised = "matrix_file" not in given and given.get("matrix") not in ("binary", "spread")
        faults = {
            "the problem needs cols": "cols" not in given,
            "the problem needs exactly one of rows and rows_per_col": heights != 1,
            "the problem needs exactly one of sparsity, rate and nonzeros_per_row": signals != 1,
            "give slow_ranks or slow_fraction, not both": slow > 1,
            "there are more slow ranks than ranks": self.slow_ranks.start < 0,
            'sleep_ms needs clock = "real"': "sleep_ms" in given and clock != "real",
            'link_mbit needs clock = "real"': "link_mbit" in given and clock != "real",
            'slow_period needs clock = "scripted"': "slow_period" in given and clock != "scripted",
            "sleep_ms and slow_period need slow_ranks or slow_fraction, and the reverse": slowness != slow,
            "the scripted clock runs only stoiht and async-amp": clock == "scripted"
            and not method.asynchronous,
            'asynchronous ranks need clock = "real" or "scripted"': clock == "none" and self._races,
            f"{self.method} cannot split A by {self.split}": method.split not in (None, self.split),
            'prior = "given" needs generated columns of norm 1': given.get("prior") == "given"
            and not normalised,
        }
        for message, found in faults.items():
            if found:
                raise InputError(message)
        self.settings(self.recipe().sparsity or 1)

    def changed(self, **parameters: Any) -> Case:
        return replace(self, parameters=self.parameters | parameters)

    def described(self, names: list[str]) -> str:
        """For messages: the method's name, with the values of those parameters."""
        values = [f"{name} = {self.parameters[name]}" for name in names if name in self.parameters]
        return ", ".join([repr(self.name), *filter(None, [self.problem]), *values])


def _digest(value: Any) -> str:
    # 15 and 15.0 are the same setting.
    plain = json.loads(json.dumps(value), parse_int=float)
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:16]
