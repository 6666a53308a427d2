"""Command-line spellings of the solver's settings."""

from __future__ import annotations

import argparse
import re
from dataclasses import fields

from mpiamp.settings import CHOICES, DEFAULT_TOL, Settings


def schedule(text: str) -> list[int]:
    return [int(count) for count in text.split(",")]


def numbers(text: str) -> list[float]:
    return [float(value) for value in text.split(",")]


def penalties(text: str) -> float | list[float]:
    return numbers(text) if "," in text else float(text)


def sides(text: str) -> list[int]:
    found = re.split(r"\s*[xX*,\s\N{MULTIPLICATION SIGN}]\s*", text.strip("()[] "))
    if not all(map(str.isdecimal, found)):
        raise argparse.ArgumentTypeError(f"must be ROWSxCOLUMNS, such as 128x128, not {text!r}")
    return list(map(int, found))


def number_or_source(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def add_settings(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("model").add_argument
    add("--method", choices=CHOICES["method"], help="default: auto")
    add(
        "--loss",
        choices=CHOICES["loss"],
        help="logistic is for two classes, poisson for counts (default: squared, without outliers in y)",
    )
    add("--weights", metavar="SOURCE", help="each row's relative precision; 0 leaves it out")
    add("--counts", metavar="SOURCE", help="how many times each row was observed")
    add("--covariates", metavar="SOURCE", help="further columns, fitted without a penalty")
    add("--background", type=number_or_source, metavar="B", help="a number or a source: the counts at x = 0")
    add("--x-shape", type=sides, metavar="ROWSxCOLUMNS", help="x is a picture, or a volume such as 32x64x64")
    add("--intercept", action="store_true", help="also fit an unpenalised constant")
    add(
        "--private",
        action=argparse.BooleanOptionalAction,
        help="only products with A leave a rank (default: on for {rank} shards)",
    )
    add("--denoiser", choices=CHOICES["denoiser"], help="default: mixture")
    add("--nonnegative", action="store_true", help="x has no negative entry")
    add("--sparsity", type=int, metavar="S", help="number of nonzeros; only stoiht requires it")
    add("--rate", type=float, help="fraction of nonzeros (default: learned)")
    add("--variance", type=float, help="of the nonzeros, taken as Gaussian (default: learned)")
    add("--noise-variance", type=float, metavar="VARIANCE", help="per measurement (default: learned)")

    add("--joint", action="store_true", help="the columns of y share one support")
    add(
        "--scale-columns",
        action=argparse.BooleanOptionalAction,
        help="priors and penalties apply to columns of norm 1, not in the units of A",
    )

    add = parser.add_argument_group("lasso").add_argument
    add(
        "--penalty",
        type=penalties,
        metavar="L",
        help="minimise ||y - Ax||^2 / 2 + L ||x||_1; L1,L2 is a path",
    )
    add("--sigma", type=float, metavar="S", help="minimise ||x||_1 subject to ||y - Ax|| <= S")
    add("--norm", choices=CHOICES["norm"], help="tv is a picture's total variation (default: l1)")
    add("--penalty-weights", metavar="SOURCE", help="one per column; 0 leaves it unpenalised")
    add("--start", metavar="SOURCE", help="an x to start from")
    add("--huber-threshold", type=float, metavar="R", help="default: 1.345 robust standard deviations")

    add = parser.add_argument_group("AMP").add_argument
    add(
        "--inner",
        type=schedule,
        metavar="T",
        help="inner iterations of c-mp-amp, or a schedule such as 4,2,1",
    )
    add("--damping", type=float, metavar="D", help="in (0, 1], 1 for none (default: adaptive)")
    add("--no-finish", dest="finish", action="store_false", help="no least squares on the support")
    add("--no-compact", dest="compact", action="store_false", help="never iterate on an 8-bit copy of A")
    add("--message-bits", type=int, metavar="B", help="compress the ranks' vectors to B bits per entry")

    add = parser.add_argument_group("StoIHT").add_argument
    add("--tally", choices=CHOICES["tally"], help="default: bayes")
    add("--inference", choices=CHOICES["inference"], help="of the Bayesian tally (default: single-pass)")
    add("--blocks", choices=CHOICES["blocks"], help="which rows a rank draws from (default: own)")
    add("--block-size", type=int, metavar="ROWS", help="rows per block (default: the sparsity)")
    add("--block-probabilities", type=numbers, metavar="P1,P2,...", help="default: uniform")
    add("--step-size", type=float, metavar="GAMMA", help="the paper's gamma")

    add = parser.add_argument_group("stopping").add_argument
    add("--tol", type=float, help=f"relative change of x that counts as converged (default: {DEFAULT_TOL:g})")
    add("--atol", type=float, help="also stop once ||y - Ax|| is this small")
    add("--max-iterations", type=int, metavar="N")
    add("--time-limit", type=float, metavar="SECONDS")
    add("--checkpoint", metavar="FILE", help="keep state there, and go on from it if it exists")
    add("--checkpoint-interval", type=float, metavar="SECONDS", help="default: 60")

    add = parser.add_argument_group("machine").add_argument
    add("--threads", type=int, help="per rank (default: this rank's share of its cores)")
    add("--device", choices=CHOICES["device"], help="cuda puts each rank's block on a GPU (default: cpu)")
    add("--seed", type=int, help="of random choices (default: 0)")
    add(
        "--delay",
        action="append",
        metavar="RANK:MS",
        help="that rank sleeps in each iteration; may be repeated",
    )


def settings_from(arguments: argparse.Namespace) -> Settings:
    return Settings.from_options(
        {option.name: getattr(arguments, option.name, None) for option in fields(Settings)}
    )
