"""All that a rank offers to the others is searched for its data, in every run that `private` accepts.

The runs come from the table of methods. A new option fails here until `uses_of` has a value for it.
"""

import threading
from collections import ChainMap, defaultdict
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pytest

from mpiamp.api import prepare, solve_block
from mpiamp.errors import InputError
from mpiamp.methods import COMMON, METHODS
from mpiamp.operators.standardised import Scaled, Standardised
from mpiamp.parallel.board import Board
from mpiamp.parallel.partition import own_range
from mpiamp.parallel.thread_world import ThreadWorld, on_threads
from mpiamp.settings import CHOICES, Settings
from mpiamp.synthetic import Recipe

SMALL, NOISELESS = Recipe(36, 60, 9, snr_db=25, seed=3), Recipe(60, 100, 12, seed=3)
AT_A_TIME = 8
"""Options in one run."""
IN_EVERY_RUN = {"private": True, "threads": 1, "max_iterations": 8, "time_limit": 100, "seed": 1}
LIKE_Y, LIKE_X = ("weights", "counts", "covariates", "background"), ("groups", "penalty_weights", "start")
RUNS = [
    (name, split, loss)
    for name, method in METHODS.items()
    for split in ("rows", "columns")
    for loss in (None, *(loss for loss in method.losses if loss != "squared"))
    if method.private and method.split in (None, split) and (name, split) != ("gibbs-amp", "rows")
]


def uses_of(option, folder):
    """The ways to use an option, each with any other that it needs."""
    (m, n), random = (SMALL.rows, SMALL.columns), np.random.default_rng(0)
    if option == "device":
        return [{option: "cpu"}]
    if option == "norm":
        return [{option: "tv", "x_shape": (2, n // 2)}]
    if option in CHOICES:
        return [{option: choice} for choice in CHOICES[option] if choice != getattr(Settings, option)]
    together = {
        "block_probabilities": [{"block_probabilities": [1, 2, 3, 4], "block_size": m // 4}],
        "picture_denoiser": [{"picture_denoiser": lambda x, sigma: x / 2, "x_shape": (2, n // 2)}],
        "sigma": [{"sigma": sigma, "penalty": None} for sigma in (0, 0.3)],
    }
    alone = {
        "checkpoint": [folder],
        "checkpoint_interval": [1e-3],
        "intercept": [True],
        "compact": [False],
        "tol": [1e-5],
        "atol": [1e-6],
        "delay": [{1: 0.01}],
        "weights": [random.uniform(0.5, 2, m), random.integers(0, 4, m)],
        "counts": [random.integers(0, 4, m)],
        "covariates": [random.standard_normal((m, 2))],
        "noise_variance": [1e-3],
        "finish": [False],
        "sparsity": [SMALL.sparsity],
        "rate": [0.15],
        "variance": [1.0],
        "nonnegative": [True],
        "groups": [np.arange(n) % 2],
        "damping": [0.7],
        "message_bits": [8],
        "inner": [3],
        "joint": [True],
        "scale_columns": [False, True],
        "penalty": [[0.3, 0.1]],
        "penalty_weights": [random.uniform(0.5, 2, n)],
        "start": [random.standard_normal(n)],
        "huber_threshold": [0.1],
        "block_size": [6],
        "step_size": [0.5],
        "x_shape": [(2, n // 2)],
        "background": [random.uniform(0, 0.1, m)],
    }
    return together.get(option) or [{option: value} for value in alone[option]]


class Record:
    """What each rank, which is a thread, has held and has offered."""

    def __init__(self):
        self.held, self.along_rows, self.offered = defaultdict(list), defaultdict(list), defaultdict(list)

    def note(self, notes, value):
        if isinstance(value, dict | list | tuple):
            for item in value.values() if isinstance(value, dict) else value:
                self.note(notes, item)
        elif isinstance(value, np.ndarray) and value.dtype.names:
            self.note(notes, [value[name] for name in value.dtype.names])
        elif isinstance(value, np.ndarray | float) and np.asarray(value).dtype.kind == "f":
            notes[threading.get_ident()].append(np.array(value, float))

    def leaks(self, split):
        """How many entries, or runs of entries at any scale and mean, left the rank that held them."""
        (first, second), count = self.held, 0
        secrets = {
            rank: self.held[rank] + self.along_rows[rank] * (split == "rows") for rank in (first, second)
        }
        for marks in entries, runs:
            known = {rank: marks(secrets[rank]) for rank in secrets}
            for rank, other in (first, second), (second, first):
                found = set(marks(self.offered[rank]).tolist()).intersection(known[rank].tolist())
                count += len(found and found.difference(known[other].tolist()))
        return count


def entries(arrays):
    """The sizes of the entries but for their last bits, without round numbers, which arise anywhere."""
    sizes = np.abs(np.concatenate([each.ravel() for each in arrays]))
    sizes = sizes[(sizes > 1e-9) & (sizes < 1e9)]
    return sizes[sizes != sizes.round(6)].view(np.int64) >> 8


def runs(arrays):
    """For any seven entries in a row, along either axis, a number that no change of scale or mean alters."""
    lines = [each.ravel() for each in arrays] + [each.T.ravel() for each in arrays if each.ndim > 1]
    with np.errstate(all="ignore"):
        steps = np.diff(np.concatenate(lines))
        angles = np.arctan(steps[1:] / steps[:-1])
    # Zeros and ties give multiples of 45 degrees in any array.
    angles[np.abs(np.sin(4 * angles)) < 0.1] = np.nan
    marks = np.convolve(np.round(angles * 300), 1000.0 ** np.arange(5), "valid")
    return marks[~np.isnan(marks)]


@pytest.fixture
def tapped(monkeypatch):
    """A function that does some work on two ranks, and returns the Record."""
    record = Record()

    def spy(owner, name, look):
        def spied(self, *arguments, original=getattr(owner, name), **options):  # noqa: B008
            look(self, arguments, answer := original(self, *arguments, **options))
            return answer

        monkeypatch.setattr(owner, name, spied)

    def standardised(block, *_):
        if not any(each.shape == block.shape for each in record.held[threading.get_ident()][2:]):
            panel = block._panel(slice(None), slice(None))
            record.note(record.held, [panel, np.triu(panel.T @ panel, 1)])

    spy(ThreadWorld, "_exchange", lambda _, arguments, __: record.note(record.offered, arguments[0]))
    spy(Board, "publish", lambda board, *_: record.note(record.offered, board.draft))
    spy(Standardised, "__init__", standardised)
    spy(Scaled, "adjoint", lambda _, arguments, __: record.note(record.along_rows, arguments[0]))
    spy(Scaled, "row_sweep", lambda _, given, found: record.note(record.along_rows, [given[1], found[0]]))

    def run(recipe, split, options, work=solve_block):
        record.__init__()
        A, y, _ = recipe.make()
        y = np.column_stack([y, y + A[:, ::7].sum(axis=1)]) if options.get("joint") else y
        y = 1.0 * (y > 0) if options.get("loss") == "logistic" else y
        y = abs(y) if options.get("loss") == "poisson" else y

        def on_rank(world):
            own = own_range(A.shape[split == "columns"], world.rank, world.size)
            block, side, divided = (A[own], y[own], LIKE_Y) if split == "rows" else (A[:, own], y, LIKE_X)
            parts = {name: options[name][own] for name in divided if name in options}
            record.note(record.held, [block, np.triu(block.T @ block, 1)])
            record.note(record.along_rows, [side, *(1.0 * part for part in parts.values())])
            work(block, side, world, split, Settings.from_options(options | parts))

        on_threads(2, on_rank)
        return record

    return run


def require_no_leak(tapped, recipe, method, split, loss, uses):
    """Under all those uses of options at once or, if they do not go together, under each half of them."""
    needed = {"stoiht": {"sparsity": recipe.sparsity}, "lasso": {"penalty": 0.05}}.get(method, {})
    options = dict(ChainMap(*uses, needed, {"method": method, "loss": loss}, IN_EVERY_RUN))
    try:
        if "checkpoint" in options:
            options["checkpoint"] = Path(mkdtemp(dir=options["checkpoint"]), "state.h5")
            assert tapped(recipe, split, options | {"max_iterations": 2}).leaks(split) == 0, options
        assert tapped(recipe, split, options).leaks(split) == 0, options
    except InputError as error:
        if len(uses) > 1:
            for half in uses[::2], uses[1::2]:
                require_no_leak(tapped, recipe, method, split, loss, half)
        elif "private" not in str(error) and "cannot be used with" not in str(error):
            raise


@pytest.mark.parametrize(("method", "split", "loss"), RUNS)
def test_no_method_lets_a_ranks_data_out(tapped, method, split, loss):
    require_no_leak(tapped, SMALL, method, split, loss, [])
    require_no_leak(tapped, NOISELESS, method, split, loss, [])


@pytest.mark.parametrize("split", ["rows", "columns"])
def test_auto_lets_nothing_out_of_larger_problems(tapped, split):
    for recipe in Recipe(100, 150, 18, snr_db=15, matrix="correlated"), Recipe(200, 110, 12, snr_db=20):
        require_no_leak(tapped, recipe, "auto", split, None, [{"max_iterations": 30}])


@pytest.mark.parametrize(("method", "split", "loss"), RUNS)
def test_no_option_lets_a_ranks_data_out(tapped, tmp_path, method, split, loss):
    options = sorted((COMMON | METHODS[method].options) - {"method", "loss", *IN_EVERY_RUN})
    uses = [use for option in options for use in uses_of(option, tmp_path)]
    # Uses that share an option would overrule each other, and so get runs of their own.
    batches = [[] for _ in uses]
    for use in uses:
        free = (each for each in batches if len(each) < AT_A_TIME and use.keys().isdisjoint(ChainMap(*each)))
        next(free).append(use)
    for batch in filter(None, batches):
        require_no_leak(tapped, SMALL, method, split, loss, batch)


def test_the_search_finds_what_is_pooled(tapped):
    for split in "rows", "columns":
        assert tapped(SMALL, split, {"threads": 1, "method": "descent"}).leaks(split)


@pytest.mark.parametrize(
    "leak",
    [
        lambda problem: problem.y.max(),
        lambda problem: np.concatenate([[1.5], 3 * problem.given_y + 1]),
        lambda problem: problem.block.adjoint(np.eye(18)[4]),
        lambda problem: problem.block.forward(np.eye(60)[[7, 9]]).T.astype(np.float32),
        lambda problem: problem.block.gram(np.array([3, 8, 20])),
        lambda problem: problem.block.row_sweep(np.ones(60), problem.y)[0],
    ],
    ids=["an entry of y", "y in other units", "a row", "columns", "a Gram matrix", "a residual"],
)
def test_the_search_finds_what_is_hidden_in_a_sum(tapped, leak):
    def work(*arguments):
        problem = prepare(*arguments)
        problem.block.adjoint(problem.y)
        problem.rows.sum(np.asarray(leak(problem)))

    assert tapped(SMALL, "rows", {"private": True}, work).leaks("rows")


def test_gibbs_amp_refuses_private_rows():
    A, y, _ = SMALL.make()
    with pytest.raises(InputError, match="cannot keep rows private"):
        on_threads(
            2, lambda world: solve_block(A, y, world, "rows", Settings(method="gibbs-amp", private=True))
        )
