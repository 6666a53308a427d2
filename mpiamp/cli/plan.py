"""`mpiamp plan`."""

from __future__ import annotations

import argparse
import math
from typing import TYPE_CHECKING, Any

from mpiamp.cli.display import print_json
from mpiamp.cli.options import schedule
from mpiamp.errors import InputError
from mpiamp.machine.memory import in_words
from mpiamp.parallel.partition import own_range
from mpiamp.settings import CHOICES
from mpiamp.theory.cost import GPU_BANDWIDTH, Machine, iteration_cost

if TYPE_CHECKING:
    from mpiamp.parallel.world import World

_SPLITS = ("rows", "columns")
_PROJECTED_RANKS = (1, 4, 16, 64, 256, 1024)
_MOST_STEPS, _MOST_RANKS = 100_000, 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", type=int, default=3000, help="default: 3,000")
    add("--cols", type=int, default=10_000, help="default: 10,000")
    add("--rate", type=float, default=0.1, help="fraction of nonzeros, drawn from N(0, 1) (default: 0.1)")
    add("--snr-db", type=float, metavar="DB", help="default: no noise")
    add("--ranks", type=int, default=1, help="default: 1")
    add(
        "--widths",
        type=schedule,
        metavar="N1,N2,...",
        help="unequal column blocks, instead of --cols and --ranks",
    )
    add(
        "--inner",
        type=schedule,
        default=[1],
        metavar="T",
        help="inner iterations, or a schedule such as 4,2,1",
    )
    add("--message-bits", type=int, choices=range(2, 17), metavar="B", help="bits per entry of a message")
    add("--iterations", type=int, default=30, help="outer iterations (default: 30)")
    add("--dtype", choices=("float64", "float32"), default="float64", help="precision of A")
    add("--json", action="store_true", help="print one JSON object on standard output")
    add = parser.add_argument_group("the machine that times are projected for").add_argument
    usual = Machine()
    add(
        "--device",
        choices=CHOICES["device"],
        default="cpu",
        help="cuda is a GPU for each rank (default: cpu)",
    )
    bandwidths = f"{usual.memory_bandwidth / 1e9:g}, and {GPU_BANDWIDTH / 1e9:g} on a GPU"
    add("--memory-bandwidth", type=float, metavar="X", help=f"in GB/s per rank (default: {bandwidths})")
    for name, value, unit in (
        ("network-bandwidth", usual.network_bandwidth / 1e9, "GB/s"),
        ("latency", usual.latency * 1e6, "microseconds"),
    ):
        add(f"--{name}", type=float, default=value, metavar="X", help=f"in {unit} (default: {value:g})")


def run(arguments: argparse.Namespace, world: World) -> int:
    if arguments.widths:
        arguments.cols, arguments.ranks = sum(arguments.widths), len(arguments.widths)
    if arguments.memory_bandwidth is None:
        arguments.memory_bandwidth = (
            GPU_BANDWIDTH if arguments.device == "cuda" else Machine.memory_bandwidth
        ) / 1e9
    with world.together():
        _check(arguments)
    plan = _plan(arguments)
    if arguments.json:
        print_json(world, plan)
    elif world.rank == 0:
        print(_text(plan))
    return 0


def _check(arguments: argparse.Namespace) -> None:
    for name in ("rows", "cols", "ranks", "iterations", "memory_bandwidth", "network_bandwidth", "latency"):
        if not 0 < getattr(arguments, name) < math.inf:
            raise InputError(f"--{name.replace('_', '-')} must be positive, not {getattr(arguments, name)}")
    steps = arguments.iterations * max(arguments.inner)
    for found, message in (
        (not 0 < arguments.rate <= 1, "--rate must be above 0 and at most 1"),
        (not abs(arguments.snr_db or 0) <= 300, "--snr-db must be between -300 and 300"),
        (min(arguments.inner) < 1, "--inner must be at least 1"),
        (min(arguments.widths or [0]) < 0, "--widths cannot be negative"),
        (steps > _MOST_STEPS, f"--iterations times --inner is limited to {_MOST_STEPS:,}"),
        (arguments.ranks > _MOST_RANKS, f"--ranks is limited to {_MOST_RANKS:,}"),
    ):
        if found:
            raise InputError(message)


def _plan(arguments: argparse.Namespace) -> dict[str, Any]:
    from mpiamp.parallel.codec import quantiser
    from mpiamp.theory.state_evolution import noise_variance, predict_mse

    rows, columns, ranks = arguments.rows, arguments.cols, arguments.ranks
    parts = (own_range(columns, rank, ranks) for rank in range(ranks))
    widths = arguments.widths or [part.stop - part.start for part in parts]
    noise = noise_variance(rows, columns, arguments.rate, arguments.snr_db)
    machine = Machine(
        1e9 * arguments.memory_bandwidth,
        1e9 * arguments.network_bandwidth,
        1e-6 * arguments.latency,
        has_gpus=arguments.device == "cuda",
    )
    bits = arguments.message_bits
    entry_bytes = 4 if arguments.dtype == "float32" else 8

    def costs(count: int, widest: int) -> dict[str, Any]:
        shapes = {"rows": (rows, columns), "columns": (rows, widest * count)}
        return {
            split: iteration_cost(
                shape, count, split, machine, entry_bytes, arguments.inner[-1], bits
            )._asdict()
            for split, shape in shapes.items()
        }

    return {
        "shape": [rows, columns],
        "rate": arguments.rate,
        "noise_variance": noise,
        "ranks": ranks,
        "inner": arguments.inner,
        "message_bits": bits,
        "predicted_mse": predict_mse(
            rows,
            widths,
            arguments.rate,
            noise,
            arguments.inner,
            arguments.iterations,
            quantiser(bits)[1] if bits else 0.0,
        ),
        "per_rank": costs(ranks, max(widths)),
        "projection": [{"ranks": count, **costs(count, -(-columns // count))} for count in _PROJECTED_RANKS],
    }


def _text(plan: dict[str, Any]) -> str:
    mse = plan["predicted_mse"]
    shown = sorted({count for count in (1, 2, 3, 5, 10, 15, 20, 30, 50, 100, len(mse)) if count <= len(mse)})
    lines = ["Error by state evolution", f"  {'iteration':>9} {'MSE, dB':>9} {'NMSE, dB':>9}"]
    for count in shown:
        decibels = 10 * math.log10(max(mse[count - 1], 1e-300))
        lines.append(f"  {count:9} {decibels:9.2f} {decibels - 10 * math.log10(plan['rate']):9.2f}")

    lines += [
        "",
        f"Per rank, on {plan['ranks']:,}",
        f"  {'split':9} {'block':>9} {'memory':>9}   sent per iteration",
    ]
    for split in _SPLITS:
        block, memory, traffic = (
            in_words(plan["per_rank"][split][f"{kind}_bytes"]) for kind in ("block", "memory", "traffic")
        )
        lines.append(f"  {split:9} {block:>9} {memory:>9}   {traffic}")
    if on_gpu := max(plan["per_rank"][split]["gpu_bytes"] for split in _SPLITS):
        lines.append(f"  Each GPU holds up to {in_words(on_gpu)}.")

    lines += ["", "Milliseconds per iteration: a projection from the cost model, not a measurement"]
    lines.append(f"  {'ranks':>9} {'rows':>9} {'columns':>9}")
    for entry in plan["projection"]:
        lines.append(
            f"  {entry['ranks']:9,}" + "".join(f" {1e3 * entry[split]['seconds']:9.2f}" for split in _SPLITS)
        )
    return "\n".join(lines)
