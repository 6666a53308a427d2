"""`mpiamp info`."""

import argparse
import platform
from itertools import groupby
from typing import Any

from mpiamp.cli.display import print_json
from mpiamp.errors import SetupError
from mpiamp.machine import memory
from mpiamp.machine.gpus import gpu_for
from mpiamp.parallel import diagnosis
from mpiamp.parallel.gpus import rank_on_node
from mpiamp.parallel.launcher import find_launcher, mpi_library, srun_advice, srun_plugin
from mpiamp.parallel.world import World
from mpiamp.version import __version__

_LISTED_RANKS = 16


def run(arguments: argparse.Namespace, world: World) -> int:
    library = mpi_library()
    if arguments.srun_mpi:
        with world.together():
            if library is None:
                raise SetupError("no MPI library is found. Load your site's, or `pip install mpich`")
        text = srun_plugin(library)
    elif arguments.json:
        print_json(world, _record(world, library))
        return 0
    else:
        text = _described(_record(world, library))
    if world.rank == 0:
        print(text, flush=True)
    return 0


def _record(world: World, library: str | None) -> dict[str, Any]:
    placement, launcher = world.placement, find_launcher()
    seat = placement.seats[world.rank]
    node_cores, domains = diagnosis.node_cores(), diagnosis.numa_domains(seat.cores)
    faults = list(diagnosis.binding_faults(placement, node_cores, domains))
    try:
        from mpiamp.machine.kernels import wanted_isa

        isa = wanted_isa()
    except SetupError as error:
        isa = None
        faults.append(str(error))
    nodes = len({(each.host, each.slurm_node) for each in placement.seats})
    if world.rank == 0:
        faults += diagnosis.launch_faults(launcher, library, nodes)

    own = {"rank": world.rank, "host": seat.host, "cores": sorted(seat.cores), "threads": placement.threads}
    own |= {"core_share": placement.core_share, "isa": isa, "free_bytes": memory.available()}
    own |= _gpu(world)
    ranks, all_faults = zip(*world.share((own, faults)), strict=True)
    warnings = list(dict.fromkeys(fault for some in all_faults for fault in some))
    for name, what in (("threads", "numbers of threads"), ("isa", "instruction sets")):
        if len({each[name] for each in ranks}) > 1:
            warnings.append(f"the ranks have different {what}, and the slowest will set the pace")
    return {
        "version": __version__,
        "python": platform.python_version(),
        "mpi_library": library,
        "srun_mpi": library and srun_plugin(library),
        "launcher": launcher and launcher.name,
        "ranks": world.size,
        "nodes": nodes,
        "threads": placement.threads,
        "cores_per_rank": min(each["core_share"] for each in ranks),
        "isa": isa,
        "free_bytes": min(each["free_bytes"] for each in ranks),
        "per_rank": ranks,
        "warnings": warnings,
    }


def _gpu(world: World) -> dict[str, Any]:
    """The one that this rank would take, or why there is none."""
    try:
        return {"gpu": gpu_for(rank_on_node(world))._asdict(), "why_no_gpu": None}
    except SetupError as error:
        return {"gpu": None, "why_no_gpu": str(error)}


def _described(record: dict[str, Any]) -> str:
    library = record["mpi_library"]
    table = {
        "mpiamp": f"{record['version']} on Python {record['python']}",
        "MPI library": f"{library} (with SLURM: {srun_advice(library)})" if library else "none",
        "launcher": record["launcher"] or "none",
        "ranks": record["ranks"],
        "nodes": record["nodes"],
        "threads per rank": record["threads"],
        "cores per rank": f"{record['cores_per_rank']:.3g}",
        "instruction set": record["isa"] or "none",
        "free memory": f"{memory.in_words(record['free_bytes'])} per node",
    }
    gpus = {(each["host"], each["gpu"]["bus"]) for each in record["per_rank"] if each["gpu"]}
    lack = next((each["why_no_gpu"] for each in record["per_rank"] if not each["gpu"]), "")
    table["GPUs"] = f"{len(gpus) or 'none'}{lack and ': '}{lack.partition('. Install')[0]}"
    for each in record["per_rank"][:_LISTED_RANKS]:
        seat = f"on {each['host']}, may run on cores {_ranges(each['cores'])}"
        if gpu := each["gpu"]:
            seat += f" and GPU {gpu['number']} ({gpu['name']}, {memory.in_words(gpu['free_bytes'])} free)"
        table[f"rank {each['rank']}"] = seat
    if record["ranks"] > _LISTED_RANKS:
        table["..."] = "--json lists every rank"
    verdicts = [f"Warning: {warning}." for warning in record["warnings"]] or ["Nothing looks wrong."]
    return "\n".join([*(f"{name:<18}{value}" for name, value in table.items()), *verdicts])


def _ranges(numbers: list[int]) -> str:
    """Such as 0-3,8."""
    runs = ([pair[1] for pair in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
