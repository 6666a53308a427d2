#!/bin/bash
# A long solve that checkpoints, and requeues itself before each time limit until it is over:
#
#   sbatch slurm/requeue.sbatch problem.h5 -o result.h5 [other options of `mpiamp solve`]
#
# With no arguments it solves a test problem. After pre-emption or a node's failure SLURM requeues it, and
# it goes on in the same way. `scancel` ends it for good.
#
##SBATCH --account=YOUR_ACCOUNT
##SBATCH --partition=YOUR_PARTITION
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=4
#SBATCH --mem=0
#SBATCH --time=01:00:00
#SBATCH --job-name=mpiamp-requeue
#SBATCH --output=%x-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
# The warning must leave time for an iteration, the checkpoint and the result.
#SBATCH --signal=USR1@180
set -euo pipefail
# Stops a job whose time limit is too short even to load A from going round for ever.
most_restarts=20

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
# srun does not inherit --cpus-per-task in every release of SLURM.
mpiamp() { srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit python -m mpiamp "$@"; }

if (($# == 0)); then
  set -- "problem-$SLURM_JOB_ID.h5"
  [[ -e $1 ]] || mpiamp generate -o "$1"
fi

# A signal for the whole job (scancel --full) must not end this script before the solve has stopped.
trap : USR1
status=0
# A requeued job keeps its number. Of an option that is given twice, the last counts.
mpiamp solve -o "result-$SLURM_JOB_ID.h5" --checkpoint "checkpoint-$SLURM_JOB_ID.h5" "$@" || status=$?

# 4: mpiamp stopped on the signal. 138: the signal came while Python was still starting.
if ((status == 4 || status == 128 + $(kill -l USR1))) && ((${SLURM_RESTART_COUNT:-0} < most_restarts)); then
  echo "Requeueing job $SLURM_JOB_ID"
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
