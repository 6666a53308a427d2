"""Injects seeded faults into real MPI jobs, and judges what each leaves.

    python jobs/faults/run.py [--faults 1000] [--seed 0] [--jobs N]

Fault k has the seed SEED + k, so `--seed S --faults 1` repeats one. Exits with 1 if any job misbehaved.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from faults import KINDS, draw
from judging import offences
from launching import nursery
from setups import Setup, all_setups
from tqdm import tqdm

from mpiamp.machine.cores import allowed_cores


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first fault")
    parser.add_argument("--jobs", type=int, default=len(allowed_cores()) + 1, help="that run at once")
    options = parser.parse_args()
    started, setups = time.monotonic(), all_setups()

    def play(seed: int) -> tuple[str, Setup, int | None, bool]:
        fault = draw(seed, setups)
        after = fault.inject()
        if found := list(offences(fault, after)):
            tqdm.write(f"{fault}\n  {'; '.join(found)}\n{after.stderr[-1500:]}")
        return fault.kind, fault.setup, after.exit_code, bool(found)

    seeds = range(options.seed, options.seed + options.faults)
    with nursery(), ThreadPoolExecutor(options.jobs) as pool:
        played = list(tqdm(pool.map(play, seeds), total=len(seeds), unit="fault", leave=False, disable=None))
    kinds, used, codes, failed = zip(*played, strict=True)
    for kind in KINDS:
        tally = Counter(code for each, code in zip(kinds, codes, strict=True) if each == kind)
        print(f"{kind:13}", ", ".join(f"{count} x exit {code}" for code, count in tally.most_common()))
    for sharded, label in ((False, "plain files"), (True, "shards")):
        names = sorted({f"{each.method} by {each.split}" for each in used if each.sharded == sharded})
        print(f"{label:13}", ", ".join(names))
    print(
        f"{sum(failed)} of {len(seeds)} faults were handled wrongly, in {time.monotonic() - started:.0f} s."
    )
    return any(failed)


if __name__ == "__main__":
    sys.exit(main())
