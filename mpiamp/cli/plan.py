"""`mpiamp plan`."""

from __future__ import annotations

import argparse
import math
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import Meta

from mpiamp.cli.display import print_json
from mpiamp.cli.options import schedule
from mpiamp.errors import InputError
from mpiamp.machine.memory import in_words
from mpiamp.option_types import Count, Counts, Fraction, Positive, Whole, require
from mpiamp.parallel.partition import own_range
from mpiamp.settings import CHOICES
from mpiamp.theory.cost import ENGINES, GPU_BANDWIDTH, STORAGES, Job, Machine, iteration_cost, sparse_storage

if TYPE_CHECKING:
    from mpiamp.parallel.world import World

_SPLITS = ("rows", "columns")
_PROJECTED_RANKS = (1, 4, 16, 64, 256, 1024)
_MOST_STEPS = 100_000
"""Of state evolution, which take a minute."""
_SPEEDS = {
    "memory_bandwidth": (1e9, "GB/s per rank"),
    "flops": (1e9, "GFLOP/s per rank"),
    "network_bandwidth": (1e9, "GB/s"),
    "latency": (1e-6, "microseconds"),
}
"""The fields of a `Machine`, with the unit of their option."""
_RANGES = {
    **dict.fromkeys(("rows", "cols", "iterations"), Count),
    **dict.fromkeys(("rate", "density"), Fraction),
    **dict.fromkeys(_SPEEDS, Positive),
    "inner": Counts,
    "ranks": Annotated[int, Meta(ge=1, le=1_000_000, description="from 1 to 1,000,000")],
    "snr_db": Annotated[float, Meta(ge=-300, le=300, description="between -300 and 300")],
    "widths": Annotated[list[Whole], Meta(description="whole numbers of at least 0")],
}
_ENGINES_FOR = {
    "dense": [name for name in ENGINES if name != "pursuit"],
    "sparse": ["pursuit", "amp"],
    "cohort": ["gibbs-amp", "gibbs", "lasso"],
    "gpu": ["amp"],
}
"""Those that the cost model knows for each kind of A."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rows", type=int, default=3000, help="default: 3,000")
    add("--cols", type=int, default=10_000, help="default: 10,000")
    add("--rate", type=float, default=0.1, help="fraction of nonzeros, drawn from N(0, 1) (default: 0.1)")
    add("--snr-db", type=float, metavar="DB", help="default: no noise")
    add("--ranks", type=int, help="default: 1, or with --measure those of the job")
    add("--widths", type=schedule, metavar="N1,N2,...", help="column blocks, instead of --cols and --ranks")
    add("--inner", type=schedule, default=[1], metavar="T", help="inner iterations, or a list such as 4,2,1")
    add("--message-bits", type=int, choices=range(2, 17), metavar="B", help="bits per entry of a message")
    add("--iterations", type=int, default=30, help="outer iterations (default: 30)")
    add(
        "--dtype",
        choices=STORAGES,
        default="float64",
        help="the entries of A; a cohort has hard calls at 2 bits, or dosages at 8 (default: float64)",
    )
    add("--density", type=float, metavar="D", help="the share of nonzeros in A, if it is sparse")
    add("--json", action="store_true", help="print one JSON object on standard output")
    add = parser.add_argument_group("the machine that times are projected for").add_argument
    add("--measure", action="store_true", help="time the ranks of this job, in place of the defaults")
    add(
        "--device",
        choices=CHOICES["device"],
        default="cpu",
        help="cuda is a GPU for each rank (default: cpu)",
    )
    for name, (unit, words) in _SPEEDS.items():
        usual = f"{getattr(Machine, name) / unit:g}"
        usual += f", and {GPU_BANDWIDTH / unit:g} on a GPU" * (name == "memory_bandwidth")
        add(f"--{name.replace('_', '-')}", type=float, metavar="X", help=f"in {words} (default: {usual})")


def run(arguments: argparse.Namespace, world: World) -> int:
    if arguments.widths:
        arguments.cols, arguments.ranks = sum(arguments.widths), len(arguments.widths)
    if arguments.ranks is None:
        arguments.ranks = world.size
    with world.together():
        _check(arguments)
    plan = _plan(arguments, _machine(arguments, world))
    if arguments.json:
        print_json(world, plan)
    elif world.rank == 0:
        print(_text(plan))
    return 0


def _machine(arguments: argparse.Namespace, world: World) -> Machine:
    """What is given goes before what is measured. Collective."""
    speeds: dict[str, Any] = {}
    if arguments.measure:
        from mpiamp.parallel.speeds import measure

        speeds = measure(world)
    if arguments.device == "cuda":
        speeds |= {"memory_bandwidth": GPU_BANDWIDTH, "has_gpus": True}
    for name, (unit, _) in _SPEEDS.items():
        if given := getattr(arguments, name):
            speeds[name] = unit * given
    return Machine(**speeds)


def _check(arguments: argparse.Namespace) -> None:
    for name, kind in _RANGES.items():
        if (value := getattr(arguments, name)) is not None:
            require(f"--{name.replace('_', '-')}", value, kind)
    if arguments.iterations * max(arguments.inner) > _MOST_STEPS:
        raise InputError(f"--iterations times --inner is limited to {_MOST_STEPS:,}")


def _plan(arguments: argparse.Namespace, machine: Machine) -> dict[str, Any]:
    from mpiamp.parallel.codec import quantiser
    from mpiamp.theory.state_evolution import noise_variance, predict_mse

    rows, columns, ranks = arguments.rows, arguments.cols, arguments.ranks
    parts = (own_range(columns, rank, ranks) for rank in range(ranks))
    widths = arguments.widths or [part.stop - part.start for part in parts]
    noise = noise_variance(rows, columns, arguments.rate, arguments.snr_db)
    bits, is_cohort = arguments.message_bits, arguments.dtype in ("calls", "dosages")
    distortion = quantiser(bits)[1] if bits else 0.0
    mse = predict_mse(rows, widths, arguments.rate, noise, arguments.inner, arguments.iterations, distortion)
    storage = sparse_storage(arguments.density) if arguments.density else STORAGES[arguments.dtype]

    def jobs(count: int, widest: int) -> dict[str, Job]:
        shapes = {"rows": (rows, columns), "columns": (rows, widest * count)}
        nonzeros = max(arguments.rate * columns, 1)
        return {split: Job(shapes[split], nonzeros, storage, count, split, machine) for split in _SPLITS}

    def costs(count: int, widest: int) -> dict[str, Any]:
        return {
            split: iteration_cost(job, arguments.inner[-1], bits)._asdict()
            for split, job in jobs(count, widest).items()
        }

    kind = "sparse" if arguments.density else "cohort" if is_cohort else "dense"
    engines = {
        name: {
            split: ENGINES[name](job)._asdict()
            for split, job in jobs(ranks, max(widths)).items()
            if split == "rows" or name not in ("async-amp", "stoiht")
        }
        for name in _ENGINES_FOR["gpu" if machine.has_gpus else kind]
    }
    return {
        "shape": [rows, columns],
        "rate": arguments.rate,
        "noise_variance": noise,
        "ranks": ranks,
        "inner": arguments.inner,
        "message_bits": bits,
        "predicted_mse": mse,
        "machine": asdict(machine),
        "engines": engines,
        "per_rank": costs(ranks, max(widths)),
        "projection": [{"ranks": count, **costs(count, -(-columns // count))} for count in _PROJECTED_RANKS],
    }


def _text(plan: dict[str, Any]) -> str:
    mse = plan["predicted_mse"]
    shown = sorted({count for count in (1, 2, 3, 5, 10, 15, 20, 30, 50, 100, len(mse)) if count <= len(mse)})
    lines = ["Error of AMP on a random matrix, by state evolution"]
    lines.append(f"  {'iteration':>9} {'MSE, dB':>9} {'NMSE, dB':>9}")
    for count in shown:
        decibels = 10 * math.log10(max(mse[count - 1], 1e-300))
        lines.append(f"  {count:9} {decibels:9.2f} {decibels - 10 * math.log10(plan['rate']):9.2f}")

    lines += ["", f"AMP per rank, on {plan['ranks']:,}"]
    lines.append(f"  {'split':9} {'block':>9} {'memory':>9}   sent per iteration")
    for split, cost in plan["per_rank"].items():
        block, memory, traffic = (in_words(cost[f"{kind}_bytes"]) for kind in ("block", "memory", "traffic"))
        lines.append(f"  {split:9} {block:>9} {memory:>9}   {traffic}")
    if on_gpu := max(plan["per_rank"][split]["gpu_bytes"] for split in _SPLITS):
        lines.append(f"  Each GPU holds up to {in_words(on_gpu)}.")

    speeds = ", ".join(
        f"--{name.replace('_', '-')} {plan['machine'][name] / unit:.3g}"
        for name, (unit, _) in _SPEEDS.items()
    )
    lines += ["", f"A typical whole solve, per rank: a projection for {speeds}"]
    lines.append(f"  {'engine':9} {'split':9} {'memory':>9} {'sent':>9} {'seconds':>12}")
    for name, by_split in plan["engines"].items():
        for split, cost in by_split.items():
            memory, traffic = in_words(cost["memory_bytes"]), in_words(cost["traffic_bytes"])
            lines.append(f"  {name:9} {split:9} {memory:>9} {traffic:>9} {cost['seconds']:12,.2f}")

    lines += ["", "Milliseconds per iteration of AMP: a projection from the cost model, not a measurement"]
    lines.append(f"  {'ranks':>9} {'rows':>9} {'columns':>9}")
    for entry in plan["projection"]:
        times = "".join(f" {1e3 * entry[split]['seconds']:9.2f}" for split in _SPLITS)
        lines.append(f"  {entry['ranks']:9,}{times}")
    return "\n".join(lines)
