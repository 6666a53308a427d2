#!/bin/bash
# An experiment as a job array. Each task takes its share of the trials, and all write to one folder:
#
#   sbatch slurm/experiment.sbatch jobs/phase-transition.toml -o results [other options of `mpiamp run`]
#
# With no arguments it runs that job with --quick. Submitting it again skips the trials that are finished.
# Afterwards: mpiamp plot results -o figure.png
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION
#SBATCH --array=0-3
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=01:00:00
#SBATCH --job-name=mpiamp-experiment
#SBATCH --output=%x-%A_%a.log
#SBATCH --signal=USR1@60
set -euo pipefail

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
(($#)) || set -- jobs/phase-transition.toml --quick
# Of an option that is given twice, the last counts.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=5 \
  python -m mpiamp run -o "experiment-$SLURM_ARRAY_JOB_ID" "$@"
