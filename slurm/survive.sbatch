#!/bin/bash
# A solve that goes on after a task, or a node other than the first, is lost:
#
#   sbatch slurm/survive.sbatch problem.h5 -o result.h5 [other options of `mpiamp solve`]
#
# With no arguments it solves a test problem. The problem and the result's folder must be on a file system
# that all nodes share. If the job itself ends early, submit the same line again: it goes on from there.
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=01:00:00
#SBATCH --job-name=mpiamp-survive
#SBATCH --output=%x-%j.log
# Without this SLURM ends the job when one of its nodes fails.
#SBATCH --no-kill
#SBATCH --signal=B:USR1@120
set -euo pipefail

# srun does not always inherit --cpus-per-task.
export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK

if (($# == 0)); then
  set -- "problem-$SLURM_JOB_ID.h5"
  python -m mpiamp generate -o "$1"
fi
# A node that fails says nothing, so silence must count as death. Of an option given twice, the last counts.
exec python -m mpiamp solve -o "result-$SLURM_JOB_ID.h5" --ranks "$SLURM_NTASKS" --patience 120 "$@"
