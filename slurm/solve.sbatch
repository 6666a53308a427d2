#!/bin/bash
# A hybrid MPI + OpenMP solve. Activate the environment that has mpiamp, then:
#
#   sbatch slurm/solve.sbatch problem.h5 -o result.h5 [other options of `mpiamp solve`]
#
# With no arguments it solves a test problem. A rank per NUMA domain, with that domain's cores, is best.
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=00:30:00
#SBATCH --job-name=mpiamp-solve
#SBATCH --output=%x-%j.log
# Two minutes before the limit the solve stops, and writes the estimate that it has.
#SBATCH --signal=USR1@120
set -euo pipefail

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
# srun does not always inherit --cpus-per-task. --wait ends the other ranks if one is killed.
mpiamp() { srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=5 python -m mpiamp "$@"; }

if (($# == 0)); then
  mpiamp generate -o "problem-$SLURM_JOB_ID.h5"
  set -- "problem-$SLURM_JOB_ID.h5"
fi
mpiamp info
# Of an option that is given twice, the last counts.
mpiamp solve -o "result-$SLURM_JOB_ID.h5" "$@"
