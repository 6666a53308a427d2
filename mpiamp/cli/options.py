"""The arguments of the commands. Nothing heavy is imported here, so that --help answers at once."""

import math
import re
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from typing import Any

from mpiamp.settings import CHOICES, DEFAULT_TOL, MATRIX_KINDS

_MOST_RANKS = 100_000
_LEAST_DPI, _MOST_DPI = 30, 1200


def solve(parser: ArgumentParser) -> None:
    _add_sources(parser)
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="result file: .h5, .npy, .mat, .csv, .score, .png or .tif")
    add("--json", action="store_true", help="print one JSON object on standard output")
    add("--split", choices=("rows", "columns"), help="how ranks share A (default: chosen)")
    add("--ranks", type=within(int, 1, _MOST_RANKS), metavar="P", help="start P ranks, and go on if some die")
    add("--memory", metavar="SIZE", help="per rank, such as 700M or 30G; a larger block stays in its file")
    add("--patience", type=seconds, metavar="SECONDS", help="a rank that is silent for so long is dead")

    add = _group(parser, "cohorts, where A_SOURCE is COHORT.bed, COHORT.pgen or 'chr*.pgen'")
    add("--keep", "use only the samples that it lists, by FID and IID", "FILE")
    add("--extract", "use only the variants that it lists, by id", "FILE")
    add("--association", "also test each variant, given the other chromosomes", "FILE.csv")

    add = _group(parser, "model")
    add("--method", "default: auto")
    add("--loss", "logistic is for two classes, poisson for counts (default: squared, without outliers in y)")
    add("--weights", "each row's relative precision; 0 leaves it out", "SOURCE")
    add("--counts", "how many times each row was observed", "SOURCE")
    add("--covariates", "further columns, fitted without a penalty", "SOURCE")
    add("--background", "a number or a source: the counts at x = 0", "B", type=number_or_source)
    add("--x-shape", "x is a picture, or a volume such as 32x64x64", "ROWSxCOLUMNS", type=sides)
    add("--intercept", "also fit an unpenalised constant", action="store_true")
    private = "only products with A leave a rank (default: on for {rank} shards)"
    add("--private", private, action=BooleanOptionalAction)
    add("--denoiser", "default: mixture")
    add("--nonnegative", "x has no negative entry", action="store_true")
    add("--sparsity", "number of nonzeros; only stoiht requires it", "S", type=int)
    add("--rate", "fraction of nonzeros (default: learned)", type=float)
    add("--variance", "of the nonzeros, taken as Gaussian (default: learned)", type=float)
    add("--noise-variance", "per measurement (default: learned)", "VARIANCE", type=float)
    add("--joint", "the columns of y share one support", action="store_true")
    scaled = "priors and penalties apply to columns of norm 1, not in the units of A"
    add("--scale-columns", scaled, action=BooleanOptionalAction)

    add = _group(parser, "lasso")
    add("--penalty", "minimise ||y - Ax||^2 / 2 + L ||x||_1; L1,L2 is a path", "L", type=penalties)
    add("--sigma", "minimise ||x||_1 subject to ||y - Ax|| <= S", "S", type=float)
    add("--norm", "tv is a picture's total variation (default: l1)")
    add("--penalty-weights", "one per column; 0 leaves it unpenalised", "SOURCE")
    add("--start", "an x to start from", "SOURCE")
    add("--huber-threshold", "default: 1.345 robust standard deviations", "R", type=float)

    add = _group(parser, "AMP")
    add("--inner", "inner iterations of c-mp-amp, or a schedule such as 4,2,1", "T", type=schedule)
    add("--damping", "in (0, 1], 1 for none (default: adaptive)", "D", type=float)
    add("--no-finish", "no least squares on the support", dest="finish", action="store_false")
    add("--no-compact", "never iterate on an 8-bit copy of A", dest="compact", action="store_false")
    add("--message-bits", "compress the ranks' vectors to B bits per entry", "B", type=int)

    add = _group(parser, "StoIHT")
    add("--tally", "default: bayes")
    add("--inference", "of the Bayesian tally (default: single-pass)")
    add("--blocks", "which rows a rank draws from (default: own)")
    add("--block-size", "rows per block (default: the sparsity)", "ROWS", type=int)
    add("--block-probabilities", "default: uniform", "P1,P2,...", type=numbers)
    add("--step-size", "the paper's gamma", "GAMMA", type=float)

    add = _group(parser, "stopping")
    add("--tol", f"relative change of x that counts as converged (default: {DEFAULT_TOL:g})", type=float)
    add("--atol", "also stop once ||y - Ax|| is this small", type=float)
    add("--max-iterations", None, "N", type=int)
    add("--time-limit", None, "SECONDS", type=float)
    add("--checkpoint", "keep state there, and go on from it if it exists", "FILE")
    add("--checkpoint-interval", "default: 60", "SECONDS", type=float)

    add = _group(parser, "machine")
    add("--threads", "per rank (default: this rank's share of its cores)", type=int)
    add("--device", "cuda puts each rank's block on a GPU (default: cpu)")
    add("--seed", "of random choices (default: 0)", type=int)
    add("--delay", "that rank sleeps in each iteration; may be repeated", "RANK:MS", action="append")


def predict(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="a result file (.h5) from `solve`")
    add("a_source", metavar="A_SOURCE", help="the new rows: FILE, FILE:NAME, COHORT.bed or 'chr*.pgen'")
    add("-o", "--output", metavar="FILE", required=True, help=".npy, or .csv with the rows' names")
    add("--covariates", metavar="SOURCE", help="of the new rows, if the fit had any")
    _add_tables(parser)


def generate(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", required=True, help="problem file with A, y and x: .h5 or .npz")
    add("--rows", type=int, help="default: 0.3 times the columns")
    add("--cols", type=int, help="default: the signal's length, or 10,000")
    signal = parser.add_mutually_exclusive_group().add_argument
    signal("--sparsity", type=int, metavar="S", help="number of nonzeros (default: 2%% of the columns)")
    signal("--rate", type=float, metavar="R", help="probability that an entry is nonzero")
    signal("--signal", metavar="FILE", help="take x from FILE or FILE:NAME, flattened")
    add("--snr-db", type=float, metavar="DB", help="default: no noise")
    kinds = "; ".join(f"{kind}: {meaning}" for kind, meaning in MATRIX_KINDS.items())
    add("--matrix", choices=MATRIX_KINDS, default="gaussian", metavar="KIND", help=kinds)
    add("--condition", type=float, default=100.0, help="default: 100")
    add("--correlation", type=float, default=0.9, help="default: 0.9")
    add("--dtype", choices=("float64", "float32"), default="float64", help="precision of A")
    add("--seed", type=int, default=0)


def run(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("job", metavar="JOB.toml", help="the job file; there are examples in jobs/")
    add("-o", "--output", metavar="DIR", required=True, help="results go here; finished trials are skipped")
    add("--quick", action="store_true", help="shrink the job to seconds, to try it out")
    add("--trials", type=int, metavar="N", help="in place of the job's number")
    add("--extend", action="store_true", help="go on although the job has gained trials, values or methods")
    add("--task", metavar="K/N", help="do share K of N, from 0 (default: as the SLURM array says, or all)")
    add("--time-limit", type=seconds, default=math.inf, metavar="SECONDS", help="start no trial after that")
    # Marks the ranks that `run` starts by itself. They take the job from the folder.
    add("--launched", action="store_true", help=SUPPRESS)


def plot(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("path", metavar="PATH", help="a result (.h5) or tests (.csv) from `solve`, or a folder from `run`")
    add("-o", "--output", metavar="FIGURE", required=True, help=".png, .pdf or .svg")
    add("--shape", type=sides, metavar="ROWSxCOLUMNS", help="draw x as an image (default: its x-shape)")
    add("--side", type=int, default=1, metavar="K", help="which of several right-hand sides (default: 1)")
    add("--numbers", action="store_true", help="also print the numbers behind an experiment's figure")
    add("--dpi", type=within(float, _LEAST_DPI, _MOST_DPI), default=200, help="dots per inch (default: 200)")


def convert(parser: ArgumentParser) -> None:
    _add_sources(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the HDF5 file to write")
    parser.add_argument("--no-private", action="store_true", help="allow {rank} shards to be pooled")


def info(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print one JSON object on standard output")
    add("--srun-mpi", action="store_true", help="print only the value of `srun --mpi=` for this MPI library")


def _add_sources(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a_source", metavar="A_SOURCE", help="FILE or FILE:NAME; it may hold y and the true x too")
    add("y_source", metavar="Y_SOURCE", nargs="?", help="FILE or FILE:NAME, if y is elsewhere")
    add = _add_tables(parser)
    add("--target", "the column that is y; for a cohort it may be repeated", "NAME", action="append")


def _add_tables(parser: ArgumentParser) -> Callable[..., Any]:
    add = _group(parser, "tables")
    add("--drop", "leave a column out; may be repeated", "NAME", action="append", default=[])
    add("--header", "how many lines lie above the data (default: found out)", "LINES", type=int)
    add("--encoding", "such as cp1250 (default: UTF-8, UTF-16 or Windows-1252)", "NAME")
    return add


def _group(parser: ArgumentParser, title: str) -> Callable[..., Any]:
    """What adds an option under that heading, with its choices if it is a setting that has some."""
    group = parser.add_argument_group(title)

    def add(flag: str, meaning: str | None, metavar: str | None = None, **more: Any) -> None:
        more |= {"metavar": metavar} if metavar else {}
        more |= {"choices": CHOICES[flag[2:]]} if flag[2:] in CHOICES else {}
        group.add_argument(flag, help=meaning, **more)

    return add


def within(kind: type, least: int, most: int) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not least <= kind(text) <= most:
            raise ArgumentTypeError(f"must be from {least} to {most:,}, not {text}")
        return kind(text)

    return number


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise ArgumentTypeError(f"must be a positive number, not {text}")
    return float(text)


def schedule(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(value) for value in text.split(",")]


def penalties(text: str) -> float | list[float]:
    return numbers(text) if "," in text else float(text)


def sides(text: str) -> list[int]:
    found = re.split(r"\s*[xX*,\s\N{MULTIPLICATION SIGN}]\s*", text.strip("()[] "))
    if not all(map(str.isdecimal, found)):
        raise ArgumentTypeError(f"must be ROWSxCOLUMNS, such as 128x128, not {text!r}")
    return list(map(int, found))


def number_or_source(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
