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
#SBATCH --signal=B:USR1@180
set -euo pipefail
# Stops a job whose time limit is too short even to load A from going round for ever.
most_restarts=20

SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-$(python -m mpiamp info --srun-mpi)}
export SLURM_MPI_TYPE
# srun does not always inherit --cpus-per-task. --wait ends the other ranks if one is killed.
mpiamp=(srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=5 python -m mpiamp)

signalled=0 solver= status=4
trap 'signalled=1; [[ -z $solver ]] || kill -USR1 $solver || true' USR1

if (($# == 0)); then
  set -- "problem-$SLURM_JOB_ID.h5"
  [[ -e $1 ]] || "${mpiamp[@]}" generate -o "$1"
fi

if ((!signalled)); then
  # A requeued job keeps its number. Of an option that is given twice, the last counts.
  "${mpiamp[@]}" solve -o "result-$SLURM_JOB_ID.h5" --checkpoint "checkpoint-$SLURM_JOB_ID.h5" "$@" &
  solver=$!
  # A trap cuts `wait` short. The last one gets the solver's real status.
  while kill -0 $solver 2>/dev/null; do wait $solver || true; done
  wait $solver && status=0 || status=$?
fi

# The ranks may also get a signal directly. Then they exit with 4, or with 138 if Python was still starting.
unfinished=$(((signalled && status) || status == 4 || status == 138))
if ((unfinished && ${SLURM_RESTART_COUNT:-0} < most_restarts)); then
  echo "Requeueing job $SLURM_JOB_ID"
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
