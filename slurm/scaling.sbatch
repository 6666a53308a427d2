#!/bin/bash
# A strong-scaling study: one problem on 1, 2, 4, ... ranks up to the whole allocation, under both splits.
#
#   sbatch slurm/scaling.sbatch [ROWS COLUMNS]
#
# A must fit on one node. The table goes to scaling-JOB/scaling.csv, and each run's JSON beside it.
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --exclusive
#SBATCH --time=00:30:00
#SBATCH --job-name=mpiamp-scaling
#SBATCH --output=%x-%j.log
set -euo pipefail
rows=${1:-6000} columns=${2:-20000}

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
per_node=$SLURM_NTASKS_PER_NODE
all_ranks=$((SLURM_JOB_NUM_NODES * per_node))
mpiamp_on() {
  srun --ntasks="$1" --nodes=$((($1 + per_node - 1) / per_node)) --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    --wait=5 python -m mpiamp "${@:2}"
}

folder=scaling-$SLURM_JOB_ID
mkdir -p "$folder"
trap 'rm -f "$folder/problem.h5"' EXIT
mpiamp_on $all_ranks generate -o "$folder/problem.h5" --rows "$rows" --cols "$columns" --rate 0.05 --snr-db 20

for ((doubled = 1; doubled < 2 * all_ranks; doubled *= 2)); do
  ranks=$((doubled < all_ranks ? doubled : all_ranks))
  for method in mp-amp c-mp-amp; do
    mpiamp_on $ranks solve "$folder/problem.h5" --method $method --json >"$folder/$method-$ranks.json"
  done
done

python - "$folder"/*.json <<'END' | tee "$folder/scaling.csv"
import json, pathlib, sys

runs = [json.loads(pathlib.Path(name).read_text()) for name in sys.argv[1:]]
alone = {run["method"]: run["solve_seconds"] for run in runs if run["ranks"] == 1}
names = ["method", "ranks", "threads", "iterations", "nmse", "load_seconds", "solve_seconds"]
print(*names, "speedup", "efficiency", sep=",")
for run in sorted(runs, key=lambda run: (run["method"], run["ranks"])):
    speedup = alone[run["method"]] / run["solve_seconds"]
    figures = [*(run[name] for name in names[1:]), speedup, speedup / run["ranks"]]
    print(run["method"], *(f"{figure:.6g}" for figure in figures), sep=",")
END
